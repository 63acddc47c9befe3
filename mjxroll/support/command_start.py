"""Makes Ctrl-C end the `mjxroll` command quietly during the seconds in which it imports JAX.

The package imports this first, because the command's own code runs only after the whole package
has loaded. In any other program it does nothing.
"""

import os
import signal
import sys
from typing import Any, NoReturn

INTERRUPTED = 128 + signal.SIGINT
"""The exit status after Ctrl-C."""


def finish() -> None:
    """Restores Python's Ctrl-C handler, since from here on there may be files to save or remove."""
    if signal.getsignal(signal.SIGINT) is _exit_at_once:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _exit_at_once(*_: Any) -> NoReturn:
    try:
        os.write(2, b"Interrupted.\n")
    finally:
        os._exit(INTERRUPTED)


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # its value while Python looks for the module to run
        program = sys.orig_argv[-len(sys.argv)]
    return os.path.basename(program) in ("mjxroll", "mjxroll.exe")


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _exit_at_once)
