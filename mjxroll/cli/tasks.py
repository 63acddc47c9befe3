"""`mjxroll list` and `mjxroll check`."""

import json
import warnings
from typing import Any

from mjxroll import physics
from mjxroll.cli.flags import AsJson, Backend, Overrides, TaskName
from mjxroll.env.describe import backend_problems, observation_layout
from mjxroll.env.describe import describe as describe_setup
from mjxroll.env.probe import probe
from mjxroll.errors import InputError
from mjxroll.task.compiled import backend_options
from mjxroll.task.config import built_in_tasks, load_tree
from mjxroll.task.names import names_of
from mjxroll.task.task_file import load_task


def list_tasks(as_json: AsJson = False) -> None:
    """List the built-in tasks."""
    tasks = {name: load_tree(name).get("description", "") for name in built_in_tasks()}
    if as_json:
        print(json.dumps(tasks))
        return
    for name, description in tasks.items():
        print(f"{name:<{max(map(len, tasks))}}  {description}")


def check(
    task: TaskName, backend: Backend = "auto", overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Show a task's terms, joint order and shapes, and which back ends can run it."""
    loaded, chosen = load_task(task, overrides or ()), physics.resolve(backend)
    setup, plan = probe(loaded, chosen)
    verdicts: dict[str, Any] = {}
    for name in physics.BACKENDS:
        options, installed = backend_options(loaded, name), physics.is_installed(name)
        if not installed or options == backend_options(loaded, chosen):
            found = physics.problems(name, plan)
        else:
            with warnings.catch_warnings(action="ignore"):  # the task's own were shown just now
                found = backend_problems(loaded, name)
        verdicts[name] = {
            "installed": installed,
            "runs": not found,
            "problems": found,
            "warnings": physics.cautions(name, plan),
            "options": options,
        }
    if as_json:
        facts = {
            "task": loaded.name,
            "dt": setup.dt,
            "substeps": setup.substeps,
            "max_steps": setup.max_steps,
            "joints": names_of(plan.model, "joint"),
            "actions": [name for claim in setup.claims.values() for name in claim.names],
            "observations": observation_layout(setup),
            "terms": {node.path: node.term.factory.__name__ for node in setup.program.walk()},
            "tunable": [number.path for number in setup.program.layout.numbers],
            "backends": verdicts,
        }
        print(json.dumps(facts))
    else:
        print(describe_setup(setup, chosen), "back ends", sep="\n")
        for name, verdict in verdicts.items():
            print(_in_words(name, verdict))
    if not verdicts[chosen]["runs"]:
        others = [name for name, verdict in verdicts.items() if verdict["runs"]]
        fix = f"Use --backend {others[0]}, or mend" if others else "Mend"
        raise InputError(
            f"The {chosen} back end cannot run this task. {fix} this: "
            + " ".join(verdicts[chosen]["problems"])
        )


def _in_words(name: str, verdict: dict[str, Any]) -> str:
    if not verdict["installed"]:
        return f"  {name}: not installed; pip install 'mjxroll[{name}]' adds it"
    options = ", ".join(f"{key} = {value}" for key, value in verdict["options"].items())
    head = f"  {name}: {'runs' if verdict['runs'] else 'cannot run'}"
    head += f", with {options} in place of the model's own" if options else ""
    return "\n    - ".join([head, *verdict["problems"], *verdict["warnings"]])
