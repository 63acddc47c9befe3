"""Moves a flex through the joints of the bodies that carry it."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rotations
from mjxroll.support.errors import InputError
from mjxroll.task.patch import Patch
from mjxroll.view.flex_points import points_of
from mjxroll.view.flexes import Flexes
from mjxroll.view.view import View

_FREE, _SLIDE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)


def displaced(
    s: View, flex: Flexes, shift: jax.Array | None, turn: jax.Array | None, noise: jax.Array | None
) -> Patch:
    """Returns the patch that turns a flex about its centre, shifts it, and adds `[point, 3]` noise.

    Noise moves only the points that have a body to themselves, and only as their joints allow.
    """
    model = s.mj_model
    bodies, first, counts = np.unique(
        points_of(model, flex.ids[0]).bodies, return_index=True, return_counts=True
    )
    slides = [_joints(model, body, _SLIDE) for body in bodies]
    is_free = np.array([_joints(model, body, _FREE).size > 0 for body in bodies])
    is_sliding = np.array([joints.size > 0 for joints in slides])
    is_loose = (counts == 1) & (is_free | is_sliding)
    is_loose &= ~np.isin(bodies, model.body_parentid[bodies])
    if noise is not None and not is_loose.any():
        raise InputError(f"No vertex of the flex {flex.names[0]!r} can move. Leave noise out.")
    moves = jnp.zeros((len(bodies), 3)) if noise is None else noise[first]
    patch, holder = Patch(), _holder(model, bodies, is_loose)
    if turn is not None and _twists_when_turned(model, flex.ids[0]):
        raise InputError(
            f"The elastic rope {flex.names[0]!r} is curved or flat, and MuJoCo measures its twist "
            "from the world's axes, so turning it would twist it. Leave euler out."
        )
    if shift is not None or turn is not None:
        centre = flex.vertex_xpos.mean(axis=0)
        turn = jnp.array([1.0, 0, 0, 0]) if turn is None else turn
        goal = centre if shift is None else centre + shift

        def carried(xpos: jax.Array) -> jax.Array:
            return goal + rotations.to_world(turn, xpos - centre)

        def carry(ids: np.ndarray, extra: jax.Array | float = 0.0) -> Patch:
            one = s.select("body", ids)
            pos, quat = ("xpos", "xquat") if one.mocapid[0] < 0 else ("mocap_pos", "mocap_quat")
            turned = rotations.multiply(turn, getattr(one, quat))
            return one.set(**{pos: carried(getattr(one, pos)) + extra, quat: turned})

        if (is_free & is_loose).all():
            return carry(bodies, moves)
        if holder is not None:
            patch = carry(np.array([holder]))
            moves = rotations.to_local(turn, moves)  # the slides turn with it
        else:
            _check_slides_suffice(model, flex, bodies, is_loose, slides)
            xpos = s.select("body", bodies).xpos
            moves += carried(xpos) - xpos
    if (rows := np.flatnonzero(is_loose & is_free)).size:
        free = s.select("body", bodies[rows])
        patch |= free.set(xpos=free.xpos + moves[rows])
    if (rows := np.flatnonzero(is_loose & is_sliding)).size:
        joints = s.select("joint", np.concatenate([slides[row] for row in rows]))
        owners = np.searchsorted(bodies, joints.bodyid)
        patch |= joints.set(qpos=joints.qpos + jnp.sum(joints.xaxis * moves[owners], axis=1))
    return patch


def _joints(model: mujoco.MjModel, body: int, kind: int) -> np.ndarray:
    own = model.body_jntadr[body] + np.arange(model.body_jntnum[body])
    return own[model.jnt_type[own] == kind]


def _twists_when_turned(model: mujoco.MjModel, flex: int) -> bool:
    if model.flex_dim[flex] != 1 or (start := model.flex_bendingadr[flex]) < 0:
        return False
    # A count, then 10 numbers for each hinge, of which 5 is its anisotropy and 6 its rest angle.
    hinges = model.flex_bending[start + 1 :][: 10 * int(model.flex_bending[start])].reshape(-1, 10)
    return bool((np.abs(hinges[:, 5:7]) > 1e-9).any())


def _holder(model: mujoco.MjModel, bodies: np.ndarray, is_loose: np.ndarray) -> int | None:
    """Returns the free or mocap body that holds the whole flex, if there is one."""
    holders = np.unique(model.body_weldid[np.where(is_loose, model.body_parentid[bodies], bodies)])
    body = int(holders[0])
    can_be_set = model.body_mocapid[body] >= 0 or _joints(model, body, _FREE).size
    return body if len(holders) == 1 and can_be_set else None


def _check_slides_suffice(
    model: mujoco.MjModel,
    flex: Flexes,
    bodies: np.ndarray,
    is_loose: np.ndarray,
    slides: list[np.ndarray],
) -> None:
    for body, loose, joints in zip(bodies, is_loose, slides, strict=True):
        axes, name = model.jnt_axis[joints], model.body(body).name
        if not loose or len(axes) != 3 or not np.allclose(axes @ axes.T, np.eye(3)):
            why = f"the joints of {name!r} limit it" if loose else f"it is pinned to {name!r}"
            raise InputError(
                f"The flex {flex.names[0]!r} cannot be placed as a whole, since {why}. Put it in a "
                "free or mocap body, or leave pos and euler out."
            )
