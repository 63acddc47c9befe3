"""Locks a folder for one run, and checks that a resumed run has the same task and settings."""

import contextlib
import dataclasses
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import yaml

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.recording.recording import versions
from mjxroll.env.env import Env
from mjxroll.learn.architecture import Architecture
from mjxroll.learn.learner import Learner
from mjxroll.learn.networks import code_of
from mjxroll.support import distributed, files
from mjxroll.support.errors import InputError
from mjxroll.task.term_modules import folder_of
from mjxroll.taskfile.config import FORMAT_VERSION
from mjxroll.taskfile.yaml_tree import Table, unquoted
from mjxroll.training import run, run_files
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.deployment.metadata import deployment
from mjxroll.training.provenance import facts, first_release, model_record, task_record
from mjxroll.training.run_settings import LEARNERS, LearnerChoice, RunSettings

Record = dict[str, Any]
"""The content of `run.json`."""

_LOCK = ".lock"
_LONGEST_NAME = 60


def new_folder(task: str) -> Path:
    """Makes `runs/<task>`, numbered if that is taken, so that runs begun at once get one each."""
    name = re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFC", task))[:_LONGEST_NAME]
    name = name.strip("-") or "task"
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        files.check_writable(path, overwrite=True)
        with files.writing(path):
            path.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
    return path


def check(folder: Path, resume: bool) -> None:
    """Raises if the folder holds anything but hidden files, unless it is a run to resume."""
    if (outer := run_files.run_of(folder)) != folder:
        raise InputError(
            f"{folder} is a checkpoint, not a run's folder. To continue from the newest, resume "
            f"{outer}. To start from this one, give it as --init (init=), with a new folder."
        )
    files.check_writable(folder / run_files.RECORD, overwrite=True)
    if (folder / run_files.RECORD).exists():
        if not resume:
            raise InputError(
                f"{folder} already holds a run. Choose another folder, or continue it with "
                "--resume (resume=True)."
            )
        run.Run(folder)._latest()  # or a finished run that has lost it would begin again
    elif any(not path.name.startswith(".") for path in folder.glob("*")):
        raise InputError(
            f"{folder} holds files that are not a run's, or its {run_files.RECORD} is missing. "
            "Choose a new or empty folder."
        )


def check_learner(folder: Path, learner: LearnerChoice) -> None:
    """Raises if a built-in learner would resume a run that a subclass trained.

    A run stores no code, so only the caller can supply the subclass again.
    """
    record = run.Run(folder)._record if (folder / run_files.RECORD).exists() else {}
    # The first release did not note it, and a learner that is recorded by name is compared by that.
    if "learner_class" not in record or ":" in record["train"]["learner"]:
        return
    old, new = record["learner_class"], _class_name(learner)
    plain = record["train"]["learner"].upper()
    if old is not None and new is None:
        raise InputError(
            f"Cannot resume {folder}: it was trained with {old}, a subclass of {plain}, whose code "
            f"a run does not store. Resume in Python, with train(..., learner={old}(...), "
            "resume=True), or train in a new folder."
        )
    if old != new:
        warnings.warn(
            f"{folder} was trained with {old or plain}, and is resumed with {new}.", stacklevel=2
        )


def describe(
    folder: Path,
    env: Env,
    tree: Table | None,
    settings: RunSettings,
    learner: Learner,
    policy: Architecture,
    demos: Buffer | None = None,
) -> Record:
    return {
        "kind": "run",
        "versions": versions(),
        "name": env.task.name,
        "backend": env.backend,
        "task": None if tree is None else task_record.pack(tree, folder),
        "train": {**settings._as_mapping(), learner._name: learner._as_mapping()},
        "learner_class": None if ":" in settings.learner else _class_name(learner),
        "code": _where_its_code_is(folder.resolve(), learner, policy),
        "policy": policy.to_json(),
        "deployment": deployment(env, policy.group.name),
        "task_facts": facts.of_task(env),
        **model_record.of(env._setup),
        **({} if demos is None else {"demos": _demo_facts(demos)}),
    }


def _demo_facts(demos: Buffer) -> facts.Facts:
    """Returns what tells one dataset from another. Decoded videos may differ between machines."""
    count, actions, rewards = jax.device_get((demos.counts, demos._ring.action, demos._ring.reward))
    return {
        "the number of demonstrated steps": int(count.sum()),
        "the checksum of the demonstrated actions": facts.checksum(jax.tree.leaves(actions)[0]),
        "the checksum of the demonstrated rewards": facts.checksum(rewards),
    }


@contextlib.contextmanager
def claimed(
    folder: Path, record: Record, learner: Learner, env: Env, resume: bool
) -> Iterator[bool]:
    """Locks the folder for this job, after checking that it is new or holds the same run.

    It yields whether an upgrade has changed the run's model.
    """

    def claim() -> tuple[Record, bool]:
        with files.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"Another process is training in {folder}. Stop it, or choose another folder."
                ) from None
        check(folder, resume)
        if not (folder / run_files.RECORD).exists():
            return record, False
        return record, _check_same(folder, run.Run(folder)._record, record, learner, env)

    with contextlib.ExitStack() as stack:
        leaders, has_new_model = distributed.by_leader(claim)
        is_other = bool(_differences(leaders, record, learner))
        is_other |= bool(model_record.differences(leaders, record)[0])
        is_other |= leaders["learner_class"] != record["learner_class"]
        is_apart, is_other = distributed.in_any_process(not (folder / _LOCK).exists(), is_other)
        if is_apart:
            raise InputError(
                f"Not every host sees {folder}. Give --out on a file system that they all share."
            )
        if is_other:
            raise InputError(
                "The processes have different tasks or settings. Start them all with the same "
                "arguments."
            )
        yield has_new_model


def begin(folder: Path, record: Record, checkpoint: Path | None, has_new_model: bool) -> None:
    """Clears what a killed run left, and writes the record.

    An export must describe the model that the stored policy has trained on. So a new model is not
    recorded here, but by `write` once there is a checkpoint of it.
    """
    checkpoints.continue_from(folder, checkpoint)
    if has_new_model and checkpoint is not None:
        record = run.Run(folder)._record | {name: record[name] for name in ("task", "train")}
    write(folder, record)


def write(folder: Path, record: Record) -> None:
    """Writes `run.json` and `config.yaml`."""
    earlier = run.Run(folder) if (folder / run_files.RECORD).exists() else None
    if record["task"] is None and earlier and earlier._record["task"]:  # resumed with an `Env`
        record = {**record, "task": task_record.pack(earlier._tree(), folder)}
    run_files.write_json(folder / run_files.RECORD, record)
    tree = record["task"]["tree"] if record["task"] else {"version": FORMAT_VERSION}
    config = {**tree, "train": record["train"]}
    note = "" if record["task"] else " The task was built in Python."
    if record["task"] and (record["task"]["module_folders"] or record.get("code")):
        note = " To use it as a task file, put your own modules beside it."
    if subclass := record.get("learner_class"):
        note += f" The learner was the subclass {subclass}, which a task file cannot name."
    options: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 100}
    text = yaml.dump(config, Dumper=_Dumper, allow_unicode=True, **options)
    run_files.write_text(folder / run_files.CONFIG, f"# As resolved for this run.{note}\n{text}")


class _Dumper(yaml.SafeDumper):
    """Also quotes text such as 1e3, which YAML 1.1 takes for text and a task file for a number."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_bare = kind is yaml.ScalarNode and implicit[0] and tag == self.DEFAULT_SCALAR_TAG
        return None if is_bare and unquoted(value) != value else tag


def _where_its_code_is(folder: Path, learner: Learner, policy: Architecture) -> Record | None:
    """Returns the folders of a user's own learner and networks, relative to the run's."""
    settings = map(code_of, learner._values().values())
    code = filter(callable, (type(learner), policy.network, *settings))
    found = sorted({task_record.relative(x, folder) for x in map(folder_of, code) if x})
    return {"folders": found, "written_in": str(folder)} if found else None


def _class_name(learner: LearnerChoice) -> str | None:
    """Returns a subclass's name without its module, which differs between script and import."""
    is_subclass = isinstance(learner, Learner) and type(learner) not in LEARNERS.values()
    return type(learner).__name__ if is_subclass else None


def _check_same(folder: Path, saved: Record, given: Record, learner: Learner, env: Env) -> bool:
    """Raises if the records are of different runs. Returns whether an upgrade changed the model."""
    asked = _differences(saved, given, learner)
    upgraded: list[str] = []
    doubts: list[str] = []
    if "fingerprints" in saved:
        edits, doubts = model_record.differences(saved, given)
    else:
        edits, upgraded = first_release.differences(saved, env._setup)
    is_upgraded = any(saved["versions"].get(x) != versions()[x] for x in ("mjxroll", "mujoco"))
    if asked or (edits and not is_upgraded):
        fix = "Leave the task out to resume with the run's own settings"
        if saved["task"] is None:  # it was built in Python, so it cannot be left out
            fix = "Give the task and settings that the run began with"
        if not asked:
            fix = "Undo the edit of the model or its files"
        found = facts.some(asked + edits)
        raise InputError(f"Cannot resume {folder}: {found}. {fix}, or train in a new folder.")
    if upgraded := edits + upgraded:  # it may be an edit, but an upgrade must not strand a run
        warnings.warn(
            f"{folder} was trained with another version of mjxroll or MuJoCo, and its model now "
            f"differs: {facts.some(upgraded)}.",
            stacklevel=2,
        )
    elif doubts:
        warnings.warn(
            f"The meshes of {folder} compile differently than in training: {facts.some(doubts)}. "
            "A mesh's settings have been edited, or this machine rounds differently.",
            stacklevel=2,
        )
    return bool(upgraded)


def _differences(old: Record, new: Record, learner: Learner) -> list[str]:
    """Those in what was asked for: the task's terms and settings, the back end and the learner.

    The budget and the run's own settings may change. A learner's setting that one record lacks is
    at its default. A path that has ceased to exist may be replaced.
    """
    defaults = {field.name: field.default for field in dataclasses.fields(learner)}
    is_same_learner = old["train"]["learner"] == new["train"]["learner"]
    paths = {"init": None, **old["train"], **run.learner_block(old)[1]}
    given = (x for x in ("init", *learner._paths()) if paths.get(x))
    gone = (x for x in given if not run_files.run_of(Path(paths[x])).exists())
    free = dict.fromkeys(("steps", *gone))

    def asked(record: Record) -> facts.Facts:
        train, (name, values) = record["train"], run.learner_block(record)
        own = {**defaults, **values, **free} if is_same_learner else {}
        fixed = {x: None if x in free else train.get(x) for x in ("learner", "seed", "init")}
        fixed |= {name: own} if own else {}
        found = dict(facts.flat("train", facts.written(fixed))) | record.get("demos", {})
        return {**found, "the back end": record["backend"], **record["task_facts"]}

    return facts.differences(asked(old), asked(new))
