"""Lets variants differ in their geoms' types, meshes and materials.

All envs share one model, so it gets every variant's assets, and each env has its own ids of them.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence

import mujoco
import numpy as np

from mjxroll.physics.geom_forms import mesh_bounds
from mjxroll.scene import compiled_assets
from mjxroll.scene.fields.placement import NO_DEFAULTS
from mjxroll.scene.loading.model_source import compile_model
from mjxroll.support.errors import InputError

_MESHES = [int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_SDF)]
_SKYBOX = int(mujoco.mjtTexture.mjTEXTURE_SKYBOX)
_MATERIAL = (
    "rgba", "emission", "specular", "shininess", "reflectance", "metallic", "roughness",
    "texrepeat", "texuniform",
)  # fmt: skip


def differ(models: Sequence[mujoco.MjModel]) -> bool:
    """Whether the models differ in more than the numbers of their geoms and materials."""

    def structure(model: mujoco.MjModel) -> Hashable:
        ids = (model.geom_type, model.geom_dataid, model.geom_matid, model.mat_texid)
        return tuple(x.tobytes() for x in (*ids, model.mat_texuniform))

    if len(set(map(structure, models))) > 1:  # which saves hashing every mesh
        return True
    return len({(keys.mesh, keys.texture) for keys in map(_Keys, models)}) > 1


def share_assets(
    first: mujoco.MjSpec, models: Sequence[mujoco.MjModel]
) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    """Returns a copy of the first variant with all the others' assets, and its compiled model.

    The other `models` are changed in place to use its ids, and are then good only for their fields.
    """
    spec, own = first.copy(), _Keys(models[0])
    spec.compiler.discardvisual = False  # or the assets that no geom uses yet would go
    library, found = _Library(spec, own), []
    for variant, model in enumerate(models[1:], start=1):
        keys = _Keys(model)
        if keys.sky != own.sky:
            raise InputError(
                f"Variant {variant} differs from variant 0: its skybox differs, but all envs share "
                "one. Give every variant the same."
            )
        found.append(library.add(keys, f"variant{variant}"))
    shared = compile_model(spec)
    for model, (meshes, textures, materials) in zip(models[1:], found, strict=True):
        for kind in ("geom", "site", "tendon", "flex", "skin"):
            ids = getattr(model, f"{kind}_matid")
            ids[:] = materials[ids]
        model.light_texid[:] = textures[model.light_texid]
        for kind in ("geom", "site"):
            is_mesh = np.isin(getattr(model, f"{kind}_type"), _MESHES)
            ids = getattr(model, f"{kind}_dataid")
            ids[is_mesh] = meshes[ids[is_mesh]]
        moved = np.isin(model.geom_type, _MESHES) & (model.geom_dataid >= models[0].nmesh)
        added = model.geom_dataid[moved]
        model.geom_pos[moved], model.geom_quat[moved] = compiled_assets.recentred(
            shared, added, model.geom_pos[moved], model.geom_quat[moved]
        )
        boxes = mesh_bounds(shared)[added]
        model.geom_size[moved] = np.abs(boxes[:, :3]) + boxes[:, 3:]
    return spec, shared


class _Keys:
    """For each of a model's assets, a value that is equal for equal assets of any model."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = m = mujoco.mj_embedAssets(model) if (model.tex_adr < 0).any() else model
        self.mesh = tuple(
            (_digest(*compiled_assets.mesh_arrays(m, i).values()), _hull_vertices(m, i))
            for i in range(m.nmesh)
        )
        self.texture = tuple(
            _digest(m.tex_type[i], m.tex_colorspace[i], m.tex_width[i], m.tex_height[i])
            + _digest(compiled_assets.texture_bytes(m, i))
            for i in range(m.ntex)
        )
        self.material = tuple(
            (
                _digest(*(getattr(m, f"mat_{name}")[i] for name in _MATERIAL)),
                *((*self.texture, None)[texture] for texture in m.mat_texid[i]),
            )
            for i in range(m.nmat)
        )
        self.sky = [self.texture[i] for i in np.flatnonzero(m.tex_type == _SKYBOX)]


class _Library:
    """The assets of a spec, to which those that it lacks are added."""

    def __init__(self, spec: mujoco.MjSpec, own: _Keys) -> None:
        self._spec = spec
        self._known = {kind: list(getattr(own, kind)) for kind in ("mesh", "texture", "material")}

    def add(self, keys: _Keys, suffix: str) -> tuple[np.ndarray, ...]:
        """Returns the new ids of a model's meshes, textures and materials. Each ends with -1."""
        spec, model = self._spec, keys.model

        def add_mesh(name: str, i: int) -> None:
            mesh, hull = compiled_assets.add_mesh(spec, name, model, i), _hull_vertices(model, i)
            mesh.needhull, mesh.maxhullvert = hull > 0, hull or -1

        def add_texture(name: str, i: int) -> None:
            compiled_assets.add_texture(spec, name, model, i).colorspace = model.tex_colorspace[i]

        def add_material(name: str, i: int) -> None:
            material = spec.add_material(NO_DEFAULTS, name=name)
            for attribute in _MATERIAL:
                setattr(material, attribute, getattr(model, f"mat_{attribute}")[i])
            for role in np.flatnonzero(model.mat_texid[i] >= 0):
                material.textures[role] = spec.textures[textures[model.mat_texid[i, role]]].name

        textures = self._ids(keys, "texture", suffix, add_texture)
        meshes = self._ids(keys, "mesh", suffix, add_mesh)
        return meshes, textures, self._ids(keys, "material", suffix, add_material)

    def _ids(
        self, keys: _Keys, kind: str, suffix: str, add: Callable[[str, int], None]
    ) -> np.ndarray:
        known, ids = self._known[kind], []
        for i, key in enumerate(getattr(keys, kind)):
            # Equal assets may have different names, by which terms select them.
            if known[i : i + 1] == [key]:
                ids.append(i)
                continue
            if key not in known:
                add(f"{getattr(keys.model, kind)(i).name or i}/{suffix}", i)
                known.append(key)
            ids.append(known.index(key))
        return np.array([*ids, -1])


def _hull_vertices(model: mujoco.MjModel, mesh: int) -> int:
    address = model.mesh_graphadr[mesh]
    return 0 if address < 0 else int(model.mesh_graph[address])


def _digest(*parts: np.ndarray | bytes) -> bytes:
    return hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in parts)).digest()
