"""A task file's `names` and `model.inherit`, which fit its base to another robot."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mjxroll.scene.scene import Scene
from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.settings import located, word
from mjxroll.task.task import SECTIONS
from mjxroll.taskfile.yaml_tree import Table


def adapt(base: Table, tree: Table) -> None:
    """Applies both keys of `tree` to its `base`, and removes them from `tree`."""
    scene = tree.get("model")
    if isinstance(scene, Table) and "inherit" in scene:
        with located(f"{scene.places.pop('inherit')}: model.inherit"):
            _keep_only(base, scene.pop("inherit"))
    if "names" in tree:
        with located(f"{tree.places.pop('names')}: names"):
            _rename(base, tree.pop("names"))


def _keep_only(base: Table, fields: Any) -> None:
    known, scene = [field.name for field in dataclasses.fields(Scene)], base.get("model")
    kept = [word(name, known) for name in convert(Sequence[str], fields)]
    if isinstance(scene, Table):
        for name in scene.keys() - set(kept):
            del scene[name]
    elif "model" not in kept:
        base.pop("model", None)


def _rename(base: Table, given: Any) -> None:
    if not isinstance(given, Table):
        raise InputError(f"{given!r:.100} is not valid here. Give a mapping from old to new names.")
    names, seen = {old: convert(str, new) for old, new in given.items()}, set()

    def renamed(value: Any) -> Any:
        if isinstance(value, str):
            seen.add(value)
            return names.get(value, value)
        if isinstance(value, list):
            return [renamed(item) for item in value]
        if not isinstance(value, Table):
            return value
        table, is_term = Table(), "term" in value
        for key, item in value.items():
            # The keys of a term are its arguments. Those of a mapping in it are names or patterns.
            new = item if key == "term" else renamed(item)
            table.put(key if is_term else renamed(key), new, value.places[key])
        return table

    groups = base.get("observations")
    sections = [base.get(name) for name in SECTIONS]
    for terms in [*sections, *(groups.values() if isinstance(groups, Table) else ())]:
        if isinstance(terms, Table):
            terms.update({name: renamed(term) for name, term in terms.items()})
    base.update({x: renamed(base[x]) for x in ("settle_until", "total_reward") if x in base})
    for old in sorted(names.keys() - seen):
        raise InputError(f"No term of the base has the name {old!r}. {suggest(old, sorted(seen))}")
