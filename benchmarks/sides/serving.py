"""Runs one side of a comparison: a process that does one timed repeat for each line it reads.

Every side imports this in its own virtual environment, so it uses the standard library alone.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

Repeat = Callable[[], tuple[int, int]]
"""Does some work, and returns the steps that it took and the episodes that it ended."""

# Reserve stdout for the answers, and send whatever libraries print to stderr.
_answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)


def answer(**values: object) -> None:
    print(json.dumps(values), file=_answers)


def gym_loop(env: Any, actions: Any) -> Repeat:
    """Returns a repeat that steps one Gymnasium env through `actions`, and resets it as it ends."""
    env.reset(seed=0)

    def repeat() -> tuple[int, int]:
        ended = 0
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
                ended += 1
        return len(actions), ended

    return repeat


def serve(
    repeats: Mapping[str, Repeat], profile: Callable[[], object] | None = None, **facts: object
) -> None:
    """Compiles and warms up each repeat, reports `facts`, then times the requested repeats."""
    for _ in range(2):
        for repeat in repeats.values():
            repeat()
            facts.setdefault("first_repeat_ended", time.time())
    answer(**facts)
    for line in sys.stdin:
        if profile is not None and line.strip() == "profile":
            answer(profile=profile())
            continue
        began = time.perf_counter()
        steps, ended = repeats[line.strip()]()
        answer(speed=steps / (time.perf_counter() - began), ended=ended)


def main(*functions: Callable[..., None]) -> None:
    """Calls the function that the command line names, with its JSON keywords."""
    {function.__name__: function for function in functions}[sys.argv[1]](**json.loads(sys.argv[2]))
