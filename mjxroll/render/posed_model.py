"""`PosedModel`: a private copy of a model, posed from `qpos` and a scene, for either renderer."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import mujoco
import numpy as np

from mjxroll import overlay
from mjxroll.physics.field_values import UNIT_ROWS
from mjxroll.physics.geom_forms import FIELDS as FORMS
from mjxroll.physics.geom_forms import MESH, mesh_bounds
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.render.ghosts import Ghost, ghosts_in
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.view.camera import lights

OVERLAYS = "overlays"
GROUND = (int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD))
SHOWN = np.array([1, 1, 1, 0, 0, 0], np.uint8)
"""The geom groups that are drawn, as in MuJoCo's viewer."""

_MOCAP = ("mocap_pos", "mocap_quat")
_AIMED = {"cam_pos", "cam_quat", "light_pos", "light_dir", "body_pos", "body_quat", "qpos0"}
_SHAPES = {"geom_size", "geom_pos", "geom_quat"}
_ASSETS = ("mesh_", "hfield_", "tex_", "skin_")
_GEOM = mujoco.mjtGeom


class Pose(NamedTuple):
    """One env at one moment."""

    qpos: np.ndarray
    scene: Mapping[str, np.ndarray]


class PosedModel:
    """Kinematics only: nothing is simulated, and the caller's model is never written.

    Attributes:
        model, data: The copy, in the latest pose.
        unlit: The model has no light of its own, so it is given one.
        has_sky: The model has a skybox.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        by_reference = (model.tex_adr < 0).any()
        self.model = m = mujoco.mj_embedAssets(model) if by_reference else copy.copy(model)
        m.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        # Shortcuts that were compiled for the nominal frames and sizes.
        for flags in (m.body_sameframe, m.geom_sameframe, m.site_sameframe):
            flags[:] = 0
        self.unlit = not m.light_active.any()
        self.has_sky = bool((m.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX)).any())
        if self.unlit:
            m.vis.headlight.active = 1
            m.vis.headlight.ambient[:] = np.maximum(m.vis.headlight.ambient, lights.LEAST_HEADLIGHT)
        self.data = mujoco.MjData(m)
        self._nominal: dict[str, np.ndarray] = {}
        self._overlays = np.zeros((0, overlay.WIDTH))
        self._ghost_data: list[mujoco.MjData] = []
        self._capacity = m.ngeom + m.nsite + m.nflex + m.nskin + 40 * m.nwrap + 64
        self._scene = mujoco.MjvScene(m, self._capacity)

    def pose(self, qpos: np.ndarray, scene: Mapping[str, np.ndarray]) -> None:
        """Moves to one pose. What `scene` does not hold goes back to the model's value."""
        if not np.isfinite(qpos).all():
            raise InputError(
                "Cannot render a qpos that holds NaN or infinity. Leave that pose out."
            )
        self.data.qpos[:] = qpos
        rows = np.asarray(scene.get(OVERLAYS, ()), np.float64)
        if rows.size and rows.shape[-1] != overlay.WIDTH:
            raise InputError(f"scene['overlays'] has shape {rows.shape}. Give [n, 12] rows.")
        self._overlays = rows.reshape(-1, overlay.WIDTH)
        names = (scene.keys() | self._nominal.keys()) - {OVERLAYS}
        changed = {name for name in names if self._set(name, scene.get(name))}
        if names & {*FORMS}:
            self._check_forms()
        if changed & {*_SHAPES, *FORMS}:
            self._update_bounds()
        with quiet:
            if changed & _AIMED:
                self._update_offsets()
            mujoco.mj_fwdKinematics(self.model, self.data)

    def colours(self) -> np.ndarray:
        """`[ngeom, 4]`: each geom's own colour, or its material's if it has the default one."""
        m = self.model
        rgba = m.geom_rgba.copy()
        inherits = (m.geom_matid >= 0) & (rgba == (0.5, 0.5, 0.5, 1)).all(axis=1)
        rgba[inherits] = m.mat_rgba[m.geom_matid[inherits]]
        return rgba

    def visible_geoms(self) -> np.ndarray:
        """`[ngeom]`: the geoms that are drawn, less the ground."""
        m = self.model
        return ~np.isin(m.geom_type, GROUND) & (m.geom_group < 3) & (self.colours()[:, 3] > 0)

    def focus(self) -> np.ndarray:
        """The centre of mass of all that moves."""
        m = self.model
        mass = np.where(m.body_weldid > 0, m.body_mass, 0)
        return mass @ self.data.xipos / mass.sum() if mass.any() else m.stat.center.copy()

    def ghosts(self) -> list[Ghost]:
        """The posed copies of the model that the overlays hold. They last until the next call."""
        if not (self._overlays[:, overlay.KIND] == overlay.GHOST).any():
            return []
        return ghosts_in(
            self._overlays, self.model, self.data, self.visible_geoms(), self._ghost_data
        )

    def visuals(
        self,
        camera: mujoco.MjvCamera,
        *,
        geoms: bool,
        decor: bool,
        overlays: bool,
        contacts: bool = False,
    ) -> mujoco.MjvScene:
        """MuJoCo's list of what to draw. `decor` is sites and tendons. Ghosts need `geoms` too.

        `contacts` adds the points and forces in `data`, which the caller must have computed.
        """
        rows = self._overlays if overlays else self._overlays[:0]
        ghosts = self.ghosts() if overlays and geoms else []
        needed = self._capacity + len(rows) + sum(len(ghost.geoms) for ghost in ghosts)
        needed += 2 * self.data.ncon * contacts
        if self._scene.maxgeom < needed:
            self._scene = mujoco.MjvScene(self.model, needed)
        option = mujoco.MjvOption()
        option.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = 0  # sensors are not computed
        option.flags[mujoco.mjtVisFlag.mjVIS_CONTACTPOINT] = contacts
        option.flags[mujoco.mjtVisFlag.mjVIS_CONTACTFORCE] = contacts
        if not geoms:
            option.geomgroup[:] = 0
        if not decor:
            option.sitegroup[:] = option.tendongroup[:] = 0
        every = int(mujoco.mjtCatBit.mjCAT_ALL)
        with quiet:
            mujoco.mjv_updateScene(self.model, self.data, option, None, camera, every, self._scene)
        for row in rows:
            _add_overlay(self._scene, row)
        for ghost in ghosts:
            _add_ghost(self._scene, self.model, ghost)
        if self.unlit:
            _add_sun(self._scene)
        return self._scene

    def _set(self, name: str, value: np.ndarray | None) -> bool:
        field = getattr(self.data if name in _MOCAP else self.model, name, None)
        if not isinstance(field, np.ndarray):
            raise InputError(
                f"scene[{name!r}] is not a field of the model. "
                + suggest(name, [*_MOCAP, OVERLAYS, *dir(self.model)])
            )
        if name not in self._nominal:
            # A wrong id would crash MuJoCo, and OpenGL copies the assets only once.
            if (field.dtype.kind != "f" and name not in FORMS) or name.startswith(_ASSETS):
                raise InputError(
                    f"scene[{name!r}] cannot change from pose to pose, as it is part of the "
                    "model's structure or assets. Set it in the model."
                )
            self._nominal[name] = field.copy()
        value = self._nominal[name] if value is None else np.asarray(value, field.dtype)
        if value.shape != field.shape:
            raise InputError(
                f"scene[{name!r}] has shape {value.shape} for one pose, but the model's is "
                f"{field.shape}. Give the model that this scene came from."
            )
        if name in UNIT_ROWS:
            norms = np.linalg.norm(value, axis=-1, keepdims=True)
            value = np.divide(value, norms, out=self._nominal[name].copy(), where=norms > 0)
        changed = not np.array_equal(field, value)
        field[...] = value
        return changed

    def _check_forms(self) -> None:
        m, nominal = self.model, self._nominal
        types, assets = (nominal.get(name, getattr(m, name)) for name in FORMS[:2])
        is_new = (m.geom_type != types) | (m.geom_dataid != assets)
        is_mesh = (m.geom_type == MESH) & (m.geom_dataid >= 0) & (m.geom_dataid < m.nmesh)
        is_primitive = (m.geom_type > max(GROUND)) & (m.geom_type < MESH)
        has_material = (m.geom_matid >= -1) & (m.geom_matid < m.nmat)
        if not (has_material & (~is_new | is_mesh | is_primitive)).all():
            raise InputError(
                f"scene has a value of {listing(FORMS)} that this model lacks. Give the model "
                "that this scene came from."
            )

    def _update_bounds(self) -> None:
        """Rays are culled by these, so a grown geom would be cut to its old outline."""
        m = self.model
        m.body_bvhadr[:] = -1
        radius, half = m.geom_size[:, 0], m.geom_size[:, 1]
        boxes = {
            _GEOM.mjGEOM_SPHERE: np.stack([radius, radius, radius], axis=1),
            _GEOM.mjGEOM_CAPSULE: np.stack([radius, radius, radius + half], axis=1),
            _GEOM.mjGEOM_CYLINDER: np.stack([radius, radius, half], axis=1),
            _GEOM.mjGEOM_ELLIPSOID: m.geom_size,
            _GEOM.mjGEOM_BOX: m.geom_size,
        }
        for kind, box in boxes.items():
            chosen = m.geom_type == int(kind)
            m.geom_aabb[chosen, :3], m.geom_aabb[chosen, 3:] = 0, box[chosen]
            m.geom_rbound[chosen] = np.linalg.norm(box[chosen], axis=1)
        if "geom_dataid" in self._nominal:
            chosen = m.geom_type == MESH
            m.geom_aabb[chosen] = box = mesh_bounds(m)[m.geom_dataid[chosen]]
            m.geom_size[chosen] = np.abs(box[:, :3]) + box[:, 3:]
            m.geom_rbound[chosen] = np.linalg.norm(m.geom_size[chosen], axis=1)

    def _update_offsets(self) -> None:
        """Cameras and lights that track a body keep the offsets that they have at `qpos0`.

        `mj_setConst` would derive them too, but it turns the shortcuts for nominal frames back on.
        """
        m = self.model
        if not (m.cam_mode.any() or m.light_mode.any()):
            return
        modes, rest = (m.cam_mode.copy(), m.light_mode.copy()), mujoco.MjData(m)
        m.cam_mode[:] = m.light_mode[:] = mujoco.mjtCamLight.mjCAMLIGHT_FIXED
        mujoco.mj_fwdKinematics(m, rest)
        m.cam_mode[:], m.light_mode[:] = modes
        m.cam_mat0[:], m.light_dir0[:] = rest.cam_xmat, rest.light_xdir
        for kind, pos in (("cam", rest.cam_xpos), ("light", rest.light_xpos)):
            body, target = getattr(m, f"{kind}_bodyid"), getattr(m, f"{kind}_targetbodyid")
            centre = rest.subtree_com[np.where(target < 0, body, target)]
            getattr(m, f"{kind}_pos0")[:] = pos - rest.xpos[body]
            getattr(m, f"{kind}_poscom0")[:] = pos - centre


def add_shape(
    scene: mujoco.MjvScene, kind: int, size: np.ndarray, pos: np.ndarray, rgba: np.ndarray
) -> mujoco.MjvGeom:
    """Appends a shape that is only decoration."""
    shape = scene.geoms[scene.ngeom]
    mujoco.mjv_initGeom(shape, kind, size, pos, np.eye(3).ravel(), rgba.astype(np.float32))
    shape.category, shape.objtype, shape.objid = int(mujoco.mjtCatBit.mjCAT_DECOR), 0, -1
    shape.segid, shape.castshadow = -1, 0
    scene.ngeom += 1
    return shape


def _add_overlay(scene: mujoco.MjvScene, row: np.ndarray) -> None:
    pos, vector, radius = row[overlay.POS], row[overlay.VECTOR], row[overlay.RADIUS]
    if not np.isfinite(row).all() or radius <= 0:
        return
    size, rgba = np.full(3, radius), row[overlay.RGBA]
    if row[overlay.KIND] == overlay.SPHERE:
        add_shape(scene, _GEOM.mjGEOM_SPHERE, size, pos, rgba)
    elif row[overlay.KIND] == overlay.ARROW and np.linalg.norm(vector) > radius:
        arrow = add_shape(scene, _GEOM.mjGEOM_ARROW, size, pos, rgba)
        # MuJoCo draws an arrow half as long as its connector.
        mujoco.mjv_connector(arrow, _GEOM.mjGEOM_ARROW, radius, pos, pos + 2 * vector)


def _add_ghost(scene: mujoco.MjvScene, model: mujoco.MjModel, ghost: Ghost) -> None:
    for geom in ghost.geoms:
        kind, pos = int(model.geom_type[geom]), ghost.data.geom_xpos[geom]
        shape = add_shape(scene, kind, model.geom_size[geom], pos, ghost.rgba)
        shape.mat[:] = ghost.data.geom_xmat[geom].reshape(3, 3)
        if kind in (_GEOM.mjGEOM_MESH, _GEOM.mjGEOM_SDF):
            shape.dataid = 2 * model.geom_dataid[geom]  # the odd numbers are convex hulls


def _add_sun(scene: mujoco.MjvScene) -> None:
    sun = scene.lights[scene.nlight]
    sun.type, sun.headlight, sun.castshadow = int(mujoco.mjtLightType.mjLIGHT_DIRECTIONAL), 0, 1
    sun.dir[:], sun.ambient[:] = lights.SUN, 0
    sun.diffuse[:], sun.specular[:] = lights.SUN_DIFFUSE, lights.SUN_SPECULAR
    scene.nlight += 1
