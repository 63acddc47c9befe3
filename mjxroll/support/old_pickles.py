"""Keeps pickles loading after the classes in them have moved to other modules."""

import importlib
import sys
import types

MOVED = {
    "data.episode": {"Episode": "data.recording.episode"},
    "data.priorities": {"Priorities": "data.buffer.priorities"},
    "data.ring": {"Ring": "data.buffer.ring"},
    "data.scores": {"Evaluation": "data.evaluation_results"},
    "errors": {"InputError": "support.errors"},
    "task.tally": {"Clock": "view.tally", "Tally": "view.tally"},
}
"""A released module that is gone -> each class of it that a pickle can hold -> its module now."""


class _MovedModule(types.ModuleType):
    """Stands in for a module of `MOVED`. It imports nothing until a class is looked up."""

    def __getattr__(self, name: str) -> type:
        classes = MOVED[self.__name__.removeprefix("mjxroll.")]
        if name not in classes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"mjxroll.{classes[name]}"), name)


def register() -> None:
    """Lets `pickle` import the modules of `MOVED`."""
    for name in MOVED:
        sys.modules[f"mjxroll.{name}"] = _MovedModule(f"mjxroll.{name}")
