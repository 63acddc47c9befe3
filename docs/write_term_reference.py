"""Writes terms.md from the built-in terms' docstrings: `python docs/write_term_reference.py`."""

import importlib
import inspect
from pathlib import Path

from mjxroll import TermFactory, terms

PAGE = Path(__file__).with_name("terms.md")
TOPICS = {
    "actions": "Actions",
    "motor_models": "Motor models",
    "observations": "Observations",
    "sensors": "Sensors",
    "contacts": "Contacts",
    "noise_and_filters": "Noise, delay and history",
    "rewards": "Rewards",
    "locomotion_rewards": "Rewards for walking",
    "terminations": "Terminations",
    "commands": "Commands",
    "events": "Events",
    "randomization.model_parameters": "Randomisation",
    "randomization.gains": "Randomisation of actuators",
    "curricula": "Schedules and curricula",
    "metrics": "Metrics",
    "overlays": "Overlays",
    "arithmetic": "Arithmetic",
}
HEAD = """\
# Term reference

`from mjxroll import terms as T`; in a task file, `{term: name, argument: value}`. The headings say
what a term is usually for, but any term can go in any section, or be another's argument. In
Python, the arguments after `*` are given by name.

| Argument | Takes |
|---|---|
| `joints`, `bodies`, `sites`, `geoms`, `actuators` | A name, a full-match regular expression, \
or a list of them. `joints=None` means those that have an actuator |
| `body`, `site` | A name, or a pattern that matches one |
| `x`, `a`, `b`, `event`, `target` of a motor model | Another term |
| A value for joints, such as `scale`, `kp` or `limit` | One number, one for each joint, \
or a mapping from patterns |
| Bounds, such as `pos`, `velocity`, `set` or `add` | `[low, high]`; each may be a vector, \
as in `[[-1, -1, 0], [1, 1, 0]]` |

This page is written by `write_term_reference.py`, from the docstrings.
"""


def row(factory: TermFactory) -> str:
    bare = [
        one.replace(annotation=one.empty) for one in inspect.signature(factory).parameters.values()
    ]
    arguments = str(inspect.Signature(bare)).replace("3.141592653589793", "π")
    text = " ".join((inspect.getdoc(factory.function) or "").split()).replace("|", "\\|")
    when = "" if factory._traits.when == "step" else f" *At {factory._traits.when}.*"
    return f"| **`{factory.__name__}`**`{arguments}` | {text}{when} |"


def page() -> str:
    parts = [HEAD]
    for topic, title in TOPICS.items():
        module = importlib.import_module(f"mjxroll.terms.{topic}")
        factories = [
            value
            for name, value in vars(module).items()
            if name in terms.__all__ and getattr(value, "__module__", "") == module.__name__
        ]
        table = ["| Term | Gives |", "|---|---|", *map(row, factories)]
        parts.append("\n".join([f"## {title}", "", inspect.getdoc(module) or "", "", *table, ""]))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
