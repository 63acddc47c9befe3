"""The scene fields `collisions` and `exclude`, which decide what collides with what."""

import itertools
import warnings
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from mjxroll.scene.fields.attributes import matching_elements
from mjxroll.scene.names import Pattern, match
from mjxroll.support.errors import InputError, listing
from mjxroll.support.settings import located, mapping

_MAX_RULES = 31


def set_collisions(spec: mujoco.MjSpec, rules: Mapping[str, Pattern]) -> None:
    """Makes each key's geoms and flexes collide with its value's, and no other pair of geoms.

    This sets `contype` and `conaffinity`: a `<pair>` would ignore the geoms' randomised friction.
    """
    with located("collisions"):
        rules = mapping(rules)
        if len(rules) > _MAX_RULES:
            raise InputError(
                f"{len(rules)} rules are more than the limit of {_MAX_RULES}. Combine some "
                "patterns."
            )
    shapes, first_flex = [*spec.geoms, *spec.flexes], len(spec.geoms)
    names = [shape.name for shape in shapes]
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    visual = {
        i for i, x in enumerate(shapes) if not (x.contype or x.conaffinity or x.name in paired)
    }
    masks = np.zeros((2, len(shapes)), int)
    for bit, rule in enumerate(rules.items()):
        with located(f"collisions.{rule[0]}"):
            for mask, pattern in zip(masks, rule, strict=True):
                mask[_colliders(pattern, names, visual)] |= 1 << bit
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


def add_excludes(spec: mujoco.MjSpec, rules: Mapping[str, Pattern]) -> None:
    """Turns off the contacts between each key's bodies and its value's."""
    with located("exclude"):
        rules = mapping(rules)
    if not rules:
        return
    excluded = {frozenset((one.bodyname1, one.bodyname2)) for one in spec.excludes}
    owners = {geom.name: geom.parent.name for geom in spec.geoms}
    for rule in rules.items():
        with located(f"exclude.{rule[0]}"):
            sides = [
                [body.name for body in matching_elements(spec.bodies, "body", side)]
                for side in rule
            ]
        pairs = [pair for pair in itertools.product(*sides) if pair[0] != pair[1]]
        for first, second in pairs:
            if frozenset((first, second)) not in excluded:
                excluded.add(frozenset((first, second)))
                spec.add_exclude(bodyname1=first, bodyname2=second)
        # MuJoCo lets a <pair> collide even if its bodies are excluded.
        for pair in list(spec.pairs):
            bodies = owners[pair.geomname1], owners[pair.geomname2]
            if bodies in pairs or bodies[::-1] in pairs:
                spec.delete(pair)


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


def _colliders(pattern: Pattern, names: list[str], visual: set[int]) -> list[int]:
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
