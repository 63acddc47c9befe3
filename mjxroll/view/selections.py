"""Selections of model elements, which expose MuJoCo's fields with one row per element."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops.masks import take
from mjxroll.physics import model_fields
from mjxroll.scene.names import KINDS, names_of
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.task.patch import Patch, Write, patch_of
from mjxroll.view.world import World, spans

_DATA = {
    "camera": {"xpos": "cam_xpos", "xmat": "cam_xmat"},
    "equality": {"active": "eq_active"},
    "tendon": {"length": "ten_length", "velocity": "ten_velocity"},
}


class Selection:
    """Elements of one kind. Each data or model field is an `[element, ...]` attribute.

    A model field has MuJoCo's name without its prefix, as in `s.bodies("arm").mass`. The full name
    works too, and distinguishes a joint's `dof_solref` from its `jnt_solref`.

    Attributes:
        kind: The kind of element, such as "body" or "joint".
        ids: `[element]`, MuJoCo's ids.
    """

    _data_fields: ClassVar[dict[str, str]] = {}

    def __init__(self, world: World, kind: str, ids: np.ndarray) -> None:
        self._world, self._model = world, world.setup.compiled.model
        self.kind, self.ids = kind, ids

    @property
    def names(self) -> list[str]:
        """The elements' names. An unnamed element gets its kind and id, such as "geom3"."""
        known = names_of(self._model, self.kind)
        return [known[i] or f"{self.kind}{i}" for i in self.ids]

    def __len__(self) -> int:
        return len(self.ids)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        field, rows = self._locate(name)
        return take(self._world.read(field), rows)

    def nominal(self, name: str) -> Any:
        """Returns a model field's `[element, ...]` compiled values, before any event ran."""
        field, rows = self._locate(name)
        if field not in model_fields.FOR_TERMS and not hasattr(self._model, field):
            raise InputError(
                f"{name} is not a model field, so it has no nominal value. For the initial state, "
                "use default_qpos or default_ctrl."
            )
        return take(self._world.nominal(field), rows)

    def set(self, **values: Any) -> Patch:
        """Returns a `Patch` that sets state or model fields of these elements.

        Each value is in MuJoCo's units, and broadcasts to the shape that reading the field returns.
        """
        writes = []
        for name, value in values.items():
            field, rows = self._locate(name)
            value = jnp.asarray(value, float)
            if rows.ndim > 1 and value.ndim:
                is_dof_field = field.startswith("dof_")
                row = model_fields.nominal(self._model, field).shape[1:] if is_dof_field else ()
                value = jnp.broadcast_to(value, rows.shape + row).reshape(-1, *row)
            writes.append(Write(field, tuple(rows.ravel().tolist()), value))
        return patch_of(*writes)

    def one(self) -> Any:
        """Returns this selection, after checking that it holds exactly one element."""
        if len(self) != 1:
            raise InputError(
                f"The term needs one {self.kind}, but the pattern matches {listing(self.names)}. "
                "Name one."
            )
        return self

    def _prefixes(self) -> tuple[str, ...]:
        return (KINDS[self.kind].prefix,)

    def _rows(self, field: str) -> np.ndarray:
        return self.ids

    def _locate(self, name: str) -> tuple[str, np.ndarray]:
        data = self._data_fields or _DATA.get(self.kind, {})
        if name in data:
            return data[name], self._rows(data[name])
        prefixes = self._prefixes()
        for field in [name] if name.startswith(prefixes) else [p + name for p in prefixes]:
            if field in model_fields.FOR_TERMS or hasattr(self._model, field):
                return field, self._rows(field)
        stored = [f.removeprefix(p) for p in self._prefixes() for f in dir(self._model) if p in f]
        computed = [name for name in dir(type(self)) if not name.startswith("_")]
        raise InputError(
            f"A {self.kind} has no field {name!r}. {suggest(name, [*data, *computed, *stored])}"
        )

    def __repr__(self) -> str:
        return f"<{self.kind} selection: {listing(self.names)}>"


class Joints(Selection):
    """Joints: `qpos`, `qvel`, `qacc`, `qfrc_actuator`, ..., and `jnt_` and `dof_` fields.

    Positions, velocities, accelerations and forces are `[joint]` for hinges and slides, `[joint,
    width]` for free or ball joints, and flat for a mixture. `xanchor`, `xaxis` and the `jnt_`
    fields always have one row per joint.
    """

    _data_fields: ClassVar = {
        name: name
        for name in (
            "qpos", "qvel", "qacc", "qfrc_actuator", "qfrc_applied", "qfrc_bias", "qfrc_passive",
            "qfrc_constraint", "xanchor", "xaxis", "qpos0", "qpos_spring",
        )
    }  # fmt: skip

    @property
    def default_qpos(self) -> jax.Array:
        """The default pose, shaped like `qpos`: the model's first keyframe, or else `qpos0`."""
        return take(self._world.start("qpos"), self._rows("qpos"))

    @property
    def limits(self) -> tuple[jax.Array, jax.Array]:
        """The `[joint]` lower and upper limits, in rad or m. They are infinite if unlimited."""
        limited, span = self.limited.astype(bool), self.range
        return jnp.where(limited, span[:, 0], -jnp.inf), jnp.where(limited, span[:, 1], jnp.inf)

    def scalar(self) -> "Joints":
        """Returns this selection, after checking that it holds only hinges and slides."""
        wide = self.type < int(mujoco.mjtJoint.mjJNT_SLIDE)
        if wide.any():
            name = self.names[int(np.argmax(wide))]
            raise InputError(f"{name!r} is a free or ball joint. Name hinges and slides only.")
        return self

    def _prefixes(self) -> tuple[str, ...]:
        return ("jnt_", "dof_")

    def _rows(self, field: str) -> np.ndarray:
        if field.startswith(("jnt_", "x")):
            return self.ids
        model, by_position = self._model, field.startswith("qpos")
        starts = (model.jnt_qposadr if by_position else model.jnt_dofadr)[self.ids]
        widths = np.array([7, 4, 1, 1] if by_position else [6, 3, 1, 1])[model.jnt_type[self.ids]]
        rows = spans(starts, widths)
        return rows.reshape(len(self), -1) if widths.min() == widths.max() > 1 else rows


class Actuators(Selection):
    """Actuators: `ctrl`, `force`, `length`, `velocity`, and `actuator_` fields."""

    _data_fields: ClassVar = {
        "ctrl": "ctrl",
        **{name: f"actuator_{name}" for name in ("force", "length", "velocity")},
    }

    @property
    def default_ctrl(self) -> jax.Array:
        """The controls in the model's initial state, shaped like `ctrl`."""
        return take(self._world.start("ctrl"), self._rows("ctrl"))

    def _rows(self, field: str) -> np.ndarray:
        model, name = self._model, field.removeprefix("actuator_")
        # An actuator may have several controls, and several force outputs.
        if name in ("ctrl", "ctrlrange", "ctrllimited"):
            return spans(model.actuator_ctrladr[self.ids], model.actuator_ctrlnum[self.ids])
        if name in ("force", "length", "velocity", "gear", "acc0", "length0", "lengthrange"):
            return spans(model.actuator_outadr[self.ids], model.actuator_outnum[self.ids])
        return self.ids
