"""Finds the geoms that lie deep inside each other, and says how a scene can part them."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from mjxroll.physics.quiet import quiet

DEEP = 0.005
"""Metres. Small shapes are deep in each other sooner, at a quarter of the smaller one's radius."""

_FRACTION_OF_RADIUS = 0.25
_MOST_SHOWN = 6

Collider = tuple[str, int]
"""A kind, "geom" or "flex", and an id."""
Depths = dict[tuple[Collider, Collider], float]


class Overlap(NamedTuple):
    """Two bodies or flexes by name, and how many metres deep they are in each other."""

    first: str
    second: str
    depth: float
    jointed: bool
    """They are bodies of one mechanism, with no free joint between them."""


def deep_contacts(model: mujoco.MjModel, state: Mapping[str, np.ndarray]) -> Depths:
    """The pairs that overlap by more than their contact gives, at a `qpos` and its mocap poses."""
    data = mujoco.MjData(model)
    for name in ("qpos", "mocap_pos", "mocap_quat"):
        getattr(data, name)[:] = state[name]
    # What MuJoCo cannot collide is for the back ends to report.
    with quiet, contextlib.suppress(mujoco.FatalError):
        mujoco.mj_fwdKinematics(model, data)
        mujoco.mj_collision(model, data)
    depths: Depths = {}
    for index in np.flatnonzero((data.contact.dist < 0) & (data.contact.exclude == 0)):
        contact = data.contact[index]
        first, second = sorted(
            ("geom", int(geom)) if geom >= 0 else ("flex", int(flex))
            for geom, flex in zip(contact.geom, contact.flex, strict=True)
        )
        geoms = contact.geom[contact.geom >= 0]
        if len(geoms) == 2 and (model.body_treeid[model.geom_bodyid[geoms]] < 0).all():
            continue  # neither can be pushed
        radii = model.geom_rbound[geoms]
        deep = np.min(_FRACTION_OF_RADIUS * radii[radii > 0], initial=DEEP)
        # A soft contact, such as a rubber foot's, is meant to give by the width of its impedance.
        if first != second and -contact.dist > max(deep, contact.solimp[2]):
            depths[first, second] = max(-contact.dist, depths.get((first, second), 0.0))
    return depths


def joints_between(model: mujoco.MjModel, first: int, second: int) -> np.ndarray:
    """The joints that move one of two bodies relative to the other."""

    def ancestors(body: int) -> set[int]:
        return {body, *ancestors(int(model.body_parentid[body]))} if body else set()

    return np.flatnonzero(np.isin(model.jnt_bodyid, list(ancestors(first) ^ ancestors(second))))


def in_words(overlaps: Sequence[Overlap]) -> str:
    """What overlaps, and the scene fields that cure it."""
    shown = [f"{x.first!r} and {x.second!r} by {1000 * x.depth:.3g} mm" for x in overlaps]
    more = f"; and {len(shown) - _MOST_SHOWN} more pairs" if len(shown) > _MOST_SHOWN else ""
    text = (
        f"Bodies overlap at the start: {'; '.join(shown[:_MOST_SHOWN])}{more}. Their contacts will "
        "jam a joint or throw them apart. Move them apart with a scene's `pose` or a part's `pos`"
    )
    pairs: dict[str, list[str]] = {}
    for overlap in (overlap for overlap in overlaps if overlap.jointed):
        pairs.setdefault(overlap.first, []).append(overlap.second)
    if not pairs:
        return f"{text}."
    exclude = json.dumps(pairs, ensure_ascii=False)
    return f"{text}, or, if the links are built that way, give the scene `exclude`: {exclude}"
