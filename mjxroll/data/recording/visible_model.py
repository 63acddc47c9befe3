"""Stores the visible part of a model as plain arrays, and compiles a model from them again.

An MJB loads only in the MuJoCo version that wrote it, and is ten times larger for a robot made of
meshes. MJCF needs its source, and loses attributes between releases. Rendering needs only bodies,
joints, geoms, materials, lights and cameras, whose meaning does not change.
"""

import operator
import warnings
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.scene import compiled_assets
from mjxroll.scene.loading.model_source import compile_model

# Read to build the spec.
_STRUCTURE = """
    body_parentid body_mocapid jnt_type jnt_bodyid geom_type geom_bodyid geom_dataid geom_pos
    geom_quat geom_size site_type site_bodyid site_dataid site_pos site_quat cam_bodyid light_bodyid
    mesh_vertadr mesh_vertnum mesh_vert mesh_faceadr mesh_facenum mesh_face mesh_normaladr
    mesh_normalnum mesh_normal mesh_facenormal mesh_texcoordadr mesh_texcoordnum mesh_texcoord
    mesh_facetexcoord hfield_adr hfield_nrow hfield_ncol hfield_size tex_type tex_adr tex_height
    tex_width tex_nchannel tex_data tendon_adr tendon_num wrap_type wrap_objid wrap_prm
""".split()  # noqa: SIM905
# Written over the compiled model, along with every cam_, light_ and mat_ field.
_VALUES = """
    qpos0 body_pos body_quat body_ipos body_mass body_subtreemass jnt_pos jnt_axis jnt_limited
    jnt_range geom_group geom_matid geom_rgba geom_castshadow site_size site_group site_matid
    site_rgba hfield_data tex_colorspace tendon_group tendon_matid tendon_rgba tendon_width
    stat.center stat.extent stat.meansize opt.timestep
""".split()  # noqa: SIM905
# The ids among those, which MuJoCo uses unchecked: the minimum of each, and its limiting count.
_IDS = {
    **dict.fromkeys(("geom_matid", "site_matid", "tendon_matid"), (-1, "nmat")),
    **dict.fromkeys(("mat_texid", "light_texid"), (-1, "ntex")),
    **dict.fromkeys(("cam_targetbodyid", "light_targetbodyid"), (-1, "nbody")),
    **dict.fromkeys(("cam_bodyid", "light_bodyid"), (0, "nbody")),
}
_NAMED = ("body", "joint", "geom", "site", "camera", "light", "material", "tendon")
_COUNTS = ("nbody", "njnt", "ngeom", "nsite", "ncam", "nlight", "nmat", "ntendon")
_MESHES = (int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_SDF))
# Enums are stored by name, since a release may renumber them.
_ENUMS = {
    "jnt_type": mujoco.mjtJoint,
    "geom_type": mujoco.mjtGeom,
    "site_type": mujoco.mjtGeom,
    "tex_type": mujoco.mjtTexture,
    "wrap_type": mujoco.mjtWrap,
}


def pack(model: mujoco.MjModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns a JSON header and arrays, from which `unpack` builds a model that looks the same."""
    if (model.tex_adr < 0).any():
        model = mujoco.mj_embedAssets(model)
    arrays = {
        name: np.asarray(operator.attrgetter(name)(model))
        for name in (*_STRUCTURE, *_value_fields(model))
    }
    for name, enum in _ENUMS.items():
        arrays[name] = np.array([enum(value).name for value in arrays[name]], str)
    if np.isin(model.site_type, _MESHES).any():
        arrays |= {"mesh_pos": model.mesh_pos, "mesh_quat": model.mesh_quat}
    if model.nflex or model.nskin:
        arrays["mjb"] = np.empty(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, arrays["mjb"])
    names = {
        kind: [getattr(model, kind)(i).name for i in range(getattr(model, count))]
        for kind, count in zip(_NAMED, _COUNTS, strict=True)
    }
    return {"mujoco": mujoco.__version__, "names": names}, arrays


def unpack(
    header: dict[str, Any], arrays: dict[str, np.ndarray], scene: dict[str, np.ndarray]
) -> mujoco.MjModel:
    """Rebuilds the model, and converts the geom poses in `scene` to its mesh frames, in place."""
    same_mujoco = header["mujoco"] == mujoco.__version__
    if "mjb" in arrays:
        if same_mujoco:
            with quiet:
                return mujoco.MjModel.from_binary_path("m.mjb", {"m.mjb": arrays["mjb"].tobytes()})
        warnings.warn(
            f"This recording's flexes and skins can be rendered only by MuJoCo {header['mujoco']}, "
            f"which saved it; this is {mujoco.__version__}, so they are left out.",
            stacklevel=3,
        )
    m = SimpleNamespace(**arrays)
    for name, enum in _ENUMS.items():
        setattr(m, name, [getattr(enum, str(member)) for member in arrays[name]])
    spec = mujoco.MjSpec()
    _add_assets(spec, m)
    _add_tree(spec, m, header["names"])
    _add_tendons(spec, m, header["names"]["tendon"])
    with warnings.catch_warnings(action="ignore"):  # they would be about the placeholder physics
        model = compile_model(spec)
    for name in _value_fields(model):
        owner, _, field = name.rpartition(".")
        target = operator.attrgetter(owner)(model) if owner else model
        current = getattr(target, field)
        if name not in arrays or np.shape(current) != arrays[name].shape:
            if same_mujoco:
                raise ValueError(f"model/{name} is missing or of the wrong shape")
            continue  # the field differs in this MuJoCo release, so keep its default
        if np.ndim(current):
            current[...] = arrays[name]
        else:
            setattr(target, field, arrays[name].item())
    for name, (lowest, count) in _IDS.items():
        ids = getattr(model, name)
        if ((ids < lowest) | (ids >= getattr(model, count))).any():
            raise ValueError(f"model/{name} holds an id that is out of range")
    for flags in (model.body_sameframe, model.geom_sameframe, model.site_sameframe):
        flags[:] = 0  # they were compiled for placeholder frames
    _adjust_mesh_poses(model, m, scene)
    if "mesh_pos" in arrays:  # a site's mesh is drawn in its file's frame
        poses = zip(model.mesh_pos, model.mesh_quat, m.mesh_pos, m.mesh_quat, strict=True)
        for pos, quat, old_pos, old_quat in poses:
            mujoco.mju_mulPose(pos, quat, old_pos, old_quat, pos.copy(), quat.copy())
    return model


def _value_fields(model: mujoco.MjModel) -> list[str]:
    fields = [name for name in dir(model) if name.startswith(("cam_", "light_", "mat_"))]
    for group in ("global_", "headlight", "map", "quality", "rgba", "scale"):
        members = dir(getattr(model.vis, group))
        fields += [f"vis.{group}.{name}" for name in members if not name.startswith("_")]
    return [*_VALUES, *fields]


def _add_assets(spec: mujoco.MjSpec, m: SimpleNamespace) -> None:
    for i in range(len(m.mesh_vertadr)):
        compiled_assets.add_mesh(spec, str(i), m, i)
    for i, (rows, columns) in enumerate(zip(m.hfield_nrow, m.hfield_ncol, strict=True)):
        heights = m.hfield_data[m.hfield_adr[i] :][: rows * columns].tolist()
        spec.add_hfield(
            name=str(i), nrow=rows, ncol=columns, size=m.hfield_size[i], userdata=heights
        )
    for i in range(len(m.tex_type)):
        compiled_assets.add_texture(spec, str(i), m, i)


def _add_tree(spec: mujoco.MjSpec, m: SimpleNamespace, names: dict[str, list[str]]) -> None:
    """Adds the elements in the order of their ids, so that compiling assigns the same ids."""
    for i, name in enumerate(names["material"]):
        spec.add_material(name=name or f"material {i}")
    bodies = [spec.worldbody]
    for i in range(1, len(m.body_parentid)):
        body = bodies[m.body_parentid[i]].add_body(name=names["body"][i], mass=1, inertia=[1] * 3)
        body.mocap, body.explicitinertial, body.ipos = m.body_mocapid[i] >= 0, True, [0] * 3
        bodies.append(body)
    for i, name in enumerate(names["joint"]):
        bodies[m.jnt_bodyid[i]].add_joint(name=name, type=m.jnt_type[i], armature=1)
    for i, name in enumerate(names["geom"]):
        geom = bodies[m.geom_bodyid[i]].add_geom(name=name, contype=0, conaffinity=0)
        geom.type, geom.size = m.geom_type[i], m.geom_size[i]
        geom.pos, geom.quat = m.geom_pos[i], m.geom_quat[i]
        if int(geom.type) in _MESHES:
            geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, str(m.geom_dataid[i])
        elif geom.type == mujoco.mjtGeom.mjGEOM_HFIELD:
            geom.hfieldname = str(m.geom_dataid[i])
    for i, name in enumerate(names["site"]):
        site = bodies[m.site_bodyid[i]].add_site(name=name, type=m.site_type[i])
        site.pos, site.quat = m.site_pos[i], m.site_quat[i]
        if int(site.type) in _MESHES:
            site.meshname = str(m.site_dataid[i])
    for i, name in enumerate(names["camera"]):
        bodies[m.cam_bodyid[i]].add_camera(name=name)
    for i, name in enumerate(names["light"]):
        bodies[m.light_bodyid[i]].add_light(name=name)


def _add_tendons(spec: mujoco.MjSpec, m: SimpleNamespace, names: list[str]) -> None:
    wrap, sites, geoms, joints = mujoco.mjtWrap, spec.sites, spec.geoms, spec.joints
    for i, name in enumerate(names):
        tendon = spec.add_tendon(name=name)
        for j in range(m.tendon_adr[i], m.tendon_adr[i] + m.tendon_num[i]):
            kind, target, value = m.wrap_type[j], m.wrap_objid[j], m.wrap_prm[j]
            if kind == wrap.mjWRAP_JOINT:
                tendon.wrap_joint(joints[target].name, value)
            elif kind == wrap.mjWRAP_SITE:
                tendon.wrap_site(sites[target].name)
            elif kind == wrap.mjWRAP_PULLEY:
                tendon.wrap_pulley(value)
            else:
                tendon.wrap_geom(geoms[target].name, sites[int(value)].name if value >= 0 else "")


def _adjust_mesh_poses(
    model: mujoco.MjModel, m: SimpleNamespace, scene: dict[str, np.ndarray]
) -> None:
    """Compiling re-centres and re-aligns each mesh, so adjusts the stored geom poses to match."""
    if not (given := scene.keys() & {"geom_pos", "geom_quat", "geom_dataid"}):
        return
    count = len(scene[given.pop()])
    pos, quat, kinds, meshes = (
        np.array(scene.get(name, np.repeat([np.asarray(getattr(m, name), dtype)], count, 0)), dtype)
        for name, dtype in (
            ("geom_pos", float), ("geom_quat", float), ("geom_type", int), ("geom_dataid", int)
        )
    )  # fmt: skip
    moved = np.isin(kinds, _MESHES)
    if ((meshes[moved] < 0) | (meshes[moved] >= model.nmesh)).any():
        raise ValueError("a pose's geom_dataid holds an id that is out of range")
    pos[moved], quat[moved] = compiled_assets.recentred(
        model, meshes[moved], pos[moved], quat[moved]
    )
    scene.update(geom_pos=pos, geom_quat=quat)
