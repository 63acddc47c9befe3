"""Finds the bodies that overlap when a task's episodes start, after its reset events have run."""

import copy
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.env import episodes
from mjxroll.scene.names import flex_names
from mjxroll.scene.overlaps import (
    Collider,
    Depths,
    Overlap,
    are_jointed,
    deep_contacts,
    joints_between,
)
from mjxroll.task.compiled import Compiled
from mjxroll.task.setup import Setup
from mjxroll.view.world import World

_SAMPLES = 9
_POSE = ("qpos", "mocap_pos", "mocap_quat")
_GEOMETRY = (
    "body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size", "jnt_pos", "jnt_axis", "qpos0",
)  # fmt: skip


class _WorldWithoutPhysics(World):
    """A world that returns NaN in place of physics, which marks every value that needs it."""

    def derived(self, name: str) -> jax.Array:
        return jnp.full(self.setup.data_shape(name), jnp.nan)

    def update_constants(self) -> None:
        pass

    def simulate(self, substeps: int, refresh: bool = True) -> jax.Array:
        return jnp.int32(0)


def start_overlaps(setup: Setup) -> list[Overlap]:
    """Returns the overlaps of the model's start that most episodes still have, deepest first."""
    compiled, program = setup.compiled, setup.program
    variant, depths = next(((i, x) for i, x in enumerate(compiled.deep_contacts) if x), (0, {}))
    if depths and (program.events or program.commands or setup.starts is not None):
        samples = [_remaining(compiled, start) for start in _sampled_starts(setup, variant)]
        depths = {pair: float(np.median([x.get(pair, 0) for x in samples])) for pair in depths}
    return _by_name(compiled, {pair: depth for pair, depth in depths.items() if depth})


def _sampled_starts(setup: Setup, variant: int) -> Iterator[dict[str, np.ndarray]]:
    def start(root_key: jax.Array) -> dict[str, jax.Array]:
        clock = episodes.first_clock(root_key, variant + 1, variant * setup.task.group_size)
        world = _WorldWithoutPhysics(setup, episodes.example_fields(setup, clock))
        episodes.run_startup(world)
        episodes.begin(world, episodes.NEXT_IN_ORDER)
        return {name: world.read(name) for name in (*_POSE, *_GEOMETRY)}

    keys = np.arange(2 * _SAMPLES, dtype=np.uint32).reshape(-1, 2)
    # An Env may be built while a function is traced, and NaN is no mistake here.
    with jax.core.eval_context(), jax.debug_nans(False):
        starts = jax.device_get(jax.jit(jax.vmap(start))(keys))
    for index in range(_SAMPLES):
        yield {name: np.array(values[index], float) for name, values in starts.items()}


def _remaining(compiled: Compiled, start: dict[str, np.ndarray]) -> Depths:
    """Returns the deep contacts at one start, except those of bodies whose pose is unknown."""
    model = copy.copy(compiled.model)
    if not all(np.isfinite(start[name]).all() for name in _GEOMETRY):
        return {}
    for name in _GEOMETRY:
        getattr(model, name)[:] = start[name]
    # These shortcuts were compiled for the model's own frames.
    model.body_sameframe[:] = model.geom_sameframe[:] = 0
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
    owners = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), side="right") - 1
    unknown_joints = owners[~np.isfinite(start["qpos"])]
    mocaps = np.hstack([start["mocap_pos"], start["mocap_quat"]])
    unknown_mocaps = np.flatnonzero(~np.isfinite(mocaps).all(axis=1))

    def is_known(first: Collider, second: Collider) -> bool:
        if first[0] == "flex":
            return not (unknown_joints.size or unknown_mocaps.size)
        bodies = model.geom_bodyid[[first[1], second[1]]]
        return not (
            np.isin(joints_between(model, *bodies), unknown_joints).any()
            or np.isin(model.body_mocapid[model.body_rootid[bodies]], unknown_mocaps).any()
        )

    pose = {x: np.where(np.isfinite(start[x]), start[x], compiled.start[x][0]) for x in _POSE}
    return {pair: depth for pair, depth in deep_contacts(model, pose).items() if is_known(*pair)}


def _by_name(compiled: Compiled, depths: Depths) -> list[Overlap]:
    model = compiled.model
    links = compiled.fused.geom_links() if depths and compiled.fused.names else None

    def name(kind: str, index: int) -> str:
        if kind == "flex":
            return flex_names(model)[index] or f"flex{index}"
        body = model.body(model.geom_bodyid[index])
        return (links and links[index]) or body.name or f"body{body.id}"

    found: dict[tuple[str, str], Overlap] = {}
    for (first, second), depth in sorted(depths.items(), key=lambda item: -item[1]):
        jointed = first[0] == "geom" and are_jointed(model, first[1], second[1])
        names = name(*first), name(*second)
        found.setdefault(names, Overlap(*names, float(depth), jointed))
    return list(found.values())
