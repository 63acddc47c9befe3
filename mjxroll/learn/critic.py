"""`Critic`: a value function with its normaliser."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mjxroll.env.env import Env
from mjxroll.learn import recurrence
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.networks import CONV_CHANNELS, Activation, Blueprint, Child, NetworkChoice
from mjxroll.learn.normalizers import Normalizer
from mjxroll.learn.policy import Policy
from mjxroll.support.errors import InputError, check_key, suggest
from mjxroll.trajectory import PyTree


class _Value(nn.Module):
    """The state-value function V."""

    network: Child

    @nn.compact
    def __call__(self, inputs: jax.Array, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
        out, carry = recurrence.step(self.network(), inputs, carry)
        return out[..., 0], carry


class _Twins(nn.Module):
    """Two independent Q functions. Returns `[..., 2, outputs]`."""

    networks: tuple[Child, ...]

    @nn.compact
    def __call__(self, inputs: jax.Array, sample: jax.Array) -> jax.Array:
        both = jnp.concatenate([inputs, sample], axis=-1)
        return jnp.stack([network()(both) for network in self.networks], axis=-2)


@dataclasses.dataclass(frozen=True)
class CriticArchitecture:
    """A critic's structure.

    Attributes:
        actor: For Q functions, the architecture of the policy whose actions they take.
        atoms: The values that a categorical critic gives probabilities to.
    """

    group: ObservationGroup
    blueprint: Blueprint
    actor: Architecture | None = None
    atoms: tuple[float, ...] = ()

    def for_actions_of(self, policy: Policy) -> "CriticArchitecture":
        """Returns a copy that scales actions as `policy` does, which resuming may have changed."""
        return self if self.actor is None else dataclasses.replace(self, actor=policy._architecture)

    def module(self) -> Any:
        if self.actor is None:
            return _Value(self.blueprint.child(1))
        outputs = len(self.atoms) or 1
        return _Twins(tuple(self.blueprint.child(outputs, suffix=f"_{i}") for i in range(2)))

    @functools.cached_property
    def carry_size(self) -> int:
        return recurrence.carry_size(self.blueprint.build(1))

    def new_critic(self, key: jax.Array) -> "Critic":
        actions = 0 if self.actor is None else len(self.actor.bins)
        self.blueprint.check(self.group.size + actions, len(self.atoms) or 1)
        if self.actor is not None and self.carry_size:
            raise InputError(
                "A Q function cannot be recurrent. Give the critic a feed-forward one."
            )
        second = (
            jnp.zeros(actions) if actions else recurrence.initial_carry(self.blueprint.build(1))
        )
        params = self.module().init(key, jnp.zeros(self.group.size), second)
        return Critic(params, self.group.new_normalizer(), self)

    def expected(self, outputs: jax.Array) -> jax.Array:
        """Returns the Q values of `[..., outputs]`, which are logits if it is categorical."""
        if not self.atoms:
            return outputs[..., 0]
        return jnp.sum(jax.nn.softmax(outputs) * np.array(self.atoms), axis=-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Critic:
    """A value function: V, as in PPO, or twin Q functions, as in SAC. It is a pytree.

    Get one from a learner's `state.critic`, or from `create`. Its values are in the units that it
    learned from, so with `normalize_returns` they are those of the scaled rewards.

    Attributes:
        params: The weights, as nested dicts of arrays.
        normalizer: The `Normalizer` of the flat `[observation]` input.
    """

    params: PyTree
    normalizer: Normalizer
    _architecture: CriticArchitecture = dataclasses.field(metadata={"static": True})

    @classmethod
    def create(
        cls,
        env: Env,
        key: jax.Array,
        *,
        actions_of: Policy | None = None,
        group: str = "policy",
        network: NetworkChoice = "mlp",
        hidden: Sequence[int] = (64, 64),
        activation: Activation = "tanh",
        layer_norm: bool = False,
        memory_size: int = 128,
        conv_channels: Sequence[int] = CONV_CHANNELS,
    ) -> "Critic":
        """Returns an untrained critic for `env`, for a learner of your own.

        Args:
            env: The env, which gives the shapes.
            key: The random key for the weights.
            actions_of: A policy. If it is given, the critic is two Q functions of its actions.
            group: The observation group that it sees.
            network, hidden, activation, layer_norm, memory_size, conv_channels: As in `PPO`.
        """
        own = architecture_of(
            env,
            actions_of,
            group,
            network=network,
            hidden=hidden,
            activation=activation,
            layer_norm=layer_norm,
            memory_size=memory_size,
            conv_channels=conv_channels,
        )
        return own.new_critic(check_key("Critic.create", key))

    def __call__(
        self, obs: PyTree, action: ArrayLike | None = None, *, carry: ArrayLike | None = None
    ) -> Any:
        """Returns the `[...]` values V, or the twins' `[..., 2]` values Q.

        Args:
            obs: A state's raw `obs`, or only the group that the critic sees.
            action: `[..., action_size]`, as `env.step` takes it. Only Q functions take one.
            carry: `[..., size]`, the memory that a recurrent critic needs. Each episode begins with
                `initial_carry`. If it is given, the result is `(value, carry)`.
        """
        own = self._architecture
        if (action is None) != (own.actor is None):
            call = "critic(obs)" if own.actor is None else "critic(obs, action)"
            raise InputError(f"This critic is {'V' if own.actor is None else 'Q'}. Call {call}.")
        new: Any
        if own.actor is None:
            value, new = self._value(self._inputs(obs), carry)
        else:
            sample = own.actor.to_sample(jnp.asarray(action))
            value, new = own.expected(self._twins(self._inputs(obs), sample)), carry
        return value if carry is None else (value, new)

    @property
    def initial_carry(self) -> jax.Array:
        """`[size]`, the memory at the start of an episode. It is empty unless it is recurrent."""
        return recurrence.initial_carry(self._architecture.blueprint.build(1))

    def update_normalizer(self, obs: PyTree, valid: ArrayLike = True) -> "Critic":
        """Returns a copy whose normaliser includes the `valid` ones of these observations."""
        flat, valid = self._architecture.group.samples(obs, valid)
        return self.replace(normalizer=self.normalizer.update(flat, valid))

    def replace(self, **changes: Any) -> "Critic":
        """Returns a copy with new `params`, or a new `normalizer`."""
        known = ("params", "normalizer")
        for name in changes.keys() - set(known):
            raise InputError(f"A Critic has no {name!r}. {suggest(name, known)}")
        return dataclasses.replace(self, **changes)

    def _inputs(self, obs: PyTree) -> jax.Array:
        group = self._architecture.group
        return group.normalized(self.normalizer, group.flat(obs))

    def _value(self, inputs: jax.Array, carry: Any) -> tuple[jax.Array, jax.Array]:
        own = self._architecture
        carry = recurrence.checked_carry("critic", carry, inputs.shape[:-1], own.carry_size)
        return own.module().apply(self.params, inputs, carry)

    def _unroll(
        self, inputs: jax.Array, carry: jax.Array, first: jax.Array, valid: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return recurrence.unroll(self._value, inputs, carry, self.initial_carry, first, valid)

    def _twins(self, inputs: jax.Array, sample: jax.Array) -> jax.Array:
        return self._architecture.module().apply(self.params, inputs, sample)

    def __repr__(self) -> str:
        own = self._architecture
        kind = "V" if own.actor is None else "Q"
        return f"Critic({kind} of {own.group.size} observations, hidden={own.blueprint.hidden})"


def architecture_of(
    env: Env, policy: Policy | None, group: str, **network: Any
) -> CriticArchitecture:
    seen = ObservationGroup.of(env, group, "Critic.create: group")
    return CriticArchitecture(
        seen,
        Blueprint.checked("Critic.create", seen, **network),
        None if policy is None else policy._architecture,
    )
