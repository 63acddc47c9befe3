"""`@term`: turns a plain function of one env into a factory of terms."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, overload

from mjxroll.support.arguments import ASSET, STATIC, Computed, is_asset
from mjxroll.support.errors import InputError, suggest
from mjxroll.task import term_modules

_T = TypeVar("_T")

Static = Annotated[_T, STATIC]
"""Marks an argument that stays a Python value and cannot be tuned, as `Static[float]`."""

Asset = Annotated[_T, ASSET]
"""Marks an argument that exists once for all envs, and may be given as a file.

`Asset[jax.Array]` and `Asset[np.ndarray]` take an array, or a `.npy` file. For any other class, as
in `Asset[Clip]`, the argument is an object of it, or a file for its class method `load(path)`.
`Asset[Sequence[Clip]]` takes one or several, and the term gets a tuple.
"""

When = Literal["startup", "reset", "step", "observation"]
Ends = Literal["termination", "truncation", "time_out"]
Switch = bool | Callable[[Mapping[str, Any]], bool]


@dataclasses.dataclass(frozen=True)
class Traits:
    """The options of `@term`, which say how the env treats a term."""

    persistent: Switch = False
    survives_set_state: bool = False
    per_substep: Switch = False
    before_events: Switch = False
    when: When = "step"
    ends: Ends = "termination"
    scale_by_dt: bool = True
    check: Callable[..., None] | None = None
    mirror: Callable[..., Any] | None = None
    condition: str | None = None
    given: frozenset[str] = frozenset()
    """The names of the options that were given explicitly."""

    def __post_init__(self) -> None:
        for name, choices in (("when", When.__args__), ("ends", Ends.__args__)):  # type: ignore[attr-defined]
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"@term({name}={value!r}) is not known. {suggest(value, choices)}")


_DEFAULT_TRAITS = Traits()


class TermFactory:
    """The result of `@term`. Call it with the function's arguments to get a `Term`.

    It also accepts `weight=`, a number or a term, when it makes the outermost term of a reward.

    Attributes:
        function: The undecorated function, which another term can call with its own `s`.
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
        # A released term cannot take a carry as its second argument, as `function` is public.
        self._may_carry = parameters[-1].name == "_carry"
        end = len(parameters) - self._may_carry
        self.__signature__ = inspect.Signature(parameters[1 + self._has_carry : end])
        if _traits.condition not in (None, *self.__signature__.parameters):
            raise InputError(
                f"The term {self.__name__} has no argument {_traits.condition!r} for its "
                f"condition. {suggest(_traits.condition, self.__signature__.parameters)}"
            )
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
    def _assets(self) -> tuple[str, ...]:
        """The names of the arguments that are annotated with `Asset`."""
        return tuple(name for name, kind in self._annotations.items() if is_asset(kind))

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
    """A term function bound to its arguments, such as `T.joint_pos("knee")`.

    A term holds no state, so tasks can share it.

    Attributes:
        factory: The `TermFactory` that made it, such as `T.joint_pos`.
        arguments: Name -> value as it was written, with the defaults filled in.
        weight: A reward's weight, as a number or a term. None means 1.
    """

    factory: TermFactory
    arguments: Mapping[str, Any]
    weight: Any = None
    # The file and line of the term and of each argument, if they came from a task file.
    _origin: str = ""
    _argument_origins: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def _given(self) -> dict[str, Any]:
        """Returns the arguments that were not left at their defaults."""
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
    before_events: Switch = ...,
    when: When = ...,
    ends: Ends = ...,
    scale_by_dt: bool = ...,
    check: Callable[..., None] | None = ...,
    mirror: Callable[..., Any] | None = ...,
    condition: str | None = ...,
) -> Callable[[Callable[..., Any]], TermFactory]: ...
def term(function: Callable[..., Any] | None = None, /, **traits: Any) -> Any:
    """Decorates a function of one env, so that calling it with its arguments makes a `Term`.

    The function is `f(s, **args) -> value`, where `s` is a `View`. A stateful term is `f(s, carry,
    **args) -> (value, carry)`, and its `carry` is None at an episode's start.

    Any argument may be another term, in which case the function receives that term's value.
    Arguments annotated as `float`, or as sequences of floats, arrive as arrays and can be tuned.
    Those annotated as `int`, `bool`, `str` or `Static[...]` stay Python values. Large data, such as
    a motion clip, is an `Asset[...]`: the envs share one copy of it.

    When terms are nested, the outermost one decides `when`, `ends` and `scale_by_dt`. If its
    default overrides the choice of a term inside it, building the `Env` warns.

    Args:
        function: The function, when the decorator is used without options.
        persistent: Whether the carry lasts across episodes. It is then None only in `env.reset`.
            This may be a function of the dict of arguments.
        survives_set_state: Whether `env.set_state` keeps the carry, as a sum over an episode needs.
        per_substep: Whether an action or metric term runs on every physics substep. This may be a
            function of the dict of arguments.
        before_events: Whether a command is sampled, and its start applied, before the reset events,
            which can then read it and add their noise on top. This may be a function of the dict
            of arguments.
        when: When an event runs: at "startup", at each "reset", after every "step", or after the
            commands and before each "observation".
        ends: What a termination term counts as: a "termination", a "truncation" or a "time_out".
        scale_by_dt: Whether a reward follows the task's `scale_rewards_by_dt`.
        check: A function `check(s, **args)` that may raise or warn. It is called once when an `Env`
            is built, with the arguments as they were written, so numbers are not traced.
        mirror: A function `mirror(value, mirror, **args)` that returns the term's value in the
            mirror image, given the env's `Mirror`. Only a value that the state does not decide,
            such as a goal or a gait's phase, needs one.
        condition: The name of the argument that says whether a command's goal is reached. It runs
            right after physics, so it can read that command, and other terms read it as
            `s.reached`. At an episode's start it is false.
    """
    known = [field.name for field in dataclasses.fields(Traits) if field.name != "given"]
    for name in traits.keys() - set(known):
        raise InputError(f"@term has no option {name!r}. {suggest(name, known)}")
    make = functools.partial(TermFactory, _traits=Traits(**traits, given=frozenset(traits)))
    return make if function is None else make(function)
