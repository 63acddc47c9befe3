"""Claims a folder for one run, and refuses to continue a run as something else."""

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml

from mjxroll import distributed
from mjxroll.data.recording import versions
from mjxroll.env.env import Env
from mjxroll.errors import InputError
from mjxroll.files import atomic_file, check_writable
from mjxroll.learn import run, task_record
from mjxroll.learn.deployment import deployment
from mjxroll.learn.learner import Learner
from mjxroll.learn.policy import Architecture
from mjxroll.learn.run_settings import RunSettings
from mjxroll.task.yaml_tree import Table

_LOCK, _SCRATCH, _MOST_DIFFERENCES = ".lock", ".partial-", 8


def free_name(task: str) -> Path:
    """`runs/<task>`, numbered if that is taken."""
    name = re.sub(r"[^\w-]+", "-", task).strip("-") or "task"
    names = (Path("runs", name + f"-{n}" * (n > 1)) for n in itertools.count(1))
    return next(path for path in names if not path.exists())


def check(folder: Path, resume: bool) -> None:
    """Refuses a folder that holds anything, but for a run to resume."""
    check_writable(folder / run.RECORD, overwrite=True)
    if (folder / run.RECORD).exists():
        if not resume:
            raise InputError(
                f"{folder} already holds a run. Choose another folder, or continue it with "
                "--resume (resume=True)."
            )
    elif any(not path.name.startswith((_LOCK, _SCRATCH)) for path in folder.glob("*")):
        raise InputError(
            f"{folder} holds files that are not a run's. Choose a new or empty folder."
        )


def describe(
    env: Env, tree: Table | None, settings: RunSettings, learner: Learner, policy: Architecture
) -> dict[str, Any]:
    """The content of `run.json`."""
    return {
        "kind": run.KIND,
        "version": run.FORMAT,
        "versions": versions(),
        "name": env.task.name,
        "task": None if tree is None else task_record.pack(tree),
        "train": {**settings.as_mapping(), learner.name: learner.as_mapping()},
        "policy": dataclasses.asdict(policy),
        "deployment": deployment(env, policy.group.name),
        "facts": task_record.facts(env),
    }


@contextlib.contextmanager
def claimed(folder: Path, record: dict[str, Any], resume: bool) -> Iterator[None]:
    """Holds the folder against other processes, once it is seen to be new or the same run."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is training in {folder}. Stop it, or choose another folder."
        ) from None
    with lock:
        check(folder, resume)
        if (folder / run.RECORD).exists():
            _check_same(folder, run.Run(folder).record, record)
        yield


@contextlib.contextmanager
def claimed_by_job(folder: Path, record: dict[str, Any], resume: bool) -> Iterator[None]:
    """`claimed` by process 0, for all the processes of a job, which must share the folder."""
    with contextlib.ExitStack() as stack:
        distributed.by_leader(lambda: stack.enter_context(claimed(folder, record, resume)))
        is_other = distributed.by_leader(lambda: _fixed(record)) != _fixed(record)
        is_apart, is_other = distributed.anywhere(not (folder / _LOCK).exists(), is_other)
        if is_apart:
            raise InputError(
                f"Not every host sees {folder}. Give --out on a file system that they all share."
            )
        if is_other:
            raise InputError("The processes have different tasks or settings. Start them alike.")
        yield


def write_record(folder: Path, record: dict[str, Any]) -> None:
    """Writes `run.json`, and the same task and settings as a task file."""
    if record["task"] is None and (folder / run.RECORD).exists():  # resumed with an `Env`
        record = {**record, "task": run.Run(folder).record["task"]}
    write_text(folder / run.RECORD, json.dumps(record, indent=1))
    config = {**(record["task"] or {}).get("tree", {}), "train": record["train"]}
    note = "" if record["task"] else " The task was built in Python."
    text = yaml.dump(config, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100)
    write_text(folder / run.CONFIG, f"# As resolved for this run.{note}\n{text.rstrip()}")


def write_text(path: Path, text: str) -> None:
    with atomic_file(path, overwrite=True) as scratch:
        scratch.write_text(text + "\n", "utf-8")


class _Dumper(yaml.SafeDumper):
    """Also quotes text such as 1e3, which YAML 1.1 takes for text and a task file for a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+([eE][-+]?\d+)?$"), list("-+.0123456789")
)


def _check_same(folder: Path, saved: dict[str, Any], given: dict[str, Any]) -> None:
    old, new = _fixed(saved), _fixed(given)
    paths = [path for path in {**old, **new} if old.get(path) != new.get(path)]
    paths = ["train.learner"] if "train.learner" in paths else paths
    lines = [f"{x} was {old.get(x, 'not set')}, and is now {new.get(x, 'not set')}" for x in paths]
    if len(lines) > _MOST_DIFFERENCES:
        lines[_MOST_DIFFERENCES:] = [f"and {len(lines) - _MOST_DIFFERENCES} more"]
    if lines:
        raise InputError(
            f"Cannot resume {folder}: {'; '.join(lines)}. Leave the task out to resume with the "
            "run's own settings, or train in a new folder."
        )


def _fixed(record: dict[str, Any]) -> dict[str, str]:
    """All that a resumed run must share. The budget and the run's own settings may change."""
    train, name = record["train"], record["train"]["learner"]
    learner = {f"train.{name}.{k}": str(v) for k, v in train[name].items() if k != "steps"}
    return {"train.learner": name, "train.seed": str(train["seed"]), **learner, **record["facts"]}
