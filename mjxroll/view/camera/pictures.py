"""Renders one picture of one env: in colour, as depths or as a segmentation."""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops.tiles import always_tiled
from mjxroll.scene.names import names_of
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.support.settings import count
from mjxroll.task.compiled import Compiled
from mjxroll.view.camera import visibility
from mjxroll.view.camera.lens import Frame, Lens
from mjxroll.view.camera.scenery import COLOUR_FIELDS, Scenery
from mjxroll.view.camera.shading import Shader
from mjxroll.view.camera.vectors import look_up, product, rows, split, stored
from mjxroll.view.world import World

Mode = Literal["rgb", "depth", "segmentation"]

MAX_SIDE = 2048

_LAYERS = 4  # surfaces that one ray may meet
# A CPU is fastest on what stays in its cache. On an accelerator, the limit bounds the memory.
_PIXELS_ON_A_CPU, _PIXELS_ON_AN_ACCELERATOR = 2**15, 2**22
_WORKING_BYTES = 256  # for each pixel of a tile
_BEYOND = 1 + 1e-5  # so that a ray does not meet one surface twice, after rounding
_TO_OPENCV = np.array([1.0, -1, -1])


class Shot(NamedTuple):
    """What is the same in every picture that a term takes."""

    camera: int
    width: int
    height: int
    in_colour: bool


_PREPARED: weakref.WeakKeyDictionary[Compiled, dict[Any, Any]] = weakref.WeakKeyDictionary()


def take(world: World, camera: str | int, width: int, height: int, mode: Mode) -> jax.Array:
    """Returns a picture. It renders only if the world has changed since the same shot."""
    if mode not in get_args(Mode):
        raise InputError(f"There is no mode {mode!r}. {suggest(mode, get_args(Mode))}")
    sides = count("width", width, 1, MAX_SIDE), count("height", height, 1, MAX_SIDE)
    shot = Shot(_camera_id(world, camera), *sides, mode == "rgb")
    world.note_picture(width * height)
    varies = any(name in world.setup.model_fields for name in COLOUR_FIELDS)
    scenery, render_env = _prepared(world.setup.compiled, shot, varies)
    fields = {name: world.read(name) for name in scenery.fields}
    sources = [world.active, *(x for k, x in fields.items() if k in world.model or k in world.data)]
    before, pictures = world.pictures.get(shot, ((), {}))
    if list(map(id, before)) != list(map(id, sources)):
        pictures = render_env(jnp.asarray(world.active), jax.lax.stop_gradient(fields))
        world.pictures[shot] = sources, pictures
    return pictures[mode]


def bytes_per_env(envs: int, pixels: int) -> int:
    """Returns an env's picture's size, with its share of the room that rendering a tile takes."""
    return pixels * (8 + _WORKING_BYTES * min(envs, _tile(pixels)) // envs)


def _tile(pixels: int) -> int:
    """Returns how many envs render at once."""
    at_once = _PIXELS_ON_A_CPU if jax.default_backend() == "cpu" else _PIXELS_ON_AN_ACCELERATOR
    return max(1, at_once // pixels)


def _camera_id(world: World, camera: str | int) -> int:
    model = world.setup.compiled.model
    known = [name or index for index, name in enumerate(names_of(model, "camera"))]
    if camera not in known and camera not in range(model.ncam):
        has = f"Use one of {listing(map(str, known))}, or add" if known else "Add"
        raise InputError(f"The model has no camera {camera!r}. {has} one with `add_cameras`.")
    index = known.index(camera) if isinstance(camera, str) else int(camera)
    is_fisheye = model.cam_projection[index] == int(mujoco.mjtProjection.mjPROJ_FISHEYE)
    written = (rows for (field, _), rows in world.writers.items() if field == "cam_distortion")
    if is_fisheye or model.cam_distortion[index].any() or any(index in rows for rows in written):
        raise InputError(
            f"The camera {camera!r} has a fisheye projection or lens distortion, which cannot be "
            "rendered. Make it a pinhole or an orthographic camera."
        )
    return index


def _prepared(compiled: Compiled, shot: Shot, varies: bool) -> tuple[Scenery, Callable[..., Any]]:
    """A step takes a shot in several places, which share its assets and its trace."""
    known, kind = _PREPARED.setdefault(compiled, {}), (shot.in_colour, varies)
    if kind not in known:
        known[kind] = Scenery(compiled.model, *kind, compiled.variant_fields)
    if (shot, varies) not in known:
        of_one_env = jax.jit(functools.partial(render, known[kind], shot))
        known[shot, varies] = always_tiled(of_one_env, _tile(shot.width * shot.height))
    return known[kind], known[shot, varies]


def render(scenery: Scenery, shot: Shot, fields: Mapping[str, Any]) -> dict[str, jax.Array]:
    """Returns "rgb" for a shot in colour, and otherwise "depth" and "segmentation"."""
    lens = Lens.of(scenery.model, fields, shot.camera, shot.width, shot.height)
    eye, axes = fields["cam_xpos"][shot.camera], fields["cam_xmat"][shot.camera] * _TO_OPENCV
    positions, turns = scenery.poses(fields)
    offsets = eye - positions
    frames = Frame(rows(product(axes.T, turns)), split(product(offsets[:, None], turns)[:, 0]))
    shown = scenery.shown(fields)
    shapes = stored(visibility.Shapes(frames, split(scenery.sizes(fields)), shown))
    nearest = functools.partial(visibility.nearest, scenery, lens, shapes)
    if not shot.in_colour:
        hits, ids = nearest(lens.near), np.append(scenery.ids, [-1]).astype(np.int32)
        return {"depth": hits.depth, "segmentation": look_up(ids, hits.shape)}
    shader = Shader(scenery, lens, shapes, fields, eye, axes)
    if scenery.is_translucent:
        colour = _blended(lens, nearest, shader)
    else:
        colour, _ = shader.colours(nearest(lens.near))
    red, green, blue = ((255 * x.clip(0, 1) + 0.5).astype(jnp.int32) for x in colour)
    packed = stored(red | green << 8 | blue << 16)[..., None]
    return {"rgb": (packed >> np.array([0, 8, 16], np.int32)).astype(jnp.uint8)}


def _blended(
    lens: Lens, nearest: Callable[..., visibility.Hits], shader: Shader
) -> tuple[Any, ...]:
    """Adds surface after surface, for as long as any pixel sees through those before."""

    def add_layer(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        layer, near, clear, total = carry
        hits = nearest(near)
        colour, alpha = shader.colours(hits)
        # MuJoCo's OpenGL renderer blends a surface twice.
        behind = jnp.where(layer < _LAYERS, clear * (1 - alpha.clip(0, 1)) ** 2, 0)
        total = tuple(a + (clear - behind) * b for a, b in zip(total, colour, strict=True))
        return layer + 1, hits.depth * _BEYOND, behind, total

    zeros = jnp.zeros((lens.height, lens.width))
    start = 1, zeros + lens.near, zeros + 1, (zeros,) * 3
    return jax.lax.while_loop(lambda carry: (carry[2] > 0).any(), add_layer, start)[3]
