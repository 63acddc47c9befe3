"""Renders a `PosedModel` without OpenGL, by casting a ray per pixel with `mj_multiRay`."""

import dataclasses
import math
from collections.abc import Iterator

import mujoco
import numpy as np
from PIL import Image

from mjxroll.render.calibration import Calibration
from mjxroll.render.ghosts import Ghost
from mjxroll.render.posed_model import SHOWN, PosedModel
from mjxroll.render.quality import Quality
from mjxroll.render.raycast import decorations
from mjxroll.render.raycast.flexes import Triangles
from mjxroll.render.raycast.rays import Bundle, Hits, intersect
from mjxroll.render.raycast.shading import Lighting, Surfaces

_HIDDEN = 5
_LAYERS = 4  # surfaces that one ray may pass through
_BATCH = 1 << 15  # rays at a time, so that the work stays in the processor's cache


class RayCaster:
    """Geoms, flexes, skins, sites, tendons and overlays, with shadows and textured ground."""

    name = "rays"

    def __init__(self, posed: PosedModel, width: int, height: int, quality: Quality) -> None:
        self._posed, self._quality = posed, quality
        self._surfaces = Surfaces(posed)
        self._colour_size = math.ceil(width * quality.rays), math.ceil(height * quality.rays)

    def close(self) -> None:
        """There is nothing to free."""

    def rgb(self, camera: mujoco.MjvCamera, view: Calibration, overlays: bool) -> np.ndarray:
        """`[height, width, 3]` bytes."""
        posed = self._posed
        scene = posed.visuals(camera, geoms=False, decor=True, overlays=overlays)
        lighting = Lighting(posed, scene, shadows=self._quality.shadow_size != 0)
        self._surfaces.refresh()
        bands = Bundle.bands(view, *self._colour_size, posed.model.stat.extent)
        ghosts = posed.ghosts() if overlays else []
        pixels = np.concatenate([self._pixels(band, scene, lighting, ghosts) for band in bands])
        image = Image.fromarray(pixels.reshape(*self._colour_size[::-1], 3))
        return np.array(image.resize((view.width, view.height), Image.Resampling.BILINEAR))

    def depth(self, camera: mujoco.MjvCamera, view: Calibration) -> np.ndarray:
        """`[height, width]` metres."""
        metres = [hits.reach - band.setback for band, hits in self._first_hits(camera, view)]
        return np.concatenate(metres, dtype=np.float32).reshape(view.height, view.width)

    def segmentation(self, camera: mujoco.MjvCamera, view: Calibration) -> np.ndarray:
        """`[height, width]` ids of geoms, flexes and skins."""
        ids = [hits.geom for _, hits in self._first_hits(camera, view)]
        return np.concatenate(ids).reshape(view.height, view.width)

    def _first_hits(
        self, camera: mujoco.MjvCamera, view: Calibration
    ) -> Iterator[tuple[Bundle, Hits]]:
        posed, model = self._posed, self._posed.model
        for band in Bundle.bands(view, view.width, view.height, model.stat.extent):
            hits = self._trace(band, ())
            if model.nflex or model.nskin:
                scene = posed.visuals(camera, geoms=False, decor=False, overlays=False)
                rays, nearer = Triangles.of(model, scene).in_front(band, hits.reach)
                hits.geom[rays], hits.reach[rays] = nearer.geom, nearer.reach
            yield band, hits

    def _pixels(
        self, bundle: Bundle, scene: mujoco.MjvScene, lighting: Lighting, ghosts: list[Ghost]
    ) -> np.ndarray:
        count = len(bundle.directions)
        colour, reach = np.empty((count, 3), np.float32), np.empty(count)
        for start in range(0, count, _BATCH):
            part = slice(start, start + _BATCH)
            colour[part], reach[part] = self._paint(bundle.take(part), lighting, ())
        if (model := self._posed.model).nflex or model.nskin:
            triangles = Triangles.of(model, scene)
            rays, hits = triangles.in_front(bundle, reach)
            colour[rays] = triangles.colours[hits.geom] * lighting.on(hits.normal)
            reach[rays] = hits.reach
        for ghost in ghosts:
            decorations.draw_ghost(model, ghost, bundle, lighting, colour, reach)
        decorations.draw(scene, bundle, lighting, colour, reach)
        return (colour.clip(0, 1) * 255 + 0.5).astype(np.uint8)

    def _paint(
        self, bundle: Bundle, lighting: Lighting, hidden: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each ray's colour, and how far it is to the first opaque thing."""
        hits = self._trace(bundle, hidden)
        colour = self._surfaces.shade(bundle, hits, lighting)
        if len(hidden) < _LAYERS:
            for geom, alpha in self._surfaces.translucent:
                rays = np.flatnonzero(hits.geom == geom)
                if len(rays):
                    behind, reach = self._paint(bundle.take(rays), lighting, (*hidden, geom))
                    colour[rays] = alpha * colour[rays] + (1 - alpha) * behind
                    hits.reach[rays] = reach
        return colour, hits.reach

    def _trace(self, bundle: Bundle, hidden: tuple[int, ...]) -> Hits:
        """The first surface between the clipping planes that faces each ray."""
        model = self._posed.model
        groups = model.geom_group[list(hidden)]
        model.geom_group[list(hidden)] = _HIDDEN
        try:
            hits = intersect(model, self._posed.data, bundle.origin, bundle.directions, SHOWN)
        finally:
            model.geom_group[list(hidden)] = groups
        missed = (hits.geom < 0) | (hits.reach > bundle.far)
        hits.geom[missed], hits.reach[missed] = -1, bundle.far
        # As in OpenGL, a camera inside a geom, as on a wrist or a head, sees out of it. From
        # outside, a face that looks away is only a flaw in a mesh.
        backs = np.flatnonzero(np.einsum("ij,ij->i", hits.normal, bundle.directions) > 0)
        backs = backs[~missed[backs]]
        hits.normal[backs] *= -1
        away = np.linalg.norm(self._posed.data.geom_xpos - bundle.origin, axis=1)
        passed = ~missed & (hits.reach < bundle.near)
        passed[backs] |= (away < model.geom_rbound)[hits.geom[backs]]
        if len(hidden) < 2 * _LAYERS:
            for geom in np.unique(hits.geom[passed]):
                rays = np.flatnonzero(passed & (hits.geom == geom))
                behind = self._trace(bundle.take(rays), (*hidden, int(geom)))
                for field in dataclasses.fields(Hits):
                    getattr(hits, field.name)[rays] = getattr(behind, field.name)
        return hits
