"""Colours for the ray caster: the model's lights, materials, ground and sky, much as in OpenGL."""

import mujoco
import numpy as np
from PIL import Image

from mjxroll.render.posed_model import GROUND, SHOWN, PosedModel
from mjxroll.render.raycast.rays import DISTANT, Bundle, Hits, intersect
from mjxroll.view.camera.scenery import BACKDROP
from mjxroll.view.camera.textures import texture_image

_DIRECTIONAL = int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
_SKY_STEPS = 256
_LEAST_AMBIENT = 0.15  # stands in for the highlights that are not drawn
_CHEQUER = np.array([[255, 215], [215, 255]], np.uint8)[..., None].repeat(3, axis=-1)
_LEVELS = 10
_SIDE = 1 << (_LEVELS - 1)
_LEVEL_STARTS = np.cumsum([0, *((_SIDE >> level) ** 2 for level in range(_LEVELS))])


class Lighting:
    """One frame's lights, each as a direction. The first that may casts shadows."""

    def __init__(self, posed: PosedModel, scene: mujoco.MjvScene, shadows: bool) -> None:
        self._posed = posed
        lights, focus = scene.lights[: scene.nlight], posed.focus()
        towards = [-x.dir if x.type == _DIRECTIONAL else x.pos - focus for x in lights]
        vectors = np.reshape(towards, (-1, 3)).astype(np.float64)
        self._towards = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        self._diffuse = np.reshape([x.diffuse for x in lights], (-1, 3)).astype(np.float32)
        ambient = sum((x.ambient for x in lights), np.zeros(3))
        self._ambient = np.maximum(ambient, _LEAST_AMBIENT).astype(np.float32)

        casters = [i for i, light in enumerate(lights) if light.castshadow and not light.headlight]
        casters.sort(key=lambda i: lights[i].type != _DIRECTIONAL)
        visible = posed.visible_geoms()
        self._caster = casters[0] if shadows and casters and visible.any() else None
        if self._caster is not None:
            centres, radii = posed.data.geom_xpos[visible], posed.model.geom_rbound[visible]
            self._centre = (centres.min(axis=0) + centres.max(axis=0)) / 2
            self._radius = (np.linalg.norm(centres - self._centre, axis=1) + radii).max()

    def on(self, normal: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """`[n, 3]`: the light that falls on surfaces; with their `points`, less the shadows."""
        strength = (normal @ self._towards.T).astype(np.float32).clip(0)
        if points is not None and self._caster is not None:
            strength[self._shadowed(points, strength[:, self._caster] > 0), self._caster] = 0
        return strength @ self._diffuse + self._ambient

    def _shadowed(self, points: np.ndarray, lit: np.ndarray) -> np.ndarray:
        towards, offset = self._towards[self._caster], points - self._centre
        aside = np.einsum("ij,ij->i", offset, offset) - (offset @ towards) ** 2
        rays = np.flatnonzero(lit & (aside < self._radius**2))
        if not len(rays):
            return rays
        origin = self._centre + DISTANT * self._radius * towards
        hits = intersect(self._posed.model, self._posed.data, origin, points[rays] - origin, SHOWN)
        return rays[(hits.geom >= 0) & (hits.reach < 1 - 2e-3 / DISTANT)]


class Surfaces:
    """Each geom's colour. The ground has its texture, or a chequer; others a texture's mean.

    Attributes:
        translucent: The geoms that are seen through, each with its alpha.
    """

    def __init__(self, posed: PosedModel) -> None:
        self._posed = posed
        m = posed.model
        self._pyramids: dict[int, np.ndarray] = {}
        means = [
            texture_image(m, texture)[::3, ::3].mean(axis=(0, 1)) / 255 for texture in range(m.ntex)
        ]
        self._means = np.array([*means, np.ones(3)], np.float32)  # so that -1 is no texture
        self._sky = self._sky_by_height()
        self.refresh()

    def refresh(self) -> None:
        """Reads the colours of the model's current pose."""
        m = self._posed.model
        rgba = self._posed.colours()
        role = int(mujoco.mjtTextureRole.mjTEXROLE_RGB)
        self._texture = np.append(m.mat_texid[:, role], [-1])[m.geom_matid]
        colours = rgba[:, :3] * self._means[self._texture]
        self._colours = np.vstack([colours, np.zeros(3)]).astype(np.float32)
        self._grounds = np.flatnonzero(np.isin(m.geom_type, GROUND) & (m.geom_group < 3))
        clear = np.flatnonzero((rgba[:, 3] > 0) & (rgba[:, 3] < 1) & (m.geom_group < 3))
        self.translucent = [(int(geom), opacity(rgba[geom, 3])) for geom in clear]

    def shade(self, bundle: Bundle, hits: Hits, lighting: Lighting) -> np.ndarray:
        """`[n, 3]`: what each ray sees."""
        points = bundle.directions * hits.reach[:, None] + bundle.origin
        colour = self._colours.take(hits.geom, axis=0)
        for geom in self._grounds.tolist():
            rays = np.flatnonzero(hits.geom == geom)
            if len(rays):
                on_it = points.take(rays, axis=0)
                colour[rays] = self._pattern(geom, bundle, on_it, hits.reach[rays])
        colour *= lighting.on(hits.normal, points)
        rays = np.flatnonzero(hits.geom < 0)
        up = bundle.directions.take(rays, axis=0)
        height = up[:, 2] / np.sqrt(np.einsum("ij,ij->i", up, up))
        colour[rays] = self._sky.take(((height + 1) * (_SKY_STEPS / 2)).astype(int), 0, mode="clip")
        return colour

    def _pattern(
        self, geom: int, bundle: Bundle, points: np.ndarray, reach: np.ndarray
    ) -> np.ndarray:
        m, d = self._posed.model, self._posed.data
        texture, material, size = self._texture[geom], m.geom_matid[geom], m.geom_size[geom, :2]
        if texture >= 0 and m.tex_type[texture] == int(mujoco.mjtTexture.mjTEXTURE_2D):
            per_metre = np.where(m.mat_texrepeat[material] > 0, m.mat_texrepeat[material], 1) / 2
            if not m.mat_texuniform[material]:
                per_metre = per_metre / np.where(size > 0, size, 1)
            tint = self._colours[geom] / self._means[texture].clip(1e-6)
        else:
            # Without a pattern, a camera that follows the robot would show no motion.
            texture, tint = -1, self._colours[geom]
            per_metre = np.full(2, 2 / 2 ** np.round(np.log2(m.stat.extent)).clip(max=1))
        if texture not in self._pyramids:
            self._pyramids[texture] = _pyramid(
                _CHEQUER if texture < 0 else texture_image(m, texture)
            )
        frame, centre = d.geom_xmat[geom].reshape(3, 3), d.geom_xpos[geom]
        u, v = (
            ((points @ axis - centre @ axis - 0.5) * _SIDE).astype(np.int64) & (_SIDE - 1)
            for axis in (frame[:, 0] * per_metre[0], frame[:, 1] * -per_metre[1])
        )
        # Where a pixel spans many texels it gets their mean, or the distance would shimmer.
        above = max(abs((bundle.origin - centre) @ frame[:, 2]), 1e-6)
        slant = np.maximum(reach / above, 1)
        repeats = reach * (bundle.pixel_angle * per_metre.max())
        level = np.frexp(repeats * np.sqrt(slant) * _SIDE)[1].clip(0, _LEVELS - 1)
        index = _LEVEL_STARTS.take(level) + (v >> level) * (_SIDE >> level) + (u >> level)
        texels = self._pyramids[texture]
        contrast = (1.2 - 3 * repeats * slant).clip(0, 1).astype(np.float32)[:, None]
        return ((texels.take(index, axis=0) - texels[-1]) * contrast + texels[-1]) * tint

    def _sky_by_height(self) -> np.ndarray:
        """The sky's colour from straight down to straight up."""
        m = self._posed.model
        if not self._posed.has_sky:
            return np.tile(BACKDROP, (_SKY_STEPS, 1)).astype(np.float32)
        box = texture_image(
            m, int(np.argmax(m.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX)))
        )
        side = box.shape[1]
        columns = box[:, side // 2].reshape(-1, side, 3) / 255
        up, down, front = (columns[face % len(columns)] for face in (2, 3, 4))
        slope = np.linspace(-1, 1, side)
        heights = [-1, *(slope / np.hypot(1, slope)), 1]
        colours = np.vstack([down[side // 2], front[::-1], up[side // 2]])
        steps = np.linspace(-1, 1, _SKY_STEPS)
        return np.stack([np.interp(steps, heights, c) for c in colours.T], 1).astype(np.float32)


def opacity(alpha: float) -> float:
    """How much of what is behind a surface it hides. MuJoCo's OpenGL blends it twice."""
    return 1 - (1 - min(float(alpha), 1)) ** 2


def _pyramid(pixels: np.ndarray) -> np.ndarray:
    """The image at each size from `_SIDE` down to one texel, end to end."""
    image = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BOX)
    levels = [np.array(image.reduce(1 << level)).reshape(-1, 3) for level in range(_LEVELS)]
    return np.concatenate(levels) / np.float32(255)
