"""`mjxroll eval`, which evaluates a trained policy."""

from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from mjxroll.cli import flags
from mjxroll.cli.flags import option
from mjxroll.cli.output import counted, say, say_json
from mjxroll.cli.progress import working
from mjxroll.env.runtime.devices import every_device


def eval_command(
    run: Annotated[
        Path,
        typer.Argument(
            metavar="RUN",
            help=f"A run folder written by train. {flags.CHECKPOINT_HELP} {flags.RUNS_CODE}",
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
    """Evaluate a trained policy on new episodes.

    Reports the return and success rate with 95% confidence intervals, the metrics, and how episodes
    ended.
    """
    from mjxroll.training.assessment import evaluator
    from mjxroll.training.run import Run

    saved = Run(run, trust_code=trust_code or task is None)
    policy = saved.policy(deterministic=not sample)
    env = saved._env(task, backend, overrides or ()).replace(devices=every_device())
    policy.check(env)
    with working(f"Compiling and evaluating on {env.backend}...", 1):
        chosen = evaluator(env, episodes, num_envs=num_envs, noise=noise)
        summary = chosen.run(policy, jax.random.key(seed), saved.total_steps)[0].summary()
    facts = {"run": str(run), "task": env.task.name, "backend": env.backend, "sample": sample}
    if as_json:
        say_json({**facts, **summary})
    else:
        say(format_evaluation(summary))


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
