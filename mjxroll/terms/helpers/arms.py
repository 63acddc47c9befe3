"""The kinematics and dynamics of an arm, for end-effector control."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics.body_tree import in_subtrees
from mjxroll.physics.data_fields import start_state
from mjxroll.view.frames import Frames
from mjxroll.view.selections import Joints
from mjxroll.view.view import View

_NULL_SPACE_DAMPING = 0.01  # far below a step's, so that the posture barely moves the tool
_MOBILITY_FLOOR = 1e-3  # in 1/kg, so that a singular arm does not seem infinitely heavy
_NEGLIGIBLE_LOAD = 1e-6


@jax.default_matmul_precision("highest")
def inverse_kinematics(
    tip: Frames, joints: Joints, error: jax.Array, damping: float, posture: float | None
) -> jax.Array:
    """Returns the `[joint]` damped least-squares step for a `[3]` or `[6]` error of the tip."""
    jacobian = tip.jacobian(joints)[0, : len(error)]

    def step(error: jax.Array, damping: float) -> jax.Array:
        return jacobian.T @ solve(jacobian @ jacobian.T + damping**2 * jnp.eye(len(error)), error)

    if posture is None:
        return step(error, damping)
    pull = posture * (joints.default_qpos - joints.qpos)
    return step(error, damping) + pull - step(jacobian @ pull, _NULL_SPACE_DAMPING)


@jax.default_matmul_precision("highest")
def inverse_dynamics(
    s: View, tip: Frames, joints: Joints, acceleration: jax.Array, posture: jax.Array
) -> jax.Array:
    """Returns the `[joint]` efforts for the tip's `[3]` or `[6]` acceleration.

    The joints' own accelerations are as near to `posture` as that allows.
    """
    jacobian, inertia = tip.jacobian(joints)[0, : len(acceleration)], mass_matrix(s, joints)
    mobility = jacobian @ solve(inertia, jacobian.T)
    mobility += _MOBILITY_FLOOR * jnp.eye(len(mobility))
    force = solve(mobility, acceleration - jacobian @ posture)
    bias = joints.qfrc_bias - gravity_load(s, joints, compensated=True)
    return jacobian.T @ force + inertia @ posture + bias + joints.damping * joints.qvel


@jax.jit  # so that its unrolled loop is traced once
def solve(matrix: jax.Array, right: jax.Array) -> jax.Array:
    """Solves a small positive definite system. Batched, this is far faster than LAPACK."""
    rows = jnp.column_stack([matrix, right])
    for i, unit in enumerate(np.eye(len(right), dtype=np.float32)):
        rows -= jnp.outer(rows[:, i] - unit, rows[i] / rows[i, i])
    return rows[:, len(right) :].reshape(right.shape)


@jax.default_matmul_precision("highest")
def gravity_load(s: View, joints: Joints, compensated: bool = False) -> jax.Array:
    """Returns the `[joint]` efforts that hold the nominal weight that `gravcomp` leaves.

    With `compensated`, it is the part that `gravcomp` holds instead.
    """
    if s.mj_model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_GRAVITY):
        return jnp.zeros(len(joints))
    bodies, moves = _moved_bodies(s, joints)
    gravcomp = bodies.nominal("gravcomp")
    masses = bodies.mass * gravcomp if compensated else bodies.nominal("mass") * (1 - gravcomp)
    gravity = (s.model if compensated else s.nominal).opt.gravity
    axes, forces = s.data.cdof[joints.dofadr], -masses[:, None] * gravity
    wrenches = jnp.hstack([jnp.cross(bodies._lever(bodies.xipos), forces), forces])
    return jnp.sum(axes * (moves @ wrenches), axis=1)


@jax.default_matmul_precision("highest")
def mass_matrix(s: View, joints: Joints) -> jax.Array:
    """Returns the `[joint, joint]` block of the mass matrix, with the joints' armature."""
    bodies, moves = _moved_bodies(s, joints)
    axes = moves[..., None] * s.data.cdof[joints.dofadr][:, None]
    angular, linear, cinert = axes[..., :3], axes[..., 3:], bodies.cinert
    rotational, moment = cinert[:, np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])], cinert[:, 6:9]
    momenta = [
        jnp.einsum("bij,vbj->vbi", rotational, angular) + jnp.cross(moment, linear),
        cinert[:, 9:] * linear - jnp.cross(moment, angular),
    ]
    inertia = jnp.einsum("vbi,wbi->vw", axes, jnp.concatenate(momenta, axis=-1))
    return inertia + jnp.diag(joints.armature)


def _moved_bodies(s: View, joints: Joints) -> tuple[Any, np.ndarray]:
    """Returns the bodies that the joints move, and a `[joint, body]` mask of which moves which."""
    moves = np.stack([in_subtrees(s.mj_model, body) for body in joints.bodyid])
    ids = np.flatnonzero(moves.any(axis=0))
    return s.select("body", ids), moves[:, ids].astype(np.float32)


def loaded_joints(joints: Joints) -> list[str]:
    """Returns the joints that gravity loads at the start, or near it: an upright arm has none."""
    loads = []
    for bend in (0, 0.3):
        data = _at_start(joints._model, joints.qposadr, bend)
        loads.append(np.abs(data.qfrc_bias - data.qfrc_gravcomp)[joints.dofadr])
    return np.array(joints.names)[np.max(loads, axis=0) > _NEGLIGIBLE_LOAD].tolist()


def start_pose(tip: Frames) -> tuple[np.ndarray, np.ndarray]:
    """Returns the position and the quaternion of a site or a body, at the model's start."""
    frame, quat = getattr(_at_start(tip._model), tip.kind)(int(tip.ids[0])), np.empty(4)
    mujoco.mju_mat2Quat(quat, frame.xmat)
    return frame.xpos.copy(), quat


def rotation_from(origin: Any, quat: np.ndarray) -> np.ndarray:
    """Returns the world-frame rotation vector from `origin`, or from no rotation, to `quat`."""
    turn, vector = quat.copy(), np.empty(3)
    if origin is not None:
        mujoco.mju_mulQuat(turn, quat, np.multiply(origin, [1.0, -1, -1, -1]))
    mujoco.mju_quat2Vel(vector, turn, 1)
    return vector


def _at_start(model: mujoco.MjModel, rows: Any = slice(0), bend: float = 0) -> mujoco.MjData:
    data, start = mujoco.MjData(model), start_state(model)
    for name in ("qpos", "mocap_pos", "mocap_quat"):
        getattr(data, name)[:] = start[name]
    data.qpos[rows] += bend
    mujoco.mj_fwdKinematics(model, data)
    mujoco.mj_fwdVelocity(model, data)
    return data
