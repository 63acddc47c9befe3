"""`mjxroll rollout`, which runs a task and can save a video or a recording."""

import contextlib
import functools
import os
import shlex
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from mjxroll.cli import flags, own_policy
from mjxroll.cli.eval import trained
from mjxroll.cli.flags import option, refuse_unused
from mjxroll.cli.output import counted, say, say_json
from mjxroll.cli.progress import interruptibly, working
from mjxroll.cli.render import wrote
from mjxroll.data import rollout as rollouts
from mjxroll.data.recording.recording import Recording
from mjxroll.data.rollout_loop import LoopOptions
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.state import State
from mjxroll.render import cameras
from mjxroll.render.video.save import check_target, save_video
from mjxroll.support import memory
from mjxroll.support.errors import InputError
from mjxroll.taskfile.config import built_in_tasks
from mjxroll.training.run_files import RECORD
from mjxroll.trajectory import Trajectory

_SECONDS_WITH_NO_LIMIT, _MAX_STEPS_PER_CALL, _ENVS_FOR_A_VIDEO = 4.0, 50, 16

Now = tuple[State, Any]
"""The envs' state, and the policy's carry."""
Advance = Callable[..., tuple[Any, ...]]
"""Runs one block: `advance(now, key, index) -> (now, results, recorded steps)`."""


def rollout_command(
    task: Annotated[
        str | None,
        typer.Argument(metavar="TASK", help=f"{flags.TASK_HELP} Optional with --policy."),
    ] = None,
    out: Annotated[
        Path | None,
        option(
            "PATH",
            "The output file: .mp4, .gif, .png, .html or .jsonl for the best episode, or .npz "
            "for a recording.",
        ),
    ] = None,
    run: Annotated[
        Path | None,
        option(
            "POLICY",
            f"zero, random, or a run folder that train wrote. Without TASK: {flags.RUNS_CODE} Or "
            + own_policy.HELP,
            "--policy",
            show_default="random actions",
        ),
    ] = None,
    sample: flags.Sample = False,
    num_envs: Annotated[int, option("N", "The number of parallel envs.", min=1)] = 64,
    steps: Annotated[
        int | None,
        option(
            "N",
            "The number of steps for each env.",
            min=1,
            show_default="one episode, or 4 s with no time limit",
        ),
    ] = None,
    record_envs: Annotated[
        int | None,
        option(
            "N", "The number of envs to record for --out.", min=1, show_default="16; all for .npz"
        ),
    ] = None,
    camera: flags.Cameras = None,
    seed: flags.Seed = 0,
    backend: flags.BackendFlag = "auto",
    overrides: flags.OverridesFlag = None,
    overwrite: flags.Overwrite = False,
    trust_code: flags.TrustCode = False,
    as_json: flags.AsJson = False,
) -> None:
    """Run a task with a policy or random actions, and report its speed and return."""
    suffix = None if out is None else out.suffix.lower()
    if out is None:
        refuse_unused({"--record-envs": record_envs}, "is for --out. Give --out FILE too.")
    else:
        check_target(out, overwrite, sidecar=suffix != ".npz")
    if suffix in (None, ".npz", ".jsonl"):
        refuse_unused({"--camera": camera}, "is for pictures. Give an --out such as video.mp4.")
    reference = str(run) if run is not None and own_policy.is_reference(run) else None
    stand_in = str(run) if str(run) in rollouts.STAND_INS and not os.path.isdir(str(run)) else None
    if reference or stand_in:
        if task is None:
            raise InputError(f"--policy {run} has no task of its own. Give a TASK too.")
        run = None
    if run is None:
        refuse_unused(
            {"--sample": sample}, "samples a trained policy's actions. Give --policy RUN too."
        )
        refuse_unused({"--trust-code": trust_code}, "is for a run. Give --policy RUN too.")
    _check_task(task, run)
    if run is not None:
        env, policy, total_steps = trained(run, task, backend, overrides or [], sample, trust_code)
    else:
        env, total_steps = make(str(task), backend, overrides=overrides or []), 0
        untrained = rollouts.STAND_INS[stand_in or "random"]
        policy = own_policy.import_policy(reference) if reference else untrained(env)
    for name in camera or ():
        cameras.resolve(env.model, name)  # now, rather than after the rollout
    if steps is None:
        episode = env.max_steps or max(1, round(_SECONDS_WITH_NO_LIMIT / env.dt))
        steps = episode + env.task.settle_steps
    if record_envs is None:
        record_envs = 0 if out is None else num_envs if suffix == ".npz" else _ENVS_FOR_A_VIDEO

    blocks = _compiled_blocks if reference is None else _own_policy_blocks
    report, traj = _run(env, policy, blocks, total_steps, seed, num_envs, steps, record_envs)
    if not as_json:
        say(_format_report(report))
    report["out"] = None
    if out is not None:
        recording = Recording(
            env, traj, metadata={"seed": seed, "policy": reference or stand_in or run}
        )
        report["out"], sentence = _save(recording, out, camera, overwrite)
        if not as_json:
            say(sentence)
    if as_json:
        say_json(report)


def _save(
    recording: Recording, out: Path, camera: list[str] | None, overwrite: bool
) -> tuple[str, str]:
    """Saves the recording as `.npz`, or else its best episode. Returns the path and a message."""
    if out.suffix.lower() == ".npz":
        recording.save(out, overwrite=overwrite)
        return str(out), f"Wrote {out}: {counted(len(recording), 'episode')}."
    best, among = recording.best(), f" (the best of {len(recording)})" * (len(recording) > 1)
    written = save_video(out, best, camera or None, overwrite=overwrite)
    return str(written[0]), wrote(written, [best], among)


def _check_task(task: str | None, run: Path | None) -> None:
    if task is None and run is None:
        raise InputError("Give a TASK, such as cartpole, or a trained --policy RUN.")
    # `eval` and `export` take a run in this place, so it is an easy mistake.
    if task is not None and os.path.isfile(Path(task, RECORD)) and task not in built_in_tasks():
        raise InputError(f"{task} is a run, not a task. Give --policy {shlex.quote(task)}.")


def _run(
    env: Env,
    policy: rollouts.PolicyFunction,
    blocks: Callable[..., contextlib.AbstractContextManager[Advance]],
    total_steps: int,
    seed: int,
    num_envs: int,
    steps: int,
    recorded: int,
) -> tuple[dict[str, Any], Trajectory]:
    """Runs the rollout in blocks of steps, which compile once and update the progress bar."""
    parts: list[Trajectory] = []
    returns, ended = np.zeros(num_envs), np.zeros(num_envs, bool)
    with working(f"Compiling for {env.backend}...", steps) as update:
        reset_key, key = jax.random.split(jax.random.key(seed))
        began = time.perf_counter()
        state = jax.block_until_ready(env.reset(reset_key, num_envs, total_steps=total_steps))
        initial = rollouts.initial_carry_of(policy)
        now = state, None if initial is None else np.tile(initial, (num_envs, 1))
        with blocks(env, policy, now, key, steps, recorded) as advance:
            ready, index, done, untimed = time.perf_counter(), 0, 0, 0
            while done < steps:
                now, results, part = advance(now, key, np.int32(index))
                ends, so_far = jax.device_get(results)
                # Only each env's first episode counts, or short episodes would be counted more.
                last = np.where(ends.any(axis=1), ends.argmax(axis=1), -1)
                returns = np.where(ended, returns, so_far[np.arange(num_envs), last])
                ended |= ends.any(axis=1)
                if recorded or not parts:
                    parts.append(jax.device_get(part))
                index, done = index + 1, done + ends.shape[1]
                speed = num_envs * (done - untimed) / (time.perf_counter() - ready)
                update(f"{speed:,.0f} steps/s", done)
                if index == 1 and blocks is _own_policy_blocks:  # whose first block compiles
                    _check_room(part, steps)
                    ready, untimed = time.perf_counter(), done
    report = {
        "task": env.task.name,
        "backend": env.backend,
        "num_envs": num_envs,
        "steps": done,
        "compile_seconds": ready - began,
        "steps_per_second": speed,
        "return_mean": float(returns.mean()),
        "unfinished": int((~ended).sum()),
        "endings": _totals(now[0].endings),
        "divergences": _totals(now[0].divergences),
    }
    return report, jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)


@contextlib.contextmanager
def _compiled_blocks(
    env: Env, policy: rollouts.PolicyFunction, now: Now, key: jax.Array, steps: int, recorded: int
) -> Iterator[Advance]:
    """Blocks of equal length, for a policy that is known to return single actions."""
    block = max(size for size in range(1, _MAX_STEPS_PER_CALL + 1) if steps % size == 0)

    def advance(now: Now, key: jax.Array, index: jax.Array) -> tuple[Any, ...]:
        key = jax.random.fold_in(key, index)
        state, traj, *carry = rollouts.rollout(env, now[0], policy, key, block, carry=now[1])
        return (state, next(iter(carry), None)), *_kept(recorded, traj)

    lowered = jax.jit(advance).lower(now, key, np.int32(0))
    _check_room(lowered.out_info[2], steps)
    yield functools.partial(interruptibly, lowered.compile())


@contextlib.contextmanager
def _own_policy_blocks(
    env: Env, policy: rollouts.PolicyFunction, now: Now, key: jax.Array, steps: int, recorded: int
) -> Iterator[Advance]:
    """Blocks of one call of the policy, which may run on the host, and may return a chunk."""
    initial = rollouts.initial_carry_of(policy)
    with rollouts.running(env, LoopOptions(round_up=True), policy) as run:

        def advance(now: Now, key: jax.Array, index: jax.Array) -> tuple[Any, ...]:
            state, traj, carry = run(1, now[0], jax.random.fold_in(key, index), now[1], initial)
            results, part = _kept(recorded, jax.device_get(traj))
            return (state, carry), results, jax.tree.map(np.copy, part)  # a view holds every env

        yield advance


def _kept(recorded: int, traj: Trajectory) -> tuple[Any, Trajectory]:
    """Returns every env's endings and returns, and the steps of the recorded envs."""
    assert traj.diverged is not None
    results = traj.done | traj.diverged, traj.episode_return
    return results, jax.tree.map(lambda leaf: leaf[:recorded], traj)


def _check_room(part: Trajectory, steps: int) -> None:
    """Rejects a recording that will not fit in memory twice: in blocks, and concatenated."""

    def whole(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((2, leaf.shape[0], steps, *leaf.shape[2:]), leaf.dtype)

    fix = "Choose fewer --steps or --record-envs."
    memory.check_host("The recording", memory.nbytes(jax.tree.map(whole, part)), fix)


def _totals(counts: dict[str, jax.Array]) -> dict[str, int]:
    return {name: int(np.sum(np.asarray(each))) for name, each in counts.items()}


def _format_report(report: dict[str, Any]) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count}" for name, count in counts.items() if count) or "none"

    cut = f" ({report['unfinished']} not finished)" if report["unfinished"] else ""
    return (
        "{task} on {backend}: {num_envs} envs x {steps} steps, {steps_per_second:,.0f} steps/s "
        "after {compile_seconds:.1f} s of compiling\n"
        "Mean return of each env's first episode: {return_mean:.4g}"
    ).format(**report) + (
        f"{cut}\nEpisodes ended: {listed(report['endings'])}\n"
        f"Divergences: {listed(report['divergences'])}"
    )
