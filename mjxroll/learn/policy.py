"""`Policy`: an actor with its normaliser, ready for `rollout` and `evaluate`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mjxroll.env.env import Env
from mjxroll.learn import recurrence
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.networks import CONV_CHANNELS, Activation, Blueprint, NetworkChoice
from mjxroll.learn.normalizers import Normalizer
from mjxroll.support.errors import InputError, check_count, check_key, suggest
from mjxroll.symmetry.mirror import Mirror
from mjxroll.trajectory import PyTree, Trajectory

_LEAST_STD = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Policy:
    """A policy, to pass to `rollout` or `evaluate`. Get one from `load_policy` or `create`.

    It is a pytree, so a jitted function takes new weights without recompiling.

    Attributes:
        params: The actor's weights, as nested dicts of arrays.
        normalizer: The `Normalizer` of the flat `[observation]` input. Acting never updates it.
        deterministic: Whether to take the most likely action, which needs no key, instead of
            sampling one.
    """

    params: PyTree
    normalizer: Normalizer
    _architecture: Architecture = dataclasses.field(metadata={"static": True})
    deterministic: bool = dataclasses.field(default=True, metadata={"static": True})

    @classmethod
    def create(
        cls,
        env: Env,
        key: jax.Array,
        *,
        group: str = "policy",
        network: NetworkChoice = "mlp",
        hidden: Sequence[int] = (64, 64),
        activation: Activation = "tanh",
        layer_norm: bool = False,
        memory_size: int = 128,
        conv_channels: Sequence[int] = CONV_CHANNELS,
        symmetric: bool = False,
        squashed: bool = False,
        clip_actions: bool = True,
        initial_std: float = 0.6,
        max_std: float | None = None,
        chunk: int = 1,
        action_steps: int | None = None,
    ) -> "Policy":
        """Returns an untrained policy for `env`, for a learner of your own.

        Args:
            env: The env, which gives the shapes and the action's bounds.
            key: The random key for the weights.
            group: The observation group that it sees.
            network, hidden, activation, layer_norm, memory_size, conv_channels, symmetric: As in
                `PPO`.
            squashed: If true, its distribution is SAC's: the `tanh` of a Gaussian whose standard
                deviation depends on the input. Otherwise it is PPO's, which may have bins.
            clip_actions, initial_std: As in `PPO`. They apply unless it is `squashed`.
            max_std: As in `SAC`. It applies if it is `squashed`.
            chunk, action_steps: As in `Clone`.
        """
        where = "Policy.create"
        seen = ObservationGroup.of(env, group, f"{where}: group")
        blueprint = Blueprint.checked(
            where,
            seen,
            network=network,
            hidden=hidden,
            activation=activation,
            layer_norm=layer_norm,
            memory_size=memory_size,
            conv_channels=conv_channels,
        )
        if squashed and env.action_bins.any():
            raise InputError(
                "A squashed policy takes continuous actions, but this task has binned ones. "
                "Remove `bins` from its actions."
            )
        if not initial_std > 0 or (max_std is not None and not max_std >= _LEAST_STD):
            raise InputError(
                f"{where}: initial_std is {initial_std}, and max_std is {max_std}. Give the first "
                f"above 0, and the second from {_LEAST_STD}."
            )
        chunk = check_count(f"{where}: chunk", chunk)
        action_steps = chunk if action_steps is None else action_steps
        if check_count(f"{where}: action_steps", action_steps) > chunk:
            raise InputError(
                f"{where}: action_steps is {action_steps}, but a chunk has {chunk}. Give no more."
            )
        if chunk > 1 and (squashed or symmetric or recurrence.is_recurrent(blueprint.build(1))):
            raise InputError(
                f"{where}: a policy with chunks of {chunk} cannot be squashed, symmetric or "
                "recurrent. Give chunk=1, or a plain feed-forward network."
            )
        architecture = Architecture.of(
            env,
            squashed=bool(squashed),
            clip=bool(clip_actions and not squashed),
            max_std=max_std,
            chunk=chunk,
            action_steps=int(action_steps),
            **vars(blueprint),
        )
        blueprint.check(architecture.group.size, architecture.outputs)
        if symmetric:
            architecture = architecture.made_symmetric(Mirror._of(env))
        return cls._untrained(architecture, check_key(where, key), initial_std)

    @classmethod
    def _untrained(cls, own: Architecture, key: jax.Array, initial_std: float = 1.0) -> "Policy":
        return cls(own.new_params(key, initial_std), own.group.new_normalizer(), own)

    def __call__(
        self, obs: PyTree, key: jax.Array | None = None, carry: ArrayLike | None = None
    ) -> Any:
        """Returns the `[..., action_size]` action for `env.step`, for one env or a batch.

        Args:
            obs: A state's raw `obs`, or only the group that the policy sees.
            key: A JAX random key. It is needed only if the policy is not `deterministic`.
            carry: `[..., size]`, the memory that a recurrent policy needs. Each episode begins with
                `initial_carry`. If it is given, the result is `(action, {}, carry)`, as `rollout`
                expects. A policy with action chunks keeps the rest of its chunk there; with no
                carry, it returns the first action of a new chunk.
        """
        action, new = self._act_on_flat(self._architecture.group.flat(obs), carry, key)
        return action if carry is None else (action, {}, new)

    def action_chunk(self, obs: PyTree) -> jax.Array:
        """Returns the most likely `[..., chunk, action_size]` actions, for `env.chunk_step`.

        Args:
            obs: As for calling the policy.
        """
        if self._architecture.chunk == 1:
            return self.to_action(self.distribution(obs).mode())[..., None, :]
        with jax.default_matmul_precision("highest"):
            return self.to_action(self._chunk_distribution(obs).mode())

    @property
    def initial_carry(self) -> jax.Array:
        """`[size]`, the memory at an episode's start. Only recurrent and chunk policies use it."""
        return self._architecture.initial_carry()

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest action that it can return. They may be infinite."""
        own = self._architecture
        if own.clip or own.squashed:
            return own.bounds()
        low, high = np.where(np.array(own.bins) > 0, own.bounds(), [[-np.inf], [np.inf]])
        return low, high

    def distribution(self, obs: PyTree, carry: ArrayLike | None = None) -> Any:
        """Returns the distribution of `[..., action_size]` samples, which `to_action` scales.

        It has `mode()`, `sample(key)`, `log_prob(sample)`, `sample_and_log_prob(key)` and the
        Gaussians' `std`. Unless the policy is squashed, it has `entropy()` too.

        Args:
            obs: As for calling the policy.
            carry: As for calling the policy. If it is given, the result is `(distribution, carry)`.
        """
        distribution, new = self._distribution(self._inputs(obs), carry)
        return distribution if carry is None else (distribution, new)

    def unroll(self, traj: Trajectory, carry: ArrayLike | None = None) -> Any:
        """Returns the `distribution` at every step of a trajectory, to learn from.

        As in `rollout`, the memory restarts at each `first` step, and skips steps that are not
        `valid`. Those may hold NaN: their distribution is finite, and means nothing.

        Args:
            traj: `[env, time]` steps.
            carry: `[env, size]`, the memory before the first step, if the policy is recurrent.
        """
        if not isinstance(traj, Trajectory) or jnp.ndim(traj.valid) != 2:
            raise InputError(
                "policy.unroll takes a Trajectory of [env, time] steps, as from rollout."
            )
        return self._unroll(self._inputs(traj.obs), carry, traj.first, traj.valid)

    def to_action(self, sample: ArrayLike) -> jax.Array:
        """Scales samples to actions. From -1 to 1 spans the bounds; a bin's index is unchanged."""
        return self._architecture.to_action(jnp.asarray(sample))

    def to_sample(self, action: ArrayLike) -> jax.Array:
        """The inverse of `to_action`, within the `bounds`."""
        return self._architecture.to_sample(jnp.asarray(action))

    def update_normalizer(self, obs: PyTree, valid: ArrayLike = True) -> "Policy":
        """Returns a copy whose normaliser includes the `valid` ones of these observations.

        If its group has images, about 64 observations, evenly spaced, stand for the batch.
        """
        flat, valid = self._architecture.group.samples(obs, valid)
        mirror = self._architecture.obs_mirror
        normalizer = self.normalizer.update(flat, valid)
        if mirror is not None:
            normalizer = normalizer.update(mirror(flat), valid)
        return self.replace(normalizer=normalizer)

    @property
    def _own_carry(self) -> jax.Array | None:
        """The carry that `rollout` and `evaluate` start from if they are given none."""
        return self.initial_carry if self._architecture.carry_size else None

    def _act_on_flat(
        self, flat: jax.Array, carry: ArrayLike | None = None, key: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the action and the carry for raw flat inputs. The ONNX export traces this."""
        # By default a GPU or TPU multiplies at lower precision than a CPU or the ONNX model.
        # The learners use that default both to collect and to learn, so their ratios agree.
        with jax.default_matmul_precision("highest"):
            distribution, carry = self._distribution(self._normalized(flat), carry)
        if self.deterministic:
            return self.to_action(distribution.mode()), carry
        if key is None:
            raise InputError("A policy that samples needs a key. Call policy(obs, key).")
        return self.to_action(distribution.sample(key)), carry

    def _inputs(self, obs: PyTree) -> jax.Array:
        """Returns the actor's input: the policy's group, flattened and normalised."""
        return self._normalized(self._architecture.group.flat(obs))

    def _normalized(self, flat: jax.Array) -> jax.Array:
        if (mirror := self._architecture.obs_mirror) is None:
            return self._architecture.group.normalized(self.normalizer, flat)
        return jnp.concatenate([self.normalizer(flat), self.normalizer(mirror(flat))], axis=-1)

    def _distribution(self, inputs: jax.Array, carry: Any = None) -> tuple[Any, jax.Array]:
        own = self._architecture
        carry = self.initial_carry if carry is None and own.chunk > 1 else carry
        carry = recurrence.checked_carry("policy", carry, inputs.shape[:-1], own.carry_size)
        return own.actor().apply(self.params, inputs, carry)  # type: ignore[return-value]

    def _chunk_distribution(self, obs: PyTree) -> Any:
        """Returns the distribution of `[..., chunk, action_size]` samples."""
        actor = self._architecture.actor()
        return actor.apply(self.params, self._inputs(obs), jnp.zeros(0), whole_chunk=True)[0]

    def _unroll(self, inputs: jax.Array, carry: Any, first: jax.Array, valid: jax.Array) -> Any:
        size = self._architecture.carry_size
        carry = recurrence.checked_carry("policy", carry, valid.shape[:1], size)
        start = self.initial_carry
        return recurrence.unroll(self._distribution, inputs, carry, start, first, valid)[0]

    def _as_trained(self, saved: dict[str, Any]) -> "Policy":
        """Returns a copy with a resumed run's action bounds, which its weights were trained for."""
        own, stored = self._architecture, Architecture.from_json(saved)
        if own.bins != stored.bins:
            return self
        bounds = {x: getattr(stored, x) for x in ("low", "high", "open_below", "open_above")}
        return dataclasses.replace(self, _architecture=dataclasses.replace(own, **bounds))

    def check(self, env: Env) -> None:
        """Raises `InputError` if the shapes of `env`'s observations or actions do not match."""
        own = self._architecture
        group, bins = (
            ObservationGroup.of(env, own.group.name, "The policy"),
            tuple(map(int, env.action_bins)),
        )
        if (group, bins) != (own.group, own.bins):
            raise InputError(
                f"The policy takes {_describe_sizes(own.group, own.bins)}, but "
                f"{env.task.name or 'the task'} has {_describe_sizes(group, bins)}. "
                "Use the task that it was trained on."
            )

    def replace(self, **changes: Any) -> "Policy":
        """Returns a copy with some fields changed, such as `deterministic=False`."""
        known = ("params", "normalizer", "deterministic")
        for name in changes.keys() - set(known):
            raise InputError(f"A Policy has no {name!r}. {suggest(name, known)}")
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        own = self._architecture
        network = "" if own.network == "mlp" else f"network={own.to_json()['network']!r}, "
        chunks = f"chunk={own.chunk}, action_steps={own.action_steps}, " * (own.chunk > 1)
        return (
            f"Policy({_describe_sizes(own.group, own.bins)}, {network}hidden={own.hidden}, "
            f"{chunks}deterministic={self.deterministic})"
        )


def _describe_sizes(group: ObservationGroup, bins: tuple[int, ...]) -> str:
    binned = f" with bins {list(bins)}" if any(bins) else ""
    images = ", ".join(str(list(group.shapes[index])) for index, _ in group.images)
    images = images and f" (with images {images})"
    return f"{group.size} observations{images} and {len(bins)} actions{binned}"
