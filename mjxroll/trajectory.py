"""`Trajectory`: what stepping produced, as `[env, time, ...]` arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.support.errors import InputError

PyTree = Any

_FLAGS = ("terminated", "truncated", "valid", "first")
_EXPERIENCE = ("obs", "action", "reward", "next_obs", *_FLAGS, "extras")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Trajectory:
    """Transitions, as a pytree whose leaves are `[env, time, ...]`.

    Attributes:
        obs: What the policy saw: group -> array, or any pytree.
        action: What the policy did, raw.
        reward: 0 where not `valid`.
        next_obs: The true successor of `obs`, never a reset observation.
        terminated: The episode ended and has no future: do not bootstrap.
        truncated: The episode was cut short: bootstrap from `next_obs`, unless also `terminated`.
        valid: This step is experience. False while an env settles or waits for its reset, and for
            a step that diverged.
        first: This transition does not continue the env's last valid one.
        extras: The policy's extras and the recorders' values.
        qpos: `[env, time, nq]`, before the action.
        next_qpos: `[env, time, nq]`, after the action and before any reset.
        scene: What a picture needs beyond `qpos`, before the action: `mocap_pos` and `mocap_quat`,
            this env's values of visible model fields under their `MjModel` names (`geom_size`,
            `geom_rgba`, ...), and `overlays`. Only what the task has is present.
        next_scene: The same, to go with `next_qpos`.
        diverged: The env diverged in this step and was restarted.
        settling: The env was settling in this step.
        reward_terms: Name -> that term's weighted part of the raw reward.
        metrics: Name -> the metric so far in the episode; at the episode's end, its result.
        ended_by: Name -> whether that termination fired in this step.
        episode_return: The raw return so far, this step included.
        episode_length: The episode's steps so far, this step included.
        start_id: The id of the stored start that the episode began from, if the task has a bank.

    The fields after `extras` are None or empty in a buffer's samples and in data from elsewhere.
    """

    obs: PyTree
    action: PyTree
    reward: jax.Array
    next_obs: PyTree
    terminated: jax.Array
    truncated: jax.Array
    valid: jax.Array
    first: jax.Array
    extras: PyTree = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    qpos: jax.Array | None = None
    next_qpos: jax.Array | None = None
    scene: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    next_scene: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    diverged: jax.Array | None = None
    settling: jax.Array | None = None
    reward_terms: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    metrics: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    ended_by: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    episode_return: jax.Array | None = None
    episode_length: jax.Array | None = None
    start_id: jax.Array | None = None

    @classmethod
    def from_arrays(
        cls,
        obs: PyTree,
        action: PyTree,
        reward: Any,
        next_obs: PyTree,
        *,
        terminated: Any = None,
        truncated: Any = None,
        valid: Any = None,
        first: Any = None,
        extras: PyTree = None,
        time_major: bool = False,
    ) -> "Trajectory":
        """Checks and converts another simulator's arrays. Works under `jit`.

        Args:
            obs, action, extras: Pytrees of `[env, time, ...]` arrays.
            reward: `[env, time]`. Set to 0 where not `valid`.
            next_obs: Like `obs`. At an episode's end it must be the last observation, not the
                one after the reset.
            terminated, truncated: `[env, time]`, bool or 0 and 1. False by default.
            valid: Likewise, true by default. The other flags are cleared where it is false.
            first: Likewise. By default true after an episode's end or an invalid step, and where
                `obs` is not the step before's `next_obs`; false at time 0, so that successive
                pieces of one run join up in a buffer.
            time_major: The arrays are `[time, env, ...]`, as `scan` or `np.stack` gives them.
        """
        where = "Trajectory.from_arrays"
        reward = _array(where, "reward", reward)
        axes = "[time, env]" if time_major else "[env, time]"
        if reward.ndim != 2:
            raise InputError(
                f"{where}: reward has shape {reward.shape}, not {axes}. "
                "Give every array both axes, even for one env or one step."
            )

        def flag(name: str, value: Any, default: bool) -> jax.Array:
            if value is None:
                return jnp.full(reward.shape, default)
            return _array(where, name, value).astype(bool)

        def arrays(name: str, tree: PyTree) -> PyTree:
            return jax.tree.map_with_path(
                lambda path, leaf: _array(where, name + jax.tree_util.keystr(path), leaf), tree
            )

        traj = cls(
            obs=arrays("obs", obs),
            action=arrays("action", action),
            reward=reward if jnp.issubdtype(reward.dtype, jnp.floating) else reward.astype(float),
            next_obs=arrays("next_obs", next_obs),
            terminated=flag("terminated", terminated, False),
            truncated=flag("truncated", truncated, False),
            valid=flag("valid", valid, True),
            first=flag("first", first, False),
            extras={} if extras is None else arrays("extras", extras),
        )
        check_experience(where, traj, axes)
        if time_major:
            traj = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), traj)
        if first is None:
            # A buffer keeps one of each such pair, so an unflagged reset would corrupt `next_obs`.
            follows = traj.continues[:, :-1]
            for now, after in zip(*map(jax.tree.leaves, (traj.obs, traj.next_obs)), strict=True):
                follows &= same_values(now[:, 1:], after[:, :-1], leading=2)
            traj = traj.replace(first=traj.first.at[:, 1:].set(~follows))
        return traj.replace(
            reward=masked(traj.valid, traj.reward),
            terminated=traj.terminated & traj.valid,
            truncated=traj.truncated & traj.valid,
            first=traj.first & traj.valid,
        )

    @property
    def continues(self) -> jax.Array:
        """`[env, time]`: this step and the next are valid, and successive steps of one episode.

        False at the last step, whose successor is not known.
        """
        follows = jnp.roll(self.valid & ~self.first, -1, axis=-1).at[..., -1:].set(False)
        return follows & self.valid & ~self.done

    @property
    def done(self) -> jax.Array:
        """`[env, time]`: `terminated | truncated`."""
        return self.terminated | self.truncated

    def replace(self, **changes: Any) -> "Trajectory":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        names = ("obs", "action", "reward", "extras")
        shapes = (
            jax.tree.map(lambda leaf: getattr(leaf, "shape", leaf), getattr(self, name))
            for name in names
        )
        return f"Trajectory({', '.join(map('{}={}'.format, names, shapes))})"


def masked(keep: jax.Array, tree: PyTree) -> PyTree:
    """Zeroes the leaves of `tree`, NaN included, where `keep` (their leading axes) is false."""

    def mask(leaf: jax.Array) -> jax.Array:
        wide = keep.reshape(keep.shape + (1,) * (leaf.ndim - keep.ndim))
        return jnp.where(wide, leaf, jnp.zeros((), leaf.dtype))

    return jax.tree.map(mask, tree)


def chosen(mask: jax.Array, new: PyTree, old: PyTree) -> PyTree:
    """The leaves of `new` where `mask` (their leading axes) is true, in the dtypes of `old`."""

    def choose(a: jax.Array, b: jax.Array) -> jax.Array:
        wide = mask.reshape(mask.shape + (1,) * (b.ndim - mask.ndim))
        return jnp.where(wide, a if a.dtype == b.dtype else a.astype(b.dtype), b)

    return jax.tree.map(choose, new, old)


def succeeded(ended_by: Mapping[str, Any], metrics: Mapping[str, Any]) -> Any:
    """Where the termination, or else the metric, named "success" holds; None if there is none."""
    verdict = ended_by.get("success", metrics.get("success"))
    return None if verdict is None else verdict > 0


def same_values(a: jax.Array, b: jax.Array, leading: int = 0) -> jax.Array:
    """Whether `a` and `b` agree throughout the axes after the `leading` ones. NaN equals NaN."""
    return jnp.all((a == b) | ((a != a) & (b != b)), axis=tuple(range(leading, a.ndim)))


def leaf_specs(where: str, name: str, tree: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
    """Each leaf's shape and dtype as JAX would hold it, under a name such as `obs['policy']`."""
    specs = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        label = name + jax.tree_util.keystr(path)
        dtype = getattr(leaf, "dtype", None)
        if dtype is None or (isinstance(dtype, np.dtype) and dtype.kind in "OSUMm"):
            raise InputError(
                f"{where}: {label} holds {type(leaf).__name__ if dtype is None else dtype}, not an "
                "array of numbers. Give every leaf as an array; Trajectory.from_arrays converts."
            )
        dtype = jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True)
        specs[label] = jax.ShapeDtypeStruct(leaf.shape, dtype)
    return specs


def check_experience(where: str, traj: Trajectory, axes: str = "[env, time]") -> Trajectory:
    """Returns the fields from `obs` to `extras`, once their shapes are seen to agree."""
    if not isinstance(traj, Trajectory):
        raise InputError(
            f"{where} takes a Trajectory, not {type(traj).__name__}. "
            "Get one from rollout, or build one with Trajectory.from_arrays."
        )
    fields = {name: getattr(traj, name) for name in _EXPERIENCE}
    specs = {name: leaf_specs(where, name, tree) for name, tree in fields.items()}
    for name in ("reward", *_FLAGS):
        spec = specs[name].get(name)
        if spec is None or spec.ndim != 2:
            found = "is not one array" if spec is None else f"has shape {spec.shape}"
            raise InputError(f"{where}: {name} {found}. Give one array of shape {axes}.")
        if name in _FLAGS and spec.dtype != bool:
            raise InputError(f"{where}: {name} is {spec.dtype}. Convert it with astype(bool).")
    for label, spec in (item for field in specs.values() for item in field.items()):
        if spec.shape[:2] != traj.reward.shape:
            raise InputError(
                f"{where}: {label} has shape {spec.shape}, but reward says that {axes} is "
                f"{traj.reward.shape}. Make every leaf begin with those two axes."
            )
    check_same_leaves(where, "next_obs", traj.next_obs, "obs", traj.obs)
    return Trajectory(**fields)


def check_same_leaves(where: str, name: str, tree: PyTree, other: str, expected: PyTree) -> None:
    """Refuses a `tree` whose structure, dtypes or shapes past `[env, time]` are not `other`'s."""
    found, wanted = leaf_specs(where, name, tree), leaf_specs(where, name, expected)
    faults = [f"{label} is missing, which {other} has" for label in wanted if label not in found]
    for label, spec in found.items():
        if label not in wanted:
            faults.append(f"{label} is not in {other}")
        elif _describe(spec) != _describe(wanted[label]):
            faults.append(
                f"{label} is {_describe(spec)}, but in {other} it is {_describe(wanted[label])}"
            )
    nesting: Any = jax.tree.structure(tree)
    if not faults and nesting != jax.tree.structure(expected):
        faults.append(f"{name} is {nesting}, but {other} has {jax.tree.structure(expected)}")
    if faults:
        raise InputError(
            f"{where}: {'; '.join(faults)}. Give {name} the leaves, shapes and dtypes of {other}."
        )


def _describe(spec: jax.ShapeDtypeStruct) -> str:
    return f"{spec.dtype}[{', '.join(['env', 'time', *map(str, spec.shape[2:])])}]"


def _array(where: str, name: str, value: Any) -> jax.Array:
    if isinstance(value, jax.Array):
        return value
    try:
        given = np.asarray(value)
        array = jnp.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{where}: {name} is not an array of numbers ({error}). Convert it or leave it out."
        ) from error
    if given.dtype.kind in "iu" and np.any(given.astype(array.dtype) != given):
        raise InputError(
            f"{where}: {name} holds integers that do not fit {array.dtype}. Make them smaller, or "
            "call jax.config.update('jax_enable_x64', True)."
        )
    return array
