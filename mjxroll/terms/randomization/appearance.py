"""These events randomise what pictures show: a camera term's, and the `Renderer`'s too.

Each sample is uniform and is applied to the nominal value. A property with no bounds is unchanged.
For the colours of single geoms, see `randomize_color`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rng, rotations
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError, listing
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Bounds
from mjxroll.terms.helpers.sampling import sample
from mjxroll.terms.randomization.checks import check_bounds
from mjxroll.view.selections import Selection
from mjxroll.view.view import View

_AIMED = [
    int(mujoco.mjtCamLight.mjCAMLIGHT_TARGETBODY),
    int(mujoco.mjtCamLight.mjCAMLIGHT_TARGETBODYCOM),
]
_FOV_LIMITS = (0.01, 179.0)  # degrees


def _check_camera(s: View, fovy: Any = None, **arguments: Any) -> None:
    check_bounds(s, fovy=fovy, **arguments)
    if isinstance(fovy, tuple) and isinstance(fovy[0], float | int) and fovy[0] <= 0:
        raise InputError(f"fovy is {list(fovy)}. Give factors above 0, such as [0.9, 1.1].")


@term(when="reset", check=_check_camera)
def randomize_camera(
    s: View,
    cameras: Pattern,
    *,
    pos: Bounds | None = None,
    euler: Bounds | None = None,
    fovy: Bounds | None = None,
) -> Patch:
    """Randomises the poses and the fields of view of cameras, to model calibration error.

    Args:
        cameras: The cameras to change.
        pos: Bounds on an offset along the axes of the camera's body, in m.
        euler: Bounds on rotations about the camera's own x (right), y (up) and z axes, in rad.
        fovy: Bounds on a factor on the vertical field of view. A camera with a `sensorsize` gets
            the focal lengths that have that effect.
    """
    chosen = s.select("camera", cameras)
    sampled, new = _samples(s, chosen, pos=(pos, 3), euler=(euler, 3), fovy=(fovy, 1)), {}
    if pos is not None:
        new["pos"] = chosen.nominal("pos") + sampled["pos"]
    if euler is not None:
        _refuse_aimed(chosen, "euler")
        new["quat"] = rotations.multiply(
            chosen.nominal("quat"), rotations.from_euler(sampled["euler"])
        )
    if fovy is not None:
        model, nominal = s.mj_model, chosen.nominal("fovy")
        is_flat = chosen.projection == int(mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC)
        scaled = nominal * sampled["fovy"][:, 0]
        new["fovy"] = jnp.where(is_flat, scaled, scaled.clip(*_FOV_LIMITS))
        if model.cam_sensorsize[chosen.ids].any():
            zoom = jnp.tan(jnp.radians(nominal) / 2) / jnp.tan(jnp.radians(new["fovy"]) / 2)
            new["intrinsic"] = chosen.nominal("intrinsic").at[:, :2].multiply(zoom[:, None])
    return chosen.set(**new)


@term(when="reset", check=check_bounds)
def randomize_light(
    s: View,
    lights: Pattern = ".*",
    *,
    pos: Bounds | None = None,
    direction: Bounds | None = None,
    brightness: Bounds | None = None,
    tint: Bounds | None = None,
    ambient: Bounds | None = None,
) -> Patch:
    """Randomises the poses and the colours of lights. The model's headlight does not change.

    Args:
        lights: The lights to change.
        pos: Bounds on an offset along the axes of the light's body, in m.
        direction: Bounds on an offset to the light's unit direction, which is then normalised.
        brightness: Bounds on one factor on the diffuse and the specular colour.
        tint: Bounds on a further factor on each of their red, green and blue.
        ambient: Bounds on the new ambient light, which is grey, from 0 to 1.
    """
    chosen = s.select("light", lights)
    poses = {"pos": (pos, 3), "direction": (direction, 3)}
    colours = {"brightness": (brightness, 1), "tint": (tint, 3), "ambient": (ambient, 1)}
    sampled, new = _samples(s, chosen, **poses, **colours), {}
    if pos is not None:
        new["pos"] = chosen.nominal("pos") + sampled["pos"]
    if direction is not None:
        _refuse_aimed(chosen, "direction")
        new["dir"] = chosen.nominal("dir") + sampled["direction"]
    if brightness is not None or tint is not None:
        factor = sampled.get("brightness", 1) * sampled.get("tint", 1)
        new |= {name: chosen.nominal(name) * factor for name in ("diffuse", "specular")}
    if ambient is not None:
        new["ambient"] = sampled["ambient"]
    return chosen.set(**new)


@term(when="reset", check=check_bounds)
def randomize_material(
    s: View,
    materials: Pattern = ".*",
    *,
    rgb: Bounds | None = None,
    specular: Bounds | None = None,
    shininess: Bounds | None = None,
    emission: Bounds | None = None,
) -> Patch:
    """Randomises materials, and so every geom that has one. A texture stays, and is tinted.

    Args:
        materials: The materials to change.
        rgb: Bounds on the new red, green and blue, from 0 to 1. A geom's own `rgba` overrides them.
        specular, shininess, emission: Bounds on the new value of that property, from 0 to 1.
    """
    chosen = s.select("material", materials)
    others = {"specular": (specular, 1), "shininess": (shininess, 1), "emission": (emission, 1)}
    sampled = _samples(s, chosen, rgb=(rgb, 3), **others)
    new = {name: sampled[name][:, 0] for name in others if name in sampled}
    if rgb is not None:
        new["rgba"] = jnp.asarray(chosen.rgba).at[:, :3].set(sampled["rgb"])
    return chosen.set(**new)


def _samples(s: View, chosen: Selection, **given: tuple[Any, int]) -> dict[str, jax.Array]:
    """Returns `[element, width]` samples for each of the (bounds, width) that has bounds."""
    keys = rng.split(s.key, len(given))
    sampled = {
        name: sample(key, bounds, (len(chosen), width))
        for key, (name, (bounds, width)) in zip(keys, given.items(), strict=True)
        if bounds is not None
    }
    if not sampled:
        raise InputError(f"The term has nothing to change. Give bounds for {' or '.join(given)}.")
    return sampled


def _refuse_aimed(chosen: Selection, argument: str) -> None:
    if (is_aimed := np.isin(chosen.mode, _AIMED)).any():
        raise InputError(
            f"{argument} cannot turn the {chosen.kind} "
            f"{listing(np.array(chosen.names)[is_aimed].tolist())}, which always points at its "
            f"target. Leave {argument} out."
        )
