"""The arguments and flags that several commands share, and how `--help` lays them out."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from mjxroll.support.errors import InputError

CAMERAS, PICTURE = "Cameras", "Picture"


def option(
    metavar: str | None, text: str, *names: str, section: str | None = None, **more: Any
) -> Any:
    """Returns a Typer option with a value name, help text and a section of `--help`."""
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=section, **more)


TASK_HELP = (
    "A built-in task's name, a task file, or a model file. A task file runs code: the Python "
    "modules that it names are imported."
)
RUNS_CODE = (
    "Rebuilding a run's task runs code: the Python modules that it names are imported, also from "
    "inside its folder. Use only runs that you trust."
)
TaskName = Annotated[str, typer.Argument(metavar="TASK", help=TASK_HELP)]
BackendFlag = Annotated[
    str,
    option(
        "NAME",
        "The physics back end: native, mjx, warp or auto. auto is native on a CPU and mjx on an "
        "accelerator, or warp on an NVIDIA GPU if mjx refuses the task.",
    ),
]
OverridesFlag = Annotated[
    list[str] | None,
    option(
        "PATH=VALUE", "Override a value of the task, such as dt=0.04. Can be repeated.", "--set"
    ),
]
Seed = Annotated[int, option("N", "The random seed.", min=0, max=2**31 - 1)]
Sample = Annotated[
    bool,
    option(None, "Sample the policy's actions instead of acting deterministically.", "--sample"),
]
TrustCode = Annotated[
    bool,
    option(None, "Import the run's own network, if it has one. That runs code.", "--trust-code"),
]
CHECKPOINT_HELP = "RUN/checkpoints/best or RUN/checkpoints/STEPS chooses a checkpoint."
Overwrite = Annotated[bool, option(None, "Replace the output if it already exists.", "--overwrite")]
AsJson = Annotated[bool, option(None, "Print the result as JSON.", "--json")]

Cameras = Annotated[
    list[str] | None,
    option(
        "NAME",
        "A camera of the model, by name or index, or auto to frame the motion. Can be repeated.",
        section=CAMERAS,
    ),
]
QualityFlag = Annotated[
    str, option("NAME", "The image quality: draft, default or high.", section=PICTURE)
]
RendererName = Annotated[
    str,
    option(
        "NAME",
        "The renderer: opengl, rays (a ray caster that needs no OpenGL), or auto.",
        section=PICTURE,
    ),
]
Overlays = Annotated[
    bool, option(None, "Show the task's overlays, such as a marker at its goal.", section=PICTURE)
]


def refuse_unused(given: Mapping[str, Any], why: str) -> None:
    """Raises for the first of these flags that is set, since it would have no effect."""
    for flag, value in given.items():
        if value:
            raise InputError(f"{flag} {why}")


def changed(context: typer.Context, *sections: str) -> dict[str, bool]:
    """Returns, for each flag in these sections of `--help`, whether it differs from its default."""
    return {
        flag.opts[0]: context.params[flag.name] not in (flag.default, (), [])
        for flag in context.command.params
        if flag.name and getattr(flag, "rich_help_panel", None) in sections
    }


class SectionedHelp(TyperCommand):
    """Plain help, in sections. Typer has sections only in its boxed help, which is hard to read."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for param in self.get_params(ctx):
            if record := param.get_help_record(ctx):
                usual = "Arguments" if param.param_type_name == "argument" else "Options"
                sections.setdefault(getattr(param, "rich_help_panel", None) or usual, []).append(
                    record
                )
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
