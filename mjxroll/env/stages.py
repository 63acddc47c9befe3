"""The stages of a step and of an episode's start. Each runs one kind of term on a `World`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll import overlay
from mjxroll.ops.masks import differs, put, take, tree_where
from mjxroll.physics import data_fields
from mjxroll.support.errors import InputError
from mjxroll.task.binding import Node
from mjxroll.task.patch import Command, Patch, patch_of
from mjxroll.view.conditions import conditions_in, goal_slot, is_met, set_met
from mjxroll.view.term_calls import as_strong_arrays, blame, check_same_structure, run_term
from mjxroll.view.world import Moment, World, written


def scalar(world: World, node: Node, dtype: type = float, **how: Any) -> jax.Array:
    """Runs a term, and returns its value, which must be a scalar."""
    value = run_term(world, node, **how)
    with blame(node):
        value = _array(value)
        if value.size != 1:
            reduce = "jnp.any" if dtype is bool else "jnp.sum"
            raise InputError(
                f"The term returned shape {value.shape}, but it must return a scalar. Reduce it "
                f"with {reduce}."
            )
    return value.reshape(()).astype(dtype)


def check_goals(world: World) -> None:
    """Runs the commands' conditions, against the commands that the policy saw."""
    for command in world.setup.program.commands.values():
        for condition in conditions_in(command):
            set_met(world, condition, scalar(world, condition, bool))


def check_terminations(world: World) -> None:
    """Runs the termination terms and the time limit, and stores the flags in the tally."""
    setup, task = world.setup, world.setup.task
    fired, terminated, truncated = [], jnp.zeros((), bool), jnp.zeros((), bool)
    for node in setup.program.terminations.values():
        fired.append(scalar(world, node, bool))
        ends = node.traits.ends
        if task.ignore_terminations and ends != "time_out":
            continue
        if ends == "termination" or (ends == "time_out" and task.finite_horizon):
            terminated |= fired[-1]
        else:
            truncated |= fired[-1]
    if setup.max_steps is not None:
        # A limit that staggering has cut short truncates, but is not the task's own time-out.
        is_over = world.tally.length >= world.clock.time_limit
        fired.append(world.tally.length >= setup.max_steps)
        at_horizon = task.finite_horizon & fired[-1]
        terminated, truncated = terminated | at_horizon, truncated | (is_over & ~at_horizon)
    world.tally = world.tally._replace(
        _fired=jnp.array(fired, bool),
        _ending=jnp.array([terminated, truncated, False]),
    )


def compute_rewards(world: World) -> tuple[jax.Array, jax.Array]:
    """Adds the step's rewards to the tally. Returns the total, and each term's raw part."""
    setup, program = world.setup, world.setup.program
    values, scheduled, offsets, scales = [], {}, [], []
    for index, (name, node) in enumerate(program.rewards.items()):
        values.append(scalar(world, node))
        if isinstance(bound := program.weights[name], Node):
            scheduled[index] = scalar(world, bound)
        offsets.append(0 if isinstance(bound, Node) else bound.offset)
        scales.append(setup.dt if setup.task.scale_rewards_by_dt and node.traits.scale_by_dt else 1)
    # As vectors, so that XLA does not build a kernel for each term's weight.
    raw, weights = jnp.array(values, float), take(world.numbers, np.array(offsets, int))
    if scheduled:
        weights = put(weights, np.array(list(scheduled)), jnp.stack(list(scheduled.values())))
    # A term with a weight of zero must not end the episode with a NaN.
    packed = (
        jnp.where((weights == 0) & ~jnp.isfinite(raw), 0, raw) * weights * jnp.array(scales, float)
    )
    world.reward = packed.sum()
    world.tally = world.tally._replace(
        episode_return=world.tally.episode_return + world.reward, _sums=world.tally._sums + packed
    )
    total = world.reward if program.total_reward is None else scalar(world, program.total_reward)
    return total, packed


def measure(world: World, per_substep: bool) -> None:
    """Updates either the metrics that run on every substep, or all the others."""
    values = [
        scalar(world, node) if node.per_substep == per_substep else world.tally._metric_values[i]
        for i, node in enumerate(world.setup.program.metrics.values())
    ]
    world.tally = world.tally._replace(_metric_values=jnp.array(values, float))


def record(world: World) -> dict[str, Any]:
    return {name: _value(world, node) for name, node in world.setup.program.recorders.items()}


def run_events(world: World, when: str, trial: bool = False) -> None:
    for node in world.setup.program.events_at(when):
        patch = run_term(world, node, trial=trial)
        with blame(node):
            if not isinstance(patch, Patch):
                raise InputError(
                    f"The term returned {type(patch).__name__}, but an event must return a Patch. "
                    "Return Patch(qvel=...), or a selection's .set(...)."
                )
            lost = [write.field for write in patch._writes if write.field in data_fields.STATE]
            if when == "startup" and lost:
                raise InputError(
                    f"The term sets {lost[0]} at startup, which every reset would undo. Run it at "
                    "reset."
                )
            if when == "observation":
                _apply_changes(world, patch)
            else:
                world.apply(patch)


def _apply_changes(world: World, patch: Patch) -> None:
    """Applies `patch`, so that a marker which stays where it is does not outdate the kinematics."""
    for write in patch._writes:
        if write.field not in ("mocap_pos", "mocap_quat"):
            world.apply(patch_of(write))
            continue
        old = world.read(write.field)
        world.apply(patch_of(write).where(differs(old, written(old, write))))


def advance_commands(world: World) -> None:
    """Runs the commands after a step. A new goal's conditions forget the old, as `held` must."""
    old = dict(world.carries)
    update_commands(world)
    for command in world.setup.program.commands.values():
        for condition in (one for one in conditions_in(command) if one.remembers):
            slot = goal_slot(condition)
            is_new = is_met(world, condition) | differs(old[slot], world.carries[slot])
            fresh = world.fork()
            fresh.moment = Moment.START
            run_term(fresh, condition, trial=True)
            world.carries = tree_where(is_new, fresh.carries, world.carries)


def update_commands(world: World) -> None:
    for name, node in world.setup.program.commands_in_order():
        _run_command(world, name, node)


def start_commands(world: World, before_events: bool, trial: bool) -> None:
    """Runs the commands on one side of the reset events, and applies their start patches."""
    for name, node in world.setup.program.commands.items():
        if node.before_events == before_events:
            start = _run_command(world, name, node, trial)
            with blame(node):
                world.apply(start)


def _run_command(world: World, name: str, node: Node, trial: bool = False) -> Patch:
    result = run_term(world, node, trial=trial)
    command = result if isinstance(result, Command) else Command(result, Patch())
    with blame(node):
        world.commands[name] = _checked_arrays(world, node, command.value)
    if (hold := world.carries.get(hold_slot(name))) is not None:
        world.commands[name] = jnp.where(hold[0], hold[1], world.commands[name])
    return command.start


def hold_slot(command: str) -> str:
    """Returns the key of an optional carry `(is_held, value)`, which overrides a command's value.

    Only the live viewer adds one to a `State`, so no other state or program changes.
    """
    return f"commands.{command}:hold"


def update_curricula(world: World) -> None:
    for name, node in world.setup.program.curricula.items():
        world.curricula[name] = scalar(world, node)


def observe(world: World, trial: bool = False) -> tuple[dict[str, Any], jax.Array | None]:
    """Returns the observations, and the overlays as `[shape, 12]` rows if the task has any."""
    program = world.setup.program
    obs: dict[str, Any] = {}
    for group, terms in program.observations.items():
        values = {name: _value(world, node, trial) for name, node in terms.items()}
        if world.setup.is_dict(group):
            obs[group] = values
            continue
        for name, value in values.items():
            with blame(terms[name]):
                values[name] = _array(value).ravel().astype(float)
        obs[group] = jnp.concatenate(list(values.values()))
    rows = [_overlay(world, node, trial) for node in program.overlays.values()]
    return obs, jnp.concatenate(rows) if rows else None


def init_carries(world: World) -> None:
    """Initialises the carries of the terms whose values are not used at a reset."""
    program = world.setup.program
    nodes = [*program.actions.values(), *program.post_step_terms()]
    nodes += [one for command in program.commands.values() for one in conditions_in(command)]
    if world.moment is Moment.START:
        nodes += [*program.events_at("step"), *filter(None, [program.settle_until])]
    for node in nodes:
        if node.remembers:
            run_term(world, node, trial=True)


def _value(world: World, node: Node, trial: bool = False) -> Any:
    value = run_term(world, node, trial=trial)
    with blame(node):
        return _checked_arrays(world, node, value)


def _checked_arrays(world: World, node: Node, value: Any) -> Any:
    """Returns `value` as arrays, after checking that its shapes have not changed."""
    value = as_strong_arrays(
        _array(value) if value is None or isinstance(value, list | tuple) else value
    )
    check_same_structure(world.expected_shapes(node.path, value), value, "value")
    return jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, value)


def _overlay(world: World, node: Node, trial: bool) -> jax.Array:
    rows = _value(world, node, trial)
    with blame(node):
        if _array(rows).shape[-1:] != (overlay.WIDTH,):
            raise InputError(
                "An overlay term must return rows from mjxroll.overlay.sphere or .arrow."
            )
    return rows.reshape(-1, overlay.WIDTH)


def _array(value: Any) -> jax.Array:
    try:
        if value is not None:
            return jnp.asarray(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The term returned {type(value).__name__}. Return one array, or a number.")
