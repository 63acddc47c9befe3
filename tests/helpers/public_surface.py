"""What programs may rely on: public names with their parameters, and the command's flags.

`python tests/helpers/public_surface.py` adds new names to the snapshot, and refuses to drop any.
"""

import dataclasses
import inspect
import json
import re
import sys
import typing
from pathlib import Path

import typer

import mjxroll as mr
from mjxroll import cli
from mjxroll.adapters.gymnasium_ids import gymnasium_id
from mjxroll.adapters.gymnasium_runner import Runner
from mjxroll.task.term import Traits
from mjxroll.taskfile.config import built_in_tasks
from mjxroll.training.run_settings import RunSettings

SNAPSHOT = Path(__file__).parents[1] / "kept" / "public_surface.json"
MADE_BY_US = (
    mr.InputError,
    mr.Static,
    mr.State,
    mr.Tally,
    mr.Viewer,
    mr.View,
    mr.Buffer,
    mr.Policy,
    mr.Critic,
)
"""Programs get these from functions, so their constructors are private."""
OPERATORS = {"__call__", "__getitem__", "__iter__", "__len__", "__or__", "__enter__"}


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("mjxroll.")


def members(cls):
    """A class's own public methods and properties, by name."""
    return {
        name: getattr(member, "fget", None) or getattr(member, "func", None) or getattr(cls, name)
        for base in reversed(cls.__mro__)
        if is_ours(base)
        for name, member in vars(base).items()
        if (not name.startswith("_") or name in OPERATORS)
        and name not in getattr(cls, "_fields", ())
        and name not in getattr(cls, "__dataclass_fields__", ())
        and (hasattr(member, "__get__") or callable(member))
    }


def attributes(cls):
    """The fields of a class, and the attributes that its docstring lists."""
    names = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    listed = re.search(r"^Attributes:\n((?:    .*\n?)+)", inspect.getdoc(cls) or "", re.M)
    for line in re.findall(r"^    (\w[\w, ]*):", listed[1] if listed else "", re.M):
        names += line.split(", ")
    return [name for name in (*names, *getattr(cls, "_fields", ())) if not name.startswith("_")]


def classes_in(annotation, scope):
    if isinstance(annotation, str):
        found = [vars(scope).get(word) for word in re.findall(r"\w+", annotation)]
    else:
        inner = typing.get_args(annotation)
        found = [annotation, *(cls for each in inner for cls in classes_in(each, scope))]
    return [cls for cls in found if inspect.isclass(cls) and is_ours(cls)]


def public_objects():
    """Name -> object: what `__all__` lists, its members, and the classes that those return."""
    found = {name: getattr(mr, name) for name in mr.__all__}
    for module in ("terms", "overlay"):
        inside = found.pop(module)
        found |= {f"{module}.{name}": getattr(inside, name) for name in inside.__all__}
    waiting = list(found.items())
    while waiting:
        name, thing = waiting.pop()
        if inspect.isclass(thing):
            new = {f"{name}.{key}": member for key, member in members(thing).items()}
        elif inspect.isfunction(thing) or inspect.ismethod(thing):
            returned = classes_in(thing.__annotations__.get("return"), inspect.getmodule(thing))
            new = {f"<{cls.__name__}>": cls for cls in returned if cls not in found.values()}
        else:
            continue
        found |= new
        waiting += new.items()
    return found


def parameters(function):
    """The signature with no annotations, in parts: `["key", "num_envs=None", "*", "tune=None"]`."""
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self" or parameter.name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(x[0] == "*" for x in parts):
            parts.append("*")
        parts.append(re.sub(r" at 0x\w+", "", str(parameter.replace(annotation=parameter.empty))))
    return parts


def flags(command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]

    def spelt(name, parameter):
        return name if parameter.required else f"{name}={parameter.default!r}"

    return [
        *(spelt(each.name.upper(), each) for each in arguments),
        "*",
        *(spelt(name, each) for each in options for name in (*each.opts, *each.secondary_opts)),
    ]


def surface():
    """Name -> its parameters, or None for what is not called."""
    found = {}
    objects = public_objects()
    for name, thing in objects.items():
        owner, _, member = name.rpartition(".")
        held = inspect.getattr_static(objects.get(owner), member, None)
        is_property = hasattr(held, "fget") or hasattr(held, "attrname")
        is_made_by_us = name.endswith(">") or thing in MADE_BY_US
        found[name] = None if is_property or is_made_by_us else parameters(thing)
        if inspect.isclass(thing):
            found |= dict.fromkeys(f"{name}.{attribute}" for attribute in attributes(thing))
    # What `**options` hides, and names that are given as text.
    options = [one for one in parameters(Traits) if not one.startswith("given=")]
    found["term(**)"], found["train(**)"] = ["*", *options], parameters(RunSettings)
    found["GymEnv(**)"] = parameters(Runner)[parameters(Runner).index("*") :]
    for task in built_in_tasks():
        found[f"make({task!r})"] = found[f"gymnasium.make({gymnasium_id(task)!r})"] = None
    group = typer.main.get_command(cli.app)
    found["$ mjxroll"] = flags(group)
    found |= {f"$ mjxroll {name}": flags(command) for name, command in group.commands.items()}
    return dict(sorted(found.items()))


def still_callable(old, new):
    """Whether every call that fitted the `old` parameters means the same with the `new`."""
    if old is None or new is None:
        return old is None and new is None
    # What had to be given may gain a default.
    new = [name if (name := part.partition("=")[0]) in old else part for part in new]
    by_position = old[: next((i for i, part in enumerate(old) if part[0] == "*"), len(old))]
    added = set(new) - set(old)
    return (
        new[: len(by_position)] == by_position
        and set(old) - {"*"} <= set(new)
        and all("=" in part or part[0] == "*" for part in added)
    )


def breaks(old, new):
    return [name for name in old if name not in new or not still_callable(old[name], new[name])]


def snapshot():
    return json.loads(SNAPSHOT.read_text("utf-8"))


if __name__ == "__main__":
    now = surface()
    if broken := breaks(snapshot(), now):
        sys.exit(f"These would break programs written against a release: {', '.join(broken)}")
    lines = [f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in now.items()]
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
