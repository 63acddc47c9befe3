"""The scene field `collisions`, which lists everything that collides."""

import warnings
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from mjxroll.scene.collision_filters import MASK_BITS, shapes_of
from mjxroll.scene.names import Pattern, match
from mjxroll.support.errors import InputError, listing
from mjxroll.support.settings import located, mapping


def set_collisions(spec: mujoco.MjSpec, rules: Mapping[str, Pattern], visual: set[int]) -> None:
    """Makes each key's geoms and flexes collide with its value's, and no other pair of geoms.

    This sets `contype` and `conaffinity`: a `<pair>` would ignore the geoms' randomised friction.
    Expressions skip the shapes in `visual`.
    """
    with located("collisions"):
        rules = mapping(rules)
        if len(rules) > MASK_BITS:
            raise InputError(
                f"{len(rules)} rules are more than the limit of {MASK_BITS}. Combine some patterns."
            )
    shapes, first_flex = shapes_of(spec), len(spec.geoms)
    names = [shape.name for shape in shapes]
    masks = np.zeros((2, len(shapes)), int)
    for bit, rule in enumerate(rules.items()):
        with located(f"collisions.{rule[0]}"):
            for mask, pattern in zip(masks, rule, strict=True):
                mask[colliders(pattern, names, visual)] |= 1 << bit
    unlisted = [i for i in range(first_flex, len(shapes)) if not (masks[:, i].any() or i in visual)]
    if rules and unlisted:
        _keep_colliding([shapes[i] for i in unlisted])
        masks[:, unlisted] = (1 << len(rules)) - 1
    for shape, (conaffinity, contype) in zip(shapes, masks.T.tolist(), strict=True):
        shape.contype, shape.conaffinity = contype, conaffinity
    for pair in list(spec.pairs):
        first, second = (masks[:, names.index(name)] for name in (pair.geomname1, pair.geomname2))
        if not (first & second[::-1]).any():
            spec.delete(pair)
    # Otherwise a URDF would lose the geoms that no longer collide, and have nothing to render.
    spec.compiler.discardvisual = False


def _keep_colliding(flexes: Sequence[mujoco.MjsFlex]) -> None:
    """Warns that flexes in no rule join every rule, so that they do not fall through things."""
    for flex in flexes:
        if not flex.contype & flex.conaffinity:  # its new masks must not turn this on
            flex.selfcollide = mujoco.mjtFlexSelf.mjFLEXSELF_NONE
    warnings.warn(
        f"collisions: no rule mentions the flex {listing(flex.name for flex in flexes)}, so it "
        "collides with everything that the rules mention. Name it in a rule, as you would a geom.",
        stacklevel=2,
    )


def colliders(pattern: Pattern, names: list[str], visual: set[int]) -> list[int]:
    """Returns the shapes that match. A visual-only shape is selected only by its exact name."""
    matching = match(pattern, names, "geom")
    try:
        found = match(pattern, names, "geom", exact_only=visual)
    except InputError:
        shown = listing(names[i] for i in matching if i in visual)
        raise InputError(
            f"{pattern!r} has an expression that matches only geoms that the model never lets "
            f"collide ({shown}). List them by their exact names."
        ) from None
    # A flex and a geom may have the same name.
    chosen = {names[i] for i in found} - {""}
    return [*found, *(i for i, name in enumerate(names) if name in chosen and i not in visual)]
