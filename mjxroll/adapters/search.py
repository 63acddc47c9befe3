"""The simulator as a planner's model: `branch` for sampling, and `SearchModel` for mctx."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from mjxroll.data.returns import check_fraction
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.support.errors import InputError, check_count, check_key

Network = Callable[[Any, Any], tuple[jax.Array, jax.Array]]

_MAX_ACTIONS = 2**16


def branch(state: State, count: int, key: jax.Array | None = None) -> State:
    """Copies each env `count` times, to simulate alternative futures for planning.

    A copy has its env's whole state: the clock, carries, model and tuned parameters.

    Args:
        state: The `State` of one env or a batch.
        count: The number of copies of each env.
        key: Without a key, every copy meets the same noise, pushes and commands as the env itself
            will, so a planner sees them coming. With one, each copy samples its own for the rest of
            the episode. Values that were already sampled stay, such as a mass or the time of the
            next push.

    Returns:
        A `State` with a new last env axis: `[env, count]`, or `[count]` for one env.
    """
    futures = _copies(state, len(_envs("branch", state)), check_count("count", count))
    return futures if key is None else _with_new_random_stream(futures, check_key("branch", key))


def count_actions(where: str, env: Env) -> int:
    """How many combinations the bins of an env's action have."""
    bins = env.action_bins.tolist()
    if not bins or not all(bins):
        raise InputError(
            f"{where}: the action's bins are {bins}, where 0 is a continuous entry. "
            "Give every action term bins=, as in T.ctrl(normalized=True, bins=3)."
        )
    if (count := math.prod(bins)) > _MAX_ACTIONS:
        raise InputError(
            f"{where}: the bins {bins} make {count} actions, and a tree's node takes at most "
            f"{_MAX_ACTIONS}. Use fewer, or plan by sampling with mjxroll.branch."
        )
    return count


@dataclasses.dataclass(frozen=True)
class SearchModel:
    """An env with discrete actions as a model for mctx's tree search. A node is a `State`.

    No value crosses an episode's end, so `auto_reset` makes no difference to a search. An edge that
    truncates also receives the discounted value of its last observation.

    Attributes:
        env: The `Env`. Every entry of its action must have `bins`.
        discount: The discount factor for each edge of the tree.
        repeat: The number of control steps that an edge holds its action for. Their rewards are
            summed.
        network: A function `network(params, obs)` that returns `[env, num_actions]` prior logits
            and `[env]` values. By default both are zero, so only simulated rewards count.
        diverged_reward: The reward for an edge that diverges, which ends its branch. If rewards can
            be negative, set it below any return, or the search will seek out such edges.
    """

    env: Env
    _: dataclasses.KW_ONLY
    discount: float = 0.99
    repeat: int = 1
    network: Network | None = None
    diverged_reward: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.env, Env):
            raise InputError(f"SearchModel takes an Env, not {self.env!r}. Use mjxroll.make.")
        count_actions("SearchModel", self.env)
        check_count("repeat", self.repeat)
        check_fraction("SearchModel", "discount", self.discount)

    @property
    def num_actions(self) -> int:
        """The number of discrete actions: one for each combination of bins."""
        return count_actions("SearchModel", self.env)

    def action(self, index: ArrayLike) -> jax.Array:
        """Converts indices to `[..., action_size]` actions. The last entry varies fastest."""
        entries = jnp.unravel_index(jnp.asarray(index), self.env.action_bins.tolist())
        return jnp.stack(entries, axis=-1).astype(float)

    def step(self, state: State, index: ArrayLike) -> State:
        """Applies `[env]` action indices for `repeat` steps, in a search or in the real env."""
        action = self.action(index)[..., None, :]
        return self.env.chunk_step(state, jnp.repeat(action, self.repeat, axis=-2))[0]

    def root(self, params: Any, state: State, key: jax.Array | None = None) -> Any:
        """Returns a batch's `mctx.RootFnOutput`: `[env, num_actions]` logits and `[env]` values.

        Args:
            params: The parameters for `network`.
            state: A `State` with exactly one env axis.
            key: A key that hides the env's future random numbers from the search, as in `branch`.
        """
        if len(envs := _envs("SearchModel.root", state)) != 1:
            raise InputError(
                f"SearchModel.root: the state's env axes are {envs}, and mctx needs exactly one. "
                "For a single env, give mjxroll.branch(state, 1)."
            )
        if key is not None:
            state = _with_new_random_stream(state, check_key("SearchModel.root", key))
        logits, value = self._predict(params, state, state.obs)
        return _mctx().RootFnOutput(prior_logits=logits, value=value, embedding=state)

    def recurrent_fn(
        self, params: Any, key: jax.Array, index: jax.Array, state: State
    ) -> tuple[Any, State]:
        """Expands a node for mctx. Returns an `mctx.RecurrentFnOutput` and the next state.

        `index` holds `[env]` action indices. `key` is unused, since a `State` has its own.
        """
        after = self.step(state, index)
        # After an episode's end `obs` may be the next episode's, which must count for nothing.
        logits, value = self._predict(params, after, after.final_obs)
        over = after.done | after.diverged | state.waiting
        rest = jnp.where(after.truncated & ~after.terminated, self.discount * value, 0)
        output = _mctx().RecurrentFnOutput(
            reward=after.reward + jnp.where(after.diverged, self.diverged_reward, rest),
            discount=jnp.where(over, 0, jnp.full_like(value, self.discount)),
            prior_logits=logits,
            value=jnp.where(over, 0, value),
        )
        return output, after

    def _predict(self, params: Any, state: State, obs: Any) -> tuple[jax.Array, jax.Array]:
        wanted = (*state.reward.shape, self.num_actions), state.reward.shape
        if self.network is None:
            return jnp.zeros(wanted[0]), jnp.zeros(wanted[1])
        result = self.network(params, obs)
        given = jax.tree.map(jnp.shape, result)
        if not isinstance(result, tuple) or given != wanted:
            raise InputError(
                f"SearchModel: the network returned shapes {given}. "
                f"Return (prior logits, value), of shapes {wanted}."
            )
        return jnp.asarray(result[0], float), jnp.asarray(result[1], float)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _copies(state: State, axis: int, count: int) -> State:
    return jax.tree.map(lambda leaf: jnp.repeat(jnp.expand_dims(leaf, axis), count, axis), state)


def _with_new_random_stream(state: State, key: jax.Array) -> State:
    # A step's keys come from the tick, so a jump leaves what is fixed for the episode alone. The
    # top bit stays clear, for room to count on.
    tick = jax.random.bits(key, state.reward.shape, jnp.uint32) >> 1
    return state.replace(_clock=state._clock.replace(tick=tick))


def _envs(where: str, state: State) -> tuple[int, ...]:
    if not isinstance(state, State):
        raise InputError(f"{where} takes a State, not {type(state).__name__}. Get one from reset.")
    return state.reward.shape


def _mctx() -> Any:
    try:
        import mctx
    except ImportError as error:
        raise InputError(f"A SearchModel needs mctx ({error}). Run: pip install mctx") from error
    return mctx
