"""`mjxroll sim2sim`, which runs an exported controller in a plain MuJoCo loop."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mjxroll.cli import flags
from mjxroll.cli.flags import option
from mjxroll.cli.output import say, say_json
from mjxroll.cli.progress import working
from mjxroll.render.video.save import check_target, save_video
from mjxroll.support.errors import InputError


def sim2sim_command(
    controller: Annotated[
        Path,
        typer.Argument(
            metavar="CONTROLLER",
            help="The .onnx file from export --controller. The run that it names is read too. "
            + flags.RUNS_CODE,
        ),
    ],
    model: Annotated[
        str | None,
        option("PATH", "Another model of the robot.", show_default="the training model"),
    ] = None,
    seconds: Annotated[
        float | None,
        option("S", "How long to run, at most.", show_default="the task's time limit, or 10"),
    ] = None,
    commands: Annotated[
        list[str] | None,
        option(
            "NAME=X,Y,...",
            "Hold a command, such as velocity=0.5,0,0. Can be repeated.",
            "--command",
            show_default="the task samples them",
        ),
    ] = None,
    run: Annotated[
        Path | None, option("PATH", "The run's folder, if it has moved since the export.")
    ] = None,
    out: Annotated[
        Path | None, option("PATH", "Film the episode, in any format that render writes.")
    ] = None,
    seed: flags.Seed = 0,
    overwrite: flags.Overwrite = False,
    as_json: flags.AsJson = False,
) -> None:
    """Run a controller with ONNX Runtime and C MuJoCo, with the gains in its metadata.

    Reports the largest difference from mjxroll's own targets on the same states, and how the robot
    fared by the task's terminations, rewards and metrics.
    """
    from mjxroll.controller.sim2sim import sim2sim

    if out is not None:
        check_target(out, overwrite)
    held = dict(map(_command, commands or []))
    with working("Compiling and running...", 1):
        report, episode = sim2sim(
            controller, model, seconds=seconds, commands=held, seed=seed, run=run
        )
    if not as_json:
        say(_format_report(report))
    if out is not None:
        report["out"] = str(save_video(out, episode, overwrite=overwrite)[0])
    if as_json:
        say_json(report)
    elif out is not None:
        say(f"Wrote {report['out']}.")


def _command(text: str) -> tuple[str, list[float]]:
    name, _, values = text.partition("=")
    try:
        return name.strip(), [float(value) for value in values.strip(" []").split(",")]
    except ValueError:
        raise InputError(
            f"--command is {text!r}. Give a name and numbers, such as velocity=0.5,0,0."
        ) from None


def _format_report(report: dict[str, Any]) -> str:
    ending = f", until {', '.join(report['ended_by'])} ended it" * bool(report["ended_by"])
    lines = [
        f"Largest difference from mjxroll's targets: {report['max_target_error']:.2g}",
        f"Ran for {report['seconds']:g} s{ending}, with a return of {report['return']:.5g}",
    ]
    if report["metrics"]:
        lines.append("Metrics: " + ", ".join(f"{k} {v:.5g}" for k, v in report["metrics"].items()))
    if report["from_mjxroll"]:
        lines.append(f"Read by mjxroll, on the training model: {', '.join(report['from_mjxroll'])}")
    return "\n".join(lines)
