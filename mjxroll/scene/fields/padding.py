"""Gives a body the same number of geoms in every variant, as objects in convex pieces need.

The extra ones are invisible, massless specks inside the body's last geom. They are added before a
scene's fields apply, so that names and collision masks agree, and are placed afterwards.
"""

from collections.abc import Sequence

import mujoco

from mjxroll.physics.geom_forms import SPECK
from mjxroll.scene.fields.placement import NO_DEFAULTS
from mjxroll.scene.loading.model_source import compile_model

_MARK = "padding"  # a geom's `info`, which survives attaching and copying
_SAME_IN_ALL_ENVS = ("contype", "conaffinity", "condim", "priority", "group", "margin", "gap")
_OF_ITS_HOST = ("friction", "solref", "solimp")


def add_specks(specs: Sequence[mujoco.MjSpec]) -> None:
    """Adds specks to the variants of one model. A body with no geom, and the world, get none."""
    if len({len(spec.bodies) for spec in specs}) > 1:
        return
    for same in zip(*(spec.bodies[1:] for spec in specs), strict=True):
        most = max((body.geoms for body in same), key=len)
        for spec, body in zip(specs, same, strict=True):
            for other in most[len(body.geoms) :] if body.geoms else ():
                speck = body.add_geom(NO_DEFAULTS, size=[SPECK] * 3, mass=0)
                speck.name, speck.info = "" if spec.geom(other.name) else other.name, _MARK
                for name in _SAME_IN_ALL_ENVS:
                    setattr(speck, name, getattr(other, name))


def place_specks(spec: mujoco.MjSpec) -> None:
    """Puts each speck at the centre of the geom before it, and undoes the scene's edits of it."""
    if not any(geom.info == _MARK for geom in spec.geoms):
        return
    whole = spec.copy()
    whole.compiler.fusestatic = whole.compiler.discardvisual = False
    model = compile_model(whole)
    for geom, compiled in zip(spec.geoms, whole.geoms, strict=True):
        if geom.info != _MARK:
            host = model.geom(compiled.id)
            continue
        geom.pos, geom.size, geom.mass, geom.rgba[3] = host.pos, [SPECK] * 3, 0, 0
        for name in _OF_ITS_HOST:  # a thin object can sink as far as its centre
            setattr(geom, name, getattr(host, name))
