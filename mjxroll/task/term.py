"""`@term`: from a plain function of one env to a factory of terms."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, overload

from mjxroll.support.arguments import STATIC, Computed
from mjxroll.support.errors import InputError, suggest
from mjxroll.task import term_modules

_T = TypeVar("_T")

Static = Annotated[_T, STATIC]
"""`Static[float]`: an argument that stays a Python value, and so cannot be tuned or scheduled."""

When = Literal["startup", "reset", "step"]
Ends = Literal["termination", "truncation", "time_out"]
Switch = bool | Callable[[Mapping[str, Any]], bool]


@dataclasses.dataclass(frozen=True)
class Traits:
    """How the env treats a term; `term` documents each."""

    persistent: Switch = False
    survives_set_state: bool = False
    per_substep: Switch = False
    when: When = "step"
    ends: Ends = "termination"
    scale_by_dt: bool = True
    check: Callable[..., None] | None = None
    given: frozenset[str] = frozenset()
    """The options that were written out."""

    def __post_init__(self) -> None:
        for name, choices in (("when", When.__args__), ("ends", Ends.__args__)):  # type: ignore[attr-defined]
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"@term({name}={value!r}) is not known. {suggest(value, choices)}")


_DEFAULT_TRAITS = Traits()


class TermFactory:
    """What `@term` makes of a function. Call it with the function's arguments to get a `Term`.

    It also takes `weight=`, a number or a term, for the outermost term of a reward.

    Attributes:
        function: The plain function, which another term may call with its own `s`.
    """

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], _traits: Traits = _DEFAULT_TRAITS) -> None:
        if not callable(function):
            raise InputError(f"@term takes a function, not {function!r}. Give options by name.")
        functools.update_wrapper(self, function, updated=())
        self.__name__ = getattr(function, "__name__", "term")
        self.function = function
        self._traits = _traits
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters:
            raise InputError(f"The term {self.__name__} must take the view `s` as first argument.")
        self._has_carry = len(parameters) > 1 and parameters[1].name == "carry"
        self.__signature__ = inspect.Signature(parameters[1 + self._has_carry :])
        for parameter in self.__signature__.parameters.values():
            if parameter.name == "weight":
                raise InputError(
                    f"The term {self.__name__} has an argument 'weight', a name that is reserved "
                    "for a reward's weight. Rename it."
                )
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise InputError(
                    f"The term {self.__name__} takes {parameter}, and every argument of a term "
                    "needs a name of its own. Take a list or a dict instead."
                )

    def __call__(self, /, *args: Any, weight: Any = None, **kwargs: Any) -> "Term":
        known = self.__signature__.parameters
        for name in kwargs.keys() - known.keys():
            raise InputError(
                f"{self.__name__} has no argument {name!r}. {suggest(name, [*known, 'weight'])}"
            )
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            takes = ", ".join(known) or "no arguments"
            raise InputError(f"{self.__name__}: {error}. It takes {takes}.") from None
        bound.apply_defaults()
        return Term(self, dict(bound.arguments), weight)

    @functools.cached_property
    def _annotations(self) -> dict[str, Any]:
        """Each argument's annotation; `Any` where it has none, or one that cannot be resolved."""
        scope = getattr(inspect.unwrap(self.function), "__globals__", {})
        resolved = {}
        for name, parameter in self.__signature__.parameters.items():
            annotation = parameter.annotation
            if isinstance(annotation, str):  # `from __future__ import annotations`
                try:
                    annotation = eval(annotation, dict(scope))
                except NameError:
                    annotation = Any
            resolved[name] = Any if annotation is parameter.empty else annotation
        return resolved

    @functools.cached_property
    def _parts(self) -> Callable[[], tuple[Callable[..., Any], Traits]]:
        """A function that returns this factory's arguments, and is named as this attribute.

        For a term in `__main__`, `pickle` then sends that name, which a spawned worker can look up,
        and `cloudpickle` sends the code, which any process can load.
        """
        function, traits = self.function, self._traits

        def parts() -> tuple[Callable[..., Any], Traits]:
            return function, traits

        parts.__module__, parts.__qualname__ = "__main__", f"{self.__qualname__}._parts"
        return parts

    def __reduce__(self) -> tuple[Any, ...]:
        """By name if a module has it, as functions are; otherwise as its function and traits."""
        module, name = self.__module__, getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(module)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not self:
            return object.__new__, (type(self),), (self.function, self._traits)
        if module == "__main__":
            return object.__new__, (type(self),), self._parts
        return term_modules.load, (*term_modules.address(module), name)

    def __setstate__(self, parts: Any) -> None:
        TermFactory.__init__(self, *(parts() if callable(parts) else parts))

    def __deepcopy__(self, memo: dict[int, Any]) -> "TermFactory":
        return self

    def __repr__(self) -> str:
        return f"<term factory {self.__name__}{self.__signature__}>"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Term(Computed):
    """A term function with its arguments, made by calling a factory: `T.joint_pos("knee")`.

    It holds no state, so tasks can share it.

    Attributes:
        factory: What made it, such as `T.joint_pos`.
        arguments: Name -> value as it was written, with the defaults filled in.
        weight: A reward's weight, a number or a term; None where none was given, which means 1.
    """

    factory: TermFactory
    arguments: Mapping[str, Any]
    weight: Any = None
    # The file and line of the term and of each argument, if they came from a task file.
    _origin: str = ""
    _argument_origins: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def _given(self) -> dict[str, Any]:
        """The arguments that were not left at their defaults."""
        parameters = self.factory.__signature__.parameters
        return {k: v for k, v in self.arguments.items() if v is not parameters[k].default}

    def __getstate__(self) -> dict[str, Any]:
        # A default may be a marker that is known by its identity, or a function with no name.
        return {**vars(self), "arguments": self._given()}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        bound = fields["factory"].__signature__.bind(**fields["arguments"])
        bound.apply_defaults()
        vars(self).update(fields, arguments=dict(bound.arguments))

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in self._given().items()]
        weight = [] if self.weight is None else [f"weight={self.weight!r}"]
        return f"{self.factory.__name__}({', '.join(shown + weight)})"


@overload
def term(function: Callable[..., Any], /) -> TermFactory: ...
@overload
def term(
    *,
    persistent: Switch = ...,
    survives_set_state: bool = ...,
    per_substep: Switch = ...,
    when: When = ...,
    ends: Ends = ...,
    scale_by_dt: bool = ...,
    check: Callable[..., None] | None = ...,
) -> Callable[[Callable[..., Any]], TermFactory]: ...
def term(function: Callable[..., Any] | None = None, /, **traits: Any) -> Any:
    """Turns `f(s, **args) -> value`, or `f(s, carry, **args) -> (value, carry)`, into a factory.

    The function is written for one env. `carry` is None at an episode's start. Any argument may be
    another term, whose value the function then gets. Arguments annotated `float`, or as sequences
    of floats, arrive as arrays and can be tuned; `int`, `bool`, `str` and `Static[...]` stay
    Python values.

    Args:
        persistent: The carry lasts for the env's life, and is None only in `env.reset`.
        survives_set_state: `env.set_state` leaves the carry alone, as a sum over an episode needs.
        per_substep: In an action or a metric, evaluate it on every physics substep. This and
            `persistent` may be functions of the dict of arguments.
        when: As an event, run at "startup", at each "reset", or on every "step".
        ends: As a termination, count as a "termination", a "truncation" or a "time_out".
        scale_by_dt: As a reward, follow the task's `scale_rewards_by_dt`.
        check: `check(s, **args)`, called once when an `Env` is built, with the arguments as written
            (numbers are not traced yet), to raise or warn.

    Of nested terms, the outermost one's `when`, `ends` and `scale_by_dt` count. If it leaves one at
    its default and so overrides a term inside it, building the `Env` warns.
    """
    known = [field.name for field in dataclasses.fields(Traits) if field.name != "given"]
    for name in traits.keys() - set(known):
        raise InputError(f"@term has no option {name!r}. {suggest(name, known)}")
    make = functools.partial(TermFactory, _traits=Traits(**traits, given=frozenset(traits)))
    return make if function is None else make(function)
