"""`Env`: a task on a physics back end, as pure functions of a `State`."""

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike

from mjxroll import physics
from mjxroll.env import arguments, batching, episodes, stepping
from mjxroll.env.building.backend_choice import choose_backend
from mjxroll.env.describe import Description, describe, observation_spec
from mjxroll.env.runtime import pickling, shutdown
from mjxroll.env.runtime.devices import Devices, as_device_tuple, check_divides, env_sharding
from mjxroll.env.runtime.forks import refuse_forked
from mjxroll.env.runtime.lifetime import MAX_PROGRAMS, Cache, Handle, jit_for, return_free_memory
from mjxroll.env.state import State, tuned
from mjxroll.env.stepping import Restarts
from mjxroll.support import ctrl_c
from mjxroll.support.errors import InputError, check_count, check_key
from mjxroll.task.setup import Setup, read_only
from mjxroll.task.task import Task
from mjxroll.trajectory import Trajectory

_T = TypeVar("_T")

_MAX_DERIVED_ENVS = 4


class Env:
    """A task on a physics back end, with `reset` and `step` as pure functions of a `State`.

    An `Env` is immutable and holds no simulation state, so any code can share it. `reset` and the
    methods that take a `State` work on one env or a batch, and under `jit`, `vmap` and `scan`. An
    `Env` pickles as its arguments, and is freed with its compiled programs when nothing refers to
    it.

    Args:
        task: The `Task` to run. For a task's name or file, use `make`.
        backend: "native" (C MuJoCo on threads), "mjx", "warp", or "auto", which is `native` on a
            CPU and `mjx` on an accelerator, or `warp` on an NVIDIA GPU if `mjx` refuses the task.
        auto_reset: Whether an env resets in the step that ends its episode. If not, it is frozen
            until `reset_where`. An env that diverges resets either way.
        threads: The number of threads for `native`, on each device. By default, the cores that the
            process may use are divided among its devices.
        devices: The devices to shard each batch over: a list such as `jax.devices()`, or a `Mesh`.

    Attributes:
        task, auto_reset, threads, devices: The arguments above.
        backend: The back end's name, with "auto" resolved.
        dt: Seconds per control step.
        max_steps: The time limit in control steps, or None.
        action_size: The length of one env's action.
        action_low, action_high: `[action_size]` bounds, in the action terms' units. The env does
            not enforce them.
        action_bins: `[action_size]`, the number of values of each discrete entry, or 0 for a
            continuous one.
        observation_spec: The structure of one env's `obs`, with a `jax.ShapeDtypeStruct` for each
            array.
        images: Observation group -> the names of its terms that are a camera's images. Such a group
            is a dict of its terms' values.
        starts: The task's `StartBank`, or None.
        terrain: The scene's terrain as it was generated, a `Ground`; or None.
        sharding: The sharding of every array with a leading env axis, or None without `devices`.
    """

    def __init__(
        self,
        task: Task,
        backend: str = "auto",
        auto_reset: bool = True,
        threads: int | None = None,
        *,
        devices: Devices = None,
    ) -> None:
        if not isinstance(task, Task):
            raise InputError(
                f"Env takes a Task, not {task!r}. For a task's name or a file, use mjxroll.make."
            )
        if threads is not None:
            check_count("threads", threads)
        devices = as_device_tuple(devices)
        backend, setup, plan = choose_backend(task, backend)
        if backend == "warp":  # the others use no device until they run
            refuse_forked()
        setup = setup.with_physics(physics.create(backend, plan, threads or _threads_each(devices)))
        self._assemble(setup, backend, auto_reset, threads, devices)
        return_free_memory()

    def _assemble(
        self,
        setup: Setup,
        backend: str,
        auto_reset: bool,
        threads: int | None,
        devices: Devices,
        restarts: Restarts | None = None,
    ) -> None:
        self.task, self.backend, self.auto_reset = setup.task, backend, bool(auto_reset)
        self.threads, self.devices = threads, as_device_tuple(devices)
        self.sharding = sharding = env_sharding(self.devices)
        self.dt, self.max_steps, self.starts = setup.dt, setup.max_steps, setup.starts
        self.action_size, self.terrain = setup.action_size, setup.compiled.ground
        self.action_low = read_only(setup.action("low"))
        self.action_high = read_only(setup.action("high"))
        self.action_bins = read_only(setup.action("bins"))
        self.observation_spec, self.images = observation_spec(setup), setup.images
        self._looped = looped = setup.with_physics(setup.physics.in_compiled_loop())
        # A reset is not called often enough to repay what suits a Python loop.
        self._create = jax.jit(
            functools.partial(batching.create_envs, looped, sharding), static_argnums=0
        )
        for_any_batch = functools.partial(batching.for_any_batch, sharding)
        self._restarts = restarts or (Restarts.ALL if auto_reset else Restarts.DIVERGED)
        self._transition = transition = for_any_batch(stepping.step, setup, self._restarts)
        self._step = jax.jit(lambda state, action: transition(state, action)[0])
        self._chunk_step = for_any_batch(stepping.chunk_step, setup, self._restarts)
        self._restart = for_any_batch(episodes.restart, setup)
        self._place = for_any_batch(episodes.place, setup)
        shutdown.watch(self.devices)
        self._programs, self._derived = Cache(MAX_PROGRAMS), Cache(_MAX_DERIVED_ENVS)
        given = self.task, backend, self.auto_reset, threads
        self._handle: Handle[Env] = Handle(
            self, functools.partial(Env, *given, devices=self.devices)
        )
        self._setup = setup

    def _program(self, create: Callable[..., _T], *static: Hashable) -> _T:
        """Returns `create(weak_env, *static)`, cached for this env's lifetime.

        The reference is weak, so that freeing the env does not wait for the cycle collector.
        """
        return self._programs.get((create, static), lambda: create(weakref.ref(self), *static))

    def _jit(self, function: Callable[..., Any], *static: Hashable, **options: Hashable) -> Any:
        """Returns `jax.jit(partial(function, env, *static), **options)`, cached on this env."""
        return self._program(jit_for, function, static, tuple(options.items()))

    def _running(self) -> contextlib.AbstractContextManager[None]:
        """Returns the context for a call that runs physics, which guards Ctrl-C and forks."""
        refuse_forked()
        return contextlib.nullcontext() if self.backend == "mjx" else ctrl_c.outside_callbacks()

    def _in_compiled_loop(self) -> "Env":
        """Returns this env, as its back end is best run when one call takes many steps."""
        if self._looped.physics is self._setup.physics:
            return self
        return self._twin("in_compiled_loop", self._looped, self._restarts)

    def _for_one_episode(self) -> "Env":
        """Returns this env with no resets in its step, which halves the program to compile.

        An env waits once its episode has ended, even if it diverged.
        """
        return self._twin("for_one_episode", self._setup, Restarts.NONE)

    def _twin(self, name: str, setup: Setup, restarts: Restarts) -> "Env":
        """Returns a cached env for the library's own loops, which takes this env's states."""

        def create() -> Env:
            env, own = object.__new__(Env), (self.auto_reset, self.threads, self.devices)
            env._assemble(setup, self.backend, *own, restarts)
            return env

        return self._programs.get(name, create)

    def _replaced(self, **changes: Hashable) -> "Env":
        """Like `replace`, but cached on this env, so that a second call compiles nothing."""
        return self._derived.get(tuple(changes.items()), lambda: self.replace(**changes))

    def __setattr__(self, name: str, value: Any) -> None:
        if "_setup" in vars(self):
            raise AttributeError(f"An Env is immutable. To change {name}, use env.replace.")
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce(self)

    def __copy__(self) -> "Env":
        return self  # it never changes, and another would have to compile again

    def __deepcopy__(self, memo: dict[int, Any]) -> "Env":
        return self

    @functools.cached_property
    def model(self) -> mujoco.MjModel:
        """A copy of the compiled `MjModel`. Editing it does not change the env."""
        return copy.copy(self._setup.compiled.model)

    @functools.cached_property
    def spec(self) -> mujoco.MjSpec | None:
        """A copy of the `MjSpec` behind `model`, or None if the task was given an `MjModel`."""
        spec = self._setup.compiled.spec
        return None if spec is None else spec.copy()

    def replace(self, **changes: Any) -> "Env":
        """Returns a new env with some of `Env`'s arguments, or of the `Task`'s fields, changed.

        Unless only `auto_reset` and `devices` change, the task's model is loaded again, so any edit
        of its files or its `MjSpec` since this env was built takes effect.
        """
        same_physics = changes.keys() <= {"auto_reset", "devices"}
        own = ("backend", "auto_reset", "threads", "devices")
        settings = {name: changes.pop(name, getattr(self, name)) for name in own}
        if not same_physics:
            return Env(self.task.replace(**changes), **settings)
        env = object.__new__(Env)
        env._assemble(self._setup, **settings)
        return env

    def describe(self) -> Description:
        """Returns a summary of the terms, the order of joints and actions, and every shape."""
        return describe(self._setup, self.backend)

    def instruction(self, start_id: int | None = None) -> str:
        """Returns the language instruction of a stored start, or else the task's description."""
        if start_id is None or self.starts is None or self.starts.instructions is None:
            return self.task.description
        return self.starts.instructions[int(self.starts.rows(start_id))]

    def reset(
        self,
        key: jax.Array,
        num_envs: int | None = None,
        *,
        tune: Mapping[str, Any] | None = None,
        first_index: int | jax.Array = 0,
        total_envs: int | None = None,
        start_ids: ArrayLike | None = None,
        stagger: bool = False,
        total_steps: int = 0,
    ) -> State:
        """Creates envs, each at the start of its first episode.

        An env's random numbers depend only on `key` and its index, so a batch can be split in any
        way without changing the results.

        Args:
            key: A JAX random key.
            num_envs: The length of the leading env axis. None gives one env with no such axis.
            tune: Values to tune, as for `State.tune`. They are set before any event runs, so they
                affect the first episode.
            first_index: The index of the first env, when this batch is part of a larger one.
            total_envs: The number of envs in all parts together. The start orders "shuffle" and
                "once" need it to divide the starts among them.
            start_ids: The id of a stored start: one for all envs, or `[env]`.
            stagger: Whether to shorten each env's first episode at random, so that the envs do not
                all time out together.
            total_steps: The initial value of the step counter that schedules follow.

        Returns:
            The initial `State`. Its `valid` is false, since no step has been taken.
        """
        given = self._reset_arguments(
            key, num_envs, tune, first_index, total_envs, start_ids, stagger, total_steps
        )
        with self._running():
            return self._create(*given)

    def _lower_reset(self, key: jax.Array, num_envs: int, **options: Any) -> jax.stages.Lowered:
        """Returns the program of `reset` with these arguments, ready to compile."""
        return self._create.lower(*self._reset_arguments(key, num_envs, **options))

    def _reset_arguments(
        self,
        key: jax.Array,
        num_envs: int | None,
        tune: Mapping[str, Any] | None = None,
        first_index: int | jax.Array = 0,
        total_envs: int | None = None,
        start_ids: ArrayLike | None = None,
        stagger: bool = False,
        total_steps: int = 0,
    ) -> tuple[Any, ...]:
        """Checks the arguments of `reset`, and returns those of its compiled program."""
        refuse_forked()
        envs, groups = arguments.batch(self.task, self.sharding, num_envs, first_index, total_envs)
        count = num_envs or 1
        shared = (
            bool(stagger),
            check_key("reset", key),
            jnp.asarray(groups, jnp.uint32),
            np.uint32(min(check_count("total_steps", total_steps, 0), 2**32 - 1)),
        )
        batching.check_fits(self._setup, self.sharding, count, self._create, shared)
        program = self._setup.program
        values = jnp.asarray(np.broadcast_to(program.values, (*envs, len(program.values))), float)
        return (
            *shared,
            jnp.asarray(first_index + np.arange(count).reshape(envs), jnp.int32),
            tuned(program.layout, values, {} if tune is None else tune),
            arguments.start_rows(self.starts, start_ids, envs),
        )

    def step(self, state: State, action: ArrayLike) -> State:
        """Advances every env by `dt`, and returns the next `State`.

        A step runs in this order:

        1. Action terms, then physics.
        2. Terminations, rewards (with the command that the policy saw), metrics and recorders.
        3. Step and interval events, commands, and observations, which become `final_obs`.
        4. For envs whose episode ended: curricula, reset events, commands, and the new `obs`.

        Args:
            state: The `State` from `reset` or from the last step.
            action: `[env, action_size]`, in the action terms' units.
        """
        with self._running():
            return self._step(state, self._action(state, action))

    def transition(self, state: State, action: ArrayLike) -> tuple[State, Trajectory]:
        """Like `step`, but also returns the step as a `Trajectory` with no time axis."""
        with self._running():
            return self._transition(state, self._action(state, action))

    def chunk_step(self, state: State, actions: ArrayLike) -> tuple[State, Trajectory]:
        """Runs a chunk of actions in one call.

        An env whose episode ends stops there, and resets after the chunk. For an env that is
        settling when the chunk starts, no step of the chunk is valid.

        Args:
            state: The current `State`.
            actions: `[env, chunk, action_size]`.

        Returns:
            The next `State`, and the `[env, chunk]` steps as a `Trajectory`. The state's reward is
            summed over the chunk, and each of its flags is true if it was true in any step.
        """
        envs, given = self._batch_shape(state), np.shape(actions)
        chunk = given[-2] if len(given) == len(envs) + 2 and given[-2] else "chunk"
        shape = (*envs, chunk, self.action_size)
        with self._running():
            return self._chunk_step(state, arguments.floats("The chunk of actions", actions, shape))

    def reset_where(
        self, state: State, mask: ArrayLike, start_ids: ArrayLike | None = None
    ) -> State:
        """Starts a new episode in some of the envs.

        Args:
            state: The current `State`.
            mask: `[env]` booleans, true for the envs to reset.
            start_ids: The id of a stored start: one for all envs, or `[env]`. By default, the
                task's `start_order` chooses.

        Returns:
            The new `State`. Its `obs` is updated, but `reward`, the flags and `final_obs` still
            describe the last step.
        """
        envs = self._batch_shape(state)
        with self._running():
            return self._restart(
                state,
                arguments.env_mask(mask, envs),
                arguments.start_rows(self.starts, start_ids, envs),
            )

    def set_state(
        self,
        state: State,
        qpos: ArrayLike | None = None,
        qvel: ArrayLike | None = None,
        *,
        mask: ArrayLike = True,
    ) -> State:
        """Sets the positions and velocities of some envs, without starting a new episode.

        The step count continues. Delays and histories are refilled, and the next transition is
        marked `first`.

        Args:
            state: The current `State`.
            qpos: `[nq]` for all envs, or `[env, nq]`, in m and rad. None keeps the current values.
            qvel: `[nv]` for all envs, or `[env, nv]`, in m/s and rad/s. None keeps the current
                values.
            mask: `[env]` booleans, true for the envs to change. By default, all.

        Returns:
            The new `State`. Its `obs` is updated, but `reward`, the flags and `final_obs` still
            describe the last step.
        """
        envs, values = self._batch_shape(state), {}
        for name, value in (("qpos", qpos), ("qvel", qvel)):
            if value is not None:
                shape = getattr(state, name).shape
                shared = np.shape(value) == shape[-1:]
                value = arguments.floats(name, value, shape[-1:] if shared else shape)
                values[name] = jnp.broadcast_to(value, shape)
        with self._running():
            return self._place(state, arguments.env_mask(mask, envs), values)

    def __repr__(self) -> str:
        return f"Env({self.task.name or 'task'}, backend={self.backend!r})"

    def _batch_shape(self, state: State) -> tuple[int, ...]:
        """Checks that `state` belongs to this env, and returns its leading env axes."""
        refuse_forked()
        if not isinstance(state, State):
            raise InputError(f"Expected a State, not {type(state).__name__}. Get one from reset.")
        setup = self._setup
        if state._layout != setup.program.layout or state.qpos.shape[-1] != setup.compiled.model.nq:
            raise InputError("This State belongs to another task. Get one from this env's reset.")
        if state.reward.ndim:
            check_divides(len(state.reward), self.sharding)
        return state.reward.shape

    def _action(self, state: State, action: ArrayLike) -> jax.Array:
        return arguments.floats("The action", action, (*self._batch_shape(state), self.action_size))


# An env is a pytree with no leaves, so a jitted function can take one as an argument.
jax.tree_util.register_pytree_node(
    Env, lambda env: ((), env._handle), lambda handle, _: handle.get()
)


def _threads_each(devices: tuple[Any, ...] | None) -> int:
    own = 1 if devices is None else sum(x.process_index == jax.process_index() for x in devices)
    return max(1, physics.usable_cores() // max(own, 1))
