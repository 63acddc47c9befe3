"""The selection of flexes: cloths, ropes and soft volumes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.physics.body_tree import geoms_of
from mjxroll.physics.field_rows import flex_bodies
from mjxroll.physics.interface import ContactQuery
from mjxroll.scene.names import flex_names
from mjxroll.support.errors import InputError, listing
from mjxroll.view.flex_points import points_of, vertex_weights
from mjxroll.view.frames import Bodies, Contacts, Frames
from mjxroll.view.pinching import partners_of
from mjxroll.view.selections import Selection


class Flexes(Selection):
    """Flexes: their vertices, `contacts()`, and the `flex_` fields that have a row for each flex.

    The vertices of several flexes are joined, in the selection's order.
    """

    @property
    def names(self) -> list[str]:
        return [flex_names(self._model)[i] or f"flex{i}" for i in self.ids]

    @property
    def vertex_xpos(self) -> jax.Array:
        """`[vertex, 3]`, the positions in the world, in m: MuJoCo's `flexvert_xpos`."""
        return jnp.concatenate([self._vertices(flex, velocity=False) for flex in self.ids])

    @property
    def vertex_linvel_world(self) -> jax.Array:
        """`[vertex, 3]`, in m/s along the world's axes."""
        return jnp.concatenate([self._vertices(flex, velocity=True) for flex in self.ids])

    def contacts(self, against: Frames | None = None) -> Contacts:
        """Returns the `Contacts` that geoms have with each flex. Those between flexes do not count.

        Args:
            against: A selection of the geoms or bodies that count. By default, all geoms.
        """
        if against is not None and against.kind not in ("geom", "body"):
            raise InputError(
                f"A flex has no contacts with a {against.kind} to read. Select geoms or bodies."
            )
        geoms = _members(against).any(axis=0) if against is not None else True
        each = [Flexes(self._world, "flex", self.ids[[i]]) for i in range(len(self))]
        forces = [-one._forces_on_geoms(one._can_touch(geoms)) for one in each]
        pressed = jnp.stack([rotations.norm(force).sum(axis=1) for force in forces], axis=1)
        return Contacts(jnp.stack([force.sum(axis=1) for force in forces], axis=1), lambda: pressed)

    def _contacts_on(self, elements: Frames) -> Contacts:
        """Returns the `Contacts` that these flexes have with each geom or body."""
        members = _members(elements)
        geoms = self._can_touch(members.any(axis=0))
        forces, owns = self._forces_on_geoms(geoms)[:, None], members[:, geoms, None]
        forces = jnp.where(owns, forces, 0)  # [substep, element, geom, 3]
        return Contacts(forces.sum(axis=2), lambda: rotations.norm(forces).sum(axis=2))

    def _can_touch(self, among: Any) -> np.ndarray:
        """Returns the ids of the geoms in the mask `among` that may collide with these flexes."""
        geoms = np.flatnonzero(among & _collide(self._model)[self.ids].any(axis=0))
        if not geoms.size:
            raise InputError(
                f"None of these geoms can collide with the flex {listing(self.names)}, so the "
                "result would always be 0. Let them, with the scene's `collisions`."
            )
        return geoms

    def _forces_on_geoms(self, geoms: np.ndarray) -> jax.Array:
        """Returns `[substep, geom, 3]`, the net force from these flexes.

        A contact sensor cannot name a flex, so this is what remains after the geoms' own contacts.
        """
        model, totals, others = self._model, [], []
        for geom in geoms.tolist():
            bodies, partners = self._bodies_to_sense(geom), partners_of(model, geom)
            if bodies is not None:
                partners &= np.isin(model.geom_bodyid, bodies)
            against = None if bodies is None else tuple(("body", body) for body in bodies)
            totals.append(ContactQuery(("geom", geom), against))
            rest = tuple(("geom", other) for other in np.flatnonzero(partners).tolist())
            others.append(ContactQuery(("geom", geom), rest) if rest else totals[-1])
        has_others = np.array([a is not b for a, b in zip(totals, others, strict=True)])[:, None]
        forces = self._world.contact_forces
        return forces(totals) - jnp.where(has_others, forces(others), 0)

    def _bodies_to_sense(self, geom: int) -> list[int] | None:
        """Returns the bodies that tell these flexes from others that may touch `geom`, if any."""
        model = self._model
        rivals = np.setdiff1d(np.flatnonzero(_collide(model)[:, geom]), self.ids)
        if not rivals.size:
            return None
        own = np.unique(np.concatenate([flex_bodies(model, flex) for flex in self.ids]))
        for rival in rivals:
            if (shared := np.intersect1d(own, flex_bodies(model, rival))).size:
                raise InputError(
                    f"The contacts of the flexes {listing(self.names)} and "
                    f"{flex_names(model)[rival]!r} cannot be told apart, as both have vertices in "
                    f"the body {model.body(shared[0]).name!r}. Name both flexes, or put each in a "
                    "<body> of its own."
                )
        return own.tolist()

    def _vertices(self, flex: int, velocity: bool) -> jax.Array:
        ids, offsets = points_of(self._model, flex)
        bodies = Bodies(self._world, "body", ids)
        points = bodies.linvel_world if velocity else bodies.xpos
        if offsets.any():
            levers = rotations.to_world(bodies.xquat, jnp.asarray(offsets, float))
            points += jnp.cross(bodies.angvel_world, levers) if velocity else levers
        if not self._model.flex_interp[flex]:
            return points
        return jnp.matmul(vertex_weights(self._model, flex), points, precision="highest")

    def _prefixes(self) -> tuple[str, ...]:
        return ("flex_",)

    def _rows(self, field: str) -> np.ndarray:
        if len(getattr(self._model, field)) != self._model.nflex:
            raise InputError(f"{field} does not have a row for each flex. Use s.model.{field}.")
        return self.ids


def _members(elements: Frames) -> np.ndarray:
    """`[element, ngeom]`: the geoms that are, or belong to, each geom or body."""
    model = elements._model
    return np.array(
        [geoms_of(model, np.arange(model.ngeom), (elements.kind, i)) for i in elements.ids]
    )


def _collide(model: Any) -> np.ndarray:
    """`[nflex, ngeom]`: which pairs MuJoCo's masks let collide."""
    one_way = model.flex_contype[:, None] & model.geom_conaffinity
    return (one_way | (model.flex_conaffinity[:, None] & model.geom_contype)) != 0
