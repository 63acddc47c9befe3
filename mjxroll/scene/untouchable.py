"""Warns of a part or an added geom that would pass through everything, or through the robot."""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from mjxroll.scene import collision_filters as filters


def warn_if_untouchable(
    spec: mujoco.MjSpec, added: Mapping[str, Sequence[Any]], visual: set[int]
) -> None:
    """Checks each entry of `added`, which maps a place in the scene to its geoms and flexes.

    One whose shapes are all in `visual` is taken for a marker, unless it has a free joint.
    """
    if not added or spec.option.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT:
        return
    shapes = filters.shapes_of(spec)
    (rigid, filtered), paired = filters.body_filters(spec), filters.explicit_pairs(spec)
    could = ~rigid & ~filtered
    touches = could & filters.masks_match(spec) | paired
    collides = ~np.isin(np.arange(len(shapes)), list(visual))
    members = {where: np.array([x in own for x in shapes], bool) for where, own in added.items()}

    # A robot that collides only by <pair>s ignores anything new, although its floor may not.
    moves = np.array([_has_joint(shape) for shape in shapes], bool)
    has_masks = np.array([x.contype or x.conaffinity for x in shapes], bool)
    owners = [~np.any(list(members.values()), axis=0), *members.values()]
    robots = [own & moves for own in owners if not (own & moves & has_masks).any()]
    in_robot = np.any([np.zeros_like(moves), *robots], axis=0)
    only_in_pairs = in_robot & paired.any(axis=0)

    for where, own in members.items():
        if not (own & collides).any() and not any(map(_is_free, added[where])):
            continue
        others, touched = could[own].any(axis=0) & collides & ~own, touches[own].any(axis=0) & ~own
        is_carried = (rigid[own] & in_robot & ~own).any()
        if not touched.any():
            what = "can touch nothing, as contype and conaffinity, or `collisions`, leave it out"
        elif not is_carried and not (touched & only_in_pairs).any():
            what, others = (
                "cannot touch the robot, which collides only by <pair>s",
                others & only_in_pairs,
            )
        else:
            continue
        if others.any():
            mine, theirs = shapes[np.argmax(own * (1 + collides))], shapes[np.argmax(others)]
            example = json.dumps({mine.name: [theirs.name]}, ensure_ascii=False)
            warnings.warn(
                f"{where} {what}. List what it touches in the scene's `add_collisions`, such as "
                f"{example}. For a marker, set its contype and conaffinity to 0.",
                stacklevel=2,
            )


def _has_joint(shape: Any) -> bool:
    """Returns whether `shape` is a geom with a joint between it and the world."""
    body = shape.parent if isinstance(shape, mujoco.MjsGeom) else None
    while body is not None and not body.joints:
        body = body.parent
    return body is not None


def _is_free(shape: Any) -> bool:
    joints = shape.parent.joints if isinstance(shape, mujoco.MjsGeom) else ()
    return any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in joints)
