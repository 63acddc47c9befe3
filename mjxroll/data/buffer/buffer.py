"""`Buffer`: an `[env, capacity]` replay buffer that stores only valid transitions.

    buffer = Buffer.like(traj, capacity=2000).add(traj)
    batch = buffer.sample(key, batch_size=256, length=16)

A buffer is an immutable pytree on the device. `add`, the sampling methods and `update_priorities`
are pure, have static shapes and never wait for the host. An update is in place inside `scan` or
when the buffer is donated, as in `jax.jit(Buffer.add, donate_argnums=0)`; otherwise it copies.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data.buffer import file as buffer_file
from mjxroll.data.buffer import priorities, ring, sampling
from mjxroll.data.buffer.priorities import Priorities, SampleIndex
from mjxroll.data.buffer.ring import Ring
from mjxroll.data.demos import loading
from mjxroll.data.recording.episode import Episode
from mjxroll.data.returns import check_fraction
from mjxroll.env.env import Env
from mjxroll.support import memory
from mjxroll.support.archive import damaged
from mjxroll.support.errors import MAX_COUNT, InputError, check_count, check_key
from mjxroll.support.files import PathLike
from mjxroll.trajectory import Trajectory, check_experience, check_same_leaves


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Buffer:
    """A replay buffer of each env's latest valid transitions.

    Create one with `like`, `from_demos` or `load`. It stores the `Trajectory` fields from `obs` to
    `extras`. Every leaf has a leading env axis, so one `PartitionSpec` shards it over devices.

    Attributes:
        alpha: The exponent of the priorities, or None if the buffer is not prioritised.
    """

    _ring: Ring
    _priorities: Priorities | None = None
    alpha: float | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def like(
        cls,
        traj: Trajectory,
        capacity: int,
        *,
        alpha: float | None = None,
        sharding: jax.sharding.Sharding | None = None,
    ) -> "Buffer":
        """Creates an empty buffer for trajectories with the same structure as `traj`.

        Args:
            traj: An example, which sets the number of envs and each leaf's shape and dtype. It is
                not added, and its leaves may be `ShapeDtypeStruct`s.
            capacity: The number of slots per env. Each transition takes one, and so does the final
                observation of each episode, including the unfinished one.
            alpha: Enables prioritised replay: `sample_prioritized` samples in proportion to
                `priority ** alpha`. From 0 to 1; 0.6 is usual.
            sharding: How to shard the env axis over devices.

        Raises:
            InputError: If the buffer would not fit in memory.
        """
        where = "Buffer.like"
        abstract = cls._abstract(where, traj, capacity, alpha)
        abstract._check_fits(where, sharding, "Lower capacity, or store fewer or smaller leaves.")
        return jax.tree.map(
            lambda leaf: jnp.zeros(leaf.shape, leaf.dtype, device=sharding), abstract
        )

    @classmethod
    def from_demos(
        cls,
        source: PathLike | Iterable[Episode] | Episode,
        env: Env | None = None,
        *,
        groups: Sequence[str] | None = None,
        num_envs: int = 1,
        capacity: int | None = None,
        alpha: float | None = None,
        require_rewards: bool = False,
    ) -> "Buffer":
        """Creates a buffer that holds demonstrations, however many episodes there are.

        Args:
            source: A `Recording`, a list of episodes, or the path of a saved recording or of a
                LeRobot dataset's folder.
            env: The task that the demonstrations must fit. `obs` is then laid out as its own.
                Without one, `obs` is as recorded, or a dataset's features by their keys.
            groups: The keys of `obs` to keep. By default, all.
            num_envs: The number of rows to deal the episodes to, if rollouts are to be added.
            capacity: The number of slots per row. By default, just enough.
            alpha: As for `like`.
            require_rewards: Whether to refuse a dataset without rewards, which are otherwise 0.

        Raises:
            InputError: If its frame rate, action or observations do not fit `env`.
        """
        where = "Buffer.from_demos"
        num_envs = check_count(f"{where}: num_envs", num_envs)
        data, obs, action = loading.load(source, env, groups, require_rewards)
        rows = loading.Rows(data.lengths, num_envs)
        slots = rows.slots if capacity is None else capacity
        slots = check_count(f"{where}: capacity", slots, rows.slots)
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((num_envs, slots, *x.shape[1:]), x.dtype), obs
        )
        memory.check_fits(
            f"{where}: the buffer", shapes, None, "Lower capacity, or use fewer episodes."
        )
        # Observations go straight to their slots: as a trajectory, each would be there twice.
        steps = rows.steps(data, action)
        buffer = cls.like(steps, slots, alpha=alpha).add(steps)
        obs = jax.tree.map(lambda leaf: jnp.asarray(rows.observations(leaf, slots)), obs)
        return dataclasses.replace(buffer, _ring=buffer._ring._replace(obs=obs))

    @classmethod
    def bytes_needed(cls, traj: Trajectory, capacity: int, *, alpha: float | None = None) -> int:
        """Returns the size in bytes of the buffer that `like` would create, without allocating."""
        return cls._abstract("Buffer.bytes_needed", traj, capacity, alpha).nbytes

    @property
    def num_envs(self) -> int:
        """The number of envs, each of which has its own row of slots."""
        return self._ring.marks.shape[-2]

    @property
    def capacity(self) -> int:
        """The number of slots per env."""
        return self._ring.marks.shape[-1]

    @property
    def nbytes(self) -> int:
        """The device memory used, in bytes, including all bookkeeping."""
        return memory.nbytes(self)

    @property
    def counts(self) -> jax.Array:
        """`[env]`, the number of transitions currently stored for each env."""
        return self._ring.count

    @property
    def size(self) -> jax.Array:
        """The total number of transitions currently stored, as a scalar on the device."""
        return self._ring.count.sum(-1)

    def total_added(self) -> int:
        """Returns how many transitions were ever added, overwritten or not. Waits for JAX."""
        low, high = np.asarray(self._ring.added, np.uint64).reshape(-1, 2).sum(0).tolist()
        return (high << 32) + low

    def add(self, traj: Trajectory) -> "Buffer":
        """Returns the buffer with the valid steps of `traj` appended, overwriting the oldest.

        An env's steps continue its sequence from the previous call, unless its episode ended, a
        step was invalid, `first` is set, or the first `obs` differs from that call's last
        `next_obs`. Within `traj`, only the flags mark breaks: where they show none, `next_obs` is
        assumed to equal the next step's `obs`.

        Args:
            traj: A trajectory of `[env, time, ...]` leaves, of any length.
        """
        where = "Buffer.add"
        traj = check_experience(where, traj)
        num_envs, steps = traj.reward.shape
        if num_envs != self.num_envs:
            raise InputError(
                f"{where}: reward, like every leaf, has {num_envs} envs (shape "
                f"{traj.reward.shape}), but the buffer has {self.num_envs}. Give leaves of shape "
                f"[{self.num_envs}, time, ...], or make a new buffer with Buffer.like."
            )
        for name in ("obs", "action", "reward", "extras"):
            given, stored = getattr(traj, name), getattr(self._ring, name)
            check_same_leaves(where, name, given, "the buffer", stored)
        return _add(self, traj) if steps else self

    def sample(
        self, key: jax.Array, batch_size: int, length: int = 1, *, full_windows: bool = False
    ) -> Trajectory:
        """Samples windows of consecutive transitions, uniformly and with replacement.

        A window may start at any stored transition. It stops at the end of an episode, a reset, a
        gap of invalid steps or the newest transition, and is padded with zeros that are not
        `valid`.

        Args:
            key: The random key.
            batch_size: The number of windows.
            length: The number of steps per window.
            full_windows: If true, sample only from the windows that need no padding.

        Returns:
            A trajectory of `[batch_size, length, ...]` leaves. If there is no window to sample,
            no step is `valid`.
        """
        sizes = self._check_sample("Buffer.sample", key, batch_size, length, full_windows)
        return _sample(self._ring, key, *sizes, bool(full_windows))

    def sample_prioritized(
        self,
        key: jax.Array,
        batch_size: int,
        length: int = 1,
        *,
        beta: jax.Array | float = 0.4,
        full_windows: bool = False,
    ) -> tuple[Trajectory, jax.Array, SampleIndex]:
        """Samples windows as `sample` does, but by the priority of their first transition.

        Args:
            key, batch_size, length, full_windows: As for `sample`.
            beta: The exponent of the importance weights, from 0 to 1. 1 corrects all of the bias.

        Returns:
            batch: A trajectory of `[batch_size, length, ...]` leaves.
            weight: `[batch_size]` importance weights: `probability ** -beta`, divided by the
                largest in the batch. It is 0 for a window with no valid step.
            index: An opaque pytree of `[batch_size]` arrays, to pass to `update_priorities`.
        """
        where = "Buffer.sample_prioritized"
        held = self._require_priorities(where)
        sizes = self._check_sample(where, key, batch_size, length, full_windows)
        check_fraction(where, "beta", beta)
        return _sample_prioritized(self._ring, held, key, beta, *sizes, bool(full_windows))

    def update_priorities(self, index: SampleIndex, priority: jax.Array) -> "Buffer":
        """Returns the buffer with new priorities for the windows that were sampled.

        If a window occurs more than once, its largest priority is used. A priority is ignored if it
        is not finite, or if its transition has been overwritten since it was sampled.

        Args:
            index: The third value that `sample_prioritized` returned.
            priority: `[batch_size]`, such as TD errors. Its absolute value is used, and is raised
                to 1e-6 if smaller.
        """
        where = "Buffer.update_priorities"
        held = self._require_priorities(where)
        if not isinstance(index, SampleIndex):
            raise InputError(
                f"{where}: index is {type(index).__name__}. Pass the third value that "
                "sample_prioritized returned."
            )
        priority = jnp.asarray(priority)
        if priority.shape != index._env.shape:
            raise InputError(
                f"{where}: priority has shape {priority.shape}, but the index has "
                f"{index._env.shape}. Give one number per window, such as its largest error."
            )
        return dataclasses.replace(
            self, _priorities=_update(held, self._ring, index, priority, self.alpha)
        )

    def save(self, path: PathLike, *, overwrite: bool = False, compress: bool = False) -> None:
        """Writes the whole buffer to one `.npz` file, which appears only once it is complete.

        Args:
            path: The file to write.
            overwrite: If true, replace an existing file.
            compress: If true, compress the arrays.
        """
        buffer_file.save(path, self._ring, self._priorities, self.alpha, overwrite, compress)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        like: Trajectory | None = None,
        sharding: jax.sharding.Sharding | None = None,
    ) -> "Buffer":
        """Loads a saved buffer, which then behaves exactly as the original would.

        Args:
            path: A file written by `save`.
            like: An example trajectory. It is needed only if the stored pytrees have containers
                other than dicts, lists and tuples, since a file holds no code to rebuild a class.
            sharding: How to shard the env axis over devices.
        """
        where = f"Buffer.load({str(path)!r})"
        if like is not None:
            like = check_experience(where, like)
        with buffer_file.opened(path, like) as saved:
            try:
                abstract = cls._abstract("its header", saved.example, saved.capacity, saved.alpha)
            except InputError as error:
                raise damaged(path, error) from None
            abstract._check_fits(where, sharding, "Free some memory, or split it with sharding=.")
            return cls(
                *saved.restore(abstract._ring, abstract._priorities, sharding), abstract.alpha
            )

    def __repr__(self) -> str:
        if not hasattr(getattr(self._ring, "marks", None), "shape"):  # a tree of specs or axes
            return f"Buffer({self._ring!r}, {self._priorities!r}, alpha={self.alpha})"
        return (
            f"Buffer(num_envs={self.num_envs}, capacity={self.capacity}, alpha={self.alpha}, "
            f"nbytes={self.nbytes:_})"
        )

    @classmethod
    def _abstract(
        cls, where: str, traj: Trajectory, capacity: int, alpha: float | None
    ) -> "Buffer":
        """Returns a buffer whose leaves are `ShapeDtypeStruct`s."""
        traj = check_experience(where, traj)
        capacity = check_count(f"{where}: capacity", capacity, 2)  # a transition and its next_obs
        if traj.reward.shape[0] == 0:
            raise InputError(f"{where}: the trajectory has no envs. Give one with at least one.")
        slots = ring.abstract(traj, capacity)
        if alpha is None:
            return cls(slots)
        if not isinstance(alpha, int | float | np.floating) or not 0 <= alpha <= 1:
            raise InputError(
                f"{where}: alpha is {alpha!r}. Give a number from 0 to 1, or None for uniform."
            )
        return cls(slots, priorities.abstract(*slots.marks.shape), float(alpha))

    def _check_fits(self, where: str, sharding: jax.sharding.Sharding | None, fix: str) -> None:
        if sharding is not None:
            try:
                sharding.shard_shape((self.num_envs,))
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"{where}: {self.num_envs} envs cannot be split as {sharding}. Shard the first "
                    "axis only, over a number of devices that divides the envs."
                ) from error
        memory.check_fits(f"{where}: the buffer", self, sharding, fix)
        if self.capacity > ring.MAX_CAPACITY or self.num_envs * self.capacity > MAX_COUNT:
            raise InputError(
                f"{where}: {self.num_envs} envs of {self.capacity:,} slots is over the limit of "
                f"{ring.MAX_CAPACITY:,} per env and {MAX_COUNT:,} in all. Lower capacity."
            )

    def _check_sample(
        self, where: str, key: jax.Array, batch_size: int, length: int, full_windows: bool
    ) -> tuple[int, int]:
        check_key(where, key)
        batch_size = check_count(f"{where}: batch_size", batch_size)
        length = check_count(f"{where}: length", length)
        if batch_size * length > MAX_COUNT:
            raise InputError(
                f"{where}: {batch_size:,} windows of length {length:,} is over the limit of "
                f"{MAX_COUNT:,} steps. Lower batch_size or length."
            )
        if full_windows and length >= self.capacity:
            raise InputError(
                f"{where}: a full window of {length} takes {length + 1} slots, but the capacity is "
                f"{self.capacity}. Lower length, or make a larger buffer."
            )
        return batch_size, length

    def _require_priorities(self, where: str) -> Priorities:
        if self._priorities is None:
            raise InputError(
                f"{where}: this buffer keeps no priorities. "
                "Make it with Buffer.like(traj, capacity, alpha=0.6)."
            )
        return self._priorities


@jax.jit
def _add(buffer: Buffer, traj: Trajectory) -> Buffer:
    slots, written = ring.write(buffer._ring, traj)
    if buffer._priorities is None:
        return Buffer(slots)
    return Buffer(
        slots, priorities.initialize_new(buffer._priorities, buffer._ring, written), buffer.alpha
    )


@functools.partial(jax.jit, static_argnames=("size", "length", "full"))
def _sample(slots: Ring, key: jax.Array, size: int, length: int, full: bool) -> Trajectory:
    starts = sampling.sample_windows(slots, None, key, size, length if full else 1)
    return _read(slots, starts, length)


@functools.partial(jax.jit, static_argnames=("size", "length", "full"))
def _sample_prioritized(
    slots: Ring, held: Priorities, key: jax.Array, beta: float, size: int, length: int, full: bool
) -> tuple[Trajectory, jax.Array, SampleIndex]:
    starts = sampling.sample_windows(slots, held.tree, key, size, length if full else 1)
    weight = priorities.importance(held, starts, beta)
    return _read(slots, starts, length), weight, priorities.index_of(slots, starts)


def _read(slots: Ring, starts: sampling.Starts, length: int) -> Trajectory:
    """Reads the windows. The memory check runs while tracing, so a compiled call does not pay."""
    batch = ring.read(slots, *starts, length)
    what = f"A sample of {len(starts.env):,} windows of length {length:,}"
    memory.check_fits(what, batch, None, "Lower batch_size or length.")
    return batch


_update = jax.jit(priorities.update, static_argnames="alpha")
