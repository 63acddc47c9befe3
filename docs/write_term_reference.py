"""Writes terms.md from the built-in terms' docstrings: `python docs/write_term_reference.py`."""

import importlib
import inspect
import re
from pathlib import Path

from mjxroll import TermFactory, terms

PAGE = Path(__file__).with_name("terms.md")
TOPICS = {
    "actions": "Actions",
    "end_effector": "End-effector control",
    "motor_models": "Motor models",
    "observations": "Observations",
    "sensors": "Sensors",
    "cameras": "Cameras",
    "contacts": "Contacts",
    "flexes.terms": "Cloth and other flexes",
    "noise_and_filters": "Noise and filters",
    "rewards": "Rewards",
    "locomotion_rewards": "Locomotion rewards",
    "gaits": "Gaits",
    "terrain": "Terrain",
    "terminations": "Terminations",
    "commands": "Commands",
    "events": "Events",
    "randomization.model_parameters": "Randomisation",
    "randomization.gains": "Randomisation of actuators",
    "randomization.appearance": "Randomisation of appearance",
    "curricula": "Schedules and curricula",
    "metrics": "Metrics",
    "overlays": "Overlays",
    "tracking.commands": "Motion tracking: commands",
    "tracking.observations": "Motion tracking: observations",
    "tracking.rewards": "Motion tracking: rewards",
    "tracking.endings": "Motion tracking: terminations and metrics",
    "tracking.overlays": "Motion tracking: overlays",
    "arithmetic": "Arithmetic",
}
HEAD = """\
# Term reference

In Python, import the built-in terms with `from mjxroll import terms as T`, and give the arguments
after `*` by name. In a task file, write `{term: name, argument: value}`. The sections say what a
term is usually for, but any term can go in any section of a task, or be another term's argument.

Shapes are for one env. Where two units are given, as in "rad or m", the first is for a hinge joint
and the second for a slide joint.

| Argument | Takes |
|---|---|
| `joints`, `bodies`, `sites`, `geoms`, `actuators` | A name, a regular expression that matches \
whole names, or a list of these. Joint patterns match only hinges and slides |
| `body`, `site` | A name, or a pattern that matches exactly one element |
| A value "per joint" or "per actuator" | A list with a value for each, or a mapping from patterns \
to values, in which later patterns override earlier ones |
| Bounds | `[low, high]`. Each is a number or a vector, as in `[[-1, -1, 0], [1, 1, 0]]` |

`write_term_reference.py` generates this page from the docstrings, which `help(T.name)` also shows.
"""
WHEN = {
    "startup": "*Runs once, at startup.*",
    "reset": "*Runs at each reset.*",
    "observation": "*Runs before each observation.*",
}


def signature(factory: TermFactory) -> str:
    parameters = inspect.signature(factory).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    return f"**`{factory.__name__}`**`{bare}`".replace("3.141592653589793", "π")


def markdown(paragraph: str) -> str:
    """Converts one paragraph of a docstring. `Args:` becomes a list."""
    title, _, body = paragraph.partition("\n")
    if title == "Args:":
        arguments = (" ".join(one.split()).partition(": ") for one in re.split(r"\n {4}\b", body))
        return "\n".join(f"- `{'`, `'.join(a.split(', '))}`: {text}" for a, _, text in arguments)
    return " ".join(paragraph.split()).replace("Returns:", "**Returns:**")


def entry(factory: TermFactory) -> str:
    when = [WHEN[factory._traits.when]] if factory._traits.when in WHEN else []
    paragraphs = map(markdown, (inspect.getdoc(factory.function) or "").split("\n\n"))
    return "\n\n".join([f"### {factory.__name__}", signature(factory), *when, *paragraphs])


def page() -> str:
    index, sections = ["| Section | Terms |", "|---|---|"], []
    for topic, title in TOPICS.items():
        module = importlib.import_module(f"mjxroll.terms.{topic}")
        factories = {
            name: value
            for name, value in vars(module).items()
            if name in terms.__all__ and getattr(value, "__module__", "") == module.__name__
        }
        links = ", ".join(f"[`{name}`](#{name})" for name in factories)
        index.append(
            f"| [{title}](#{title.lower().replace(':', '').replace(' ', '-')}) | {links} |"
        )
        sections += [f"## {title}", inspect.getdoc(module) or "", *map(entry, factories.values())]
    return "\n\n".join([HEAD.rstrip(), "\n".join(index), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
