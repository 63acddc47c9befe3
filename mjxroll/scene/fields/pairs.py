"""The scene fields `add_collisions` and `exclude`, which change some pairs and leave the rest."""

import itertools
from collections.abc import Mapping

import mujoco
import numpy as np

from mjxroll.scene import collision_filters as filters
from mjxroll.scene.fields.attributes import CONTACT_ATTRIBUTES, matching_elements
from mjxroll.scene.fields.collisions import colliders
from mjxroll.scene.names import Pattern, match
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located, mapping


def add_collisions(spec: mujoco.MjSpec, rules: Mapping[str, Pattern], visual: set[int]) -> None:
    """Also makes each key's geoms and flexes collide with its value's.

    Expressions skip the shapes in `visual`.
    """
    with located("add_collisions"):
        rules = mapping(rules)
    if not rules:
        return
    shapes = filters.shapes_of(spec)
    names = [shape.name for shape in shapes]
    wanted, (rigid, filtered) = filters.masks_match(spec), filters.body_filters(spec)
    for rule in rules.items():
        with located(f"add_collisions.{rule[0]}"):
            pairs = np.zeros_like(wanted)
            pairs[np.ix_(*(colliders(side, names, visual) for side in rule))] = True
            pairs &= ~rigid
            if not pairs.any():
                raise InputError(
                    "No joint moves these geoms relative to each other, so they cannot collide. "
                    "Name others, or make the part `free`."
                )
            exact = pairs & np.outer(*(np.isin(names, side) for side in rule))
            if not (exact | pairs & ~filtered).any():
                raise InputError(
                    "MuJoCo skips these pairs, whose bodies are parent and child or have an "
                    "<exclude>. Give the geoms' exact names to make them collide."
                )
        wanted |= pairs & ~filtered
        for first, second in np.argwhere(exact & filtered & ~filters.explicit_pairs(spec)):
            _add_pair(spec, shapes[first], shapes[second])
    with located("add_collisions"):
        filters.set_masks(spec, wanted)


def add_excludes(spec: mujoco.MjSpec, rules: Mapping[str, Pattern]) -> None:
    """Turns off the contacts between each key's bodies or geoms and its value's."""
    with located("exclude"):
        rules = mapping(rules)
    if not rules:
        return
    names = [shape.name for shape in filters.shapes_of(spec)]
    owners = [geom.parent.name for geom in spec.geoms] + [""] * len(spec.flexes)
    excluded = {frozenset((one.bodyname1, one.bodyname2)) for one in spec.excludes}
    by_bodies, by_shapes = np.zeros((2, len(names), len(names)), bool)
    for rule in rules.items():
        with located(f"exclude.{rule[0]}"):
            bodies, shapes = zip(*(_side(spec, side, names) for side in rule), strict=True)
        for first, second in itertools.product(*bodies):
            if first != second and frozenset((first, second)) not in excluded:
                excluded.add(frozenset((first, second)))
                spec.add_exclude(bodyname1=first, bodyname2=second)
        inside = [np.isin(owners, side) for side in bodies]
        named = [np.isin(names, side) for side in shapes]
        by_bodies |= np.outer(*inside)
        by_shapes |= np.outer(named[0], named[1] | inside[1]) | np.outer(inside[0], named[1])
    # MuJoCo has no <exclude> for geoms, and lets a <pair> collide even if its bodies are excluded.
    for pair in list(spec.pairs):
        ids = [names.index(pair.geomname1), names.index(pair.geomname2)]
        if (by_bodies | by_shapes)[ids, ids[::-1]].any():
            spec.delete(pair)
    if (by_shapes & (matching := filters.masks_match(spec))).any():
        with located("exclude"):
            filters.set_masks(spec, matching & ~by_shapes & ~by_shapes.T)


def _side(spec: mujoco.MjSpec, pattern: Pattern, names: list[str]) -> tuple[list[str], list[str]]:
    """Returns the bodies that `pattern` matches, and the shapes for entries that match no body."""
    bodies, shapes = [], []
    every = [*(body.name for body in spec.bodies), *names]
    match(pattern, every, "body or geom", exact_only={0})
    for one in [pattern] if isinstance(pattern, str) else pattern:
        try:
            bodies += [body.name for body in matching_elements(spec.bodies, "body", one)]
        except InputError:
            shapes += [names[i] for i in match(one, names, "geom")]
    return [name for name in bodies if name], shapes  # a part's mount has no name


def _add_pair(spec: mujoco.MjSpec, first: mujoco.MjsGeom, second: mujoco.MjsGeom) -> None:
    """Adds a `<pair>` with the parameters that MuJoCo would mix from those of its geoms."""
    scratch = mujoco.MjSpec()
    scratch.option.fricmix, scratch.option.solmix = spec.option.fricmix, spec.option.solmix
    for geom in (first, second):
        own = {name: getattr(geom, name) for name in (*CONTACT_ATTRIBUTES, "adhesion")}
        body = scratch.worldbody.add_body()
        body.add_freejoint()
        body.add_geom(size=[1, 0, 0], **own | {"contype": 1, "conaffinity": 1})
    model = scratch.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    mixed = data.contact[0]
    spec.add_pair(
        scratch.default, geomname1=first.name, geomname2=second.name, condim=mixed.dim,
        friction=mixed.friction, solref=mixed.solref, solimp=mixed.solimp, adhesion=mixed.adhesion,
        margin=first.margin + second.margin, gap=first.gap + second.gap,
    )  # fmt: skip
