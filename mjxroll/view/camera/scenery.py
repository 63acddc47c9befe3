"""`Scenery`: the shapes that a model's cameras draw, and the assets that all envs share."""

from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics import geom_forms
from mjxroll.physics.unsupported import named
from mjxroll.support.errors import InputError
from mjxroll.view.camera import lights
from mjxroll.view.camera.height_fields import HeightPyramid
from mjxroll.view.camera.meshes import Meshes
from mjxroll.view.camera.primitives import (
    ELLIPSOID,
    EXTENTS,
    HFIELD,
    MESH,
    SPHERE,
)
from mjxroll.view.camera.textures import Atlas
from mjxroll.view.camera.vectors import product

GROUPS = 3
"""The groups below this are drawn, as in MuJoCo's viewer."""
BACKDROP = np.array([0.80, 0.84, 0.90])
"""Behind a model that has no sky, where black would hide a dark robot."""
COLOUR_FIELDS = ("geom_rgba", "site_rgba", "mat_rgba")

_DEFAULT_COLOUR = np.array([0.5, 0.5, 0.5, 1])
_DEFAULT_MATERIAL = {"emission": 0.0, "specular": 0.5, "shininess": 0.5, "texrepeat": 1.0}
_SAME_AS = {SPHERE: ELLIPSOID, int(mujoco.mjtGeom.mjGEOM_SDF): MESH}


class Scenery:
    """The geoms that are drawn, and in colour the sites too. Together they are the "shapes".

    Args:
        in_colour: Whether the pictures are in colour.
        varies: Whether envs have their own colours, and so may show what the model hides.
        variants: The fields in which variants differ. A geom is one shape for each of its forms.

    Attributes:
        ids: `[shape]`, each geom's id, and for each site `ngeom` plus its id.
        kinds, materials, textures: `[shape]`, the types, and the ids of materials and textures.
        fields: The data and model fields that a picture is made from.
        sky: The id of the skybox's texture, or -1.
        is_translucent: Whether a ray may have to pass through a shape.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        in_colour: bool,
        varies: bool,
        variants: Mapping[str, np.ndarray],
    ) -> None:
        _refuse_what_is_not_drawn(model, in_colour)
        self.model = model
        has_sites = in_colour and bool((model.site_group < GROUPS).any())
        self._owners = ("geom", "site") if has_sites else ("geom",)
        of_sites = model.site_type, model.site_dataid, model.site_matid
        sites = np.column_stack([model.ngeom + np.arange(model.nsite), *of_sites])
        forms = np.vstack([geom_forms.forms(model, variants), sites[: has_sites * model.nsite]])
        forms = forms[self._joined(_Nominal(model), "group")[forms[:, 0]] < GROUPS]
        self.ids, self.materials = forms[:, 0], forms[:, 3]
        alpha = self.colours(_Nominal(model), np)[:, 3]
        self.is_translucent = in_colour and (varies or bool(((alpha > 0) & (alpha < 1)).any()))
        self.ids, types, assets, self.materials = forms[(alpha > 0) | varies].T
        own = zip(geom_forms.FIELDS, (types, assets, self.materials), strict=True)
        self._forms = {name: column for name, column in own if name in variants}
        if not self.ids.size:
            raise InputError(
                f"A camera would see nothing. Give the model a geom in a group below {GROUPS}."
            )

        self.kinds = np.array([_SAME_AS.get(kind, kind) for kind in types.tolist()], np.int32)
        extents = [EXTENTS.get(kind, (0, 1, 2)) for kind in types.tolist()]
        self._extents = np.arange(len(types))[:, None], np.array(extents, int).reshape(-1, 3)
        role = int(mujoco.mjtTextureRole.mjTEXROLE_RGB)
        self.textures = np.append(model.mat_texid[:, role], [-1])[self.materials]
        skies = np.flatnonzero(model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
        self.sky = int(skies[0]) if skies.size else -1
        self.atlas = Atlas(model, [*self.textures.tolist(), self.sky] if in_colour else [])

        meshes = {int(i): int(assets[i]) for i in np.flatnonzero(self.kinds == MESH)}
        # MuJoCo folds a mesh's own frame into a geom's pose, but not into a site's.
        self._shifts, self._turns = (
            np.zeros((len(types), 3)),
            np.tile(np.eye(3), (len(types), 1, 1)),
        )
        for index in (i for i in meshes if self.ids[i] >= model.ngeom):
            self._shifts[index] = model.mesh_pos[meshes[index]]
            mujoco.mju_quat2Mat(self._turns[index].ravel(), model.mesh_quat[meshes[index]])
        self.has_own_uv = np.zeros(len(types), bool)
        self.has_own_uv[list(meshes)] = model.mesh_texcoordadr[list(meshes.values())] >= 0
        self.has_own_uv &= (self.textures >= 0) & in_colour
        self.meshes = Meshes(model, meshes, bool(self.has_own_uv.any())) if meshes else None
        self.height_fields = {
            int(i): HeightPyramid(model, assets[i]) for i in np.flatnonzero(self.kinds == HFIELD)
        }
        self.fields = (*_fields(model, self._owners, in_colour), *self._forms)

    def shown(self, fields: Mapping[str, Any]) -> Any:
        """Returns `[shape]`: the shapes that this env has, and that are not invisible."""
        shown, is_site = self.colours(fields)[:, 3] > 0, self.ids >= self.model.ngeom
        for name, own in self._forms.items():
            shown &= is_site | (fields[name][np.where(is_site, 0, self.ids)] == own)
        return shown

    def of_shapes(self, fields: Any, name: str) -> Any:
        """Returns the `[shape, ...]` rows of a field that geoms and sites have, such as "xpos"."""
        return self._joined(fields, name)[self.ids]

    def poses(self, fields: Mapping[str, Any]) -> tuple[Any, Any]:
        """Returns the `[shape, 3]` positions and `[shape, 3, 3]` rotations in the world."""
        positions, turns = self.of_shapes(fields, "xpos"), self.of_shapes(fields, "xmat")
        shifts = product(turns, self._shifts[..., None])[..., 0]
        return positions + shifts, product(turns, self._turns)

    def sizes(self, fields: Mapping[str, Any]) -> Any:
        """Returns `[shape, 3]` half-extents. A capsule's leave out its caps."""
        return self.of_shapes(fields, "size")[self._extents]

    def colours(self, fields: Any, xp: Any = jnp) -> Any:
        """Returns `[shape, 4]`: each shape's colour, or its material's if it has the default."""
        own = self.of_shapes(fields, "rgba")
        if not self.model.nmat:
            return own
        inherits = (self.materials >= 0) & (own == _DEFAULT_COLOUR).all(axis=1)
        return xp.where(inherits[:, None], fields["mat_rgba"][self.materials], own)

    def material(self, fields: Mapping[str, Any], name: str) -> Any:
        """Returns the `[shape, ...]` rows of a material's field, such as "specular"."""
        table = fields[f"mat_{name}"]
        default = jnp.full((1, *table.shape[1:]), _DEFAULT_MATERIAL[name])
        return jnp.concatenate([table, default])[self.materials]

    def _joined(self, fields: Any, name: str) -> Any:
        parts = [fields[f"{owner}_{name}"] for owner in self._owners]
        return (np if isinstance(fields, _Nominal) else jnp).concatenate(parts)


class _Nominal:
    """A model's own fields, by name."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model

    def __getitem__(self, name: str) -> np.ndarray:
        return getattr(self._model, name)


def _fields(model: mujoco.MjModel, owners: Collection[str], in_colour: bool) -> tuple[str, ...]:
    names = [f"cam_{name}" for name in ("xpos", "xmat", "fovy", "intrinsic", "sensorsize")]
    names += [f"{owner}_{name}" for owner in owners for name in ("xpos", "xmat", "size", "rgba")]
    if in_colour:
        names += [*lights.FIELDS, *sorted(lights.data_read(model))]
        names += [f"mat_{name}" for name in _DEFAULT_MATERIAL]
    return (*names, "mat_rgba")


def _refuse_what_is_not_drawn(model: mujoco.MjModel, in_colour: bool) -> None:
    kinds = {"flex": model.flex_group < GROUPS, "skin": model.skin_group < GROUPS}
    if in_colour:
        is_spatial = model.wrap_type[model.tendon_adr] != int(mujoco.mjtWrap.mjWRAP_JOINT)
        kinds["tendon"] = is_spatial & (model.tendon_group < GROUPS)
    for kind, is_shown in kinds.items():
        if (ids := np.flatnonzero(is_shown & (getattr(model, f"{kind}_rgba")[:, 3] > 0))).size:
            raise InputError(
                f"A camera inside the step cannot draw the {named(model, kind, ids)}. Hide it with "
                f"group={GROUPS} in the model, or render on the host with mjxroll.Renderer."
            )
