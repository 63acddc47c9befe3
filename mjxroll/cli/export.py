"""`mjxroll export`, which converts a recording to LeRobot or a policy to ONNX."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from mjxroll.adapters.lerobot import check_destination, export_lerobot, instructions_of, selected
from mjxroll.adapters.onnx import export_onnx
from mjxroll.cli import flags
from mjxroll.cli.flags import CAMERAS, PICTURE, option, refuse_unused
from mjxroll.cli.output import counted, say, say_json
from mjxroll.cli.progress import working
from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.files import as_path
from mjxroll.training.run_files import run_of

_FORMATS = ("lerobot", "onnx")
_DATASET = "Dataset"


def export_command(
    context: typer.Context,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="A saved recording (.npz), or a run folder written by train. No code in it is "
            f"run without --trust-code or --controller. {flags.CHECKPOINT_HELP}",
        ),
    ],
    format: Annotated[
        str | None,
        option(
            "NAME",
            "The output format: lerobot for a recording, or onnx for a run.",
            show_default="chosen from the source",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        option(
            "PATH",
            "The folder or file to write.",
            show_default="the source's name with _lerobot or .onnx",
        ),
    ] = None,
    controller: Annotated[
        bool,
        option(
            None,
            "Export the whole controller, from raw readings to joint targets, and not the policy "
            f"alone. {flags.RUNS_CODE}",
            "--controller",
        ),
    ] = False,
    overrides: flags.OverridesFlag = None,
    successes_only: Annotated[
        bool,
        option(
            None, "Keep only the episodes that succeeded.", "--successes-only", section=_DATASET
        ),
    ] = False,
    complete_only: Annotated[
        bool,
        option(
            None,
            "Drop episodes that are only partly recorded.",
            "--complete-only",
            section=_DATASET,
        ),
    ] = False,
    trim: Annotated[
        str | None,
        option(
            "START:STOP",
            "Keep only these steps of each episode, as in a Python slice: 5: or :-10.",
            section=_DATASET,
        ),
    ] = None,
    state: Annotated[
        list[str] | None,
        option(
            "GROUP",
            "The observation group to store as the state, or qpos. Repeat it to store further "
            "groups, each as observation.GROUP.",
            section=_DATASET,
            show_default="policy",
        ),
    ] = None,
    instruction: Annotated[
        list[str] | None,
        option(
            "TEXT",
            "The language instruction to store for every episode. Or repeat it, once for each "
            "episode of the recording.",
            section=_DATASET,
            show_default="each episode's own",
        ),
    ] = None,
    videos: Annotated[
        bool,
        option(
            None,
            "Store the state's recorded images, or else a video from each camera of the model; "
            "and one from each --camera.",
            section=_DATASET,
        ),
    ] = True,
    depth: Annotated[
        bool, option(None, "Also store each rendered camera's depth.", "--depth", section=PICTURE)
    ] = False,
    calibration: Annotated[
        bool,
        option(
            None,
            "Also store each rendered camera's intrinsics and pose.",
            "--calibration",
            section=PICTURE,
        ),
    ] = False,
    camera: flags.Cameras = None,
    width: Annotated[
        int, option("PIXELS", "The video width, an even number.", section=PICTURE)
    ] = 320,
    height: Annotated[
        int, option("PIXELS", "The video height, an even number.", section=PICTURE)
    ] = 240,
    quality: flags.QualityFlag = "default",
    renderer: flags.RendererName = "auto",
    overlays: flags.Overlays = False,
    overwrite: flags.Overwrite = False,
    trust_code: flags.TrustCode = False,
    as_json: flags.AsJson = False,
) -> None:
    """Export a recording as a LeRobot dataset, or a run's policy or controller as ONNX."""
    source = as_path(source)
    folder = run_of(source)
    if format is not None and format not in _FORMATS:
        raise InputError(f"There is no --format {format!r}. {suggest(format, _FORMATS)}")
    if not folder.exists():
        raise InputError(f"There is no {source}. Give a saved recording, or a run's folder.")
    if not controller:
        refuse_unused({"--set": overrides}, "is for --controller. Give that too, or leave it out.")
    if format == "onnx" or (format is None and folder.is_dir()):
        changed = flags.changed(context, _DATASET, CAMERAS, PICTURE)
        refuse_unused(changed, "is for a dataset, not for ONNX. Leave it out.")
        from mjxroll.training.run import Run

        out = out or Path(f"{folder.resolve().name}.onnx")
        if controller:
            return _export_controller(out, source, overrides or [], overwrite, as_json)
        facts = export_onnx(out, Run(source, trust_code=trust_code), overwrite=overwrite)
        inputs, outputs = (facts[part][-1]["stop"] for part in ("observations", "actions"))
        sizes = f"{counted(inputs, 'observation')} to {counted(outputs, 'action')}"
        return _report(out, facts, sizes, as_json)
    refuse_unused({"--controller": controller}, "is for a run, as ONNX. Leave it out.")
    if folder.is_dir():
        raise InputError(
            f"{source} is a folder, and a dataset is made from a recording. Make one with "
            "mjxroll rollout TASK --policy RUN --out FILE.npz."
        )
    refuse_unused({"--trust-code": trust_code}, "is for a run. Leave it out.")
    if not videos:
        refuse_unused(flags.changed(context, CAMERAS, PICTURE), "is for videos. Leave it out.")
    out = out or Path(f"{source.stem}_lerobot")
    check_destination(out, overwrite)
    bounds, episodes = _bounds(trim), list(Recording.load(source))
    if instruction:
        texts = instructions_of(episodes, instruction if len(instruction) > 1 else instruction[0])
        episodes = [replace(x, instruction=text) for x, text in zip(episodes, texts, strict=True)]
    episodes = [each for each in episodes if each.complete or not complete_only]
    if not episodes:
        raise InputError(
            f"{source} contains no {'complete ' * complete_only}episode. Record more steps."
        )
    info = export_lerobot(
        out,
        _trimmed([episodes[index] for index in selected(episodes, successes_only)], bounds),
        list(camera) if camera else None,
        videos=videos,
        depth=depth,
        calibration=calibration,
        state=list(state) if state else None,
        width=width,
        height=height,
        quality=quality,
        renderer=renderer,
        overlays=overlays,
        overwrite=overwrite,
    )
    sizes = (
        f"{counted(info['total_episodes'], 'episode')}, {counted(info['total_frames'], 'frame')}"
    )
    _report(out, info, sizes, as_json)


def _export_controller(
    out: Path, run: Path, overrides: list[str], overwrite: bool, as_json: bool
) -> None:
    from mjxroll.controller.export import export_controller

    with working("Tracing and converting the controller...", 1):
        facts = export_controller(out, run, overrides=overrides, overwrite=overwrite)
    inputs = ", ".join(f"{entry['name']} {entry['shape']}" for entry in facts["inputs"])
    sizes = f"{inputs or 'no reading'} to {counted(len(facts['motors']), 'target')}"
    sizes += f", every {facts['dt']:g} s"
    clocks = f". It keeps {', '.join(facts['clocks'])} by itself" * bool(facts["clocks"])
    _report(out, facts, sizes + clocks, as_json)


def _trimmed(episodes: list[Episode], bounds: list[int | None]) -> list[Episode]:
    trimmed = [episode.trim(*bounds) for episode in episodes]
    pairs = zip(episodes, trimmed, strict=True)
    if lost := sum(
        a.terminated > b.terminated or bool(a.success) > bool(b.success) for a, b in pairs
    ):
        warnings.warn(
            f"--trim cuts the success or the terminal step off {counted(lost, 'episode')}. Cloning "
            "needs neither; for SAC, leave STOP out.",
            stacklevel=2,
        )
    return trimmed


def _bounds(trim: str | None) -> list[int | None]:
    if not (found := re.fullmatch(r"(-?[0-9]+)?:(-?[0-9]+)?", ":" if trim is None else trim)):
        raise InputError(f"--trim is {trim!r}. Give START:STOP in steps, such as 5: or 5:-10.")
    return [None if bound is None else int(bound) for bound in found.groups()]


def _report(out: Path, facts: dict[str, Any], sizes: str, as_json: bool) -> None:
    if as_json:
        say_json({"out": str(out), **facts})
    else:
        say(f"Wrote {out}: {sizes}.")
