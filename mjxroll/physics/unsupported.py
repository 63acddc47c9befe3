"""Formats the errors for what a back end cannot do, with the model's own names and a fix."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import mujoco
import numpy as np

from mjxroll.support.errors import InputError, listing

_PLURALS = {"body": "bodies", "equality": "equalities", "flex": "flexes", "mesh": "meshes"}
# Model field -> the element that it belongs to, its word in a message, and its enum.
_TYPE_FIELDS = {
    "actuator_trntype": ("actuator", "transmission", mujoco.mjtTrn),
    "actuator_dyntype": ("actuator", "dyntype", mujoco.mjtDyn),
    "actuator_gaintype": ("actuator", "gaintype", mujoco.mjtGain),
    "actuator_biastype": ("actuator", "biastype", mujoco.mjtBias),
    "eq_type": ("equality", "equality", mujoco.mjtEq),
    "geom_type": ("geom", "geom", mujoco.mjtGeom),
    "sensor_type": ("sensor", "sensor", mujoco.mjtSensor),
}
REMOVE = "Remove it from the model."


def cannot_run(engine: str, problems: Iterable[str]) -> InputError:
    """One error for all that stops an engine other than C MuJoCo."""
    return InputError(
        f"{engine} cannot run this task:\n"
        + "".join(f"  - {problem}\n" for problem in problems)
        + "Or run it on C MuJoCo, with backend='native' (--backend native)."
    )


def no_gradients(backend: str) -> Callable[..., NoReturn]:
    """Returns a `jax.custom_jvp` rule that raises."""

    def refuse(*_: Any) -> NoReturn:
        raise InputError(
            f"The {backend} back end has no gradients. Use backend='mjx', or wrap the action in "
            "jax.lax.stop_gradient."
        )

    return refuse


def missing_types(
    engine: str,
    model: mujoco.MjModel,
    supported: Mapping[str, Iterable[Any]],
    actuator_fix: str = REMOVE,
) -> Iterator[str]:
    """A problem for each value of a model's type field that `supported[field]` lacks."""
    for field, known in supported.items():
        values, (kind, what, enum) = getattr(model, field), _TYPE_FIELDS[field]
        fix = actuator_fix if kind == "actuator" else REMOVE
        for value in sorted(set(values.tolist()) - set(map(int, known))):
            users = named(model, kind, np.flatnonzero(values == value))
            yield f"{engine} has no {enum_word(enum, value)} {what}, as in the {users}. {fix}"


def plugins(engine: str, model: mujoco.MjModel, kinds: Iterable[str]) -> Iterator[str]:
    """A problem for each of these kinds of element that uses a plugin."""
    for kind in kinds:
        if (ids := np.flatnonzero(getattr(model, f"{kind}_plugin") >= 0)).size:
            yield f"{engine} runs no plugins. Remove the plugin from the {named(model, kind, ids)}."


def enum_word(enum: Any, value: int) -> str:
    """What MJCF calls a value of one of MuJoCo's enums."""
    return enum(int(value)).name.partition("_")[2].lower()


def named(model: mujoco.MjModel, kind: str, ids: Iterable[Any]) -> str:
    """Such as "geoms 'foot', '#3 in trunk'": an element with no name is known by its id."""
    names = []
    for i in sorted(set(map(int, ids))):
        name = mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), i)
        if not name and kind == "geom":
            name = f"#{i} in {model.body(model.geom_bodyid[i]).name or 'an unnamed body'}"
        names.append(name or f"#{i}")
    return f"{kind if len(names) == 1 else _PLURALS.get(kind, kind + 's')} {listing(names)}"
