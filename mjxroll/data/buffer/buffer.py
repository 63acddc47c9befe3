"""`Buffer`: an `[env, capacity]` replay buffer that holds only real transitions.

    buffer = Buffer.like(traj, capacity=2000).add(traj)
    batch = buffer.sample(key, batch_size=256, length=16)

A buffer is an immutable pytree on the device. `add`, the sampling methods and `update_priorities`
are pure, have static shapes and never wait for the host. A change is made in place inside `scan`
or when the buffer is donated, as in `jax.jit(Buffer.add, donate_argnums=0)`; otherwise it copies.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data.buffer import file as buffer_file
from mjxroll.data.buffer import priorities, ring, sampling
from mjxroll.data.buffer.priorities import Priorities, SampleIndex
from mjxroll.data.buffer.ring import Ring
from mjxroll.data.returns import check_fraction
from mjxroll.support import memory
from mjxroll.support.archive import damaged
from mjxroll.support.errors import MAX_COUNT, InputError, check_count, check_key
from mjxroll.support.files import PathLike
from mjxroll.trajectory import Trajectory, check_experience, check_same_leaves


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Buffer:
    """Each env's latest valid transitions, `obs` to `extras`. Make one with `like` or `load`.

    Every leaf has a leading env axis, so one `PartitionSpec` splits a buffer over devices.

    Attributes:
        alpha: The power that priorities are raised to; None unless the buffer is prioritised.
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
        """An empty buffer for trajectories like `traj`, or a refusal if it cannot fit.

        Args:
            traj: Gives the number of envs and each leaf's shape and dtype. It is not added, and
                its leaves may be `ShapeDtypeStruct`s.
            capacity: Slots per env. A transition takes one, and so does the last observation of
                each episode, the unfinished one included.
            alpha: Makes the buffer prioritised: `sample_prioritized` draws in proportion to
                `priority ** alpha`. From 0 to 1; 0.6 is usual.
            sharding: Splits the env axis over devices.
        """
        where = "Buffer.like"
        plan = cls._plan(where, traj, capacity, alpha)
        plan._check_fits(where, sharding, "Lower capacity, or store fewer or smaller leaves.")
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype, device=sharding), plan)

    @classmethod
    def bytes_needed(cls, traj: Trajectory, capacity: int, *, alpha: float | None = None) -> int:
        """The `nbytes` of the buffer that `like` would make. Allocates nothing."""
        return cls._plan("Buffer.bytes_needed", traj, capacity, alpha).nbytes

    @property
    def num_envs(self) -> int:
        """The number of rows."""
        return self._ring.marks.shape[-2]

    @property
    def capacity(self) -> int:
        """Slots per env."""
        return self._ring.marks.shape[-1]

    @property
    def nbytes(self) -> int:
        """Bytes on the device, all bookkeeping included."""
        return memory.nbytes(self)

    @property
    def counts(self) -> jax.Array:
        """`[env]`: the transitions that each row holds now."""
        return self._ring.count

    @property
    def size(self) -> jax.Array:
        """The transitions held now, as a scalar on the device."""
        return self._ring.count.sum(-1)

    def total_added(self) -> int:
        """The transitions ever added, overwritten ones included. Waits for the device."""
        low, high = np.asarray(self._ring.added, np.uint64).reshape(-1, 2).sum(0).tolist()
        return (high << 32) + low

    def add(self, traj: Trajectory) -> "Buffer":
        """The buffer with the valid steps of `[env, time]` `traj` appended, over the oldest.

        `traj` may have any length. A row goes on from the last call unless its episode ended, a
        step was invalid, `first` is set, or the first `obs` is not the last call's last `next_obs`.
        Within `traj` the flags alone decide: where they show no break, `next_obs` is taken to be
        the next step's `obs`.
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
        """`[batch_size, length, ...]` windows, whose starts are uniform over stored transitions.

        A window stops at an episode's end, a reset, a gap or the newest transition. Past that it
        is zeros and not `valid`. Draws are with replacement.

        With `full_windows`, the draw is uniform over the windows that need no padding. If there is
        nothing to draw, nothing is `valid`.
        """
        sizes = self._check_draw("Buffer.sample", key, batch_size, length, full_windows)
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
        """As `sample`, but a window is drawn by the priority of its first transition.

        Returns:
            batch: `[batch_size, length, ...]`.
            weight: `[batch_size]` importance weights, `probability ** -beta` over the batch's
                largest, and 0 for a window with nothing valid. `beta=1` undoes all of the bias.
            index: An opaque pytree of `[batch_size]` arrays, for `update_priorities`.
        """
        where = "Buffer.sample_prioritized"
        held = self._need_priorities(where)
        sizes = self._check_draw(where, key, batch_size, length, full_windows)
        check_fraction(where, "beta", beta)
        return _sample_prioritized(self._ring, held, key, beta, *sizes, bool(full_windows))

    def update_priorities(self, index: SampleIndex, priority: jax.Array) -> "Buffer":
        """The buffer with new `[batch]` priorities, such as TD errors, for drawn windows.

        The magnitude counts, and at least 1e-6. Of duplicates the largest wins. A priority is
        ignored if it is not finite, or if its transition has been overwritten since the draw.
        """
        where = "Buffer.update_priorities"
        held = self._need_priorities(where)
        if not isinstance(index, SampleIndex):
            raise InputError(
                f"{where}: index is {type(index).__name__}. Pass the third value that "
                "sample_prioritized returned."
            )
        priority = jnp.asarray(priority)
        if priority.shape != index._env.shape:
            raise InputError(
                f"{where}: priority has shape {priority.shape}, but the index has "
                f"{index._env.shape}. Give one number a window, such as its largest error."
            )
        return dataclasses.replace(
            self, _priorities=_update(held, self._ring, index, priority, self.alpha)
        )

    def save(self, path: PathLike, *, overwrite: bool = False, compress: bool = False) -> None:
        """Writes the whole buffer to one `.npz` file, which appears only once it is complete."""
        buffer_file.save(path, self._ring, self._priorities, self.alpha, overwrite, compress)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        like: Trajectory | None = None,
        sharding: jax.sharding.Sharding | None = None,
    ) -> "Buffer":
        """Reads a saved buffer, which then samples and grows exactly as the original would.

        Args:
            path: The file that `save` wrote.
            like: A trajectory to take containers from, needed only if they are not all dicts,
                lists and tuples: a file holds no code, so it cannot bring back a class.
            sharding: Splits the env axis over devices.
        """
        where = f"Buffer.load({str(path)!r})"
        if like is not None:
            like = check_experience(where, like)
        with buffer_file.opened(path, like) as saved:
            try:
                plan = cls._plan("its header", saved.example, saved.capacity, saved.alpha)
            except InputError as error:
                raise damaged(path, error) from None
            plan._check_fits(where, sharding, "Free some memory, or split it with sharding=.")
            return cls(*saved.restore(plan._ring, plan._priorities, sharding), plan.alpha)

    def __repr__(self) -> str:
        if not hasattr(getattr(self._ring, "marks", None), "shape"):  # a tree of specs or axes
            return f"Buffer({self._ring!r}, {self._priorities!r}, alpha={self.alpha})"
        return (
            f"Buffer(num_envs={self.num_envs}, capacity={self.capacity}, alpha={self.alpha}, "
            f"nbytes={self.nbytes:_})"
        )

    @classmethod
    def _plan(cls, where: str, traj: Trajectory, capacity: int, alpha: float | None) -> "Buffer":
        """A buffer of `ShapeDtypeStruct`s."""
        traj = check_experience(where, traj)
        capacity = check_count(f"{where}: capacity", capacity, 2)  # a transition and its next_obs
        if traj.reward.shape[0] == 0:
            raise InputError(f"{where}: the trajectory has no envs. Give one with at least one.")
        slots = ring.blueprint(traj, capacity)
        if alpha is None:
            return cls(slots)
        if not isinstance(alpha, int | float | np.floating) or not 0 <= alpha <= 1:
            raise InputError(
                f"{where}: alpha is {alpha!r}. Give a number from 0 to 1, or None for uniform."
            )
        return cls(slots, priorities.blueprint(*slots.marks.shape), float(alpha))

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
                f"{ring.MAX_CAPACITY:,} an env and {MAX_COUNT:,} in all. Lower capacity."
            )

    def _check_draw(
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

    def _need_priorities(self, where: str) -> Priorities:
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
    return Buffer(slots, priorities.admit(buffer._priorities, buffer._ring, written), buffer.alpha)


@functools.partial(jax.jit, static_argnames=("size", "length", "full"))
def _sample(slots: Ring, key: jax.Array, size: int, length: int, full: bool) -> Trajectory:
    starts = sampling.draw_windows(slots, None, key, size, length if full else 1)
    return _read(slots, starts, length)


@functools.partial(jax.jit, static_argnames=("size", "length", "full"))
def _sample_prioritized(
    slots: Ring, held: Priorities, key: jax.Array, beta: float, size: int, length: int, full: bool
) -> tuple[Trajectory, jax.Array, SampleIndex]:
    starts = sampling.draw_windows(slots, held.tree, key, size, length if full else 1)
    weight = priorities.importance(held, starts, beta)
    return _read(slots, starts, length), weight, priorities.index_of(slots, starts)


def _read(slots: Ring, starts: sampling.Starts, length: int) -> Trajectory:
    """Only ever traced, so a compiled draw pays nothing for the check."""
    batch = ring.read(slots, *starts, length)
    what = f"A sample of {len(starts.env):,} windows of length {length:,}"
    memory.check_fits(what, batch, None, "Lower batch_size or length.")
    return batch


_update = jax.jit(priorities.update, static_argnames="alpha")
