"""The integrators of the `mjx` back end, which follow C MuJoCo where MJX's own do not.

MJX's `implicitfast` keeps the damping of an actuator whose force is saturated, leaves out a
muscle's, couples branches of the tree that MuJoCo integrates explicitly, and has no gyroscopic
term, so that a tumbling body gains energy. Its `euler` ignores the flag that turns dampers off.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics.dof_chains import actuator_dofs, is_one_chain, lone_free_bodies, tendon_dofs
from mjxroll.physics.mjx.library import mjx, mjx_passive

_JOINT_TRANSMISSIONS = int(mjx.TrnType.JOINT), int(mjx.TrnType.JOINTINPARENT)
# A tendon's forces are scaled to its limit, and so add up to it only to rounding.
_TENDON_LIMIT_TOLERANCE = 1e-5


def integrate(model: mujoco.MjModel, m: Any, d: Any) -> Any:
    """Advances `d`, the result of `mjx.forward`, by one time step.

    `m` is one env's `mjx.Model`, and `model` the one that it was made from.
    """
    if m.opt.integrator == mjx.IntegratorType.RK4:
        return mjx.rungekutta4(m, d)
    if m.opt.integrator == mjx.IntegratorType.IMPLICITFAST:
        stepped = _explicit_euler(m, d.replace(qacc=_implicit_acceleration(model, m, d)))
        return stepped.replace(qacc=d.qacc, qacc_warmstart=d.qacc)
    if m.opt.disableflags & mjx.DisableBit.DAMPER:
        return _explicit_euler(m, d)
    return mjx.euler(m.replace(dof_damping=_after_the_solver(d, m.dof_damping)), d)


def _after_the_solver(d: Any, value: jax.Array) -> jax.Array:
    """Makes `value` depend on the solver's result, so that XLA factors with it only afterwards.

    On a CPU, jaxlib's batched Cholesky blocks its thread while the rest of the pool does the work.
    Two at once can therefore deadlock on two cores.
    """
    return jnp.where(jnp.isnan(d.qacc), jnp.nan, value)


def _explicit_euler(m: Any, d: Any) -> Any:
    """Advances by `d.qacc` as it is."""
    flags = m.opt.disableflags | mjx.DisableBit.EULERDAMP
    return mjx.euler(m.tree_replace({"opt.disableflags": flags}), d)


def _implicit_acceleration(model: mujoco.MjModel, m: Any, d: Any) -> jax.Array:
    inertia = mjx.full_m(m, d) - m.opt.timestep * _force_derivative(model, m, d)
    force, waiting = d.qfrc_smooth + d.qfrc_constraint, _after_the_solver(d, inertia)
    qacc = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(waiting), force)
    roots = lone_free_bodies(model)
    if not roots.size:
        return qacc
    # The gyroscopic term is not symmetric, so each such body's block is solved again. As a
    # correction, it leaves a sphere's or a cube's acceleration exactly as it was.
    dofs = model.body_dofadr[roots, None] + np.arange(6)
    gyroscopic = m.opt.timestep * _gyroscopic_derivatives(model, m, d, roots)
    blocks = inertia[dofs[:, :, None], dofs[:, None, :]].at[:, :, 3:].add(gyroscopic)
    return qacc.at[dofs].add(
        -jnp.linalg.solve(blocks, gyroscopic @ qacc[dofs[:, 3:], None])[..., 0]
    )


def _force_derivative(model: mujoco.MjModel, m: Any, d: Any) -> jax.Array:
    """`[dof, dof]`: the derivative of actuator and damper forces with respect to `qvel`."""
    derivative = jnp.zeros((m.nv, m.nv), d.qvel.dtype)
    if m.nu and not m.opt.disableflags & mjx.DisableBit.ACTUATION:
        is_implicit = is_one_chain(model, actuator_dofs(model)) & ~_is_saturated(m, d)
        slopes = jnp.where(is_implicit, _actuator_slopes(m, d), 0)
        derivative = d._impl.actuator_moment.T @ (d._impl.actuator_moment * slopes[:, None])
    if not m.opt.disableflags & mjx.DisableBit.DAMPER:
        derivative -= jnp.diag(m.dof_damping)
        if m.ntendon:
            damping = m.tendon_damping
            if m._impl.tendon_iscable.any():
                _, of_cables, is_cable = mjx_passive.cable(m, d)
                damping = jnp.where(is_cable, of_cables, damping)
            damping = jnp.where(is_one_chain(model, tendon_dofs(model)), damping, 0)
            derivative -= d._impl.ten_J.T @ jnp.diag(damping) @ d._impl.ten_J
    return jnp.where(_kept_entries(model), derivative, 0)


def _actuator_slopes(m: Any, d: Any) -> jax.Array:
    """The derivative of each actuator's unlimited force with respect to its own velocity."""
    unlimited = m.replace(
        actuator_forcelimited=np.zeros_like(m.actuator_forcelimited),
        tendon_actfrclimited=np.zeros_like(m.tendon_actfrclimited),
    )

    def forces(velocity: jax.Array) -> jax.Array:
        moving = d.tree_replace({"_impl.actuator_velocity": velocity})
        return mjx.fwd_actuation(unlimited, moving).actuator_force

    velocity = d._impl.actuator_velocity
    return jax.jvp(forces, (velocity,), (jnp.ones_like(velocity),))[1]


def _is_saturated(m: Any, d: Any) -> jax.Array:
    """Whether each actuator's force is held at its own limit, its joint's or its tendon's."""

    def at_limit(force: jax.Array, limits: jax.Array) -> jax.Array:
        return (force <= limits[:, 0]) | (force >= limits[:, 1])

    saturated = m.actuator_forcelimited.astype(bool) & at_limit(
        d.actuator_force, m.actuator_forcerange
    )
    targets = m.actuator_trnid[:, 0]
    on_joints = np.flatnonzero(np.isin(m.actuator_trntype, _JOINT_TRANSMISSIONS))
    if (ids := on_joints[m.jnt_actfrclimited[targets[on_joints]].astype(bool)]).size:
        joints = targets[ids]
        held = at_limit(d.qfrc_actuator[m.jnt_dofadr[joints]], m.jnt_actfrcrange[joints])
        saturated = saturated.at[ids].set(saturated[ids] | held)
    on_tendons = np.flatnonzero(m.actuator_trntype == mjx.TrnType.TENDON)
    if (ids := on_tendons[m.tendon_actfrclimited[targets[on_tendons]].astype(bool)]).size:
        tendons = targets[ids]
        totals = jnp.where(tendons[:, None] == tendons, d.actuator_force[ids], 0).sum(axis=1)
        limits = m.tendon_actfrcrange[tendons]
        limits += _TENDON_LIMIT_TOLERANCE * jnp.abs(limits) * np.array([1, -1])
        saturated = saturated.at[ids].set(saturated[ids] | at_limit(totals, limits))
    return saturated


def _gyroscopic_derivatives(model: mujoco.MjModel, m: Any, d: Any, roots: np.ndarray) -> jax.Array:
    """`[root, 6, 3]`: the derivative of a free body's bias force with respect to its spin."""
    parts = np.flatnonzero(np.isin(model.body_rootid, roots))  # with the bodies welded to them
    owners = np.searchsorted(roots, model.body_rootid[parts])
    rotations, axes = d.xmat[roots], d.ximat[parts]
    offsets = d.xipos[parts] - d.xpos[roots[owners]]
    # What all three axes have in common makes no torque.
    moments = m.body_inertia[parts] - m.body_inertia[parts].min(axis=1, keepdims=True)
    spins = d.qvel[model.body_dofadr[roots, None] + np.arange(3, 6)]

    def bias(change: jax.Array) -> jax.Array:
        spin = jnp.einsum("rij,rj->ri", rotations, spins + change)[owners]
        momentum = jnp.einsum("pij,pj,pkj,pk->pi", axes, moments, axes, spin)
        force = m.body_mass[parts, None] * jnp.cross(spin, jnp.cross(spin, offsets))
        torque = jnp.cross(spin, momentum) + jnp.cross(offsets, force)
        local_torque = jnp.einsum("pji,pj->pi", rotations[owners], torque)
        return jax.ops.segment_sum(jnp.hstack([force, local_torque]), owners, len(roots))

    return jax.jacfwd(bias)(jnp.zeros(3, spins.dtype))


def _kept_entries(model: mujoco.MjModel) -> np.ndarray:
    """`[dof, dof]`: MuJoCo keeps a derivative only where its sparse mass matrix has an entry."""
    kept = np.zeros((model.nv, model.nv), bool)
    kept[np.repeat(np.arange(model.nv), model.M_rownnz), model.M_colind] = True
    for first in model.body_dofadr[lone_free_bodies(model)]:
        kept[first : first + 6, first : first + 6] = True
    return kept | kept.T
