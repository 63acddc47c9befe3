"""Traces a function to its bare arithmetic, and finds which inputs each output depends on."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The primitives that only call a function -> the parameter that holds it."""
_IDENTITIES = ("optimization_barrier", "stop_gradient")
_PICKS = ("gather", "dynamic_slice")
_MOVES = (
    "broadcast_in_dim", "concatenate", "reshape", "slice", "split", "squeeze", "stack", "transpose",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Traced:
    """A function from labelled pytrees to a pytree, with no calls, constant work or dead code."""

    closed: core.ClosedJaxpr
    inputs: dict[Hashable, Any]
    outputs: Any
    """The result's structure, with each leaf's index in place of the leaf."""

    @classmethod
    def of(cls, function: Callable[[dict[Any, Any]], Any], inputs: Mapping[Any, Any]) -> "Traced":
        """Traces `function(inputs)`. Only the shapes and dtypes of `inputs` matter."""
        shapes = jax.eval_shape(lambda: list(inputs.values()))
        whole, result = jax.make_jaxpr(
            lambda values: function(dict(zip(inputs, values, strict=True))), return_shape=True
        )(shapes)
        pruned = _without_dead_code(whole)
        folded = jax.make_jaxpr(lambda *leaves: _fold(pruned, leaves))(*whole.in_avals)
        leaves, structure = jax.tree.flatten(result)
        outputs = jax.tree.unflatten(structure, range(len(leaves)))
        return cls(_without_dead_code(folded), dict(zip(inputs, shapes, strict=True)), outputs)

    def __call__(self, inputs: Mapping[Any, Any]) -> Any:
        leaves = jax.tree.leaves([inputs[label] for label in self.inputs])
        results = core.jaxpr_as_fun(self.closed)(*leaves)
        return jax.tree.map(lambda index: results[index], self.outputs)

    def sources(self) -> Any:
        """Returns the result's structure, with the set of labels that each leaf depends on."""
        labels = [label for label, tree in self.inputs.items() for _ in jax.tree.leaves(tree)]
        found = _sources(self.closed, labels)
        return jax.tree.map(lambda index: found[index], self.outputs)

    def passes_on(self, outputs: Any) -> bool:
        """Returns whether these `outputs` are all inputs, unchanged."""
        jaxpr = self.closed.jaxpr
        given = set(map(id, jaxpr.invars))
        return all(id(jaxpr.outvars[index]) in given for index in jax.tree.leaves(outputs))


def union(sets: Any) -> frozenset[Any]:
    """Joins a pytree of sets, such as `Traced.sources` returns."""
    return frozenset().union(*jax.tree.leaves(sets))


def _without_dead_code(closed: core.ClosedJaxpr) -> core.ClosedJaxpr:
    jaxpr = closed.jaxpr
    pruned, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    return core.ClosedJaxpr(pruned, closed.consts)


def _fold(closed: core.ClosedJaxpr, inputs: Sequence[Any]) -> list[Any]:
    """Runs a program, under a trace. What does not depend on a tracer is computed now."""
    jaxpr = closed.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *inputs), strict=True))

    def read(atom: Any) -> Any:
        is_literal = isinstance(atom, core.Literal)
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

    for eqn in jaxpr.eqns:
        results = _fold_equation(eqn, [read(atom) for atom in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _fold_equation(eqn: Any, inputs: list[Any]) -> list[Any]:
    name, known = eqn.primitive.name, [not isinstance(x, jax.core.Tracer) for x in inputs]
    if name in CALLS:
        return _fold(eqn.params[CALLS[name]], inputs)
    if name in _IDENTITIES:
        return inputs
    if all(known):
        with jax.ensure_compile_time_eval():
            return _bind(eqn, inputs)
    result: Any = eqn.outvars and eqn.outvars[0].aval
    if name == "convert_element_type" and inputs[0].dtype == result.dtype:
        return inputs
    # Among other things, these rules remove noise whose scale is 0.
    if name in ("add", "mul") and any(known):
        constant, other = np.asarray(inputs[known.index(True)]), inputs[known.index(False)]
        if name == "mul" and not constant.any():
            return [np.zeros(result.shape, result.dtype)]
        if (constant == (name == "mul")).all() and other.shape == result.shape:
            return [other]
    if name == "select_n" and known[0] and len(cases := np.unique(np.asarray(inputs[0]))) == 1:
        return [inputs[1 + int(cases[0])]]
    return _bind(eqn, inputs)


def _bind(eqn: Any, inputs: Sequence[Any]) -> list[Any]:
    result = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    return list(result) if eqn.primitive.multiple_results else [result]


def _sources(closed: core.ClosedJaxpr, labels: Sequence[Hashable]) -> list[frozenset[Any]]:
    """Follows each entry through indexing and joining. Any other operation mixes its inputs."""
    jaxpr = closed.jaxpr
    sets: list[frozenset[Any]] = [frozenset(), *(frozenset([label]) for label in labels)]
    # Variable -> an index into `sets`: one for all its entries, or an array with one for each.
    marks: dict[Any, Any] = {var: 1 + index for index, var in enumerate(jaxpr.invars)}
    constants = dict(zip(jaxpr.constvars, closed.consts, strict=True))

    def mark(atom: Any) -> Any:
        return 0 if type(atom) is core.Literal or not atom.aval.size else marks.get(atom, 0)

    def joined(atoms: Sequence[Any]) -> frozenset[Any]:
        found = (np.unique(np.nan_to_num(mark(atom))).astype(int) for atom in atoms)
        return frozenset().union(*(sets[index] for indices in found for index in indices))

    def constant(atom: Any) -> Any:
        return atom.val if type(atom) is core.Literal else constants.get(atom)

    for eqn in jaxpr.eqns:
        name, moved, indices = eqn.primitive.name, eqn.invars, []
        if name in _PICKS:
            moved, indices = moved[:1], list(map(constant, moved[1:]))
        moves = name in (*_MOVES, *_PICKS) and not any(index is None for index in indices)
        if moves and (len(moved) > 1 or type(mark(moved[0])) is not int):
            entries = [np.full(x.aval.shape, mark(x), np.float32) for x in moved]
            results = _bind(eqn, [*entries, *indices])
            marks.update(zip(eqn.outvars, map(np.asarray, results), strict=True))
        else:
            sets.append(joined(eqn.invars))
            marks.update(dict.fromkeys(eqn.outvars, len(sets) - 1))
    return [joined([atom]) for atom in jaxpr.outvars]
