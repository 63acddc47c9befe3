"""Fills the history of a model's delayed actuators and sensors at a reset or `set_state`.

MuJoCo starts each history at zero, which would pull a delayed servo to 0 after every reset.
"""

import jax
import jax.numpy as jnp

from mjxroll.env.control import apply_action
from mjxroll.physics import data_fields
from mjxroll.physics.history import Ring, rings
from mjxroll.view.term_calls import run_term
from mjxroll.view.world import World

_LONG_AGO = 1e6


def fill_history(world: World) -> None:
    """Fills the delay buffers as if the env had always been in its current state."""
    if "history" not in world.sim:
        return
    model, history = world.setup.compiled.model, world.sim["history"]
    if actuators := rings(model, "actuator"):
        ctrl = _held_ctrl(world)
        for ring in actuators:
            first = model.actuator_ctrladr[ring.element]
            history = _filled(history, ring, ctrl[first : first + ring.width])
    needs_forces = data_fields.force_sensor_mask(model)[model.sensor_adr]
    sensors = rings(model, "sensor")
    # Forces read zero at a start, as everywhere else.
    for ring in (ring for ring in sensors if needs_forces[ring.element]):
        history = _filled(history, ring, jnp.zeros(ring.width))
    kinematic = [ring for ring in sensors if not needs_forces[ring.element]]
    if kinematic and "kinematic_sensors" in world.setup.kinematic:
        for ring, reading in zip(kinematic, _readings(world, kinematic), strict=True):
            history = _filled(history, ring, reading)
    world.replace_physics({**world.sim, "history": history}, {})


def _held_ctrl(world: World) -> jax.Array:
    """Returns the controls for the neutral action, or after `set_state` for the latest action."""
    scratch = world.fork()
    if world.setup.task.actions:
        for node in world.setup.program.actions.values():
            apply_action(scratch, node, run_term(scratch, node, trial=True))
    return scratch.read("ctrl")


def _readings(world: World, sensors: list[Ring]) -> list[jax.Array]:
    """Returns the undelayed readings. It takes a scratch step, since MuJoCo samples only then."""
    scratch, history = world.fork(), world.sim["history"]
    for ring in sensors:
        history = history.at[ring.address].set(-_LONG_AGO)  # so that its interval has passed
    scratch.replace_physics({**world.sim, "history": history}, {})
    scratch.simulate(1)
    history = scratch.sim["history"]
    return [
        history[ring.values].reshape(ring.samples, -1)[history[ring.cursor].astype(jnp.int32)]
        for ring in sensors
    ]


def _filled(history: jax.Array, ring: Ring, sample: jax.Array) -> jax.Array:
    return history.at[ring.values].set(jnp.tile(sample, ring.samples))
