"""One control step of one env, and a chunk of steps."""

import enum
from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.env import episodes, packing, stages
from mjxroll.env.control import act_and_simulate
from mjxroll.env.state import CAUSES, State
from mjxroll.ops.masks import all_finite, finite_or_zero, tree_where
from mjxroll.ops.tiles import update_where
from mjxroll.physics.interface import Fault, is_sane
from mjxroll.task.setup import Setup
from mjxroll.trajectory import Trajectory, masked
from mjxroll.view.tally import Tally, count_up
from mjxroll.view.world import World


class Restarts(enum.Enum):
    """Which envs start a new episode by themselves."""

    ALL = enum.auto()
    DIVERGED = enum.auto()
    NONE = enum.auto()


def step(
    setup: Setup, restarts: Restarts, state: State, action: jax.Array
) -> tuple[State, Trajectory]:
    """Returns the next state, and the transition as a `Trajectory` with no time axis."""
    state, transition = _advance(setup, state, action, hold=jnp.zeros((), bool))
    return _restart_ended(setup, restarts, state), transition


def chunk_step(
    setup: Setup, restarts: Restarts, state: State, actions: jax.Array
) -> tuple[State, Trajectory]:
    """Runs `[chunk, action]` actions. An env that ends waits, and resets after the last one."""
    # The policy chose these actions before it saw the settled episode's first observation.
    hold = state.settling

    def one(state: State, action: jax.Array) -> tuple[State, Any]:
        state, transition = _advance(setup, state, action, hold)
        return state, (transition, state._reward_parts)

    state, (traj, parts) = jax.lax.scan(one, state, actions)
    flags = ("terminated", "truncated", "valid", "diverged")
    state = state.replace(
        reward=traj.reward.sum(),
        _reward_parts=parts.sum(axis=0),
        **{name: getattr(traj, name).any() for name in flags},
    )
    return _restart_ended(setup, restarts, state), traj


def finish_step(world: World) -> tuple[jax.Array, jax.Array, Any, dict[str, Any]]:
    """Runs the stages after physics. Returns the reward, its parts, records and state fields."""
    stages.check_goals(world)
    stages.check_terminations(world)
    reward, parts = stages.compute_rewards(world)
    stages.measure(world, per_substep=False)
    records = stages.record(world)
    stages.run_events(world, "step")
    stages.advance_commands(world)
    stages.run_events(world, "observation")
    return reward, parts, records, packing.fields_of(world, *stages.observe(world))


def _restart_ended(setup: Setup, restarts: Restarts, state: State) -> State:
    if restarts is Restarts.NONE:
        return state
    ended = state.diverged | state.done if restarts is Restarts.ALL else state.diverged
    return episodes.restart(setup, state, ended)


def _advance(
    setup: Setup, state: State, action: jax.Array, hold: jax.Array
) -> tuple[State, Trajectory]:
    """Steps without resetting: an env that ends or diverges is left waiting."""
    settling = state.settling & ~state.waiting
    live = ~(settling | state.waiting | hold)
    action_is_finite = all_finite(action)
    world = packing.unpack(setup, state, live | settling)
    was_sane = is_sane(world.sim)
    # With no action terms the action is `ctrl` itself, so to hold still is to keep the start's.
    neutral = (
        jnp.asarray(setup.action("neutral"), float) if setup.task.actions else world.read("ctrl")
    )
    world.action = jnp.where(live & action_is_finite, action, neutral)
    physics_fault = act_and_simulate(world)
    simulated = world.fork()

    world.active = live
    reward, parts, records, stepped = finish_step(world)
    patched = {name: value for name, value in world.sim.items() if value is not simulated.sim[name]}
    fault = _first_fault(
        (~was_sane, Fault.STATE),
        (live & ~action_is_finite, Fault.ACTION),
        (live & state._bad_start, Fault.OBSERVATION),
        (physics_fault != Fault.NONE, physics_fault),
        (~is_sane(simulated.sim) | (live & ~is_sane(patched)), Fault.STATE),
        (live & ~all_finite((reward, world.tally.episode_return)), Fault.REWARD),
        (live & ~all_finite(stepped["obs"]), Fault.OBSERVATION),
    )
    diverged = (live | settling) & (fault != Fault.NONE)
    valid = live & ~diverged

    after = tree_where(valid, state.replace(**stepped), state)
    if state._settle_left is not None:
        after = _settle(simulated, after, settling & ~diverged)
    tally = tree_where(diverged, _marked_diverged(after.this_episode), after.this_episode)
    terminated, truncated = valid & tally.terminated, valid & tally.truncated
    done = terminated | truncated
    causes = diverged & (fault == 1 + jnp.arange(len(CAUSES)))
    after = after.replace(
        final_obs=tree_where(live | settling, after.obs, state.final_obs),
        reward=jnp.where(valid, reward, 0),
        _reward_parts=jnp.where(valid, parts, 0),
        terminated=terminated,
        truncated=truncated,
        valid=valid,
        diverged=diverged,
        this_episode=tally,
        last_episode=tree_where(done | diverged, tally, state.last_episode),
        waiting=state.waiting | done | diverged,
        _fresh=after._fresh & ~valid,
        _counts=count_up(state._counts, jnp.concatenate([causes, done & tally._fired])),
        _clock=after._clock.replace(total_steps=count_up(state.total_steps)),
    )
    return after, _transition(state, after, action, settling, records)


def _first_fault(*candidates: tuple[jax.Array, Any]) -> jax.Array:
    fault = jnp.int32(Fault.NONE)
    for happened, cause in reversed(candidates):
        fault = jnp.where(happened, jnp.asarray(cause, jnp.int32), fault)
    return fault


def _marked_diverged(tally: Tally) -> Tally:
    return tally._replace(
        _ending=jnp.array([False, False, True]), _fired=jnp.zeros_like(tally._fired)
    )


def _settle(world: World, state: State, settling: jax.Array) -> State:
    """Keeps a settling env's physics state, and starts its episode when settling is over."""
    assert state._settle_left is not None
    setup, left = world.setup, state._settle_left - 1
    if setup.program.settle_until is not None:
        left = jnp.where(stages.scalar(world, setup.program.settle_until, bool), 0, left)
    running = {n.path for n in setup.program.walk() if n.section in ("actions", "settle_until")}
    world.carries = {
        path: carry if path in running else state.carries[path]
        for path, carry in world.carries.items()
    }
    moved = state.replace(**packing.physics_of(world), _settle_left=left)
    state = tree_where(settling, moved, state)

    def begun() -> State:
        settled = world.fork()
        return state.replace(**episodes.begin_settled(settled))

    world.active = settling & (left == 0)
    return update_where(world.active, begun, state)


def _transition(
    before: State, after: State, action: jax.Array, settling: jax.Array, records: Any
) -> Trajectory:
    valid, tally = after.valid, after.this_episode
    return Trajectory(
        obs=before.obs,
        action=finite_or_zero(action),
        reward=after.reward,
        next_obs=after.final_obs,
        terminated=after.terminated,
        truncated=after.truncated,
        valid=valid,
        first=before._fresh & valid,
        extras=_without_nan(masked(valid, records)),
        qpos=finite_or_zero(before.qpos),
        next_qpos=finite_or_zero(after.qpos),
        scene=finite_or_zero(before.scene),
        next_scene=finite_or_zero(after.scene),
        diverged=after.diverged,
        settling=settling,
        reward_terms=after.reward_terms,
        metrics=_without_nan(tally.metrics),
        ended_by=masked(valid, tally.ended_by),
        episode_return=tally.episode_return,
        episode_length=tally.length,
        start_id=before.start_id,
        variant=before.variant if before._clock.assignment.variants > 1 else None,
    )


def _without_nan(tree: Any) -> Any:
    """Zeroes NaN in values that are only reported, so that it cannot spoil batch statistics."""
    return jax.tree.map(lambda x: jnp.where(x != x, 0, x) if x.dtype.kind == "f" else x, tree)
