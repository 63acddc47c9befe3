"""The `mjxroll` command, which parses arguments, calls the Python API and prints the results."""

import functools
import re
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import jax
import typer

from mjxroll.cli.cache import keep_compiled_programs
from mjxroll.cli.eval import eval_command
from mjxroll.cli.export import export_command
from mjxroll.cli.flags import SectionedHelp, option
from mjxroll.cli.output import say
from mjxroll.cli.play import play_command
from mjxroll.cli.render import render_command
from mjxroll.cli.rollout import rollout_command
from mjxroll.cli.sim2sim import sim2sim_command
from mjxroll.cli.tasks import check_command, list_command
from mjxroll.cli.train import train_command
from mjxroll.data.recording.recording import versions
from mjxroll.env.runtime import shutdown
from mjxroll.support import command_start, ctrl_c
from mjxroll.support.errors import InputError
from mjxroll.support.printing import note

_ERROR_STATUS = 2
_USE_LESS = "Ask for fewer envs, steps or pixels."
_COMMANDS: dict[str, tuple[Callable[..., None], str]] = {
    "list": (list_command, "List the built-in tasks."),
    "check": (check_command, "Show a task's terms and shapes, and which back ends run it."),
    "rollout": (rollout_command, "Run a task, and save a video or a recording of it."),
    "play": (play_command, "Watch and steer a policy live, in a browser."),
    "render": (render_command, "Render a recording as a video, frames, a 3D replay or JSON Lines."),
    "train": (train_command, "Train a policy."),
    "eval": (eval_command, "Evaluate a trained policy, or your own."),
    "export": (export_command, "Export a recording to LeRobot, or a policy to ONNX."),
    "sim2sim": (sim2sim_command, "Run an exported controller in plain MuJoCo, and check it."),
}


def _reporting_ctrl_c(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            command_start.finish()
            with ctrl_c.outside_callbacks():
                command(*args, **kwargs)
        except KeyboardInterrupt:
            note("Interrupted.")
            raise typer.Exit(command_start.INTERRUPTED) from None

    return run


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _name, (_function, _summary) in _COMMANDS.items():
    app.command(_name, cls=SectionedHelp, short_help=_summary)(_reporting_ctrl_c(_function))


def _show_version(asked: bool) -> None:
    if asked:
        say("mjxroll {mjxroll} (mujoco {mujoco}, jax {jax})".format(**versions()))
        raise typer.Exit


@app.callback()
def _mjxroll(
    version: Annotated[
        bool,
        option(
            None, "Show the version and exit.", "--version", callback=_show_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Robot-learning simulation in JAX. `mjxroll COMMAND --help` shows a command's flags."""


def main(arguments: list[str] | None = None) -> None:
    """Runs the command. Bad input or a system error prints one message and exits with 2."""
    if arguments is None:  # a caller in Python keeps its own settings
        keep_compiled_programs()
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="mjxroll")
        except SystemExit as ending:
            if ending.code == command_start.INTERRUPTED and arguments is None:
                shutdown.abandon_work()
            raise
        except InputError as error:
            _exit_with_error(str(error))
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            _exit_with_error(f"{where}{error.strerror or error}.")
        except MemoryError as error:
            _exit_with_error(f"{str(error) or 'Out of memory'}. {_USE_LESS}")
        except jax.errors.JaxRuntimeError as error:
            if not (found := re.search(r"RESOURCE_EXHAUSTED: (.*?)\.?$", str(error), re.M)):
                raise
            _exit_with_error(f"{found[1]}. {_USE_LESS}")


def _exit_with_error(message: str) -> NoReturn:
    note(f"Error: {message}")
    sys.exit(_ERROR_STATUS)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    note(f"Warning: {message}")
