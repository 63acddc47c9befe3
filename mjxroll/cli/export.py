"""`mjxroll export`: what mjxroll made, in another tool's format."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mjxroll.adapters.lerobot import check_destination, export_lerobot
from mjxroll.adapters.onnx import export_onnx
from mjxroll.cli.flags import AsJson, Overwrite
from mjxroll.cli.render import Cameras, Quality, RendererName, counted, option
from mjxroll.data.recording import Recording
from mjxroll.errors import InputError, suggest

_FORMATS = ("lerobot", "onnx")
_DATASET, _PICTURE = "Dataset", "Picture"


def export(
    source: Annotated[Path, typer.Argument(help="A saved recording (.npz), or a run's folder.")],
    format: Annotated[
        str | None,
        option("lerobot, for a recording; onnx, for a run.", show_default="by the source"),
    ] = None,
    out: Annotated[
        Path | None,
        option("Where to write.", show_default="the source's name with _lerobot or .onnx"),
    ] = None,
    successes_only: Annotated[
        bool, option("Keep only the episodes that succeeded.", _DATASET, "--successes-only")
    ] = False,
    complete_only: Annotated[
        bool, option("Drop episodes that the recording cut off.", _DATASET, "--complete-only")
    ] = False,
    state: Annotated[
        str | None, option("An observation group, or qpos.", _DATASET, show_default="policy")
    ] = None,
    task: Annotated[str | None, option("The text of every episode.", _DATASET)] = None,
    videos: Annotated[bool, option("Draw the cameras: all, or those named.", _DATASET)] = True,
    camera: Cameras = None,
    width: Annotated[int, option("In pixels.", _PICTURE)] = 320,
    height: Annotated[int, option("In pixels.", _PICTURE)] = 240,
    quality: Quality = "default",
    renderer: RendererName = "auto",
    overlays: Annotated[bool, option("Draw commands and goals.", _PICTURE)] = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Turn a recording into a LeRobot dataset with videos, or a run's policy into ONNX."""
    format = format or ("onnx" if source.is_dir() else "lerobot")
    if format not in _FORMATS:
        raise InputError(f"There is no --format {format!r}. {suggest(format, _FORMATS)}")
    if format == "onnx":
        out = out or Path(f"{source.resolve().name}.onnx")
        facts = export_onnx(source, out, overwrite=overwrite)
        inputs, outputs = (facts[part][-1]["stop"] for part in ("observations", "actions"))
        text = f"Wrote {out}: {counted(inputs, 'observation')} to {counted(outputs, 'action')}."
        typer.echo(json.dumps({"path": str(out), **facts}) if as_json else text)
        return
    out = out or Path(f"{source.stem}_lerobot")
    check_destination(out, overwrite)
    episodes = [each for each in Recording.load(source) if each.complete or not complete_only]
    if not episodes:
        raise InputError(f"{source} holds no {'whole ' * complete_only}episode. Record more steps.")
    info = export_lerobot(
        out,
        episodes,
        list(camera) if camera else None,
        videos=videos,
        state=state,
        task=task,
        successes_only=successes_only,
        width=width,
        height=height,
        quality=quality,
        renderer=renderer,
        overlays=overlays,
        overwrite=overwrite,
    )
    sizes = counted(info["total_episodes"], "episode"), counted(info["total_frames"], "frame")
    text = f"Wrote {out}: {', '.join(sizes)}."
    typer.echo(json.dumps({"path": str(out), **info}) if as_json else text)
