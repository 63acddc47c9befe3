"""`Architecture`: the structure of a policy, which a run stores as JSON."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.env.env import Env
from mjxroll.learn import actors, recurrence
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.networks import CONV_CHANNELS, NO_ARGUMENTS, Activation, Blueprint, frozen
from mjxroll.learn.settings import as_written
from mjxroll.support.errors import InputError
from mjxroll.symmetry.mirror import Mirror
from mjxroll.symmetry.permutation import SignedPermutation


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
        obs_mirror, action_mirror: How the flat observation and a sample mirror, if the policy is
            symmetric.
        chunk, action_steps: The number of actions that the network predicts at once, and how many
            of them are taken before the next prediction.
        arguments: Those that only a user's own network takes.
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
    network: str | Callable[..., Any] = "mlp"
    layer_norm: bool = False
    memory_size: int = 128
    max_std: float | None = None
    obs_mirror: SignedPermutation | None = None
    action_mirror: SignedPermutation | None = None
    conv_channels: tuple[int, ...] = CONV_CHANNELS
    chunk: int = 1
    action_steps: int = 1
    arguments: Mapping[str, Any] = NO_ARGUMENTS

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

    def made_symmetric(self, mirror: Mirror) -> "Architecture":
        """Returns a copy whose policy is averaged with its mirror image."""
        action = mirror._of_action
        source, sign = np.array(action.source), np.array(action.sign)
        offset, bins = self.affine()[1], np.array(self.bins)
        ends = np.sort(sign * np.array(self.bounds())[:, source] + action.offset, axis=0)
        fits = np.isclose(ends, self.bounds()).all(axis=0) & (bins == bins[source])
        centred = np.isclose(sign * offset[source] + action.offset, offset, atol=1e-6)
        if unfit := np.flatnonzero(~fits | ((bins == 0) & ~centred)).tolist():
            raise InputError(
                f"A symmetric policy needs mirrored bounds, but the entries {unfit} of the action "
                "have bounds or bins that do not mirror their partners'. Give both sides the same."
            )
        return dataclasses.replace(
            self,
            obs_mirror=mirror._of_group(self.group.name),
            action_mirror=SignedPermutation.of(source, sign),
        )

    def to_json(self) -> dict[str, Any]:
        return as_written(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Architecture":
        """The inverse of `to_json`, except that a user's network stays a "module:name"."""
        group = ObservationGroup.from_json(saved["group"])
        rest = {name: frozen(value) for name, value in saved.items()}
        for name in ("obs_mirror", "action_mirror"):
            rest[name] = saved.get(name) and SignedPermutation.of(**saved[name])
        return cls(**{**rest, "group": group})

    @property
    def blueprint(self) -> Blueprint:
        layers = self.hidden, self.activation, self.layer_norm, self.memory_size
        return Blueprint(self.network, *layers, self.conv_channels, self.group, self.arguments)

    @property
    def outputs(self) -> int:
        """The size of the network's result."""
        if self.squashed:
            return 2 * len(self.bins)
        return self.chunk * (self.bins.count(0) + actors.bin_mask(self.bins).size)

    @property
    def copies(self) -> int:
        """How often the network runs in a step: a symmetric policy also sees the mirror image."""
        return 1 if self.obs_mirror is None else 2

    def actor(self, initial_std: float = 1.0) -> actors.Actor | actors.SquashedActor:
        network = self.blueprint.child(self.outputs, actors.OUTPUT_GAIN)
        if self.squashed:
            sides = self.open_below, self.open_above
            return actors.SquashedActor(network, *sides, self.max_std, self.action_mirror)
        return actors.Actor(network, self.bins, initial_std, self.action_mirror, self.chunk)

    def initial_carry(self) -> jax.Array:
        if self.chunk > 1:
            return jnp.zeros(self.carry_size)
        return jnp.tile(recurrence.initial_carry(self.blueprint.build(self.outputs)), self.copies)

    @functools.cached_property
    def carry_size(self) -> int:
        if self.chunk > 1:
            return actors.queue_size(self.action_steps - 1, self.outputs // self.chunk)
        return self.copies * recurrence.carry_size(self.blueprint.build(self.outputs))

    def new_params(self, key: jax.Array, initial_std: float = 1.0) -> Any:
        inputs = jnp.zeros(self.copies * self.group.size)
        return self.actor(initial_std).init(key, inputs, self.initial_carry())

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
