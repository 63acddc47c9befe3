"""Matches name patterns against a model's elements, and returns their ids."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import mujoco
import numpy as np

from mjxroll.support.errors import InputError, suggest

Pattern = str | Sequence[str]
"""A name or a regular expression that must match a whole name, or a list of them.

One expression selects elements in model order, and a list selects them in the list's order.
"""

HIDDEN = "mjxroll/"
"""The prefix of elements that the library adds to a model. No pattern matches them."""

_Value = TypeVar("_Value")

_TYPO = 0.75
"""A name that is less like the model's than this was probably written for another robot."""

# A repeated group that is itself one repeat, as in (.*)* or (\w+)+, takes exponential time.
_NESTED_QUANTIFIER = re.compile(
    r"(?<!\\)\((?:\?:)?(?:\\.|\[[^][]*\]|[^()\\])[*+]\??(?:[^()\\][*?])?\)[*+]"
)


class Kind(NamedTuple):
    """A kind of element in an `MjModel`: its `mjtObj`, its count field, and its field prefix."""

    object: mujoco.mjtObj
    size: str
    prefix: str


KINDS = {
    "body": Kind(mujoco.mjtObj.mjOBJ_BODY, "nbody", "body_"),
    "joint": Kind(mujoco.mjtObj.mjOBJ_JOINT, "njnt", "jnt_"),
    "geom": Kind(mujoco.mjtObj.mjOBJ_GEOM, "ngeom", "geom_"),
    "site": Kind(mujoco.mjtObj.mjOBJ_SITE, "nsite", "site_"),
    "actuator": Kind(mujoco.mjtObj.mjOBJ_ACTUATOR, "nactuator", "actuator_"),
    "tendon": Kind(mujoco.mjtObj.mjOBJ_TENDON, "ntendon", "tendon_"),
    "sensor": Kind(mujoco.mjtObj.mjOBJ_SENSOR, "nsensor", "sensor_"),
    "equality": Kind(mujoco.mjtObj.mjOBJ_EQUALITY, "neq", "eq_"),
    "camera": Kind(mujoco.mjtObj.mjOBJ_CAMERA, "ncam", "cam_"),
    "light": Kind(mujoco.mjtObj.mjOBJ_LIGHT, "nlight", "light_"),
    "material": Kind(mujoco.mjtObj.mjOBJ_MATERIAL, "nmat", "mat_"),
    "pair": Kind(mujoco.mjtObj.mjOBJ_PAIR, "npair", "pair_"),
}
KIND_BY_PREFIX = {kind.prefix: name for name, kind in KINDS.items()}


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """Returns the name of every element of a `kind` ("joint", "body", ...); "" if unnamed."""
    of = KINDS[kind]
    return [mujoco.mj_id2name(model, of.object, i) or "" for i in range(getattr(model, of.size))]


def labels_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """Like `names_of`, but an unnamed element is called by its id, such as "joint3"."""
    return [name or f"{kind}{i}" for i, name in enumerate(names_of(model, kind))]


def flex_names(model: mujoco.MjModel) -> list[str]:
    """Returns the name of every flex; "" if unnamed."""
    return [mujoco.mj_id2name(model, mujoco.mjtObj.mjOBJ_FLEX, i) or "" for i in range(model.nflex)]


def match(
    pattern: Pattern, names: Sequence[str], kind: str, exact_only: Collection[int] = ()
) -> list[int]:
    """Returns the indices in `names` that match. Those in `exact_only` need their exact name."""
    if isinstance(pattern, str):
        pattern = [pattern]
    if not isinstance(pattern, Sequence) or not all(isinstance(one, str) for one in pattern):
        raise InputError(
            f"{pattern!r} is not a valid {kind} pattern. Give a name, or a list of names."
        )
    if not pattern:
        raise InputError(f"The list of {kind} names is empty. Name at least one.")
    found = [index for one in pattern for index in _match_one(one, names, kind, exact_only)]
    return list(dict.fromkeys(found))


def _match_one(
    pattern: str, names: Sequence[str], kind: str, exact_only: Collection[int]
) -> list[int]:
    # An exact name takes priority over a regular expression: "arm(1)" and "a.b" may be names.
    if pattern and pattern in names:
        return [names.index(pattern)]
    visible = {i: _composed(name) for i, name in enumerate(names) if not name.startswith(HIDDEN)}
    pattern = _composed(pattern)
    if found := [i for i, name in visible.items() if name and name == pattern]:
        return found
    if nested := _NESTED_QUANTIFIER.search(pattern):
        raise InputError(
            f"The pattern {pattern!r} has a nested quantifier, {nested[0]}, which can take hours "
            "to match. Remove the outer * or +."
        )
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"{pattern!r} is neither a {kind}'s name nor a regular expression ({error}; "
            f"'.*' matches anything). {suggest(pattern, visible.values())}"
        ) from None
    matching = [i for i, name in visible.items() if expression.fullmatch(name)]
    if found := [i for i in matching if i not in exact_only]:
        return found
    rule = " (patterns match hinges and slides only)" if matching and kind == "joint" else ""
    fix = suggest(pattern, visible.values())
    if not (matching or difflib.get_close_matches(pattern, visible.values(), cutoff=_TYPO)):
        fix += (
            " If it is from a task that your file extends, replace it in that task's terms with "
            f"`names: {{{pattern!r}: YOURS}}`, or drop that task's scene with `model: "
            "{inherit: []}`."
        )
    raise InputError(f"No {kind} matches {pattern!r}{rule}. {fix}")


def _composed(name: str) -> str:
    """Normalises to NFC, since an accented letter may be saved as one character or as two."""
    return unicodedata.normalize("NFC", name)


def matching_ids(model: mujoco.MjModel, kind: str, pattern: Pattern) -> np.ndarray:
    """Returns the ids that match. The world, and free and ball joints, need their exact name."""
    exact_only: Collection[int] = ()
    if kind == "body":
        exact_only = {0}
    elif kind == "joint":
        exact_only = set(np.flatnonzero(model.jnt_type < int(mujoco.mjtJoint.mjJNT_SLIDE)).tolist())
    names = names_of(model, kind)
    if kind in ("geom", "body") and model.nflex:
        _reject_flexes(model, pattern, names, kind)
    ids = match(pattern, names, kind, exact_only)
    if kind == "material":  # other variants' materials of the same name
        chosen, stems = {names[i] for i in ids}, [re.sub(r"/variant\d+$", "", x) for x in names]
        ids += [i for i, stem in enumerate(stems) if stem and stem in chosen and i not in ids]
    return np.array(ids)


def _reject_flexes(model: mujoco.MjModel, pattern: Pattern, names: list[str], kind: str) -> None:
    flexes = flex_names(model)
    for name in pattern if isinstance(pattern, list | tuple) else [pattern]:
        if name and name in flexes and name not in names:
            raise InputError(
                f"{name!r} is a flex, and this takes a {kind}. To read it, use flex_pos or "
                "flex_load, or name it in a contact term's `against`; to "
                f"randomise it, use a field of its own: randomize('flex_friction', {name!r}, ...)."
            )


def by_pattern(
    values: Mapping[str, _Value], names: Sequence[str], kind: str, default: _Value
) -> list[_Value]:
    """Returns a value for each of `names` from pattern -> value. A later pattern overrides."""
    chosen = [default] * len(names)
    for pattern, value in values.items():
        for index in match(pattern, names, kind):
            chosen[index] = value
    return chosen
