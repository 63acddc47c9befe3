"""Selections of elements that have a pose: bodies, sites and geoms."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rotations
from mjxroll.ops.masks import take
from mjxroll.physics.body_tree import free_bodies, in_subtrees
from mjxroll.physics.interface import ContactQuery
from mjxroll.support.errors import InputError
from mjxroll.task.patch import Patch
from mjxroll.view.pinching import normal_force_query
from mjxroll.view.selections import Joints, Selection

_ROOT_STATE = ("xpos", "xquat", "linvel_world", "linvel_local", "angvel_world", "angvel_local")


@dataclasses.dataclass(frozen=True)
class Contacts:
    """The contact forces on each element, in newtons and the world frame.

    All but `load` are net forces, in which the two sides of a pinch cancel.

    Attributes:
        substeps: `[substep, element, 3]`, for each substep of the latest control step.
    """

    substeps: jax.Array
    # A function, so that the physics measures normal forces only if a term reads `load`.
    _normal: Callable[[], jax.Array | None] = dataclasses.field(default=lambda: None, repr=False)

    @property
    def force(self) -> jax.Array:
        """`[element, 3]`, the net force in the last substep."""
        return self.substeps[-1]

    @property
    def mean_force(self) -> jax.Array:
        """`[element, 3]`, the net force averaged over the control step."""
        return self.substeps.mean(axis=0)

    @property
    def peak(self) -> jax.Array:
        """`[element]`: the net force's largest magnitude in any substep."""
        return rotations.norm(self.substeps).max(axis=0)

    @property
    def load(self) -> jax.Array:
        """`[substep, element]`: how hard each element is pressed, whether or not the forces cancel.

        It is the net force's magnitude, plus half of the normal force that cancels: 10 N for a cube
        that is pinched with 10 N from each side. Use it to tell whether something is in contact.
        """
        net, normal = rotations.norm(self.substeps), self._normal()
        return net if normal is None else jnp.maximum(net, (net + normal) / 2)

    def _plus(self, other: "Contacts") -> "Contacts":
        def pressed(one: Contacts) -> jax.Array:
            return 2 * one.load - rotations.norm(one.substeps)

        return Contacts(self.substeps + other.substeps, lambda: pressed(self) + pressed(other))


class Frames(Selection):
    """Elements with a coordinate frame. Velocities are those of the frame's origin."""

    @property
    def linvel_world(self) -> jax.Array:
        """`[element, 3]`, in m/s along the world's axes."""
        return self._velocity_at(self.xpos)

    @property
    def angvel_world(self) -> jax.Array:
        """`[element, 3]`, in rad/s about the world's axes."""
        return take(self._world.read("cvel"), self._bodies)[:, :3]

    @property
    def linvel_local(self) -> jax.Array:
        """`[element, 3]`, in m/s along each element's own axes."""
        return rotations.to_local(self.xquat, self.linvel_world)

    @property
    def linvel_heading(self) -> jax.Array:
        """`[element, 3]`, in m/s along level axes that turn with each element's yaw alone."""
        return rotations.to_local(rotations.yaw_only(self.xquat), self.linvel_world)

    @property
    def angvel_local(self) -> jax.Array:
        """`[element, 3]`, in rad/s about each element's own axes."""
        return rotations.to_local(self.xquat, self.angvel_world)

    @property
    def xquat(self) -> jax.Array:
        """`[element, 4]`, the orientation in the world frame, as a quaternion (w, x, y, z)."""
        return rotations.multiply(take(self._world.read("xquat"), self._bodies), self.quat)

    def jacobian(self, joints: Joints) -> jax.Array:
        """Returns the `[element, 6, joint]` geometric Jacobian in the world frame.

        Rows 0 to 2 map joint velocities to linear velocity, and rows 3 to 5 to angular velocity.

        Args:
            joints: A selection of hinges and slides, such as `s.joints("arm.*")`.
        """
        model, dofs = self._model, joints.scalar().dofadr
        moves = np.array([in_subtrees(model, body)[self._bodies] for body in joints.bodyid]).T
        axes = jnp.where(moves[..., None], take(self._world.read("cdof"), dofs), 0)
        linear = axes[..., 3:] + jnp.cross(axes[..., :3], self._lever(self.xpos)[:, None])
        return jnp.concatenate([linear, axes[..., :3]], axis=-1).swapaxes(1, 2)

    def contacts(self, against: Any = None) -> Contacts:
        """Returns the `Contacts` on these geoms or bodies.

        Args:
            against: A selection of geoms, bodies or flexes, such as `s.bodies("base").subtree`.
                Only contacts with them count. By default, all contacts count.
        """
        if self.kind == "site" or (against is not None and against.kind == "site"):
            raise InputError("Sites do not collide. Select geoms or bodies.")
        if against is not None and against.kind == "flex":
            return against._contacts_on(self)
        others = None if against is None else against._as_partners()
        queries = [ContactQuery((self.kind, int(i)), others) for i in self.ids]
        normal = functools.partial(self._normal_forces, queries)
        return Contacts(self._world.contact_forces(queries), normal)

    def _as_partners(self) -> tuple[tuple[str, int], ...]:
        return tuple((self.kind, int(i)) for i in self.ids)

    def _normal_forces(self, net: list[ContactQuery]) -> jax.Array | None:
        """Returns `[substep, element]` summed normal forces, or None if nothing can be pinched."""
        queries = [normal_force_query(self._model, query) for query in net]
        if not any(queries):
            return None
        answers = self._world.contact_forces([a or b for a, b in zip(queries, net, strict=True)])
        return jnp.where(np.array([query is not None for query in queries]), -answers[..., 0], 0)

    @property
    def _bodies(self) -> np.ndarray:
        return self.ids if self.kind == "body" else self.bodyid

    def _lever(self, point: jax.Array) -> jax.Array:
        """Returns the vector to `point` from the tree's centre of mass, where `cvel` is given."""
        roots = self._model.body_rootid[self._bodies]
        return point - take(self._world.read("subtree_com"), roots)

    def _velocity_at(self, point: jax.Array) -> jax.Array:
        cvel = take(self._world.read("cvel"), self._bodies)
        return cvel[:, 3:] + jnp.cross(cvel[:, :3], self._lever(point))


class Sites(Frames):
    """Sites: `xpos`, `xmat`, `xquat`, velocities, and `site_` fields."""

    _data_fields: ClassVar = {"xpos": "site_xpos", "xmat": "site_xmat"}


class Geoms(Frames):
    """Geoms: `xpos`, `xmat`, `xquat`, velocities, `contacts()`, and `geom_` fields."""

    _data_fields: ClassVar = {"xpos": "geom_xpos", "xmat": "geom_xmat"}


class Bodies(Frames):
    """Bodies: MuJoCo's fields, velocities, `contacts()`, and `body_` fields.

    As in MuJoCo, `cvel`, `cacc`, `cfrc_int` and `cfrc_ext` have the angular part first, and are
    given about the tree's centre of mass. `xfrc_applied` has the force first.

    The pose and velocity of a free body come straight from `qpos` and `qvel`, and cost nothing.
    """

    _data_fields: ClassVar = {
        name: name
        for name in (
            "xmat", "xipos", "ximat", "cvel", "cinert", "cacc", "cfrc_int", "cfrc_ext",
            "subtree_com", "subtree_linvel", "subtree_angmom", "xfrc_applied", "mocap_pos",
            "mocap_quat",
        )
    }  # fmt: skip

    @property
    def xpos(self) -> jax.Array:
        """`[body, 3]`: the frame's origin in the world, in metres."""
        return self._root.qpos[:, :3] if self._free else take(self._world.read("xpos"), self.ids)

    @property
    def xquat(self) -> jax.Array:
        if self._free:
            return rotations.normalize(self._root.qpos[:, 3:])
        return take(self._world.read("xquat"), self.ids)

    @property
    def linvel_world(self) -> jax.Array:
        return self._root.qvel[:, :3] if self._free else super().linvel_world

    @property
    def angvel_world(self) -> jax.Array:
        if self._free:
            return rotations.to_world(self.xquat, self.angvel_local)
        return super().angvel_world

    @property
    def angvel_local(self) -> jax.Array:
        return self._root.qvel[:, 3:] if self._free else super().angvel_local

    @property
    def subtree(self) -> "Bodies":
        """These bodies and all their descendants, in the model's order."""
        return _Subtrees(self._world, "body", np.flatnonzero(in_subtrees(self._model, self.ids)))

    @property
    def com_linvel_world(self) -> jax.Array:
        """`[body, 3]`, the velocity of each centre of mass, in m/s along the world's axes."""
        return self._velocity_at(self.xipos)

    def set(self, **values: Any) -> Patch:
        """Returns a `Patch` that sets fields of these bodies, as for any selection.

        Free bodies also accept `xpos`, `xquat`, and linear and angular velocities. Velocities are
        converted between frames with the new `xquat`, if one is given.
        """
        root = {name: values.pop(name) for name in _ROOT_STATE if name in values}
        return super().set(**values) | self._set_root(root) if root else super().set(**values)

    def _set_root(self, values: dict[str, Any]) -> Patch:
        if not self._free:
            name = self.names[int(np.argmin(self._is_free))]
            raise InputError(
                f"The body {name!r} has no free joint, so its {' and '.join(values)} cannot be "
                "set. Name a free body, set its joints, or for a mocap body set mocap_pos."
            )
        new = {
            name: jnp.broadcast_to(jnp.asarray(value, float), (len(self), 3 + (name == "xquat")))
            for name, value in values.items()
        }
        quat = rotations.normalize(new["xquat"]) if "xquat" in new else self.xquat
        if "linvel_local" in new:
            new["linvel_world"] = rotations.to_world(quat, new.pop("linvel_local"))
        if "angvel_world" in new:
            new["angvel_local"] = rotations.to_local(quat, new.pop("angvel_world"))
        patch = Patch()
        if new.keys() & {"xpos", "xquat"}:
            patch |= self._root.set(qpos=jnp.hstack([new.get("xpos", self.xpos), quat]))
        if new.keys() - {"xpos", "xquat"}:
            parts = [
                new.get(name, getattr(self, name)) for name in ("linvel_world", "angvel_local")
            ]
            patch |= self._root.set(qvel=jnp.hstack(parts))
        return patch

    @property
    def _is_free(self) -> np.ndarray:
        return np.isin(self.ids, free_bodies(self._model))

    @property
    def _free(self) -> bool:
        return bool(self._is_free.all())

    @property
    def _root(self) -> Joints:
        return Joints(self._world, "joint", self._model.body_jntadr[self.ids])

    def _rows(self, field: str) -> np.ndarray:
        if not field.startswith("mocap"):
            return self.ids
        rows = self._model.body_mocapid[self.ids]
        if rows.min() < 0:
            name = self.names[int(np.argmin(rows))]
            raise InputError(f"{name!r} is not a mocap body. Give it mocap='true' in the model.")
        return rows


class _Subtrees(Bodies):
    """Whole subtrees. The physics matches contacts with each as one, and not body by body."""

    def _as_partners(self) -> tuple[tuple[str, int], ...]:
        parents = self._model.body_parentid[self.ids]
        roots = self.ids[~np.isin(parents, self.ids) | (self.ids == 0)]
        return tuple(("subtree", int(root)) for root in roots)
