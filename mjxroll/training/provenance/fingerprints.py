"""Fingerprints of every array that a task is made of, to tell whether one has been edited.

The model's arrays are listed by MuJoCo, so a field that it gains is covered without a change here.
Only what two records both hold is compared, so a run still resumes when that happens.

A fingerprint is a text: the number of rows, and then a CRC-32 for integers, or for floats a sum
with pseudo-random weights over each block of rows. The sums tolerate another machine's rounding,
and the blocks keep an edit of one cell in a large array above that tolerance. Zeros count for
nothing, since MuJoCo may add columns of them. Runs store fingerprints, so the arithmetic must never
change.
"""

import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.physics import geom_forms, model_fields
from mjxroll.scene.names import HIDDEN, KINDS, names_of
from mjxroll.task import assets
from mjxroll.task.setup import Setup
from mjxroll.training.provenance import facts

Fingerprints = dict[str, dict[str, Any]]
"""Under "arrays", each array's fingerprint; under "names", the names of each kind of element."""

_OF_MODEL = "the model's "
_PICTURE_PREFIXES = (
    "cam_", "light_", "mat_", "tex_", "skin_", "mesh_normal", "mesh_facenormal", "flex_flatskin",
    "geom_castshadow", "tendon_width",
)  # fmt: skip
_PICTURE_WORDS = ("_rgba", "_matid", "_group", "texcoord")
_PICTURE_KINDS = ("camera", "light", "material")
# Where texts are kept, and the tables that only make MuJoCo faster, which terms may switch off.
_INDEX_PREFIXES = ("name", "text_", "B_", "D_", "M_", "map", "dof_Madr")
_INDEX_WORDS = ("pathadr", "bvh", "_simple", "_sameframe")
_HULLS = ("mesh_graph", "mesh_hull", "mesh_poly", "mesh_extrema", "mesh_oct", "oct_")
"""These come from searches in which rounding breaks ties, so they may differ between machines."""

_LEAST_ROWS_IN_BLOCK, _MOST_BLOCKS = 1024, 128
_TOLERANCE = 1e-6
_SMALL = 1e-3
"""Above this magnitude a value's relative change counts, and below it the absolute change."""


def of(setup: Setup) -> Fingerprints:
    """Returns the fingerprints of the model and its variants, starts, assets and large arrays."""
    model = setup.compiled.model
    arrays = {_OF_MODEL + name: array for name, array in _model_arrays(setup)}
    arrays |= dict(_task_arrays(setup))
    names = {kind: names_of(model, kind) for kind in KINDS if kind not in _PICTURE_KINDS}
    return {"arrays": {name: _fingerprint(x) for name, x in arrays.items()}, "names": names}


def differences(old: Fingerprints, new: Fingerprints) -> tuple[list[str], list[str]]:
    """A clause for each edit, and for each difference that another machine could also cause."""
    edits: list[str] = []
    doubts: list[str] = []
    shared = [name for name in new["arrays"] if name in old["arrays"]]
    # What MuJoCo derives goes last, so that a shortened list names what was edited.
    for name in sorted(shared, key=lambda x: model_fields.is_derived(x.removeprefix(_OF_MODEL))):
        if change := _change(old["arrays"][name], new["arrays"][name]):
            is_hull = name.removeprefix(_OF_MODEL).startswith(_HULLS)
            (doubts if is_hull else edits).append(f"{name} {change}")
    return edits or list(_moved_names(old["names"], new["names"])), doubts


def _model_arrays(setup: Setup) -> Iterator[tuple[str, np.ndarray]]:
    compiled, model = setup.compiled, setup.compiled.model
    felt = _visual_fields_that_matter(setup)
    own_sensors = [not name.startswith(HIDDEN) for name in names_of(model, "sensor")]
    for name in dir(model):
        is_picture = _matches(name, _PICTURE_PREFIXES, _PICTURE_WORDS) and not name.startswith(felt)
        if name.startswith("_") or is_picture or _matches(name, _INDEX_PREFIXES, _INDEX_WORDS):
            continue
        if isinstance(array := getattr(model, name), np.ndarray):
            if name in compiled.variant_fields:
                array = np.concatenate(compiled.variant_fields[name])
            if name.startswith("sensor_") and len(array) == len(own_sensors):
                array = array[own_sensors]  # those that terms add belong to their code
            yield name, array
    yield "stat.meaninertia", np.array([model.stat.meaninertia])
    yield "text_data", np.frombuffer(model.text_data, np.uint8)
    if _has_sensor(model, "RANGEFINDER"):  # rays pass through a geom that cannot be seen
        yield "invisible geoms", geom_forms.alphas(model) == 0
    if compiled.variants > 1:
        for name in ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat"):
            yield f"start {name} by variant", compiled.start[name]
        for name in facts.OPTIONS:  # the first variant's are among the facts
            table = compiled.variant_fields.get(f"opt.{name}")
            yield f"{name} by variant", np.zeros(0) if table is None else table


def _visual_fields_that_matter(setup: Setup) -> tuple[str, ...]:
    """The prefixes of fields that usually change only pictures, but in this task change more."""
    model = setup.compiled.model
    sensed = np.concatenate([model.sensor_objtype, model.sensor_reftype])
    reads_cameras = int(mujoco.mjtObj.mjOBJ_CAMERA) in sensed or any(
        name.startswith("cam_") for name in setup.kinematic
    )
    conditions = {
        "cam_": reads_cameras,
        "mesh_normal": _has_sensor(model, "TACTILE"),
        "actuator_group": model.opt.disableactuator,
    }
    return tuple(prefix for prefix, holds in conditions.items() if holds)


def _task_arrays(setup: Setup) -> Iterator[tuple[str, np.ndarray]]:
    if (starts := setup.starts) is not None:
        yield from ((f"the starts' {name}", table) for name, table in starts.fields.items())
        yield "the starts' variants", np.zeros(0) if starts.variants is None else starts.variants
    for node in setup.program.walk():
        for name, value in node.term.arguments.items():
            if name in node.term.factory._assets:
                yield from assets.contents(f"{node.path}.{name}", node.written[name])
            elif (array := facts.as_large_array(value)) is not None:
                yield f"{node.path}.{name}", array.astype(float)


def _has_sensor(model: mujoco.MjModel, kind: str) -> bool:
    return int(getattr(mujoco.mjtSensor, f"mjSENS_{kind}")) in model.sensor_type


def _matches(name: str, prefixes: tuple[str, ...], words: tuple[str, ...]) -> bool:
    return name.startswith(prefixes) or any(word in name for word in words)


def _fingerprint(array: np.ndarray) -> str:
    rows = len(array)
    if not np.any(array):
        return str(rows)
    table = np.reshape(array, (rows, -1))
    if table.dtype.kind != "f":
        places = np.nonzero(table)
        return f"{rows} {zlib.crc32(np.stack([*places, table[places]]).astype('<i8').tobytes())}"
    size = max(_LEAST_ROWS_IN_BLOCK, -(-rows // _MOST_BLOCKS))
    sums = (_weighted_sum(table[start : start + size]) for start in range(0, rows, size))
    return " ".join([str(rows), *(f"{value:.8f}" for value in sums)])


def _weighted_sum(block: np.ndarray) -> float:
    """Scaled so that independent rounding errors in the entries add up to about one of them."""
    row, column = (np.arange(size, dtype=np.uint64) for size in block.shape)
    bits = (row[:, None] << np.uint64(32)) + column + np.uint64(1)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
        bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(31)
    weights = np.where(bits & np.uint64(1), 1.0, -1.0) * (1 + (bits >> np.uint64(11)) / 2.0**53)
    values = np.nan_to_num(block.astype(float), nan=1e30, posinf=1e31, neginf=-1e31)
    # On this scale a huge entry, such as a limit of 1e10, does not hide a small one.
    scaled = np.arcsinh(np.clip(values, -1e31, 1e31) / _SMALL)
    return float(np.sum(weights * scaled) / math.sqrt(len(block)))


def _change(old: str, new: str) -> str:
    (old_rows, *before), (new_rows, *after) = old.split(), new.split()
    if old_rows != new_rows:
        return f"had {old_rows} rows, and now has {new_rows}"
    old_sums, new_sums = (np.array(part or ["0"], float) for part in (before, after))
    return "" if np.allclose(old_sums, new_sums, rtol=0, atol=_TOLERANCE) else "has changed"


def _moved_names(old: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> Iterator[str]:
    """Finds elements that swapped names. That changes what terms select, but no array."""
    for kind, names in new.items():
        places = {name: index for index, name in enumerate(old.get(kind, ()))}
        for index, name in enumerate(names):
            if name and not name.startswith(HIDDEN) and places.get(name, index) != index:
                yield f"the name {name!r} now belongs to another {kind}"
