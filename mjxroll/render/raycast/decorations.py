"""Sites, tendons and overlays for the ray caster, which `mj_multiRay` does not see.

Each is made of unit shapes, stretched. Rays are taken into a shape's frame and cast at a small
model that holds one shape in each geom group.
"""

import functools

import mujoco
import numpy as np

from mjxroll.render.ghosts import Ghost
from mjxroll.render.raycast.rays import Bundle, intersect
from mjxroll.render.raycast.shading import Lighting, opacity

_GEOM = mujoco.mjtGeom
_BALL, _CYLINDER, _BOX, _CONE = range(4)
_GROUPS = np.eye(6, dtype=np.uint8)

Piece = tuple[int, tuple[float, float, float], float]
"""A unit shape, its half-sizes, and how far along z its centre is."""


def draw(
    scene: mujoco.MjvScene,
    bundle: Bundle,
    lighting: Lighting,
    colour: np.ndarray,
    reach: np.ndarray,
) -> None:
    """Blends the scene's shapes, the farthest first, into `colour` where they are in front."""
    shapes = sorted(scene.geoms[: scene.ngeom], key=lambda shape: -shape.pos @ bundle.axes[:, 2])
    for shape in shapes:
        pieces = _pieces(shape)
        if not pieces:
            continue
        radius = max(np.linalg.norm(size) + abs(along) for _, size, along in pieces)
        rays = bundle.around(shape.pos, float(radius))
        if not len(rays):
            continue
        frame = shape.mat.reshape(3, 3).astype(np.float64)
        origin, directions = (bundle.origin - shape.pos) @ frame, bundle.directions[rays] @ frame
        nearest, normal = reach[rays], np.zeros((len(rays), 3))
        for kind, size, along in pieces:
            start = (origin - (0, 0, along)) / size
            hits = intersect(*_unit_shapes(), start, directions / size, _GROUPS[kind])
            closer = (hits.geom >= 0) & (hits.reach > bundle.near) & (hits.reach < nearest)
            nearest[closer], normal[closer] = hits.reach[closer], hits.normal[closer] / size
        seen = np.einsum("ij,ij->i", normal, directions) < 0
        rays, normal = rays[seen], normal[seen] @ frame.T
        light = lighting.on(normal / np.linalg.norm(normal, axis=1, keepdims=True))
        alpha = opacity(shape.rgba[3])
        colour[rays] = alpha * shape.rgba[:3] * light + (1 - alpha) * colour[rays]
        if alpha == 1:
            reach[rays] = nearest[seen]


def draw_ghost(
    model: mujoco.MjModel,
    ghost: Ghost,
    bundle: Bundle,
    lighting: Lighting,
    colour: np.ndarray,
    reach: np.ndarray,
) -> None:
    """Blends a ghost's nearest surface into `colour`, where it is in front."""
    centres, radii = ghost.data.geom_xpos[ghost.geoms], model.geom_rbound[ghost.geoms]
    centre = (centres.min(axis=0) + centres.max(axis=0)) / 2
    rays = bundle.around(centre, (np.linalg.norm(centres - centre, axis=1) + radii).max())
    if not len(rays):
        return
    groups, directions = model.geom_group.copy(), bundle.directions[rays]
    model.geom_group[:] = ~np.isin(np.arange(model.ngeom), ghost.geoms)
    try:
        hits = intersect(model, ghost.data, bundle.origin, directions, _GROUPS[0])
    finally:
        model.geom_group[:] = groups
    seen = (hits.geom >= 0) & (hits.reach > bundle.near) & (hits.reach < reach[rays])
    seen &= np.einsum("ij,ij->i", hits.normal, directions) < 0
    rays, alpha = rays[seen], opacity(ghost.rgba[3])
    lit = ghost.rgba[:3] * lighting.on(hits.normal[seen])
    colour[rays] = alpha * lit + (1 - alpha) * colour[rays]
    if alpha == 1:
        reach[rays] = hits.reach[seen]


def _pieces(shape: mujoco.MjvGeom) -> list[Piece]:
    x, y, z = shape.size.astype(np.float64).clip(1e-9)
    pieces: dict[int, list[Piece]] = {
        int(_GEOM.mjGEOM_SPHERE): [(_BALL, (x, x, x), 0)],
        int(_GEOM.mjGEOM_ELLIPSOID): [(_BALL, (x, y, z), 0)],
        int(_GEOM.mjGEOM_CYLINDER): [(_CYLINDER, (x, x, z), 0)],
        int(_GEOM.mjGEOM_BOX): [(_BOX, (x, y, z), 0)],
        int(_GEOM.mjGEOM_CAPSULE): [
            (_CYLINDER, (x, x, z), 0),
            (_BALL, (x, x, x), z),
            (_BALL, (x, x, x), -z),
        ],
        # The proportions of OpenGL's arrow.
        int(_GEOM.mjGEOM_ARROW): [
            (_CYLINDER, (x, x, z / 6), z / 6),
            (_CONE, (1.75 * x, 1.75 * x, z / 12), 5 * z / 12),
        ],
    }
    return pieces.get(shape.type, [])


@functools.cache
def _unit_model() -> mujoco.MjModel:
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    rim = " ".join(f"{np.cos(angle):.6f} {np.sin(angle):.6f} -1" for angle in angles)
    return mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <size memory="1M"/>
          <asset><mesh name="cone" vertex="{rim} 0 0 1"/></asset>
          <worldbody>
            <geom group="{_BALL}" size="1"/>
            <geom group="{_CYLINDER}" type="cylinder" size="1 1"/>
            <geom group="{_BOX}" type="box" size="1 1 1"/>
            <geom group="{_CONE}" type="mesh" mesh="cone"/>
          </worldbody>
        </mujoco>""")


def _unit_shapes() -> tuple[mujoco.MjModel, mujoco.MjData]:
    """New data each time: a cast uses its stack, which threads must not share."""
    data = mujoco.MjData(_unit_model())
    mujoco.mj_kinematics(_unit_model(), data)
    return _unit_model(), data
