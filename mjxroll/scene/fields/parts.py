"""The scene field `parts`: names a part's elements, sets its free joint, and attaches it."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import mujoco

from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.scene.loading.model_source import compile_copy
from mjxroll.support.errors import InputError, listing, suggest

_FREE = mujoco.mjtJoint.mjJNT_FREE
_NAMED = (
    "bodies", "joints", "geoms", "sites", "cameras", "lights", "actuators", "sensors", "tendons",
    "equalities", "meshes", "materials", "textures", "hfields", "flexes", "skins",
)  # fmt: skip


def name_elements(spec: mujoco.MjSpec, beside: mujoco.MjSpec | None = None) -> None:
    """Names the unnamed bodies, geoms, joints and actuators, for patterns and keyframes to use.

    The new names also avoid those in the spec `beside`.
    """
    specs = [spec] if beside is None else [spec, beside]
    taken = {
        kind: {element.name for each in specs for element in getattr(each, kind)}
        for kind in ("bodies", "geoms", "joints", "actuators")
    }

    def name(kind: str, element: Any, wanted: str) -> None:
        if not element.name:
            tries = itertools.chain([wanted], (f"{wanted}_{n}" for n in itertools.count(1)))
            element.name = next(free for free in tries if free not in taken[kind])
            taken[kind].add(element.name)

    for index, body in enumerate(spec.bodies):
        name("bodies", body, f"body{index}")
        for number, geom in enumerate(body.geoms):
            name("geoms", geom, f"{body.name}_geom{number}")
        for number, joint in enumerate(body.joints):
            name("joints", joint, f"{body.name}_joint{number}")
    for actuator in spec.actuators:
        name("actuators", actuator, actuator.target)


def set_free(spec: mujoco.MjSpec, free: bool) -> None:
    """Gives the root body of `spec` a free joint, or if not `free`, removes all free joints."""
    if not free:
        for joint in [joint for joint in spec.joints if joint.type == _FREE]:
            spec.delete(joint)
        return
    roots = spec.worldbody.bodies
    if len(roots) != 1:
        found = listing(root.name for root in roots) or "none"
        raise InputError(
            f"A free part needs exactly one body in its <worldbody>; this has {found}. "
            "Wrap the part in one <body>."
        )
    (root,) = roots
    if not root.joints:
        root.add_freejoint(name=f"{root.name}_joint0")
    elif root.joints[0].type != _FREE:
        raise InputError(
            f"The body {root.name!r} already has the joint {root.joints[0].name!r}. "
            "Leave `free` out, or wrap the part in a <body> that has mass and no joint."
        )


def attach(
    scene: mujoco.MjSpec,
    part: mujoco.MjSpec,
    prefix: str,
    pos: Sequence[float],
    quat: Sequence[float],
    site: str | None,
) -> None:
    """Moves `part` into `scene`, at a pose in the world or in the frame of a `site`."""
    for kind in _NAMED:
        names = {prefix + element.name for element in getattr(part, kind) if element.name}
        if shared := names.intersection(e.name for e in getattr(scene, kind)) - {"world"}:
            raise InputError(
                f"The scene already has {kind} called {listing(sorted(shared))}. "
                "Give this part another `prefix`."
            )
    if site is None:
        frame = scene.worldbody.add_frame(pos=pos, quat=quat)
    else:
        frame = _mount(scene, part, site).add_frame(pos=pos, quat=quat)
    # MuJoCo warns about every visual setting that differs, but the scene's are meant to win.
    with quiet, warnings.catch_warnings(action="ignore"):
        try:
            scene.attach(part, prefix=prefix, frame=frame)
        except ValueError as error:
            raise InputError(f"MuJoCo cannot attach it: {error}. Try another `prefix`.") from None


def _mount(scene: mujoco.MjSpec, part: mujoco.MjSpec, name: str) -> mujoco.MjsBody:
    """Adds an empty body at the site or body `name` to attach the part to, and returns it."""
    sites = {site.name: site for site in scene.sites if site.name}
    bodies = {body.name: body for body in scene.bodies[1:]}  # a URDF has links, and no sites
    if name not in sites and name not in bodies:
        raise InputError(
            f"site: No earlier part has a site {name!r}, or a body of that name. "
            + suggest(name, [*sites, *bodies])
        )
    if any(joint.type == _FREE for joint in part.joints):
        raise InputError("site: A part with a free joint cannot be mounted. Set `free` to false.")
    if name not in sites:
        return bodies[name].add_body()
    # Compiled, since a site may be placed by frames, Euler angles or `fromto`.
    copy = scene.copy()
    copy.compiler.fusestatic = False
    placed = compile_copy(copy).site(name)
    return sites[name].parent.add_body(pos=placed.pos, quat=placed.quat)
