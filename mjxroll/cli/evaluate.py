"""`mjxroll eval`."""

import functools
import json
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from mjxroll.cli.flags import AsJson, Backend, Overrides, Seed
from mjxroll.cli.progress import working
from mjxroll.env.devices import every_device
from mjxroll.env.make import make

Sample = Annotated[
    bool,
    typer.Option("--sample", help="Draw the policy's actions, rather than take the likeliest."),
]


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that train wrote.")],
    task: Annotated[
        str | None, typer.Option(help="Another task to try it on.", show_default="the run's own")
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, help="How many.", show_default="100, or each stored start")
    ] = None,
    num_envs: Annotated[
        int | None, typer.Option(min=1, help="How many run at once.", show_default="up to 256")
    ] = None,
    sample: Sample = False,
    noise: Annotated[bool, typer.Option(help="Keep the task's observation noise.")] = True,
    seed: Seed = 0,
    backend: Backend = "auto",
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a run's policy on new episodes: return, metrics and endings, with intervals."""
    from mjxroll.learn.assessment import score
    from mjxroll.learn.run import Run

    saved = Run(run)
    policy = saved.policy(deterministic=not sample)
    build = saved.env if task is None else functools.partial(make, task)
    env = build(backend, overrides=overrides or ()).replace(devices=every_device())
    policy.check(env)
    with working(f"Compiling and evaluating on {env.backend}...", 1):
        options = {"num_envs": num_envs, "noise": noise, "total_steps": saved.total_steps}
        summary = score(env, policy, jax.random.key(seed), episodes, **options)
    facts = {"run": str(run), "task": env.task.name, "backend": env.backend, "sample": sample}
    print(json.dumps({**facts, **summary}) if as_json else in_words(summary))


def in_words(summary: dict[str, Any]) -> str:
    """An evaluation's summary, in a few lines."""

    def mean(name: str, interval: str, form: str) -> str:
        ends = summary[interval]
        within = f" (95% interval {ends[0]:{form}} to {ends[1]:{form}})" if ends else ""
        return f"{summary[name]:{form}}{within}"

    lines = [
        f"Return over {summary['episodes']} episodes: {mean('return_mean', 'return_ci', '.5g')}",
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
            lines.append(f"{label}: " + ", ".join(f"{k} {v:.4g}" for k, v in values.items()))
    return "\n".join(lines)
