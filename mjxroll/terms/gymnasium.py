"""What the `gym/` tasks need to repeat Gymnasium's resets and observations."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.scene.overlaps import joints_between
from mjxroll.support.errors import InputError
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Bounds, Range
from mjxroll.terms.helpers.sampling import sample
from mjxroll.view.view import View

_TRIES = 32


@term(when="reset")
def reset_in_ring(s: View, joints: Pattern, pos: Bounds, distance: Range) -> Patch:
    """Sets joints to a uniform point in a box, among those at some distance from zero.

    With two slides, it places a goal in a disc, or an object clear of its goal. It takes the first
    of 32 samples that is in range, or else the one that is nearest to being so.

    Args:
        joints: The hinges and slides, which are the point's coordinates.
        pos: Bounds on the positions, in rad or m.
        distance: The range `[least, most]` of the point's norm.
    """
    chosen = s.joints(joints).scalar()
    points = sample(s.key, pos, (_TRIES, len(chosen)))
    norms = jnp.linalg.norm(points, axis=1)
    return chosen.set(qpos=points[jnp.argmin(abs(norms - jnp.clip(norms, *distance)))])


@term
def pos_before_substep(s: View, body: str) -> jax.Array:
    """Returns where a body was before the last substep, which is the `xpos` that `mj_step` leaves.

    Gymnasium observes that, while other terms see the current position. It is exact for the Euler
    and implicit integrators, which move the joints by their new velocities.

    Args:
        body: A body that only hinges and slides move.

    Returns:
        `[3]`, in m, in the world frame. At a reset, it is the current position.
    """
    model, chosen = s.mj_model, s.bodies(body).one()
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        raise InputError("With Runge-Kutta, `xpos` is almost current. Use pos_world.")
    joints = joints_between(model, 0, int(np.squeeze(chosen.ids)))
    if (model.jnt_type[joints] < int(mujoco.mjtJoint.mjJNT_SLIDE)).any():
        raise InputError(f"A free or ball joint moves {body!r}. Use pos_world.")
    pos, moves = chosen.xpos, jnp.where(s.steps > 0, s.qvel * model.opt.timestep, 0)
    # Undone from the body inwards, so that each axis is still where the current pose has it.
    for joint in joints[::-1]:
        back, anchor = -moves[model.jnt_dofadr[joint]] * s.data.xaxis[joint], s.data.xanchor[joint]
        if model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE):
            pos = pos + back
        else:
            pos = anchor + rotations.to_world(rotations.from_rotation_vector(back), pos - anchor)
    return pos
