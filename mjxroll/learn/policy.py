"""`Policy`: an actor with its normaliser, ready for `rollout` and `evaluate`."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.env.env import Env
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.networks import Activation, Actor, SquashedActor
from mjxroll.learn.normalizers import Normalizer
from mjxroll.support.errors import InputError, suggest
from mjxroll.trajectory import PyTree


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A policy's structure: everything except its weights and its normaliser's statistics.

    Attributes:
        squashed: Whether the actor's samples pass through `tanh`, as in SAC.
        clip: Whether continuous entries are clipped to their bounds.
        low, high, bins: One for each entry of the action. A sample from -1 to 1 spans `low` to
            `high`.
        open_below, open_above: The entries that are unbounded on that side only. There, `low` or
            `high` only sets the scale, and actions may exceed it.
    """

    group: ObservationGroup
    hidden: tuple[int, ...]
    activation: Activation
    squashed: bool
    clip: bool
    low: tuple[float, ...]
    high: tuple[float, ...]
    bins: tuple[int, ...]
    open_below: tuple[int, ...] = ()
    open_above: tuple[int, ...] = ()

    @classmethod
    def of(cls, env: Env, **network: Any) -> "Architecture":
        """Returns an architecture with the action bounds of `env`.

        An entry with no bound gets the range -1 to 1. An entry with one bound gets a range from
        that bound, symmetric about 0 if that is at least 2 wide, and otherwise 2 wide. If the
        policy neither clips nor squashes, such an entry is left unscaled.
        """
        low, high = env.action_low, env.action_high
        no_low, no_high = np.isinf(low), np.isinf(high)
        if network["clip"] or network["squashed"]:
            low, high = np.where(no_low & no_high, [[-1.0], [1.0]], [low, high])
            no_low, no_high = np.isinf(low), np.isinf(high)
            high = np.where(no_high, np.maximum(-low, low + 2), high)
            low = np.where(no_low, np.minimum(-high, high - 2), low)
            network["open_below"] = tuple(np.flatnonzero(no_low).tolist())
            network["open_above"] = tuple(np.flatnonzero(no_high).tolist())
        else:
            low, high = np.where(no_low | no_high, [[-1.0], [1.0]], [low, high])
        bins = tuple(map(int, env.action_bins))
        return cls(low=tuple(low.tolist()), high=tuple(high.tolist()), bins=bins, **network)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Architecture":
        """The inverse of `dataclasses.asdict`."""
        group = ObservationGroup(
            saved["group"]["name"], tuple(map(tuple, saved["group"]["shapes"]))
        )
        rest: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()}
        return cls(**{**rest, "group": group})

    def actor(self, initial_std: float = 1.0) -> Actor | SquashedActor:
        if self.squashed:
            sides = self.open_below, self.open_above
            return SquashedActor(self.hidden, self.activation, len(self.bins), *sides)
        return Actor(self.hidden, self.activation, self.bins, initial_std)

    def init(self, key: jax.Array, initial_std: float = 1.0) -> "Policy":
        """An untrained policy."""
        params = self.actor(initial_std).init(key, jnp.zeros(self.group.size))
        return Policy(params, Normalizer.create(self.group.size), self)

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and offset from a sample to an action; a bin's index stays as it is."""
        low, high, binned = np.array(self.low), np.array(self.high), np.array(self.bins) > 0
        return np.where(binned, 1, (high - low) / 2), np.where(binned, 0, (high + low) / 2)

    @property
    def clips(self) -> bool:
        """Whether actions are clipped. Rounding could carry a squashed one past its only bound."""
        return self.clip or bool(self.open_below or self.open_above)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's lowest and highest action, which may be infinite."""
        low, high = np.array([self.low, self.high], float)
        low[list(self.open_below)], high[list(self.open_above)] = -np.inf, np.inf
        return low, high

    def warn_if_bounds_differ(self, untrained: "Architecture") -> None:
        """Warns if a resumed policy has other bounds than a new one would get."""
        own, new = np.array(self.bounds()), np.array(untrained.bounds())
        if entries := np.flatnonzero(~np.isclose(own, new).all(axis=0)).tolist():
            (low, high), (new_low, new_high) = own[:, entries].tolist(), new[:, entries].tolist()
            warnings.warn(
                f"The entries {entries} of the action range from {new_low} to {new_high}, but "
                f"this run began with a policy that keeps them from {low} to {high}, and it will "
                "continue to. To use their own range, train in a new folder.",
                stacklevel=2,
            )

    def to_action(self, sample: jax.Array) -> jax.Array:
        scale, offset = self.affine()
        action = sample * scale + offset
        return jnp.clip(action, *self.bounds()) if self.clips else action

    def to_sample(self, action: jax.Array) -> jax.Array:
        scale, offset = self.affine()
        return (action - offset) / np.where(scale > 0, scale, 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Policy:
    """A trained policy, to pass to `rollout` or `evaluate`. Get one from `load_policy`.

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

    def __call__(self, obs: PyTree, key: jax.Array | None = None) -> jax.Array:
        """Returns the `[..., action_size]` action for `env.step`, for one env or a batch.

        Args:
            obs: A state's raw `obs`, or only the group that the policy sees.
            key: A JAX random key. It is needed only if the policy is not `deterministic`.
        """
        return self._act_on_flat(self._architecture.group.flat(obs), key)

    def _act_on_flat(self, flat: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """Returns the action for raw `[..., observation]` inputs. The ONNX export traces this."""
        # By default a GPU or TPU multiplies at lower precision than a CPU or the ONNX model.
        # The learners use that default both to collect and to learn, so their ratios agree.
        with jax.default_matmul_precision("highest"):
            distribution = self._distribution(self.normalizer(flat))
        if self.deterministic:
            return self._architecture.to_action(distribution.mode())
        if key is None:
            raise InputError("A policy that samples needs a key. Call policy(obs, key).")
        return self._architecture.to_action(distribution.sample(key))

    def _inputs(self, obs: PyTree) -> jax.Array:
        """Returns the actor's input: the policy's group, flattened and normalised."""
        return self.normalizer(self._architecture.group.flat(obs))

    def _distribution(self, inputs: jax.Array) -> Any:
        """Returns the distribution of samples, which `Architecture.to_action` scales to actions."""
        return self._architecture.actor().apply(self.params, inputs)

    def _observe(self, obs: PyTree, valid: jax.Array) -> "Policy":
        """Returns a copy whose normaliser is updated with the valid observations."""
        flat = self._architecture.group.flat(obs)
        return self.replace(normalizer=self.normalizer.update(flat, valid))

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
        return (
            f"Policy({_describe_sizes(own.group, own.bins)}, hidden={own.hidden}, "
            f"deterministic={self.deterministic})"
        )


def _describe_sizes(group: ObservationGroup, bins: tuple[int, ...]) -> str:
    binned = f" with bins {list(bins)}" if any(bins) else ""
    return f"{group.size} observations and {len(bins)} actions{binned}"
