"""`Ground`: the terrain of a compiled model, with its heights as MuJoCo collides with them."""

import dataclasses
import json
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rotations
from mjxroll.ops.height_fields import HeightField
from mjxroll.scene.terrain.footprints import footprints
from mjxroll.support.errors import InputError
from mjxroll.support.files import check_format

_VERSION = 1
FLOOR = "floor"
NAME = "mjxroll/terrain"
"""The name of the height field, and of the model's text that holds its layout."""
CURRICULUM = "terrain"
"""The name of the curriculum, if a task has it, whose value is the level to start on."""


@dataclasses.dataclass(frozen=True)
class TerrainLayout:
    """Which patch is where. A model carries this as text, so a saved spec keeps its terrain.

    Attributes:
        base: The height of the floor that the terrain replaced, which is that of its flat parts.
    """

    kinds: tuple[str, ...]
    shares: tuple[float, ...]
    levels: int
    patch_size: float
    cell_size: float
    base: float = 0.0
    version: int = _VERSION

    def to_text(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_text(cls, text: bytes) -> "TerrainLayout":
        fields = json.loads(text)
        check_format("The model has a terrain", fields["version"], _VERSION)
        return cls(**fields)


class Ground:
    """The terrain of an env, as `env.terrain`.

    Attributes:
        kinds: The names of the kinds, in the order of their indices.
        levels: The number of levels.
        patch_size: The side of a patch, in m.
        size: `[2]`, the extent of the whole map along x and y, in m. Its centre is at `(0, 0)`.
        origins: `[kind, level, 3]`, the point on the ground at the centre of each patch, in m.
    """

    def __init__(self, _model: mujoco.MjModel, _layout: TerrainLayout, _qpos: np.ndarray) -> None:
        geom, field = _model.geom(FLOOR), _model.hfield(NAME)
        if geom.bodyid[0] or geom.pos[:2].any() or geom.quat[0] != 1:
            raise InputError(
                f"The terrain's geom {FLOOR!r} has been moved or turned. Leave it in the world "
                "body, at the origin and outside any frame."
            )
        self._layout, self._geom = _layout, geom.id
        self._field = HeightField(field.data * field.size[2], _layout.cell_size)
        self._lowest = float(geom.pos[2])
        self._footprints = footprints(_model, _qpos, _layout.cell_size)
        self.kinds, self.levels = tuple(_layout.kinds), _layout.levels
        self.patch_size, self.size = _layout.patch_size, 2 * field.size[:2]
        x, y = (np.arange(n) - (n - 1) / 2 for n in (self.levels, len(self.kinds)))
        centres = np.stack(np.meshgrid(x, y), axis=-1) * self.patch_size
        self.origins = np.dstack([centres, self._lowest + self._field.at(centres, np)])

    @classmethod
    def _of(cls, model: mujoco.MjModel, qpos: np.ndarray) -> "Ground | None":
        """Returns the terrain that a `Scene` put into `model`, whose start pose is `qpos`."""
        if (text := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, NAME)) < 0:
            return None
        stored = model.text_data[model.text_adr[text] :][: model.text_size[text] - 1]
        return cls(model, TerrainLayout.from_text(stored), qpos)

    def height(self, xy: Any) -> jax.Array:
        """Returns the `[...]` heights of the ground at `[..., 2]` world positions, in m.

        They follow the height field's triangles. Beyond the map, they are those of its edge.
        """
        return self._lowest + self._field.at(as_positions(xy))

    def _support(self, body: int, xpos: jax.Array, xquat: jax.Array) -> jax.Array:
        """Returns how far above a flat floor a free body must be raised, to clear this ground."""
        points = self._footprints[body]
        offsets = rotations.to_world(rotations.yaw_only(xquat), points * np.array([1.0, 1, 0]))
        return jnp.max(self.height(xpos[:2] + offsets[:, :2]) - points[:, 2]) - self._layout.base

    def __repr__(self) -> str:
        return (
            f"Ground(kinds={list(self.kinds)}, levels={self.levels}, "
            f"size={self.size[0]:g} x {self.size[1]:g} m)"
        )


def as_positions(xy: Any) -> jax.Array:
    """Returns `xy` as an array, after checking that it holds `[..., 2]` positions."""
    xy = jnp.asarray(xy, float)
    if xy.shape[-1:] != (2,):
        raise InputError(f"xy has shape {xy.shape}. Give [..., 2] positions, such as xpos[:, :2].")
    return xy
