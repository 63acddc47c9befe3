"""Reads meshes and textures from a compiled model's arrays, and copies them into a spec."""

from typing import Any

import mujoco
import numpy as np

MESH_ARRAYS = {
    "uservert": ("vert", "vert"),
    "userface": ("face", "face"),
    "usernormal": ("normal", "normal"),
    "userfacenormal": ("face", "facenormal"),
    "usertexcoord": ("texcoord", "texcoord"),
    "userfacetexcoord": ("face", "facetexcoord"),
}
"""A spec's attribute -> the model's field that gives its span, and the one that holds it."""


def mesh_arrays(model: Any, mesh: int) -> dict[str, np.ndarray]:
    """Returns a mesh's flat arrays, by their names in a spec."""
    return {
        name: getattr(model, f"mesh_{field}")[getattr(model, f"mesh_{span}adr")[mesh] :][
            : getattr(model, f"mesh_{span}num")[mesh]
        ].ravel()
        for name, (span, field) in MESH_ARRAYS.items()
        if "texcoord" not in name or model.mesh_texcoordadr[mesh] >= 0
    }


def mesh_triangles(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    """Returns the `[triangle, 3, 3]` corners of a mesh's faces."""
    faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
    return model.mesh_vert[model.mesh_vertadr[mesh] + faces]


def texture_bytes(model: Any, texture: int) -> bytes:
    """Returns a texture's pixels."""
    size = int(model.tex_height[texture]) * int(model.tex_width[texture])
    return model.tex_data[model.tex_adr[texture] :][: size * model.tex_nchannel[texture]].tobytes()


def add_mesh(spec: mujoco.MjSpec, name: str, model: Any, mesh: int) -> mujoco.MjsMesh:
    """Adds a mesh. Compiling centres it anew, so its geoms' poses must be `recentred`."""
    added = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    added.scale[:] = 1  # whatever the spec's defaults say
    for attribute, values in mesh_arrays(model, mesh).items():
        setattr(added, attribute, values.tolist())
    return added


def add_texture(spec: mujoco.MjSpec, name: str, model: Any, texture: int) -> mujoco.MjsTexture:
    """Adds a texture."""
    shape = {x: int(getattr(model, f"tex_{x}")[texture]) for x in ("height", "width", "nchannel")}
    added = spec.add_texture(name=name, type=int(model.tex_type[texture]), **shape)
    added.data = texture_bytes(model, texture)
    return added


def recentred(
    model: mujoco.MjModel, meshes: np.ndarray, pos: np.ndarray, quat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Moves `[n, 3]` and `[n, 4]` geom poses to the frames that `model` gave their `[n]` meshes."""
    shift, turn = model.mesh_pos[meshes], model.mesh_quat[meshes]
    w, xyz = quat[:, :1], quat[:, 1:]
    scalar = w * turn[:, :1] - (xyz * turn[:, 1:]).sum(axis=1, keepdims=True)
    vector = w * turn[:, 1:] + turn[:, :1] * xyz + np.cross(xyz, turn[:, 1:])
    moved = pos + shift + 2 * np.cross(xyz, np.cross(xyz, shift) + w * shift)
    return moved, np.hstack([scalar, vector])
