"""Runs a bound term on a world: its arguments first, then the function, with its carry."""

import contextlib
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.support.errors import InputError, is_key
from mjxroll.task.binding import Container, Node, Number
from mjxroll.view import conditions
from mjxroll.view.view import View
from mjxroll.view.world import Moment, World

_NEEDS_A_VALUE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
_PACKAGE = str(Path(__file__).parents[1])


def run_term(
    world: World, argument: Any, *, trial: bool = False, known: Mapping[str, Any] | None = None
) -> Any:
    """Evaluates a node or any other bound argument. New carries go into `world.carries`.

    Args:
        trial: Whether the value is only a by-product. A persistent carry is then not advanced.
        known: Path -> value, for nodes that must not run again.
    """
    if isinstance(argument, Number):
        return argument.read(world.numbers)
    if isinstance(argument, Container):
        items = argument.items
        if isinstance(items, dict):
            return {k: run_term(world, v, trial=trial, known=known) for k, v in items.items()}
        values = tuple(run_term(world, item, trial=trial, known=known) for item in items)
        return _stacked(values) if argument.as_array else values
    if not isinstance(argument, Node):
        return argument
    if known is not None and argument.path in known:
        return known[argument.path]
    if (condition := argument.condition) is not None:
        if world.moment is Moment.START:
            conditions.set_met(world, condition, jnp.zeros((), bool))
        known = {**(known or {}), condition.path: conditions.is_met(world, condition)}
    arguments = run_term(world, Container(argument.arguments), trial=trial, known=known)
    world.node = argument
    with blame(argument):
        value = _call(world, argument, arguments, trial)
        if condition is not None and condition.remembers:
            world.carries[conditions.goal_slot(condition)] = as_strong_arrays(value)
        return value


@contextlib.contextmanager
def blame(node: Node) -> Iterator[None]:
    """Converts any exception in the block into an `InputError` that names the node's path."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{node.where}: {error}") from error.__cause__
    except Exception as error:
        what = str(error).strip().split("\n")[0].rstrip(".")
        fix = ""
        if isinstance(error, _NEEDS_A_VALUE):
            fix = (
                " Float arguments and all arrays from `s` are traced: use jnp and jnp.where, or "
                "annotate the argument as mjxroll.Static[float]."
            )
        raise InputError(
            f"{node.where}: {node.term.factory.__name__} raised {type(error).__name__}"
            f"{_line_in(node, error)}: {what}.{fix}"
        ) from error


def as_strong_arrays(tree: Any) -> Any:
    """Converts every leaf to an array with no weak type, so that it cannot cause a retrace."""

    def convert(leaf: Any) -> jax.Array:
        try:
            array = jnp.asarray(leaf)
        except (TypeError, ValueError):
            raise InputError(f"The term returned {leaf!r}. Return arrays or numbers.") from None
        return array if is_key(array) else jax.lax.convert_element_type(array, array.dtype)

    return jax.tree.map(convert, tree)


def check_same_structure(old: Any, new: Any, what: str) -> None:
    """Raises unless `new` has the same structure, shapes and kinds of dtype as `old`."""
    structures = {jax.tree.structure(old), jax.tree.structure(new)}
    if len(structures) > 1 or _describe_shapes(old) != _describe_shapes(new):
        raise InputError(
            f"The term's {what} changed from {_describe_shapes(old)} at the episode's start to "
            f"{_describe_shapes(new)}. Keep one structure, shape and type: start from zeros of "
            "the final shape."
        )


def _call(world: World, node: Node, arguments: dict[str, Any], trial: bool) -> Any:
    factory, view = node.term.factory, View(world, node.path)
    if not (factory._has_carry or factory._may_carry):
        return factory.function(view, **arguments)

    lasts = node.carry_persists
    lasts |= world.moment is Moment.PLACED and node.traits.survives_set_state
    exists, old = node.path in world.carries, world.carries.get(node.path)
    given = old if lasts or world.moment is Moment.STEP else None
    if factory._has_carry:
        result = factory.function(view, given, **arguments)
    elif not isinstance(result := factory.function(view, **arguments, _carry=given), tuple):
        return result
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"{factory.__name__} takes a carry, so it must return (value, carry).")
    value, carry = result[0], as_strong_arrays(result[1])
    if exists:
        check_same_structure(old, carry, "carry")
        carry = jax.tree.map(
            lambda a, b: b if a.dtype == b.dtype else b.astype(a.dtype), old, carry
        )
    if not (exists and lasts and trial):
        world.carries[node.path] = carry
    return value


def _stacked(values: tuple[Any, ...]) -> Any:
    try:
        return jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(value, float) for value in values)))
    except (TypeError, ValueError):
        return values  # the term that gets them says what is wrong, under its path


def _describe_shapes(tree: Any) -> str:
    def describe(leaf: jax.Array) -> str:
        kinds = {"float": jnp.floating, "int": jnp.integer, "bool": jnp.bool_}
        kind = next((k for k, v in kinds.items() if jnp.issubdtype(leaf.dtype, v)), "key")
        return f"{kind}{list(leaf.shape)}"

    return str(jax.tree.map(describe, tree)).replace("'", "")


def _line_in(node: Node, error: Exception) -> str:
    """Returns the file and line in a user's own term where the error was raised."""
    code = getattr(node.term.factory.function, "__code__", None)
    if code is None or code.co_filename.startswith(_PACKAGE):
        return ""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == code.co_filename]
    return f" at {code.co_filename}:{lines[-1]}" if lines else ""
