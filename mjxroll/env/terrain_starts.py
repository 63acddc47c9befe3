"""Chooses each episode's patch of the terrain, and moves the start there."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.env.start_order import turn
from mjxroll.ops import rng
from mjxroll.scene.terrain.ground import CURRICULUM, Ground
from mjxroll.task.binding import salt
from mjxroll.task.patch import Patch
from mjxroll.task.setup import Setup
from mjxroll.view.view import View
from mjxroll.view.world import World

_KIND_ORDER_LENGTH = 1000


def choose_patch(world: World) -> jax.Array | None:
    """Returns the episode's `[kind, level]`, or None if there is no terrain."""
    setup, clock, ground = world.setup, world.clock, world.setup.compiled.ground
    if ground is None:
        return None
    keys = rng.split_own_key(rng.as_key(clock.episode_key ^ salt("terrain")))
    kinds = jnp.asarray(_kind_order(ground))
    if setup.starts is not None:
        kind, level = _patch_under(world, ground)
    elif setup.task._patches_take_turns:
        kind, level = patch_in_turn(setup, turn(setup, clock))
    elif CURRICULUM in world.curricula:
        # A level says how good the policy is on one kind, so the env keeps its kind.
        first = rng.below(rng.as_key(clock.root_key ^ salt("terrain")), len(kinds))
        place = clock.env_index // setup.task.group_size // setup.compiled.variants
        kind = kinds[(first + place) % len(kinds)]
        level = jnp.clip(jnp.round(world.curricula[CURRICULUM]), 0, ground.levels - 1)
    else:
        kind, level = kinds[rng.below(keys[0], len(kinds))], rng.below(keys[1], ground.levels)
    return jnp.stack([kind.astype(jnp.int32), level.astype(jnp.int32)])


def patch_in_turn(setup: Setup, number: Any) -> tuple[Any, Any]:
    """Returns the kind and the level of an evaluation's episodes, by their numbers.

    The order runs along diagonals, so that any count of episodes is spread evenly over both. It
    begins at the hardest level of the commonest kind, since a run's video shows the first episode.
    """
    ground, number = setup.compiled.ground, number // setup.compiled.variants
    assert ground is not None
    lap, place = divmod(number, len(ground.kinds))
    kind = (place + int(_kind_order(ground)[0])) % len(ground.kinds)
    return kind, ground.levels - 1 - (lap + place) % ground.levels


def move_to_patch(world: World) -> None:
    """Moves all free and mocap bodies to the centre of the patch, and stands them on it."""
    ground, s = world.setup.compiled.ground, View(world, "")
    if ground is None or world.setup.starts is not None:  # stored starts are world positions
        return
    free, across = s.select("body", np.array(list(ground._footprints))), s.origin.at[2].set(0)
    poses = zip(free.ids, free.xpos + across, free.xquat, strict=True)
    supports = jnp.stack([ground._support(*pose) for pose in poses])
    lifts = jnp.where(_stacked(world.setup, ground), supports, -jnp.inf).max(axis=1)
    shifts = across + lifts[:, None] * np.array([0, 0, 1])
    world.node = None
    world.apply(free.set(xpos=free.xpos + shifts))
    if s.mj_model.nmocap:
        world.apply(Patch(mocap_pos=s.data.mocap_pos + shifts[0]))


def _stacked(setup: Setup, ground: Ground) -> np.ndarray:
    """Returns `[body, body]`: which free bodies may rest on one another, and so rise together."""
    model, footprints = setup.compiled.model, ground._footprints
    addresses = model.jnt_qposadr[model.body_jntadr[list(footprints)]]
    xy = setup.compiled.start["qpos"][0][addresses[:, None] + np.arange(2)]
    radii = np.array([np.linalg.norm(each[:, :2], axis=1).max() for each in footprints.values()])
    overlap = np.linalg.norm(xy - xy[:, None], axis=-1) <= radii + radii[:, None]
    return np.linalg.matrix_power(overlap, len(radii))


def _patch_under(world: World, ground: Ground) -> tuple[jax.Array, jax.Array]:
    xy = View(world, "").select("body", np.array(list(ground._footprints)[:1])).xpos[0, :2]
    at = jnp.round((xy - ground.origins[0, 0, :2]) / ground.patch_size)
    return jnp.clip(at[1], 0, len(ground.kinds) - 1), jnp.clip(at[0], 0, ground.levels - 1)


def _kind_order(ground: Ground) -> np.ndarray:
    """Returns a sequence of kinds in which every stretch follows their shares."""
    shares = np.array(ground._layout.shares) / sum(ground._layout.shares)
    taken, order = np.zeros(len(shares)), []
    for count in range(1, _KIND_ORDER_LENGTH + 1):
        order.append(int(np.argmax(np.round(count * shares - taken, 9))))
        taken[order[-1]] += 1
    return np.array(order, np.int32)
