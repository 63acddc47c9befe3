"""The arguments and flags that several commands share."""

from typing import Annotated

import typer

TaskName = Annotated[
    str,
    typer.Argument(metavar="TASK", help="A built-in task's name, a task file, or a model file."),
]
Backend = Annotated[
    str, typer.Option(help="native, mjx, warp, or auto: native on a CPU, else mjx.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change a value of the task. Repeatable."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Decides every random draw.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
