"""The light on a surface, by the formula of MuJoCo's OpenGL renderer, without shadows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.view.camera.vectors import Vector, dot, product, unit

FIELDS = (
    "light_pos", "light_dir", "light_ambient", "light_diffuse", "light_specular",
    "light_attenuation", "light_cutoff", "light_exponent",
)  # fmt: skip
SUN = np.array([0.3, 0.4, -1.0]) / np.linalg.norm([0.3, 0.4, -1.0])
SUN_DIFFUSE, SUN_SPECULAR, LEAST_HEADLIGHT = 0.45, 0.1, 0.25
"""A model with no light gets a sun that shines along `SUN`, and a headlight this bright."""

_TYPE, _MODE = mujoco.mjtLightType, mujoco.mjtCamLight
_MOST_LIGHTS = 8  # OpenGL's, with the headlight


class Light(NamedTuple):
    """A light in the camera's frame. Only a spotlight has a position and what follows it."""

    direction: Any
    ambient: Any
    diffuse: Any
    specular: Any
    position: Any = None
    attenuation: Any = None
    cutoff: Any = None
    exponent: Any = None


def data_read(model: mujoco.MjModel) -> set[str]:
    """Returns the data fields that the lights' poses follow from."""
    moves = (model.light_bodyid > 0) | (model.light_mode != int(_MODE.mjCAMLIGHT_FIXED))
    return {"xpos", "xmat", "subtree_com"} if (moves & model.light_active).any() else set()


def in_view(
    model: mujoco.MjModel, fields: Mapping[str, Any], eye: jax.Array, axes: jax.Array
) -> list[Light]:
    """Returns the lights, for a camera at `eye` whose axes are the columns of `axes`."""
    head, is_unlit, lights = model.vis.headlight, not model.light_active.any(), []
    if head.active or is_unlit:
        ambient = np.maximum(head.ambient, LEAST_HEADLIGHT * is_unlit)
        lights.append(Light(np.array([0.0, 0, 1]), ambient, head.diffuse, head.specular))
    if is_unlit:
        colours = (np.full(3, value) for value in (0.0, SUN_DIFFUSE, SUN_SPECULAR))
        lights.append(Light(product(SUN, axes), *colours))
    types = int(_TYPE.mjLIGHT_DIRECTIONAL), int(_TYPE.mjLIGHT_SPOT), int(_TYPE.mjLIGHT_POINT)
    for index in np.flatnonzero(model.light_active & np.isin(model.light_type, types)).tolist():
        position, direction = _pose(model, fields, index)
        own = [fields[name][index] for name in FIELDS[2:]]
        light = Light(product(direction, axes), *own[:3])
        if model.light_type[index] != types[0]:
            light = Light(*light[:4], product(position - eye, axes), *own[3:])
        if model.light_type[index] == types[2]:
            light = light._replace(cutoff=None)
        lights.append(light)
    return lights[:_MOST_LIGHTS]


def shine(
    lights: list[Light], point: Vector, normal: Vector, shininess: Any
) -> tuple[Vector, Vector]:
    """Returns the light that a surface's colour multiplies, and that which its `specular` does."""
    matte, gloss, to_eye = [0.0] * 3, [0.0] * 3, unit(tuple(-x for x in point))
    for light in lights:
        towards, strength = tuple(-light.direction), jnp.ones(())
        if light.position is not None:
            offset = tuple(map(jnp.subtract, light.position, point))
            squared, towards = dot(offset, offset), unit(offset)
            strength = 1 / dot(light.attenuation, (1, jnp.sqrt(squared), squared))
        if light.cutoff is not None:
            cosine = -dot(towards, light.direction)
            is_in_cone = cosine >= jnp.cos(jnp.radians(light.cutoff))
            strength *= jnp.where(is_in_cone, _power(cosine, light.exponent), 0)
        facing = jnp.maximum(dot(normal, towards), 0)
        for i in range(3):
            matte[i] += strength * (light.ambient[i] + facing * light.diffuse[i])
        if not isinstance(light.specular, np.ndarray) or light.specular.any():
            halfway = unit(tuple(map(jnp.add, towards, to_eye)))
            glint = jnp.where(facing > 0, _power(dot(normal, halfway), 128 * shininess), 0)
            for i in range(3):
                gloss[i] += strength * glint * light.specular[i]
    return tuple(matte), tuple(gloss)


def _power(base: Any, exponent: Any) -> jax.Array:
    # XLA vectorises these two on a CPU, but not a power.
    return jnp.exp(exponent * jnp.log(jnp.maximum(base, 1e-6)))


def _pose(model: mujoco.MjModel, fields: Mapping[str, Any], light: int) -> tuple[Any, Any]:
    """Returns a light's position and direction in the world, as `mj_camlight` does."""
    position, direction = fields["light_pos"][light], fields["light_dir"][light]
    body, target = model.light_bodyid[light], model.light_targetbodyid[light]
    mode = _MODE(model.light_mode[light])
    if mode in (_MODE.mjCAMLIGHT_TRACK, _MODE.mjCAMLIGHT_TRACKCOM):
        rest = mujoco.MjData(model)
        mujoco.mj_kinematics(model, rest)
        turn, is_com = rest.xmat[body].reshape(3, 3), mode == _MODE.mjCAMLIGHT_TRACKCOM
        offset = (model.light_poscom0 if is_com else model.light_pos0)[light]
        offset = offset + product(turn, position - model.light_pos[light])
        return fields["subtree_com" if is_com else "xpos"][body] + offset, product(turn, direction)
    if body:
        turn = fields["xmat"][body]
        position = fields["xpos"][body] + product(turn, position)
        direction = product(turn, direction)
    if mode != _MODE.mjCAMLIGHT_FIXED and target >= 0:
        aim = fields["xpos" if mode == _MODE.mjCAMLIGHT_TARGETBODY else "subtree_com"][target]
        direction = jnp.stack(unit(tuple(aim - position)))
    return position, direction
