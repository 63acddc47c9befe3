"""Keeps coupled (mimic) joints consistent while reset events place an episode's start."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.scene import couplings
from mjxroll.task.patch import Write, patch_of
from mjxroll.view.world import World


@contextlib.contextmanager
def following(world: World) -> Iterator[None]:
    """After the block, the joints that are coupled to those that it changed follow them.

    They follow once, at the end, so that events which place both joints do not add up twice.
    """
    world.log = []
    yield
    log, world.log = world.log, None
    model = world.setup.compiled.model
    coupled = couplings.couplings_of(model)
    joints = couplings.joints_of(coupled)
    rows = {"qpos": model.jnt_qposadr[joints], "qvel": model.jnt_dofadr[joints]}
    moves: dict[str, list[jax.Array]] = {name: [] for name in rows}
    for write, old, new in (entry for entry in log if entry[0].field in rows):
        is_named = np.isin(rows[write.field], write.rows or ())
        if is_named.any() or (joints and write.rows is None):
            changed = (old != new)[rows[write.field]]
            # A leader that was clipped back to where it stood was placed all the same.
            moves[write.field].append(changed | (is_named & changed.any()))
    # A task that writes no coupled joint compiles nothing more, and so keeps its rounding.
    if not any(moves.values()):
        return
    values = {name: world.read(name) for name in ("qpos", "qvel", "eq_active", *couplings.FIELDS)}
    moved = (jnp.array(flags, bool).reshape(-1, len(joints)).any(0) for flags in moves.values())
    placed, pushed = (
        dict(zip(joints, jnp.where(flags, couplings.MOVED, couplings.UNMOVED), strict=True))
        for flags in moved
    )
    followed = couplings.follow(model, coupled, values, placed, pushed, jnp)
    writes = (
        Write(name, tuple(rows[name].tolist()), jnp.stack([new[joint] for joint in joints]))
        for name, new in zip(rows, followed, strict=True)
    )
    world.apply(patch_of(*writes))
