"""Gives each term of a task its path, and moves its numbers into one vector."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from mjxroll.support.arguments import convert, is_asset, is_static, takes_floats
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located
from mjxroll.task import assets
from mjxroll.task.term import Switch, Term, TermFactory, Traits

MAX_TERMS = 5_000
"""The limit for one task, including nested terms. Each term is traced several times."""


@dataclasses.dataclass(frozen=True)
class Number:
    """The position of a tunable argument in an env's parameter vector."""

    path: str
    offset: int
    shape: tuple[int, ...]

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + math.prod(self.shape))

    def read(self, numbers: jax.Array) -> jax.Array:
        return numbers[..., self.span].reshape(numbers.shape[:-1] + self.shape)


@dataclasses.dataclass(frozen=True)
class Container:
    """A list or dict argument with terms or numbers inside it."""

    items: tuple[Any, ...] | dict[str, Any]
    as_array: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """A term bound to its path in a task. Arguments are nodes, numbers, containers or constants."""

    path: str
    section: str
    """The `Task` field that holds it, such as "rewards". A nested term has its parent's."""
    term: Term
    arguments: dict[str, Any]
    written: dict[str, Any]
    """The arguments as they were written, after conversion to their annotations."""
    children: tuple["Node", ...]
    persistent: bool
    per_substep: bool
    """Whether it, or a term inside it, runs on every substep."""
    before_events: bool
    """Whether it is a command that starts an episode before the reset events do."""

    @property
    def traits(self) -> Traits:
        return self.term.factory._traits

    @property
    def where(self) -> str:
        """The path, with the file and line if there is one."""
        return _where(self.path, self.term)

    @property
    def remembers(self) -> bool:
        """Whether it, or a term inside it, has a carry."""
        factories = (node.term.factory for node in self.walk())
        return any(factory._has_carry or factory._may_carry for factory in factories)

    @property
    def carry_persists(self) -> bool:
        """Whether its carry is kept from one episode to the next."""
        return self.persistent or self.section == "curricula"

    @property
    def condition(self) -> "Node | None":
        """The argument that runs ahead of this command, to say whether its goal is reached."""
        argument = self.arguments.get(self.traits.condition or "")
        return argument if self.section == "commands" and isinstance(argument, Node) else None

    def walk(self) -> Iterator["Node"]:
        """Yields this node and all its descendants."""
        yield self
        for child in self.children:
            yield from child.walk()


def salt(path: str) -> np.ndarray:
    """Returns a hash of `path` as two uint32 words, which gives each path its own random stream."""
    return np.frombuffer(hashlib.blake2b(path.encode(), digest_size=8).digest(), "<u4")


class Binder:
    """Binds terms one by one, and collects their numbers."""

    def __init__(self) -> None:
        self.numbers: list[Number] = []
        self.values: list[float] = []
        self.scheduled: list[str] = []
        """The paths of arguments that are terms."""
        self._count = 0

    def node(self, section: str, path: str, term: Any, weighted: bool = False) -> Node:
        """Binds a term; only a `weighted` one may have a weight."""
        if not isinstance(term, Term):
            raise InputError(f"{path}: {_not_a_term(term)}")
        self._count += 1
        if self._count > MAX_TERMS:
            raise InputError(
                f"{_where(path, term)}: the task has over {MAX_TERMS:,} terms, counting each use. "
                "Let one term work on many elements, with a pattern."
            )
        if term.weight is not None and not weighted:
            raise InputError(
                f"{_where(path, term)}: weight={term.weight!r} has no effect here. A weight "
                "belongs on a reward's outermost term; use `scale` to multiply anything else."
            )
        annotations = term.factory._annotations
        written, arguments, children = {}, {}, []
        for name, value in term.arguments.items():
            left_out = value is None and term.factory.__signature__.parameters[name].default is None
            annotation = Any if left_out else annotations[name]
            written[name] = self._convert(f"{path}.{name}", term, annotation, value)
            arguments[name] = self._bind(section, f"{path}.{name}", annotation, written[name])
            children += _nodes_in(arguments[name])

        def switch(trait: Switch) -> bool:
            return trait(written) if callable(trait) else trait

        traits = term.factory._traits
        per_substep = switch(traits.per_substep) or any(child.per_substep for child in children)
        switches = switch(traits.persistent), per_substep, switch(traits.before_events)
        return Node(path, section, term, arguments, written, tuple(children), *switches)

    def weight(self, node: Node) -> Node | Number:
        """Binds a reward's weight, which is 1 unless given."""
        path, weight = f"{node.path}.weight", node.term.weight
        weight = self._convert(path, node.term, float, 1.0 if weight is None else weight)
        return self._bind(node.section, path, float, weight)

    def number(self, path: str, value: Any) -> Number:
        """Makes `value` tunable under `path`."""
        array = np.asarray(value, float)
        self.numbers.append(Number(path, len(self.values), array.shape))
        self.values += array.ravel().tolist()
        return self.numbers[-1]

    @staticmethod
    def _convert(path: str, term: Term, annotation: Any, value: Any) -> Any:
        origin = term._argument_origins.get(path.rpartition(".")[2])
        where = f"{origin}: {path}" if origin else _where(path, term)
        if isinstance(value, TermFactory):
            raise InputError(f"{where}: {_not_a_term(value)}")
        with located(where):
            return (assets.load if is_asset(annotation) else convert)(annotation, value)

    def _bind(self, section: str, path: str, annotation: Any, value: Any) -> Any:
        if isinstance(value, Term):
            self.scheduled.append(path)
            return self.node(section, path, value)
        if is_static(annotation) or is_asset(annotation):
            return value
        if _is_floats(value):
            return self.number(path, value)
        if isinstance(value, Mapping):
            return Container(
                {k: self._bind(section, f"{path}.{k}", annotation, v) for k, v in value.items()}
            )
        if isinstance(value, list | tuple):
            items = tuple(
                self._bind(section, f"{path}.{i}", annotation, v) for i, v in enumerate(value)
            )
            if any(isinstance(item, Node | Number | Container) for item in items):
                return Container(items, as_array=takes_floats(annotation))
        return value


def _is_floats(value: Any) -> bool:
    """Whether `value` is a float, or a rectangular nest of numbers with a float among them."""
    leaves = jax.tree.leaves(value, is_leaf=lambda x: x is None or isinstance(x, Mapping))
    if not all(
        isinstance(leaf, int | float | np.number | np.ndarray | jax.Array) for leaf in leaves
    ):
        return False
    try:
        return bool(leaves) and np.asarray(value).dtype.kind == "f"
    except ValueError:
        return False


def _nodes_in(argument: Any) -> list[Node]:
    if isinstance(argument, Container):
        items = argument.items.values() if isinstance(argument.items, dict) else argument.items
        return [node for item in items for node in _nodes_in(item)]
    return [argument] if isinstance(argument, Node) else []


def _where(path: str, term: Term) -> str:
    return f"{term._origin}: {path}" if term._origin else path


def _not_a_term(value: Any) -> str:
    if isinstance(value, TermFactory):
        return f"{value.__name__} is a factory of terms. Call it: {value.__name__}(...)."
    if callable(value):
        return f"{value!r} is a plain function. Decorate it with @mjxroll.term, then call it."
    return f"{value!r} is not a term. Make one with @mjxroll.term, or take one from mjxroll.terms."
