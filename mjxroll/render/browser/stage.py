"""`Stage`: keeps a viser scene in step with a `PosedModel`.

It draws MuJoCo's own list of shapes, as both video renderers do. mjviser's scene would bake each
geom's size, colour and mesh, which here differ between envs, episodes and steps. No name from the
model reaches the page.
"""

import collections
import itertools
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import viser
from scipy.spatial.transform import Rotation

from mjxroll.render import cameras
from mjxroll.render.browser import shapes
from mjxroll.render.browser.shapes import Form, Instance, Shapes, as_bytes
from mjxroll.render.cameras import Camera
from mjxroll.render.posed_model import GROUND, PosedModel
from mjxroll.render.quality import Quality
from mjxroll.render.raycast.flexes import Triangles

_MAX_SPARE = 128


class Stage:
    """One env in a viser scene.

    A page's camera belongs to its user. So to follow a body, the world moves the other way. Only
    the ground moves with a parent frame: viser shows a frame's move sooner than a mesh's new poses,
    so a robot inside one would shake.

    Args:
        on_mesh: Called with each new handle that is not the ground.

    Attributes:
        follows: Whether the view follows the camera's tracked body.
        offset: `[3]`, a point's position in the page minus its position in the model's world.
    """

    def __init__(
        self,
        server: viser.ViserServer,
        posed: PosedModel,
        quality: Quality,
        on_mesh: Callable[[Any], None] = lambda handle: None,
    ) -> None:
        self._server, self._posed, self._on_mesh = server, posed, on_mesh
        self._shapes = Shapes(posed.model, quality)
        self._world = server.scene.add_frame("/world", show_axes=False)
        self._ground = server.scene.add_frame("/ground", show_axes=False)
        self._numbers = itertools.count()
        self._handles: dict[Form, Any] = {}
        self._sent: dict[Form, dict[str, np.ndarray]] = {}
        self._shown: set[Form] = set()
        self._camera: int | Camera = Camera()
        self.follows, self.offset = False, np.zeros(3)
        server.scene.configure_default_lights(cast_shadow=quality.shadow_size != 0)

    def look_through(self, camera: int | Camera) -> None:
        """Sets the view that a page opens with, for the current pose and a fitted camera."""
        posed, view = self._posed, self._server.initial_camera
        aimed = cameras.aim(posed, camera)
        eye = mujoco.mjv_camera2GLCamera(posed.model, posed.data, aimed)
        if isinstance(camera, Camera):
            distance, fovy = aimed.distance, camera.fovy
        else:
            distance = max(float((posed.focus() - eye.pos) @ eye.forward), eye.frustum_near)
            fovy = 45 if eye.orthographic else posed.model.cam_fovy[camera]
        self._camera, self.offset = camera, -(eye.pos + distance * eye.forward).astype(float)
        self.follows = isinstance(camera, Camera) and camera.track is not None
        # A little of the camera's own up, so that a view straight down has a heading.
        view.position = -distance * (eye.forward + 1e-3 * eye.up)
        view.look_at, view.fov = np.zeros(3), float(np.radians(fovy))

    def draw(self, *, overlays: bool = True, contacts: bool = False) -> None:
        """Sends what has changed since the last call. `contacts` must have been computed."""
        posed, groups = self._posed, collections.defaultdict(list)
        aimed = cameras.aim(posed, self._camera)
        if self.follows:
            self.offset = -aimed.lookat
        scene = posed.visuals(aimed, geoms=True, decor=True, overlays=overlays, contacts=contacts)
        focus, shown = posed.focus(), set()
        with self._server.atomic():
            self._ground.position = self.offset
            for shape in scene.geoms[: scene.ngeom]:
                if not shape.rgba[3] > 0:
                    continue
                if int(shape.type) == shapes.PLANE:
                    shown.add(self._draw_plane(shape))
                for form, instance in self._shapes.instances(shape, focus):
                    groups[form].append(instance)
            self._draw_instances(groups)
            if posed.model.nflex or posed.model.nskin:
                shown |= self._draw_surfaces(Triangles.of(posed.model, scene))
            self._show_only(shown | groups.keys())

    def _draw_instances(self, groups: dict[Form, list[Instance]]) -> None:
        if not groups:
            return
        every = itertools.chain.from_iterable(groups.values())
        pos, mat, scale, rgba = (np.array(x, np.float32) for x in zip(*every, strict=True))
        colours = as_bytes(rgba[:, :3].clip(0) ** 2.2)  # viser takes these as linear, not sRGB
        moved, quat, stop = pos + self.offset.astype(np.float32), _quaternions(mat), 0
        for form, instances in groups.items():
            own = slice(stop, stop := stop + len(instances))
            props = {
                "batched_positions": pos[own] if form.kind == shapes.HFIELD else moved[own],
                "batched_wxyzs": quat[own],
                "batched_scales": scale[own],
            }
            if form.tint is None:
                props["batched_colors"] = colours[own]
            if form.translucent:
                props["batched_opacities"] = rgba[own, 3]
            if form not in self._handles:
                self._handles[form] = self._add(form, props)
            # viser also skips what is unchanged, but takes much longer to find that out.
            for name, old in self._sent.get(form, {}).items():
                if old.tobytes() != props[name].tobytes():
                    setattr(self._handles[form], name, props[name])
            self._sent[form] = props

    def _add(self, form: Form, props: dict[str, Any]) -> Any:
        scene, name, mesh = self._server.scene, self._name(form), self._shapes.mesh(form)
        props = {key: value.copy() for key, value in props.items()}  # viser writes into them
        props |= {"lod": "off", "cast_shadow": not form.translucent and form.kind != shapes.HFIELD}
        if form.tint is None:
            flat = form.kind in (shapes.MESH, shapes.BOX)
            handle: Any = scene.add_batched_meshes_simple(
                name, mesh.vertices, mesh.faces, flat_shading=flat, **props
            )
        else:
            handle = scene.add_batched_meshes_trimesh(name, mesh, **props)
        if form.kind != shapes.HFIELD:
            self._on_mesh(handle)
        return handle

    def _draw_plane(self, shape: mujoco.MjvGeom) -> Form:
        rgba, data = self._shapes.colour(shape), self._posed.data
        form = Form(shapes.PLANE, shape.objid, tint=tuple(rgba.tolist()))
        if form not in self._handles:
            half_x, half_y, _ = self._posed.model.geom_size[shape.objid].tolist()
            lines = as_bytes(rgba[:3] + (0.2 if rgba[:3].mean() < 0.5 else -0.2))
            self._handles[form] = self._server.scene.add_grid(
                self._name(form),
                2 * half_x or 10.0,
                2 * half_y or 10.0,
                infinite_grid=not (half_x and half_y),
                plane_color=as_bytes(rgba[:3]),
                plane_opacity=float(rgba[3]),
                cell_color=lines,
                section_color=lines,
                shadow_opacity=0.3,
            )
        # The shape's own position moves with the camera, if the plane is infinite.
        self._handles[form].position = data.geom_xpos[shape.objid].copy()
        self._handles[form].wxyz = _quaternions(shape.mat)
        return form

    def _draw_surfaces(self, triangles: Triangles) -> set[Form]:
        """Draws the flexes and skins, whose vertices are sent anew for each pose."""
        shown = set()
        for number in np.unique(triangles.ids).tolist():
            corners = triangles.corners[triangles.ids == number] + self.offset
            vertices = corners.reshape(-1, 3).astype(np.float32)
            faces = np.arange(len(vertices), dtype=np.uint32).reshape(-1, 3)
            colour = tuple(as_bytes(triangles.colours[number]).tolist())
            shown.add(form := Form(int(mujoco.mjtGeom.mjGEOM_FLEX), number))
            if form not in self._handles:
                self._handles[form] = self._server.scene.add_mesh_simple(
                    self._name(form), vertices, faces, color=colour, side="double"
                )
            handle = self._handles[form]
            handle.vertices, handle.faces, handle.color = vertices, faces, colour
        return shown

    def _name(self, form: Form) -> str:
        parent = self._ground if form.kind in GROUND else self._world
        return f"{parent.name}/{next(self._numbers)}"

    def _show_only(self, shown: set[Form]) -> None:
        for form in shown ^ self._shown:
            self._handles[form].visible = form in shown
        self._shown = shown
        # A mesh that holds its own colour is new for each random colour, so the oldest must go.
        spare = [form for form in self._handles if form.tint is not None and form not in shown]
        for form in spare[:-_MAX_SPARE]:
            self._handles.pop(form).remove()
            self._sent.pop(form, None)


def _quaternions(matrices: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(matrices).as_quat(scalar_first=True).astype(np.float32)
