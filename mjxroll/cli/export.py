"""`mjxroll export`, which converts a recording to LeRobot or a policy to ONNX."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mjxroll.adapters.lerobot import check_destination, export_lerobot
from mjxroll.adapters.onnx import export_onnx
from mjxroll.cli import flags
from mjxroll.cli.flags import CAMERAS, PICTURE, option, refuse_unused
from mjxroll.cli.output import counted, say, say_json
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
            f"run without --trust-code. {flags.CHECKPOINT_HELP}",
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
    state: Annotated[
        str | None,
        option(
            "GROUP",
            "The observation group to store as the state, or qpos.",
            section=_DATASET,
            show_default="policy",
        ),
    ] = None,
    instruction: Annotated[
        str | None,
        option(
            "TEXT",
            "The language instruction to store for every episode.",
            section=_DATASET,
            show_default="each episode's own",
        ),
    ] = None,
    videos: Annotated[
        bool,
        option(
            None,
            "Render a video from each camera of the model, or from each --camera.",
            section=_DATASET,
        ),
    ] = True,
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
    """Export a recording as a LeRobot dataset with videos, or a run's policy as ONNX."""
    source = as_path(source)
    folder = run_of(source)
    if format is not None and format not in _FORMATS:
        raise InputError(f"There is no --format {format!r}. {suggest(format, _FORMATS)}")
    if not folder.exists():
        raise InputError(f"There is no {source}. Give a saved recording, or a run's folder.")
    if format == "onnx" or (format is None and folder.is_dir()):
        changed = flags.changed(context, _DATASET, CAMERAS, PICTURE)
        refuse_unused(changed, "is for a dataset, not for ONNX. Leave it out.")
        from mjxroll.training.run import Run

        out = out or Path(f"{folder.resolve().name}.onnx")
        facts = export_onnx(out, Run(source, trust_code=trust_code), overwrite=overwrite)
        inputs, outputs = (facts[part][-1]["stop"] for part in ("observations", "actions"))
        sizes = f"{counted(inputs, 'observation')} to {counted(outputs, 'action')}"
        return _report(out, facts, sizes, as_json)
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
    episodes = [each for each in Recording.load(source) if each.complete or not complete_only]
    if not episodes:
        raise InputError(
            f"{source} contains no {'complete ' * complete_only}episode. Record more steps."
        )
    info = export_lerobot(
        out,
        episodes,
        list(camera) if camera else None,
        videos=videos,
        state=state,
        instruction=instruction,
        successes_only=successes_only,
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


def _report(out: Path, facts: dict[str, Any], sizes: str, as_json: bool) -> None:
    if as_json:
        say_json({"out": str(out), **facts})
    else:
        say(f"Wrote {out}: {sizes}.")
