"""`mjxroll eval`, which evaluates a trained policy, or one that the user's code defines."""

from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from mjxroll.cli import flags, own_policy
from mjxroll.cli.flags import option, refuse_unused
from mjxroll.cli.output import counted, say, say_json
from mjxroll.cli.progress import working
from mjxroll.data.rollout import PolicyFunction
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.runtime.devices import every_device
from mjxroll.support.errors import InputError
from mjxroll.support.files import check_writable


def eval_command(
    run: Annotated[
        Path,
        typer.Argument(
            metavar="RUN",
            help=f"A run folder written by train, or with --policy a task. {flags.CHECKPOINT_HELP} "
            f"{flags.RUNS_CODE}",
        ),
    ],
    task: Annotated[
        str | None,
        option(
            "TASK",
            "Evaluate on this task instead. Then only that task's code runs, and none of the "
            "run's.",
            "--task",
            show_default="the run's own",
        ),
    ] = None,
    reference: Annotated[
        str | None,
        option(
            "POLICY",
            f"Evaluate your own policy on the task that is given instead of RUN. {own_policy.HELP}",
            "--policy",
        ),
    ] = None,
    start_ids: Annotated[
        list[int] | None,
        option(
            "ID",
            "Use this stored start. Can be repeated.",
            "--start-id",
            show_default="all of them",
        ),
    ] = None,
    out: Annotated[
        Path | None, option("PATH", "Save the episodes as a recording, to this .npz file.")
    ] = None,
    failures_only: Annotated[
        bool, option(None, "Save only the episodes that do not end in success.", "--failures-only")
    ] = False,
    overwrite: flags.Overwrite = False,
    episodes: Annotated[
        int | None,
        option(
            "N", "The number of episodes.", min=1, show_default="100, or one for each stored start"
        ),
    ] = None,
    num_envs: Annotated[
        int | None, option("N", "The number of parallel envs.", min=1, show_default="up to 256")
    ] = None,
    sample: flags.Sample = False,
    noise: Annotated[bool, option(None, "Keep the task's observation noise.")] = True,
    seed: flags.Seed = 0,
    backend: flags.BackendFlag = "auto",
    overrides: flags.OverridesFlag = None,
    trust_code: flags.TrustCode = False,
    as_json: flags.AsJson = False,
) -> None:
    """Evaluate a policy on new episodes.

    Reports the return and success rate with 95% confidence intervals, the metrics, and how episodes
    ended.
    """
    from mjxroll.training.assessment import evaluator

    if out is None:
        refuse_unused({"--failures-only": failures_only}, "is for --out. Give --out FILE.npz too.")
    elif out.suffix.lower() != ".npz":
        raise InputError(f"--out {out} is for a recording. Give a .npz file, then render that.")
    else:
        check_writable(out, overwrite)
    if reference is None:
        env, policy, total_steps = trained(run, task, backend, overrides or [], sample, trust_code)
    else:
        unused = {"--task": task, "--sample": sample, "--trust-code": trust_code}
        refuse_unused(unused, "is for a run. Write: mjxroll eval TASK --policy module:name.")
        if not own_policy.is_reference(reference):
            raise InputError(
                f"--policy {reference} is not module:name. For a run, write: mjxroll eval RUN."
            )
        env = make(str(run), backend, overrides=overrides or [])
        policy, total_steps = own_policy.import_policy(reference), 0
    if (devices := every_device()) is not None:
        env = env.replace(devices=devices)
    record = None if out is None else "failures" if failures_only else "all"
    with working(f"Compiling and evaluating on {env.backend}...", 1):
        chosen = evaluator(
            env,
            episodes,
            num_envs=num_envs,
            noise=noise,
            start_ids=start_ids or None,
            record=record,
        )
        results = chosen.run(policy, jax.random.key(seed), total_steps)[0]
    summary = results.summary()
    source = {"run": str(run)} if reference is None else {"run": None, "policy": reference}
    facts = {**source, "task": env.task.name, "backend": env.backend, "sample": sample}
    if not as_json:
        say(format_evaluation(summary))
    if out is not None and results.recording is not None:
        results.recording.metadata |= {"seed": seed, "policy": reference or str(run)}
        results.recording.save(out, overwrite=overwrite)
        facts["out"] = str(out)
        if not as_json:
            say(f"Wrote {out}: {counted(len(results.recording), 'episode')}.")
    if as_json:
        say_json({**facts, **summary})


def trained(
    run: Path, task: str | None, backend: str, overrides: list[str], sample: bool, trust_code: bool
) -> tuple[Env, PolicyFunction, int]:
    """Returns the env, the run's policy, and the `total_steps` that its training reached."""
    from mjxroll.training.run import Run

    saved = Run(run, trust_code=trust_code or task is None)
    policy = saved.policy(deterministic=not sample)
    env = saved._env(task, backend, overrides)
    policy.check(env)
    return env, policy, saved.total_steps


def format_evaluation(summary: dict[str, Any]) -> str:
    """Formats an evaluation's summary as a few lines of text."""

    def shown(value: float | None, form: str) -> str:
        return "not finite" if value is None else f"{value:{form}}"

    def mean(name: str, interval: str, form: str) -> str:
        ends = " to ".join(shown(end, form) for end in summary[interval] or ())
        return shown(summary[name], form) + (f" (95% interval {ends})" if ends else "")

    episodes = counted(summary["episodes"], "episode")
    lines = [
        f"Return over {episodes}: {mean('return_mean', 'return_ci', '.5g')}",
        f"Mean length: {summary['length_mean']:.5g} steps",
    ]
    for name, label in (("success_once", "at some step"), ("success_at_end", "at the end")):
        if name in summary:
            lines.append(f"Success {label}: {mean(name, f'{name}_ci', '.0%')}")
    endings = {**summary["ended_by"], "divergence": summary["diverged"]}
    for label, values in (
        ("Metrics", summary["metrics"]),
        ("Reward terms", summary["reward_terms"]),
        ("Ended by", {name: count for name, count in endings.items() if count}),
    ):
        if values:
            each = (f"{name} {shown(value, '.5g')}" for name, value in values.items())
            lines.append(f"{label}: {', '.join(each)}")
    for label in ("Task", "Variant"):
        for name, part in summary.get(f"per_{label.lower()}", {}).items():
            line = f"{label} {name}: {counted(part['episodes'], 'episode')}"
            line += f", return {shown(part['return_mean'], '.5g')}"
            if "success_at_end" in part:
                line += f", success {shown(part['success_at_end'], '.0%')}"
            lines.append(line)
    return "\n".join([*lines, *_terrain_table(summary.get("per_terrain", {}))])


def _terrain_table(patches: dict[str, dict[str, Any]]) -> list[str]:
    """Returns the lines of a table of mean returns, with a row for each kind of terrain."""
    if not patches:
        return []
    levels = sorted({level for kind in patches.values() for level in kind}, key=int)
    rows = {"Return at level": levels}
    for name, kind in patches.items():
        returns = (kind.get(level, {}).get("return_mean") for level in levels)
        rows[f"  {name}"] = ["-" if value is None else f"{value:.4g}" for value in returns]
    width = max(map(len, rows))
    return [f"{name:{width}}" + "".join(f"{x:>8}" for x in row) for name, row in rows.items()]
