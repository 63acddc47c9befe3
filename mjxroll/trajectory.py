"""`Trajectory`: the transitions of a rollout as `[env, time, ...]` arrays, and their checks."""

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
    """A batch of transitions, as a pytree whose leaves are `[env, time, ...]`.

    The fields after `extras` are None or empty in a buffer's samples and in data from another
    simulator.

    Attributes:
        obs: The observation that the policy saw: group name -> array, or any pytree.
        action: The policy's raw action, before any scaling.
        reward: `[env, time]`, 0 where not `valid`.
        next_obs: The observation after the action. It is never the observation after a reset.
        terminated: `[env, time]`, true if the episode reached a terminal state: do not bootstrap.
        truncated: `[env, time]`, true if the episode was cut short, as by a time limit: bootstrap
            from `next_obs`, unless it is also `terminated`.
        valid: `[env, time]`, true if the step is a transition to learn from. False while an env
            settles or waits for its reset, and for a step that diverged.
        first: `[env, time]`, true if the transition does not continue the env's last valid one, as
            at the start of an episode.
        extras: The policy's extra outputs and the values of the task's recorders.
        qpos: `[env, time, nq]`, the joint positions before the action.
        next_qpos: `[env, time, nq]`, the joint positions after the action and before any reset.
        scene: What rendering needs besides `qpos`, before the action: `mocap_pos`, `mocap_quat`,
            this env's values of visible model fields under their `MjModel` names (`geom_size`,
            `geom_rgba`, ...), and `overlays`. It holds only those that the task uses.
        next_scene: The same as `scene`, but matching `next_qpos`.
        diverged: `[env, time]`, true if the env diverged in this step and was reset.
        settling: `[env, time]`, true if the env was settling in this step.
        reward_terms: Name -> that term's weighted contribution to the raw reward.
        metrics: Name -> the metric's value so far in the episode; on its last step, the result.
        ended_by: Name -> whether that termination fired in this step.
        episode_return: The episode's raw return so far, including this step.
        episode_length: The number of steps in the episode so far, including this one.
        start_id: The id of the episode's stored start, if the task has a start bank.
        variant: The index of the episode's scene variant, if the scene has several.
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
    variant: jax.Array | None = None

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
        """Builds a validated trajectory from another simulator's arrays. Works under `jit`.

        Args:
            obs, action, extras: Pytrees of `[env, time, ...]` arrays.
            reward: `[env, time]`. It is set to 0 where not `valid`.
            next_obs: The same structure as `obs`. At the end of an episode it must be the final
                observation, not the one after the reset.
            terminated, truncated: `[env, time]`, booleans or 0 and 1. False by default.
            valid: `[env, time]`, true by default. The other flags are cleared where it is false.
            first: `[env, time]`. By default it is true after the end of an episode, after an
                invalid step, and where `obs` differs from the previous `next_obs`. It is then
                false at time 0, so that consecutive rollouts are joined in a buffer.
            time_major: If true, the arrays are `[time, env, ...]`, as from `scan` or `np.stack`.

        Returns:
            A trajectory of `[env, time, ...]` JAX arrays.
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
            # A buffer reads `next_obs` from the next `obs`, so an unflagged reset would corrupt it.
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
        """`[env, time]`, true if this step and the next are consecutive valid steps of one episode.

        It is false at the last step, whose successor is unknown.
        """
        follows = jnp.roll(self.valid & ~self.first, -1, axis=-1).at[..., -1:].set(False)
        return follows & self.valid & ~self.done

    @property
    def done(self) -> jax.Array:
        """`[env, time]`, true where an episode ended: `terminated | truncated`."""
        return self.terminated | self.truncated

    def replace(self, **changes: Any) -> "Trajectory":
        """Returns a copy with the given fields replaced."""
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        names = ("obs", "action", "reward", "extras")
        shapes = (
            jax.tree.map(lambda leaf: getattr(leaf, "shape", leaf), getattr(self, name))
            for name in names
        )
        return f"Trajectory({', '.join(map('{}={}'.format, names, shapes))})"


def masked(keep: jax.Array, tree: PyTree) -> PyTree:
    """Zeroes the leaves of `tree`, even NaNs, where `keep` (over their leading axes) is false."""

    def mask(leaf: jax.Array) -> jax.Array:
        wide = keep.reshape(keep.shape + (1,) * (leaf.ndim - keep.ndim))
        return jnp.where(wide, leaf, jnp.zeros((), leaf.dtype))

    return jax.tree.map(mask, tree)


def tree_where(mask: jax.Array, new: PyTree, old: PyTree) -> PyTree:
    """Returns `new` where `mask` (over the leading axes) is true, else `old`, in `old`'s dtypes."""

    def choose(a: jax.Array, b: jax.Array) -> jax.Array:
        wide = mask.reshape(mask.shape + (1,) * (b.ndim - mask.ndim))
        return jnp.where(wide, a if a.dtype == b.dtype else a.astype(b.dtype), b)

    return jax.tree.map(choose, new, old)


def succeeded(ended_by: Mapping[str, Any], metrics: Mapping[str, Any]) -> Any:
    """Returns where the termination (or else metric) "success" is true, or None without either."""
    success = ended_by.get("success", metrics.get("success"))
    return None if success is None else success > 0


def same_values(a: jax.Array, b: jax.Array, leading: int = 0) -> jax.Array:
    """Returns whether `a` equals `b` over all axes after the `leading` ones. NaN equals NaN."""
    return jnp.all((a == b) | ((a != a) & (b != b)), axis=tuple(range(leading, a.ndim)))


def leaf_specs(where: str, name: str, tree: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
    """Returns each leaf's shape and JAX dtype, keyed by a label such as `obs['policy']`."""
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
    """Validates the shapes of the fields from `obs` to `extras`, and returns only those fields."""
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
    """Raises unless `tree` has the structure, dtypes and per-step shapes of `expected`."""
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
