"""Forward kinematics in JAX, for the terms that need poses inside a controller."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rotations
from mjxroll.physics.body_tree import in_subtrees
from mjxroll.physics.interface import Fields

FIELDS = (
    "xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "geom_xpos", "geom_xmat",
    "site_xpos", "site_xmat", "subtree_com", "cdof", "cvel",
)  # fmt: skip

_FREE, _BALL, _SLIDE, _HINGE = range(4)  # MuJoCo's `mjtJoint`

# Each product is two multiplications by a table. Written out, it is 30 nodes of an ONNX graph.
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3), axisc=0)
_PRODUCT = np.zeros((4, 4, 4))
_PRODUCT[1:, 1:, 1:], _PRODUCT[0, 1:, 1:] = _CROSS, -np.eye(3)
_PRODUCT[:, 0] = _PRODUCT[:, :, 0] = np.eye(4)
_ROTATION = np.einsum("imb,maj,b->ijab", _PRODUCT, _PRODUCT, [1, -1, -1, -1])[1:, 1:]


@jax.default_matmul_precision("highest")
def kinematics(model: mujoco.MjModel, read: Callable[[str], Any]) -> Fields:
    """Returns `FIELDS` as MuJoCo computes them. `read` gives a state or model field by name.

    Each body is computed apart, so that a trace shows which joints a pose depends on.
    """
    poses, anchors, axes = _poses(model, read)
    found = {"xanchor": _rows(anchors, 3), "xaxis": _rows(axes, 3)}
    found["xpos"], found["xquat"] = map(jnp.stack, zip(*poses, strict=True))
    found["xmat"] = jnp.stack([_matrix(quat) for _, quat in poses])
    for prefix, own, bodies in (
        ("xi", "body_i", range(model.nbody)),
        ("geom_x", "geom_", model.geom_bodyid),
        ("site_x", "site_", model.site_bodyid),
    ):
        pos, quat = read(f"{own}pos"), read(f"{own}quat")
        frames = [_moved(poses[body], pos[i], quat[i]) for i, body in enumerate(bodies)]
        found[f"{prefix}pos"] = _rows([pos for pos, _ in frames], 3)
        found[f"{prefix}mat"] = _rows([_matrix(quat) for _, quat in frames], 3, 3)
    masses, centres = read("body_mass"), []
    for body in range(model.nbody):
        below = np.flatnonzero(in_subtrees(model, body))
        total = masses[below].sum()
        centre = masses[below] @ found["xipos"][below] / jnp.maximum(total, mujoco.mjMINVAL)
        centres.append(jnp.where(total > 0, centre, found["xipos"][body]))
    found["subtree_com"] = jnp.stack(centres)
    dofs = []
    for joint, body in enumerate(model.jnt_bodyid):
        lever = centres[model.body_rootid[body]] - anchors[joint]
        dofs += _motions(model.jnt_type[joint], poses[body][1], axes[joint], lever)
    velocities, qvel = [jnp.zeros(6)], read("qvel")
    for body in range(1, model.nbody):
        own_dofs = np.flatnonzero(model.dof_bodyid == body)
        parent = velocities[model.body_parentid[body]]
        velocities.append(sum((dofs[dof] * qvel[dof] for dof in own_dofs), parent))
    return {**found, "cdof": _rows(dofs, 6), "cvel": jnp.stack(velocities)}


def _poses(model: mujoco.MjModel, read: Callable[[str], Any]) -> tuple[list[Any], ...]:
    """Returns each body's position and quaternion, and each joint's anchor and axis."""
    names = ("qpos", "qpos0", "body_pos", "body_quat", "jnt_pos", "jnt_axis")
    qpos, qpos0, body_pos, body_quat, jnt_pos, jnt_axis = map(read, names)
    poses, anchors, axes = [(jnp.zeros(3), jnp.array([1.0, 0, 0, 0]))], [], []
    for body in range(1, model.nbody):
        pos, quat = _moved(poses[model.body_parentid[body]], body_pos[body], body_quat[body])
        if (mocap := model.body_mocapid[body]) >= 0:
            pos, quat = read("mocap_pos")[mocap], rotations.normalize(read("mocap_quat")[mocap])
        for joint in np.flatnonzero(model.jnt_bodyid == body):
            kind, at = model.jnt_type[joint], model.jnt_qposadr[joint]
            anchor = pos + _matrix(quat) @ jnt_pos[joint]
            axis = _matrix(quat) @ jnt_axis[joint]
            if kind == _FREE:
                pos, quat = qpos[at : at + 3], rotations.normalize(qpos[at + 3 : at + 7])
                anchor, axis = pos, jnt_axis[joint]
            elif kind == _SLIDE:
                pos = pos + axis * (qpos[at] - qpos0[at])
            else:
                if kind == _BALL:
                    turn = rotations.normalize(qpos[at : at + 4])
                else:
                    half = (qpos[at] - qpos0[at]) / 2
                    turn = jnp.append(jnp.cos(half), jnp.sin(half) * jnt_axis[joint])
                quat = _PRODUCT @ turn @ quat
                pos = anchor - _matrix(quat) @ jnt_pos[joint]
            anchors.append(anchor)
            axes.append(axis)
        poses.append((pos, quat))
    return poses, anchors, axes


def _motions(kind: int, quat: jax.Array, axis: jax.Array, lever: jax.Array) -> list[jax.Array]:
    """Returns a joint's rows of `cdof`. `lever` leads from it to its tree's centre of mass."""
    slides = {_FREE: list(jnp.eye(3)), _SLIDE: [axis]}.get(kind, [])
    turns = {_HINGE: [axis], _SLIDE: []}.get(kind, list(_matrix(quat).T))
    return [jnp.append(jnp.zeros(3), way) for way in slides] + [
        jnp.append(way, _CROSS @ lever @ way) for way in turns
    ]


def _moved(frame: tuple[Any, Any], pos: Any, quat: Any) -> tuple[jax.Array, jax.Array]:
    return frame[0] + _matrix(frame[1]) @ pos, _PRODUCT @ quat @ frame[1]


def _matrix(quat: jax.Array) -> jax.Array:
    return _ROTATION @ quat @ quat


def _rows(rows: list[jax.Array], *shape: int) -> jax.Array:
    return jnp.stack(rows) if rows else jnp.zeros((0, *shape))
