"""Keeps coupled joints together while an episode's start is being placed."""

import contextlib
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from mjxroll.task import couplings
from mjxroll.task.patch import Write, patch_of
from mjxroll.task.world import World


@contextlib.contextmanager
def following(world: World) -> Iterator[None]:
    """After the block, the joints that are coupled to those that it changed follow them.

    They follow once, at the end, so that events which place both joints do not add up twice.
    """
    model = world.setup.compiled.model
    coupled = couplings.couplings_of(model)
    qpos, qvel = world.read("qpos"), world.read("qvel")
    yield
    joints = couplings.joints_of(coupled)
    rows = {"qpos": model.jnt_qposadr[joints], "qvel": model.jnt_dofadr[joints]}
    # A task that writes no coupled joint compiles nothing more, and so keeps its rounding.
    writers = world.setup.writers.items()
    is_written = any(written.intersection(rows.get(field, ())) for (field, _), written in writers)
    if not is_written or (world.read("qpos") is qpos and world.read("qvel") is qvel):
        return
    values = {name: world.read(name) for name in ("qpos", "qvel", "eq_active", *couplings.FIELDS)}
    placed, pushed = (
        dict(
            zip(joints, np.int32(couplings.MOVED) * (values[name] != old)[rows[name]], strict=True)
        )
        for name, old in (("qpos", qpos), ("qvel", qvel))
    )
    followed = couplings.follow(model, coupled, values, placed, pushed, jnp)
    writes = (
        Write(name, tuple(rows[name].tolist()), jnp.stack([new[joint] for joint in joints]))
        for name, new in zip(rows, followed, strict=True)
    )
    world.apply(patch_of(*writes))
