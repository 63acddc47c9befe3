"""These terms read and reset a flex: a cloth, a rope or a soft volume. `mjx` has no flexes.

The contact terms also take a flex's name in `against`.
"""

from collections.abc import Sequence

import jax
import numpy as np

from mjxroll.ops import rng, rotations
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.terms.flexes.placement import displaced
from mjxroll.terms.helpers.argument_types import Bounds
from mjxroll.terms.helpers.sampling import sample
from mjxroll.terms.helpers.selectors import select_frames
from mjxroll.view.flex_points import points_of
from mjxroll.view.view import View

Vertices = int | Sequence[int] | None


@term
def flex_pos(s: View, flex: str, vertices: Vertices = None) -> jax.Array:
    """Returns the positions of a flex's vertices.

    Args:
        flex: The flex.
        vertices: Their indices in that flex; negative ones count from the end. By default, all.

    Returns:
        `[vertex, 3]`, in m, in the world frame.
    """
    return _chosen(s.flexes(flex).one().vertex_xpos, vertices)


@term
def flex_vel(s: View, flex: str, vertices: Vertices = None) -> jax.Array:
    """Returns the velocities of a flex's vertices.

    Args:
        flex: The flex.
        vertices: Their indices in that flex; negative ones count from the end. By default, all.

    Returns:
        `[vertex, 3]`, in m/s, along the world's axes.
    """
    return _chosen(s.flexes(flex).one().vertex_linvel_world, vertices)


@term
def flex_load(
    s: View, flex: str, geoms: Pattern | None = None, *, bodies: Pattern | None = None
) -> jax.Array:
    """Returns how hard geoms or bodies pressed a flex, averaged over the last control step.

    A cloth on a table has its weight, and one that is pinched with 10 N from each side has 10 N.

    Args:
        flex: The flex.
        geoms, bodies: The elements whose contacts count. By default, all geoms.

    Returns:
        A scalar, in N.
    """
    is_given = geoms is not None or bodies is not None
    others = select_frames(s, geoms=geoms, bodies=bodies) if is_given else None
    return s.flexes(flex).one().contacts(others).load.mean()


@term(when="reset")
def reset_flex(
    s: View,
    flex: str,
    *,
    pos: Bounds | None = None,
    euler: Bounds | None = None,
    noise: Bounds | None = None,
) -> Patch:
    """Moves a whole flex by a random offset and rotation, and adds noise to its vertices.

    If a free or mocap body holds the flex, that body is moved. A flex that is pinned to anything
    else takes only `noise`. An elastic rope takes `euler` only if it is straight and round.

    Args:
        flex: The flex.
        pos: Bounds on the offset along the world's axes, in m.
        euler: Bounds on a roll, pitch and yaw about the world's x, y and z axes, in rad. The flex
            turns about the mean of its vertices.
        noise: Bounds on a further offset of each vertex that is not pinned, along the world's axes,
            in m. In an interpolated flex, it moves the nodes.
    """
    chosen, keys = s.flexes(flex).one(), rng.split_own_key(s.key, 3)
    points = len(points_of(s.mj_model, chosen.ids[0]).bodies)
    shift = None if pos is None else sample(keys[0], pos, (3,))
    turn = None if euler is None else rotations.from_euler(sample(keys[1], euler, (3,)))
    offsets = None if noise is None else sample(keys[2], noise, (points, 3))
    return displaced(s, chosen, shift, turn, offsets)


def _chosen(values: jax.Array, vertices: Vertices) -> jax.Array:
    if vertices is None:
        return values
    rows = np.atleast_1d(vertices)
    if not rows.size or rows.min() < -len(values) or rows.max() >= len(values):
        raise InputError(
            f"vertices is {rows.tolist()}, and the flex has {len(values)}. Give indices from 0 to "
            f"{len(values) - 1}."
        )
    return values[rows]
