"""`mjxroll list` and `mjxroll check`."""

import warnings
from typing import Annotated, Any

from mjxroll import physics
from mjxroll.cli.flags import AsJson, OverridesFlag, TaskName, option
from mjxroll.cli.output import say, say_json
from mjxroll.env.building.backend_choice import may_fall_back_to_warp
from mjxroll.env.building.probe import probe
from mjxroll.env.building.start_overlaps import start_overlaps
from mjxroll.env.describe import describe as describe_setup
from mjxroll.env.describe import observation_layout
from mjxroll.scene import overlaps
from mjxroll.scene.names import names_of
from mjxroll.support.errors import InputError
from mjxroll.task.compiled import backend_options
from mjxroll.task.task import Task
from mjxroll.taskfile.config import built_in_tasks, load_tree
from mjxroll.taskfile.loader import load_task


def list_command(as_json: AsJson = False) -> None:
    """List the built-in tasks."""
    tasks = {name: load_tree(name).get("description", "") for name in built_in_tasks()}
    if as_json:
        say_json(tasks)
        return
    for name, description in tasks.items():
        say(f"{name:<{max(map(len, tasks))}}  {description}")


def check_command(
    task: TaskName,
    backend: Annotated[
        str | None,
        option(
            "NAME",
            "Check the task on this back end (native, mjx, warp or auto), and fail if it "
            "cannot run there.",
        ),
    ] = None,
    overrides: OverridesFlag = None,
    as_json: AsJson = False,
) -> None:
    """Show a task's terms, joint order, bodies and shapes, and which back ends can run it."""
    loaded, auto = load_task(task, overrides or ()), physics.resolve("auto")
    if loaded.train:
        from mjxroll.training import run_settings

        run_settings.resolve(loaded, None, {})
    shown = physics.resolve(backend or "native")  # so that the report is the same on every machine
    setup, plan = probe(loaded, shown)
    overlapping = start_overlaps(setup)
    verdicts: dict[str, Any] = {}
    for name in physics.BACKENDS:
        options, installed = backend_options(loaded, name), physics.is_installed(name)
        if not installed or options == backend_options(loaded, shown):
            found, cautions = physics.problems(name, plan), physics.cautions(name, plan)
        else:
            found, cautions = _problems_and_cautions(loaded, name)
        verdicts[name] = {
            "installed": installed,
            "runs": not found,
            "problems": found,
            "warnings": cautions,
            "options": options,
        }
    if may_fall_back_to_warp("auto") and not verdicts["mjx"]["runs"] and verdicts["warp"]["runs"]:
        auto = "warp"
    if as_json:
        facts = {
            "task": loaded.name,
            "dt": setup.dt,
            "substeps": setup.substeps,
            "max_steps": setup.max_steps,
            "joints": names_of(plan.model, "joint"),
            "bodies": names_of(plan.model, "body"),
            "fused_links": setup.compiled.fused.names,
            "actions": [name for claim in setup.claims.values() for name in claim.names],
            "observations": observation_layout(setup),
            "terms": {node.path: node.term.factory.__name__ for node in setup.program.walk()},
            "tunable": [number.path for number in setup.program.layout.numbers],
            "overlaps": [{"bodies": [x.first, x.second], "depth": x.depth} for x in overlapping],
            "backends": verdicts,
            "auto": auto,
        }
        say_json(facts)
    else:
        lines = [_format_verdict(name, verdict) for name, verdict in verdicts.items()]
        lines.append(f"  auto: picks {auto} on this machine, which ")
        lines[-1] += (
            "runs" if verdicts[auto]["runs"] else f"cannot run it. {_suggest_backend(verdicts)}"
        )
        start = ["start", f"  {overlaps.format_overlaps(overlapping)}"] if overlapping else []
        say("\n".join([describe_setup(setup, shown), *start, "back ends", *lines]))
    passed = verdicts[shown]["runs"] if backend else any(v["runs"] for v in verdicts.values())
    if not passed:
        reasons = " ".join(verdicts[shown]["problems"])
        raise InputError(
            f"The {shown} back end cannot run this task. {reasons} {_suggest_backend(verdicts)}"
        )


def _problems_and_cautions(task: Task, backend: str) -> tuple[list[str], list[str]]:
    """Probes the task again for a back end with its own options, which may be invalid too."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the task's own were shown just now
            plan = probe(task, backend)[1]
            return physics.problems(backend, plan), physics.cautions(backend, plan)
    except InputError as error:
        return [str(error)], []


def _suggest_backend(verdicts: dict[str, Any]) -> str:
    others = [name for name, verdict in verdicts.items() if verdict["runs"]]
    return f"Use --backend {others[0]}." if others else "No other back end runs it."


def _format_verdict(name: str, verdict: dict[str, Any]) -> str:
    if not verdict["installed"]:
        return f"  {name}: not installed; pip install 'mujoco-mjx[{name}]' adds it"
    options = ", ".join(f"{key} = {value}" for key, value in verdict["options"].items())
    head = f"  {name}: {'runs' if verdict['runs'] else 'cannot run'}"
    head += f", with {options} in place of the model's own" if options else ""
    return "\n    - ".join([head, *verdict["problems"], *verdict["warnings"]])
