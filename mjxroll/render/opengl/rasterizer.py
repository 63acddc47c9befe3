"""Renders a `PosedModel` with MuJoCo's OpenGL renderer."""

import atexit
import weakref
from typing import Any

import mujoco
import numpy as np

from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.render.calibration import Calibration
from mjxroll.render.opengl import context_pool, gl_context, meshes
from mjxroll.render.posed_model import GROUND, PosedModel, add_shape
from mjxroll.render.quality import Quality
from mjxroll.render.segmentation import segment_id
from mjxroll.support.errors import InputError
from mjxroll.view.camera.scenery import BACKDROP

_FLAG = mujoco.mjtRndFlag
_DIRECTIONAL = int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
_GLOW = 100  # the backdrop is all but black and glows, so that no light changes its colour


class Rasterizer:
    """Owns a context, which is current only during a call: other renderers are not disturbed."""

    name = "opengl"

    def __init__(self, posed: PosedModel, width: int, height: int, quality: Quality) -> None:
        context_class = gl_context.context_class()
        self._posed, self._quality = posed, quality
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        _configure(posed.model, width, height, quality)
        self._gl = context_pool.take(context_class)
        try:
            with self._gl.as_current(), quiet:
                self._context = mujoco.MjrContext(posed.model, mujoco.mjtFontScale.mjFONTSCALE_50)
                mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        except mujoco.FatalError as error:
            self._gl.free()
            raise InputError(
                f"OpenGL cannot render this model at {width}x{height} ({error}). Choose a smaller "
                "size, or renderer='rays'."
            ) from None
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        self._free = weakref.finalize(self, _free, self._gl, self._context)
        # Registered after the display's own exit handler, so that it runs while the display lives.
        atexit.register(self._free)

    def close(self) -> None:
        """Frees the textures and buffers, and gives up the context."""
        self._free()
        atexit.unregister(self._free)

    def rgb(self, camera: mujoco.MjvCamera, view: Calibration, overlays: bool) -> np.ndarray:
        """`[height, width, 3]` bytes."""
        posed, quality = self._posed, self._quality
        scene = posed.visuals(camera, geoms=True, decor=True, overlays=overlays)
        scene.flags[_FLAG.mjRND_SEGMENT] = scene.flags[_FLAG.mjRND_IDCOLOR] = 0
        scene.flags[_FLAG.mjRND_SHADOW] = quality.shadow_size != 0
        scene.flags[_FLAG.mjRND_REFLECTION] = quality.reflections
        self._place_shadows(scene)
        if not posed.has_sky:
            _add_backdrop(scene, view)
        return self._draw(scene, view, depth=False)

    def depth(self, camera: mujoco.MjvCamera, view: Calibration) -> np.ndarray:
        """`[height, width]` metres."""
        z = self._draw(self._flat(camera), view, depth=True).astype(np.float64)
        near, far = view.near, view.far
        # The buffer is 1 at the near plane and 0 at the far one.
        metres = far - z * (far - near) if view.orthographic else far / (1 + z * (far / near - 1))
        return metres.astype(np.float32)

    def segmentation(self, camera: mujoco.MjvCamera, view: Calibration) -> np.ndarray:
        """`[height, width]` ids of geoms, flexes and skins."""
        scene = self._flat(camera)
        colours = self._draw(scene, view, depth=False).astype(np.int32)
        ids = np.full(scene.ngeom + 2, -1, np.int32)
        for shape in scene.geoms[: scene.ngeom]:
            if shape.segid >= 0:
                ids[shape.segid + 1] = segment_id(self._posed.model, shape)
        return ids.take(colours @ np.array([1, 1 << 8, 1 << 16], np.int32), mode="clip")

    def _flat(self, camera: mujoco.MjvCamera) -> mujoco.MjvScene:
        scene = self._posed.visuals(camera, geoms=True, decor=False, overlays=False)
        scene.flags[_FLAG.mjRND_SEGMENT] = scene.flags[_FLAG.mjRND_IDCOLOR] = 1
        return scene

    def _draw(self, scene: mujoco.MjvScene, view: Calibration, depth: bool) -> np.ndarray:
        size = view.height, view.width
        image = np.empty(size, np.float32) if depth else np.empty((*size, 3), np.uint8)
        buffers = (None, image) if depth else (image, None)
        with self._gl.as_current():
            mujoco.mjr_render(self._viewport, scene, self._context)
            mujoco.mjr_readPixels(*buffers, self._viewport, self._context)
        return np.ascontiguousarray(image[::-1])

    def _place_shadows(self, scene: mujoco.MjvScene) -> None:
        """A sun's shadow map covers a patch around its position, which a robot would walk off."""
        casters = [light for light in scene.lights[: scene.nlight] if light.castshadow]
        casters.sort(key=lambda light: light.type != _DIRECTIONAL)
        limit, extent = self._quality.shadow_lights, self._posed.model.stat.extent
        for rank, light in enumerate(casters):
            if limit is not None and rank >= limit:
                light.castshadow = 0
            elif light.type == _DIRECTIONAL:
                focus = self._posed.focus()
                light.pos[:] = focus - light.dir * max(2 * extent, (focus - light.pos) @ light.dir)


def _configure(model: mujoco.MjModel, width: int, height: int, quality: Quality) -> None:
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    settings = model.vis.quality
    if quality.samples is not None:
        settings.offsamples = quality.samples
    if quality.shadow_size is not None:
        settings.shadowsize = min(settings.shadowsize, quality.shadow_size)
    if quality.slices is not None:
        settings.numslices = min(settings.numslices, quality.slices)
        settings.numstacks = min(settings.numstacks, quality.slices // 2)
        settings.numquads = 1
    if quality.triangles is not None:
        meshes.simplify(model, quality.triangles)
    # The ground is many triangles, and its shadow on itself is mostly speckle.
    model.geom_castshadow[np.isin(model.geom_type, GROUND)] = 0


def _add_backdrop(scene: mujoco.MjvScene, view: Calibration) -> None:
    pose, far = view.camera_to_world, view.far
    span = max(view.width, view.height) / view.intrinsics.diagonal()[:2].min()
    size = np.array([span, span, 0]) * (1 if view.orthographic else far) + 0.001 * far
    pos = pose[:3, 3] + 0.98 * far * pose[:3, 2]
    wall = add_shape(scene, mujoco.mjtGeom.mjGEOM_BOX, size, pos, np.append(BACKDROP / _GLOW, 1))
    wall.mat[:] = pose[:3, :3]
    wall.emission, wall.specular = _GLOW, 0


def _free(gl: Any, context: Any) -> None:
    with gl.as_current():
        context.free()
    context_pool.give_back(gl)
