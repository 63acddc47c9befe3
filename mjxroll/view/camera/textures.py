"""`Atlas`: a scene's textures in one array, each at every size, so that far ones do not flicker."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from PIL import Image

from mjxroll.view.camera.vectors import Vector, look_up, stored

SIDE = 256
"""Every texture, and every face of a cube or a skybox, is resampled to this many texels a side."""

_LEVELS = SIDE.bit_length()
_TEXELS = (4**_LEVELS - 1) // 3  # of a face at all its sizes, from one texel up
_SRGB = np.arange(256) / 255
_LINEAR = np.where(_SRGB < 0.04045, _SRGB / 12.92, ((_SRGB + 0.055) / 1.055) ** 2.4)
_LINEAR = np.round(255 * _LINEAR).astype(np.uint8)


class Atlas:
    """Faces of textures, of which the first is white.

    Attributes:
        first_face: Texture's id -> its first face. -1, for no texture, has the white one.
    """

    def __init__(self, model: mujoco.MjModel, textures: Iterable[int]) -> None:
        if (model.tex_adr < 0).any():
            model = mujoco.mj_embedAssets(model)
        faces, self.first_face = [np.full((1, 1, 3), 255, np.uint8)], {-1: 0}
        for texture in sorted({*textures} - {-1}):
            self.first_face[texture], image = len(faces), texture_image(model, texture)
            if model.tex_type[texture] == int(mujoco.mjtTexture.mjTEXTURE_2D):
                faces.append(image)
            else:
                faces += [image] * 6 if len(image) == image.shape[1] else np.split(image, 6)
        channels = np.concatenate([level for face in faces for level in _levels(face)])
        self._texels = np.int32(channels @ np.array([1, 1 << 8, 1 << 16]))

    def sample(self, face: jax.Array, uv: Vector, span: jax.Array) -> Vector:
        """Returns red, green and blue from 0 to 1, where a pixel covers `span` of a face's side."""
        # A float's exponent is its logarithm, rounded down.
        exponent = jax.lax.bitcast_convert_type(span.astype(jnp.float32), jnp.int32) >> 23
        level = jnp.clip(127 - exponent, 0, _LEVELS - 1)
        side = 1 << level
        column, row = (jnp.floor(x * side).astype(jnp.int32) & (side - 1) for x in uv)
        smaller = ((1 << 2 * level) - 1) & 0x55555555
        index = stored(face * _TEXELS + smaller + row * side + column)
        texel = stored(look_up(self._texels, index))
        return tuple((texel >> shift & 255) * (1 / 255) for shift in (0, 8, 16))


def on_cube(direction: Vector) -> tuple[Any, Vector]:
    """Returns the face of a cube map that a direction points at, and (u, v), as OpenGL has them."""
    x, y, z = direction
    on_x = (abs(x) >= abs(y)) & (abs(x) >= abs(z))
    on_y = ~on_x & (abs(y) >= abs(z))
    major = jnp.where(on_x, x, jnp.where(on_y, y, z))
    u = jnp.where(on_x, -z, x) / jnp.where(on_y, abs(major), major)
    v = jnp.where(on_y, z, -y) / jnp.where(on_y, major, abs(major))
    face = jnp.where(on_x, 0, jnp.where(on_y, 2, 4)) + (major < 0)
    return face, tuple(jnp.clip((1 + each) / 2, 0, 1 - 1e-6) for each in (u, v))


def texture_image(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """Returns a texture's `[height, width, 3]` bytes, in the colours that OpenGL shows."""
    shape = model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture]
    pixels = model.tex_data[model.tex_adr[texture] :][: np.prod(shape)].reshape(shape)
    pixels = pixels[..., :3] if shape[2] >= 3 else pixels[..., [0, 0, 0]]
    is_srgb = model.tex_colorspace[texture] == int(mujoco.mjtColorSpace.mjCOLORSPACE_SRGB)
    if is_srgb and model.tex_type[texture] == int(mujoco.mjtTexture.mjTEXTURE_2D):
        return _LINEAR[pixels]
    return pixels


def _levels(face: np.ndarray) -> list[np.ndarray]:
    image = Image.fromarray(face).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return [np.array(image.reduce(SIDE >> level)).reshape(-1, 3) for level in range(_LEVELS)]
