"""Turns a term's `joints`, `bodies`, `sites` and `geoms` arguments into selections."""

import contextlib

from mjxroll.scene.names import Pattern
from mjxroll.scene.transmissions import actuated_joints
from mjxroll.support.errors import InputError
from mjxroll.view.frames import Frames
from mjxroll.view.selections import Joints
from mjxroll.view.view import View


def select_joints(s: View, joints: Pattern | None) -> Joints:
    """Selects the hinges and slides that `joints` names; for None, those with an actuator."""
    chosen = s.select("joint", actuated_joints(s.mj_model)) if joints is None else s.joints(joints)
    return chosen.scalar()


def select_frames(s: View, **patterns: Pattern | None) -> Frames:
    """Selects by whichever one of `bodies`, `sites` and `geoms` was given."""
    given = {kind: pattern for kind, pattern in patterns.items() if pattern is not None}
    if len(given) != 1:
        raise InputError(f"Give exactly one of {', '.join(patterns)}.")
    ((kind, pattern),) = given.items()
    return getattr(s, kind)(pattern)


def select_sites_or_bodies(s: View, pattern: Pattern) -> Frames:
    """Selects the sites that match, or else the bodies, since a URDF has links but no sites."""
    try:
        return s.sites(pattern)
    except InputError:
        with contextlib.suppress(InputError):
            return s.bodies(pattern)
        raise


def select_feet(s: View, pattern: Pattern) -> Frames:
    """Selects the sites that match, or else the bodies, or else the geoms."""
    try:
        return select_sites_or_bodies(s, pattern)
    except InputError as error:
        with contextlib.suppress(InputError):
            return s.geoms(pattern)
        raise InputError(f"{error} No body or geom matches either.") from None
