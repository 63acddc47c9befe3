"""Measures control steps per second, compared with the bare physics engine on the same model.

    python benchmarks/steps.py gym/HalfCheetah-v5 quadruped --backend native

mjxroll runs `rollout` with random actions, observations, rewards and resets; first episodes are
staggered, so some env ends on most steps. Bare physics replays the same controls from the same
states, and does nothing else; it is also given our pose after each reset, so that it does not step
robots that have fallen. C MuJoCo runs twice: as it comes, and with its profiler's clock stopped, as
mjxroll runs it. A task that settles is also run with settling off, and one with a height scan
also without it. The measurements are interleaved in one run.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from mujoco.batch import Batch

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.physics import BACKENDS, is_installed, usable_cores
from mjxroll.physics.native.pool import without_profiler
from mjxroll.physics.warp import buffer_sizes

FIRST_STEP = """
import sys, time
began = time.perf_counter()
import jax, mjxroll as mr
env = mr.make(sys.argv[1], sys.argv[2])
state = env.reset(jax.random.key(0), int(sys.argv[3]))
jax.block_until_ready(env.step(state, jax.numpy.zeros((int(sys.argv[3]), env.action_size))))
print(time.perf_counter() - began)
"""

Bare = Callable[["Ours"], Any]


class Ours:
    """Each call continues the rollout, and stores what bare physics needs to replay it."""

    def __init__(self, env: mr.Env, num_envs: int, steps: int) -> None:
        policy = mr.random_policy(env)

        def run(state: mr.State, key: jax.Array) -> tuple[mr.State, Any]:
            state, traj = mr.rollout(env, state, policy, key, steps)
            return state, (
                traj.extras["ctrl"],
                traj.valid,
                traj.done,
                traj.qpos,
                traj.obs,
                traj.reward,
            )

        self._run, self._key = jax.jit(run), jax.random.key(1)
        self.state = env.reset(jax.random.key(0), num_envs, stagger=True)
        self.valid: list[float] = []
        self.ended = 0

    def __call__(self) -> None:
        self._key, key = jax.random.split(self._key)
        self.before = self.state
        self.state, steps = jax.block_until_ready(self._run(self.state, key))
        self.ctrl, valid, self.done, self.qpos, *_ = steps
        self.valid.append(float(np.mean(valid)))
        self.ended += int(np.sum(self.done))


def bare_native(env: mr.Env, num_envs: int, substeps: int) -> Bare:
    batch = Batch(env.model, num_envs, usable_cores())

    def run(ours: Ours) -> None:
        batch.qpos, batch.qvel, ended = ours.before.qpos, ours.before.qvel, []
        steps = (np.asarray(x).swapaxes(0, 1) for x in (ours.ctrl, ours.qpos, ours.done))
        for ctrl, qpos, done in zip(*steps, strict=True):
            batch.qpos[ended], batch.qvel[ended], batch.ctrl = qpos[ended], 0, ctrl
            batch.step(nstep=substeps)
            ended = np.flatnonzero(done)

    return run


def bare_mjx(env: mr.Env, num_envs: int, substeps: int) -> Bare:
    from mjxroll.physics.mjx.library import mjx
    from mjxroll.physics.warp.backend import FINEST_TOLERANCE, with_wide_sensor_masks

    impl, sizes, source = "jax", {}, copy.copy(env.model)
    if env.backend == "warp":
        source.opt.tolerance = max(source.opt.tolerance, FINEST_TOLERANCE)  # as ours runs it
        contacts, rows = buffer_sizes.choose(env.model)
        impl, sizes = "warp", {"naconmax": contacts * num_envs, "njmax": rows}
    model, empty = mjx.put_model(source, impl=impl), mjx.make_data(source, impl=impl, **sizes)
    if impl == "warp":  # silence the warning printed whenever a solver uses all its iterations
        model = with_wide_sensor_masks(model).tree_replace({"opt._impl.warn_overflow": 0})

    def one_env(qvel: jax.Array, controls: jax.Array, poses: jax.Array, done: jax.Array) -> Any:
        def control_step(data: Any, given: Any) -> tuple[Any, None]:
            ctrl, qpos, is_new = given
            qpos, qvel = jnp.where(is_new, qpos, data.qpos), jnp.where(is_new, 0, data.qvel)
            data = data.replace(ctrl=ctrl, qpos=qpos, qvel=qvel)
            return jax.lax.fori_loop(0, substeps, lambda _, d: mjx.step(model, d), data), None

        start, is_new = empty.replace(qpos=poses[0], qvel=qvel), jnp.append(False, done[:-1])
        return jax.lax.scan(control_step, start, (controls, poses, is_new))[0].qpos

    run = jax.jit(jax.vmap(one_env))
    return lambda ours: jax.block_until_ready(
        run(ours.before.qvel, ours.ctrl, ours.qpos, ours.done)
    )


def bare_physics(env: mr.Env, num_envs: int) -> Bare:
    substeps = round(env.dt / env.model.opt.timestep)
    return (bare_native if env.backend == "native" else bare_mjx)(env, num_envs, substeps)


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(task: str, backend: str, num_envs: int, steps: int, repeats: int) -> dict[str, Any]:
    command = [sys.executable, "-c", FIRST_STEP, task, backend, str(num_envs)]
    first_step = float(subprocess.run(command, capture_output=True, check=True).stdout)
    overrides = {"recorders.ctrl": T.data_field("ctrl")}
    env = mr.make(task, backend, overrides=overrides)
    ours = Ours(env, num_envs, steps)
    bare = bare_physics(env, num_envs)
    work = {"ours": ours, "bare": lambda: bare(ours)}
    if backend == "native":
        work["bare_unprofiled"] = lambda: without_profiler(bare, ours)
    if env.task.settle_steps:
        work["unsettled"] = Ours(env.replace(settle_steps=0, settle_until=None), num_envs, steps)
    groups = env.task.observations.items()
    if no_scan := {f"observations.{name}.scan": None for name, terms in groups if "scan" in terms}:
        work["blind"] = Ours(mr.make(task, backend, overrides=overrides | no_scan), num_envs, steps)

    rounds = [{name: seconds(run) for name, run in work.items()} for _ in range(1 + repeats)][1:]

    def ratios(other: str) -> list[float]:
        each = [times[other] / times["ours"] for times in rounds]
        return np.percentile(each, [50, 25, 75]).round(3).tolist()

    return {
        "task": task,
        "backend": backend,
        "device": jax.devices()[0].device_kind,
        **{
            f"{name}_steps_per_second": round(
                num_envs * steps / statistics.median(times[name] for times in rounds)
            )
            for name in work
        },
        **{f"of_{name}_median_and_quartiles": ratios(name) for name in work if name != "ours"},
        "valid_share": round(statistics.mean(ours.valid[1:]), 3),
        "episodes_ended": ours.ended,
        "first_step_seconds": round(first_step, 1),
        "state_bytes_per_env": sum(x.nbytes for x in jax.tree.leaves(ours.state)) // num_envs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tasks", nargs="*", default=["cartpole", "gym/HalfCheetah-v5", "quadruped"])
    parser.add_argument("--backend", choices=BACKENDS, action="append", help="default: all")
    parser.add_argument("--num-envs", type=int, default=512)
    parser.add_argument(
        "--steps", type=int, help="in each repeat; default 10, or 2 for mjx and warp on a CPU"
    )
    parser.add_argument("--repeats", type=int, default=31)
    options = parser.parse_args()
    # Leave GPU memory for the subprocess that times the first step.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for backend in options.backend or filter(is_installed, BACKENDS):
        is_slow = backend != "native" and jax.default_backend() == "cpu"
        for task in options.tasks:
            steps = options.steps or (2 if is_slow else 10)
            result = measure(task, backend, options.num_envs, steps, options.repeats)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
