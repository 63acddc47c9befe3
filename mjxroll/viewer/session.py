"""`Session`: a few envs and their policy, stepped one call at a time and steered in between."""

import collections
import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data import rollout as rollouts
from mjxroll.data.rollout_loop import LoopOptions, PolicyFunction
from mjxroll.env.env import Env
from mjxroll.env.stages import hold_slot
from mjxroll.env.state import State
from mjxroll.trajectory import Trajectory
from mjxroll.viewer.newest_policy import NewestPolicy

_PLOT_SECONDS = 5.0
_MAX_COMMAND_SIZE = 64
_COMMAND_SAMPLES = 64


def _rewards(steps: Trajectory) -> jax.Array:
    return jnp.stack(
        [steps.reward, *(steps.reward_terms[x] for x in sorted(steps.reward_terms))], -1
    )


_OPTIONS = LoopOptions(round_up=True, keep=_rewards)


class Session:
    """The simulation behind the live viewer. Use it from one thread at a time.

    Creating it compiles every program, so that no control has to later.

    Attributes:
        env, state: The env, and its latest `State`.
        source: The policy, or the `NewestPolicy` that supplies it.
        steps: The number of control steps so far.
        reward_names, rewards: "reward" and the terms' names; and their `[env, name]` values for
            each of the latest steps.
        command_samples: Name -> `[sample, entry]`, values that the task gives each command that
            can be held. Those are the commands that are one small array of numbers.
        held: Name -> the `[entry]` value, for the commands that are being held.
    """

    def __init__(
        self, env: Env, source: PolicyFunction | NewestPolicy, num_envs: int, seed: int
    ) -> None:
        self.env, self.source, self._num_envs = env, source, num_envs
        self._reset_key, self._step_key = jax.random.split(jax.random.key(seed))
        self._open, self._running = contextlib.ExitStack(), None
        self._run: rollouts.Run
        self.state: State
        self._tuned: dict[str, Any] = {}
        self.steps = self._resets = 0
        self.held: dict[str, np.ndarray] = {}
        self.reward_names = ["reward", *sorted(env.task.rewards)]
        self.rewards: collections.deque[np.ndarray] = collections.deque(
            maxlen=max(2, round(_PLOT_SECONDS / env.dt))
        )
        batches = -(-_COMMAND_SAMPLES // num_envs) if env.task.commands else 0
        starts = [self._new_envs().commands for _ in range(batches)]
        self.command_samples = {
            name: np.concatenate([np.reshape(each[name], (num_envs, -1)) for each in starts])
            for name in env.task.commands
            if _can_hold(starts[0][name])
        }
        initial = self._initial_carry = rollouts.initial_carry_of(self._policy())
        self._carry = None if initial is None else jnp.tile(initial, (num_envs, 1))
        self.reset()
        start = self.state
        with contextlib.closing(self):
            self.step()
        self.state, self.steps = start, 0
        self.rewards.clear()

    def step(self) -> float:
        """Calls the policy once, and steps the envs. Returns the simulated seconds that passed."""
        if (policy := self._policy()) is not self._running:
            self.close()
            self._run = self._open.enter_context(rollouts.running(self.env, _OPTIONS, policy))
            self._running = policy
        key = jax.random.fold_in(self._step_key, self.steps % 2**32)
        self.state, rewards, self._carry = self._run(
            1, self.state, key, self._carry, self._initial_carry
        )
        self.rewards.extend(np.asarray(rewards).swapaxes(0, 1))
        self.steps += rewards.shape[1]  # more than one, if the policy returns a chunk
        return rewards.shape[1] * self.env.dt

    def reset(self) -> None:
        """Creates the envs anew, with the tuned numbers and the held commands."""
        self.state = self._new_envs()
        for name in self.command_samples:
            self.hold(name, self.held.get(name))
        if self.command_samples:
            # A new state has no holds, so its episode starts again, from the same stored start.
            restarts = ~np.asarray(self.state.waiting) & bool(self.held)
            self.state = self.env.reset_where(self.state, restarts, self.state.start_id)

    def tune(self, path: str, value: np.ndarray) -> None:
        """Sets one tunable parameter in every env."""
        self.state = self.state.tune({path: value})
        self._tuned[path] = value

    def hold(self, name: str, value: np.ndarray | None) -> None:
        """Holds a command at `[entry]` values in every env, or with None hands it back."""
        like = self.state.commands[name]
        values = np.zeros(like.shape, like.dtype)
        self.held.pop(name, None)
        if value is not None:
            values[:], self.held[name] = np.reshape(value, like.shape[1:]), value
        hold = jnp.asarray(np.full(self._num_envs, value is not None)), jnp.asarray(values)
        self.state = self.state.replace(carries={**self.state.carries, hold_slot(name): hold})

    def add_velocity(self, index: int, change: np.ndarray) -> None:
        """Adds to one env's `qvel`. Unlike `set_state`, it keeps histories and memories."""
        qvel = np.array(self.state.qvel)
        qvel[index] += change
        self.state = self.state.replace(qvel=jnp.asarray(qvel))

    def close(self) -> None:
        """Frees a host policy's renderer, in the thread that stepped. A step opens another."""
        self._open.close()
        self._running = None

    def _policy(self) -> Any:
        return self.source.policy if isinstance(self.source, NewestPolicy) else self.source

    def _new_envs(self) -> State:
        key = jax.random.fold_in(self._reset_key, self._resets)
        self._resets += 1
        total_steps = self.source.total_steps if isinstance(self.source, NewestPolicy) else 0
        return self.env.reset(key, self._num_envs, tune=self._tuned, total_steps=total_steps)


def _can_hold(value: Any) -> bool:
    is_numbers = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.number)
    return is_numbers and 0 < value.size // len(value) <= _MAX_COMMAND_SIZE
