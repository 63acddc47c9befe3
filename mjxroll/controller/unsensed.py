"""Finds the readings that no sensor on a robot can give."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll import terms
from mjxroll.controller.needs import Need
from mjxroll.controller.program import Controller
from mjxroll.task.patch import Patch
from mjxroll.view.term_calls import run_term
from mjxroll.view.world import World

_TOLERANCE = 1e-3
_SHIFT = np.array([0.13, -0.07, 0.11])


def unsensed(controller: Controller, example: World) -> list[str]:
    """Returns the inputs and terms that change with what encoders and an IMU cannot tell.

    That is where the robot is and how fast it travels, the state of all else, and the model's
    randomised values. Cameras, rays and contact forces count as sensors.
    """
    names = {one.path: one.name for one in reversed(controller.inputs)}
    readings = [
        one
        for one in controller.wiring.readings
        if one.node.path in names
        and one.node.section != "commands"
        and not one.needs.takes_pictures
        and one.node.term.factory is not terms.ray_distances
    ]
    nodes = [*(one.node for one in readings), *controller.wiring.kinematic]

    @jax.jit
    def values(patch: Patch) -> list[jax.Array]:
        world = example.fork()
        world.apply(patch)
        found = [jax.tree.leaves(run_term(world.fork(), node)) for node in nodes]
        return [jnp.concatenate([jnp.ravel(x).astype(float) for x in leaves]) for leaves in found]

    before, after = map(values, _two_states(example))
    changed = {
        node.path
        for node, a, b in zip(nodes, before, after, strict=True)
        if not np.allclose(a, b, rtol=0, atol=_TOLERANCE)
    }
    for one in readings:
        facts = one.needs.model or one.needs.others & {Need.VARIANT, Need.EPISODE}
        if facts and not one.needs.fields:
            changed.add(one.node.path)
    return [names.get(node.path, node.path) for node in nodes if node.path in changed]


def _two_states(example: World) -> tuple[Patch, Patch]:
    """Returns two states that a robot's own sensors cannot tell apart."""
    model = example.setup.compiled.model
    data = mujoco.MjData(model)
    data.qpos[:], qvel = example.sim["qpos"], np.array(example.sim["qvel"], float)
    mujoco.mj_forward(model, data)
    trees = model.body_rootid[model.dof_bodyid]
    rows = zip(data.moment_rowadr, data.moment_rownnz, strict=True)
    driven = [dof for first, count in rows for dof in data.moment_colind[first : first + count]]
    hidden = ~np.isin(trees, trees[driven])
    for joint in np.flatnonzero(model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)):
        hidden[model.jnt_dofadr[joint] :][:3] = True
    change, moved = hidden * np.resize(_SHIFT, model.nv), data.qpos.copy()
    mujoco.mj_integratePos(model, moved, change, 1)
    here, there = Patch(qpos=data.qpos, qvel=qvel), Patch(qpos=moved, qvel=qvel + change)
    if model.nmocap:
        mocap = example.sim["mocap_pos"]
        return here | Patch(mocap_pos=mocap), there | Patch(mocap_pos=mocap + _SHIFT)
    return here, there
