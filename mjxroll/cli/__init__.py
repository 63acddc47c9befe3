"""The `mjxroll` command. It parses, calls the Python API, and prints."""

import sys
import warnings
from typing import Any

import typer

from mjxroll.cli import evaluate, export, render, rollout, tasks, train
from mjxroll.cli.cache import keep_compiled_programs
from mjxroll.errors import InputError

BAD_INPUT = 2

app = typer.Typer(
    help="Robot-learning simulation in JAX. TASK is a built-in name, a task file or a model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("list")(tasks.list_tasks)
app.command()(tasks.check)
app.command()(rollout.rollout)
app.command()(render.render)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(export.export)


def main(arguments: list[str] | None = None) -> None:
    """Runs the command. Bad input exits with 2 and one message."""
    if arguments is None:  # a caller in Python keeps its own settings
        keep_compiled_programs()
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="mjxroll")
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(BAD_INPUT)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
