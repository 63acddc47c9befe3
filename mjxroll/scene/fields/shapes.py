"""The scene fields `add_sites` and `add_geoms`, and a part that is a single primitive or mesh."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco

from mjxroll.scene.fields.attributes import CONTACT_ATTRIBUTES, check_mass_counts, set_given
from mjxroll.scene.fields.placement import NO_DEFAULTS, ORIENTATIONS, add_each, pose
from mjxroll.scene.loading import shape_files
from mjxroll.support.errors import InputError, listing
from mjxroll.support.settings import known_keys, located, numbers, word

# Type -> what each number of its `size` is.
_SIZES = {
    "sphere": ("radius",),
    "capsule": ("radius", "half-length"),
    "cylinder": ("radius", "half-length"),
    "ellipsoid": ("x radius", "y radius", "z radius"),
    "box": ("half of x", "half of y", "half of z"),
}
_SHAPE_KEYS = ("type", "size", "pos", *ORIENTATIONS)
_SITE_ATTRIBUTES = ("rgba", "group")
_GEOM_ATTRIBUTES = ("mass", "density", *_SITE_ATTRIBUTES, *CONTACT_ATTRIBUTES, "adhesion")
_MESH_KEYS = ("mesh", "scale", "maxhullvert")
_GEOM_KEYS = (*_SHAPE_KEYS, *_MESH_KEYS, "texture", *_GEOM_ATTRIBUTES)


def add_sites(spec: mujoco.MjSpec, sites: Mapping[str, Any]) -> None:
    """Adds a site for each name -> attributes."""
    add_each(spec, "site", sites, _add_site, (*_SHAPE_KEYS, *_SITE_ATTRIBUTES))


def add_geoms(spec: mujoco.MjSpec, geoms: Mapping[str, Any]) -> None:
    """Adds a geom for each name -> attributes."""
    add_each(spec, "geom", geoms, _add_geom, _GEOM_KEYS)


def is_shape(source: Any) -> bool:
    """Returns whether a part's model is one geom's attributes, or the path of a mesh file."""
    is_text = isinstance(source, str | os.PathLike)
    return isinstance(source, Mapping) or (
        is_text and Path(source).suffix.lower() in shape_files.MESH_SUFFIXES
    )


def shape_spec(source: Any, name: str) -> mujoco.MjSpec:
    """Returns a model of one body with one geom, both called `name`."""
    given = known_keys(source if isinstance(source, Mapping) else {"mesh": source}, _GEOM_KEYS)
    if name == "world":
        raise InputError("The part's body would be called 'world'. Choose another name.")
    spec = mujoco.MjSpec()
    _add_geom(spec, spec.worldbody.add_body(name=name), name, given)
    return spec


def _add_site(_: mujoco.MjSpec, body: mujoco.MjsBody, name: str, given: dict[str, Any]) -> None:
    pos, quat = pose(given)
    site = body.add_site(NO_DEFAULTS, name=name, pos=pos, quat=quat)
    if given.keys() & {"type", "size"}:
        _set_primitive(site, given)
    set_given(site, given, _SITE_ATTRIBUTES)


def _add_geom(spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, given: dict[str, Any]) -> None:
    pos, quat = pose(given)
    geom = body.add_geom(NO_DEFAULTS, name=name, pos=pos, quat=quat)
    has_coordinates = True
    if "mesh" in given:
        has_coordinates = _set_mesh(spec, geom, given)
    elif extra := [key for key in _MESH_KEYS if key in given]:
        raise InputError(f"{listing(extra)} is for a `mesh`. Give a primitive only its `size`.")
    else:
        _set_primitive(geom, given)
    if "texture" in given:
        with located("texture"):
            _set_texture(spec, geom, given["texture"], as_cube=not has_coordinates)
    if {"mass", "density"} <= given.keys():
        raise InputError("`mass` and `density` each set the mass. Give only one.")
    if given.get("mass") or given.get("density"):
        check_mass_counts(geom, "Leave it out, or mount the geom as a part, with `site`.")
    set_given(geom, given, _GEOM_ATTRIBUTES)


def _set_primitive(shape: mujoco.MjsGeom | mujoco.MjsSite, given: dict[str, Any]) -> None:
    with located("type"):
        kind = word(given.get("type", "sphere"), _SIZES)
    with located("size"):
        size = numbers(given.get("size", []), range(4))
        if len(size) != len(_SIZES[kind]) or min(size) <= 0:
            raise InputError(
                f"{size} is not the size of a {kind}. Give [{', '.join(_SIZES[kind])}] in metres, "
                "above 0, or another `type`."
            )
    shape.type = getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}")
    shape.size[: len(size)] = size


def _set_mesh(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, given: dict[str, Any]) -> bool:
    """Makes `geom` a mesh, and returns whether that has texture coordinates."""
    if "size" in given or given.get("type", "mesh") != "mesh":
        raise InputError("A `mesh` has no `type` or `size`. Leave them out, and give a `scale`.")
    with located("scale"):
        scale = numbers(given.get("scale", 1), [1, 3])
        if not all(scale):
            raise InputError(f"{given['scale']!r} flattens the mesh. Give numbers other than 0.")
    with located("mesh"):
        name = _asset_name(spec.meshes, geom)
        mesh, has_coordinates = shape_files.add_mesh(spec, name, given["mesh"])
    mesh.scale[:] = scale
    set_given(mesh, given, ["maxhullvert"])
    geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, name
    return has_coordinates


def _set_texture(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, file: Any, as_cube: bool) -> None:
    name = _asset_name([*spec.textures, *spec.materials], geom)
    shape_files.add_texture(spec, name, file, as_cube)
    material = spec.add_material(NO_DEFAULTS, name=name)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = geom.material = name


def _asset_name(assets: list[Any], geom: mujoco.MjsGeom) -> str:
    if any(asset.name == geom.name for asset in assets):
        raise InputError(f"The model already has an asset {geom.name!r}. Choose another name.")
    return str(geom.name)
