"""`mjxroll rollout`."""

import json
import time
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from mjxroll.cli import render
from mjxroll.cli.evaluate import Sample
from mjxroll.cli.flags import AsJson, Backend, Overrides, Overwrite, Seed, TaskName
from mjxroll.cli.progress import working
from mjxroll.data import rollout as rollouts
from mjxroll.data.recording import Recording
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.state import State
from mjxroll.errors import InputError
from mjxroll.trajectory import Trajectory

_SECONDS_WITH_NO_LIMIT, _MOST_STEPS_A_CALL, _ENVS_FOR_A_VIDEO = 4.0, 50, 16


def rollout(
    task: TaskName,
    out: Annotated[
        Path | None,
        typer.Option(help=".mp4, .gif, .png or .jsonl for the best episode; .npz for a recording."),
    ] = None,
    run: Annotated[
        Path | None,
        typer.Option("--policy", help="The folder that train wrote.", show_default="random"),
    ] = None,
    sample: Sample = False,
    num_envs: Annotated[int, typer.Option(min=1, help="How many run at once.")] = 64,
    steps: Annotated[
        int | None, typer.Option(min=1, help="For each env.", show_default="one episode, or 4 s")
    ] = None,
    record_envs: Annotated[
        int | None,
        typer.Option(min=1, help="How many envs --out draws on.", show_default="16; all for .npz"),
    ] = None,
    camera: render.Cameras = None,
    seed: Seed = 0,
    backend: Backend = "auto",
    overrides: Overrides = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Run a task with a policy or at random; report speed and return; save a video or recording."""
    if out is not None:
        render.check_output(out, overwrite)
    env = make(task, backend, overrides=overrides or ())
    if steps is None:
        episode = env.max_steps or max(1, round(_SECONDS_WITH_NO_LIMIT / env.dt))
        steps = episode + env.task.settle_steps
    if record_envs is None:
        record_envs = num_envs if out and out.suffix.lower() == ".npz" else _ENVS_FOR_A_VIDEO

    policy = _policy(env, run, sample)
    report, traj = _run(env, policy, seed, num_envs, steps, record_envs if out else 0)
    if not as_json:
        print(_in_words(report), flush=True)
    if out is not None:
        recording = Recording(env, traj, metadata={"seed": seed, "policy": run})
        wrote = render.write_output(recording, out, overwrite, camera)
        report["out"] = str(out)
        if not as_json:
            print(wrote)
    if as_json:
        print(json.dumps(report))


def _policy(env: Env, run: Path | None, sample: bool) -> rollouts.Policy:
    if run is None:
        if sample:
            raise InputError("--sample draws a trained policy's actions. Give --policy RUN too.")
        return rollouts.random_policy(env)
    from mjxroll.learn.run import load_policy

    policy = load_policy(run, deterministic=not sample)
    policy.check(env)
    return policy


def _run(
    env: Env, policy: rollouts.Policy, seed: int, num_envs: int, steps: int, recorded: int
) -> tuple[dict[str, Any], Trajectory]:
    """Runs in equal blocks, which share one compilation and let a bar move."""
    block = max(size for size in range(1, _MOST_STEPS_A_CALL + 1) if steps % size == 0)

    def advance(state: State, key: jax.Array, index: jax.Array) -> tuple[State, Any, Trajectory]:
        state, traj = rollouts.rollout(env, state, policy, jax.random.fold_in(key, index), block)
        results = traj.done | traj.diverged, traj.episode_return
        return state, results, jax.tree.map(lambda leaf: leaf[:recorded], traj)

    parts, returns, ended = [], np.zeros(num_envs), np.zeros(num_envs, bool)
    with working(f"Compiling for {env.backend}...", steps) as update:
        reset_key, key = jax.random.split(jax.random.key(seed))
        began = time.perf_counter()
        state = jax.block_until_ready(env.reset(reset_key, num_envs))
        compiled = jax.jit(advance).lower(state, key, np.int32(0)).compile()
        ready = time.perf_counter()
        for index in range(steps // block):
            state, results, part = compiled(state, key, np.int32(index))
            ends, so_far = jax.device_get(results)
            # Only each env's first episode counts: short episodes would otherwise be counted more.
            last = np.where(ends.any(axis=1), ends.argmax(axis=1), -1)
            returns = np.where(ended, returns, so_far[np.arange(num_envs), last])
            ended |= ends.any(axis=1)
            parts.append(jax.device_get(part))
            speed = num_envs * block * (index + 1) / (time.perf_counter() - ready)
            update(f"{speed:,.0f} steps/s", block * (index + 1))
    report = {
        "task": env.task.name,
        "backend": env.backend,
        "num_envs": num_envs,
        "steps": steps,
        "compile_seconds": ready - began,
        "steps_per_second": speed,
        "return_mean": float(returns.mean()),
        "unfinished": int((~ended).sum()),
        "endings": _totals(state.endings),
        "divergences": _totals(state.divergences),
    }
    return report, jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)


def _totals(counts: dict[str, jax.Array]) -> dict[str, int]:
    return {name: int(np.sum(np.asarray(each))) for name, each in counts.items()}


def _in_words(report: dict[str, Any]) -> str:
    def counted(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count}" for name, count in counts.items() if count) or "none"

    cut = f" ({report['unfinished']} not finished)" if report["unfinished"] else ""
    return (
        "{task} on {backend}: {num_envs} envs x {steps} steps, {steps_per_second:,.0f} steps/s "
        "after {compile_seconds:.1f} s of compiling\n"
        "Mean return of each env's first episode: {return_mean:.4g}"
    ).format(**report) + (
        f"{cut}\nEpisodes ended: {counted(report['endings'])}\n"
        f"Divergences: {counted(report['divergences'])}"
    )
