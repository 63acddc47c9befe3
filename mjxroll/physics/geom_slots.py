"""Runs geoms whose type differs between envs on MJX and Warp, which fix the type of each geom.

Such a geom becomes one *slot* for each of its types. An env shrinks the slots that it does not use
to specks at the centre of the one that it does, where no ray meets them, and a negative margin
turns off their contacts. (Parked far away, they could be under a plane.)

MJX takes each env's own hull for a mesh. Its binding of Warp does not, so there each mesh has a
slot.
"""

import dataclasses
import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics.geom_forms import MESH, SPECK, mesh_bounds
from mjxroll.physics.interface import ContactQuery, Fields, Physics, Plan, Stepped
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.physics.unsupported import enum_word, named

_COPIED = (
    "contype", "conaffinity", "condim", "priority", "group", "friction", "solref",
    "solimp", "margin", "gap", "adhesion", "surfacevel", "pos", "quat", "rgba",
)  # fmt: skip
_BLANK = mujoco.MjSpec()  # for its defaults
_FORM = ("geom_type", "geom_dataid")
_OUT_OF_REACH = -1e3  # a margin, in m
_GEOM = int(mujoco.mjtObj.mjOBJ_GEOM)
_OF_SURFACES = [
    int(getattr(mujoco.mjtSensor, f"mjSENS_{name}"))
    for name in ("GEOMDIST", "GEOMNORMAL", "GEOMFROMTO", "CONTACT", "TACTILE")
]


def problems(backend: str, plan: Plan) -> Iterator[str]:
    """What would miss a geom's other slots, or see those that are not in use."""
    model, geoms = plan.model, _slots(backend, plan)[:, 0]
    rays = np.flatnonzero(model.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER))
    if rays.size and MESH in plan.forms[:, 1]:
        yield (
            f"Rays, as in the {named(model, 'sensor', rays)}, cannot see meshes that differ "
            "between variants. Give the ray term `exclude`."
        )
    sensing = np.isin(model.sensor_type, _OF_SURFACES)
    uses = {
        "an explicit pair": np.append(model.pair_geom1, model.pair_geom2),
        "a contact or distance sensor": np.append(
            model.sensor_objid[sensing & (model.sensor_objtype == _GEOM)],
            model.sensor_refid[sensing & (model.sensor_reftype == _GEOM)],
        ),
        "the ellipsoid fluid model": np.flatnonzero(model.geom_fluid[:, 0]),
    }
    for what, used in uses.items():
        if (ids := np.intersect1d(geoms[1:][np.diff(geoms) == 0], used)).size:
            yield (
                f"The shape of the {named(model, 'geom', ids)} differs between variants, so "
                f"{what} cannot apply to it. Remove that, or give the variants one shape."
            )


class Slots:
    """A plan in which each geom has one type, and the conversions to and from it."""

    def __init__(self, backend: str, plan: Plan) -> None:
        self._original, by_mesh = plan, backend == "warp"
        spec, model, self._source = _with_slots(plan, _slots(backend, plan), by_mesh)
        fixed = _FORM if by_mesh else _FORM[:1]
        self._fixed = [name for name in fixed if name in plan.model_fields]
        self._own = np.unique(self._source, return_index=True)[1]
        self._boxes = np.vstack([mesh_bounds(model), np.zeros(6)])
        queries = [self._queries(query) for query in plan.contacts]
        owners = np.repeat(np.arange(len(queries)), list(map(len, queries)))
        self._sums = (np.arange(len(queries))[:, None] == owners).astype(np.float32)
        meshes = [
            (slot, kind, mesh)
            for geom, kind, mesh in plan.forms[plan.forms[:, 1] == MESH]
            for slot in np.flatnonzero((self._source == geom) & (model.geom_type == MESH))
        ]
        self.plan = dataclasses.replace(
            plan,
            model=model,
            spec=spec,
            model_fields=(
                *(name for name in plan.model_fields if name not in fixed),
                "geom_margin",
            ),
            contacts=tuple(one for each in queries for one in each),
            forms=np.array(meshes, int).reshape(-1, 3),
        )

    def fields(self, model: Fields) -> Fields:
        """Returns one env's model fields, with a row for each slot. An unused mesh has id -1."""
        fields = {k: v[self._source] if k.startswith("geom_") else v for k, v in model.items()}
        fields = {name: value for name, value in fields.items() if name not in self._fixed}
        is_used = self._is_used(model)
        fields["geom_margin"] = jnp.where(is_used, self.plan.model.geom_margin, _OUT_OF_REACH)
        fields["geom_size"] = jnp.where(is_used[:, None], fields["geom_size"], SPECK)
        if "geom_dataid" in fields:
            fields["geom_dataid"] = jnp.where(is_used, fields["geom_dataid"], -1)
        fields["geom_rbound"] = jnp.where(is_used, fields["geom_rbound"], 2 * SPECK)
        speck = np.repeat(np.array([0, 2 * SPECK], np.float32), 3)
        fields["geom_aabb"] = jnp.where(is_used[:, None], fields["geom_aabb"], speck)
        return fields

    def data(self, data: Fields) -> Fields:
        """Returns one env's data fields, with a row for each geom and each original query."""
        data = {k: v[self._own] if k.startswith("geom_") else v for k, v in data.items()}
        if "contact_force" in data:
            data["contact_force"] = (self._sums[..., None] * data["contact_force"][:, None]).sum(2)
        return data

    def constants(self, model: Fields, derived: Fields) -> Fields:
        """Returns the constants of the slots that an env uses, with the bounds of its meshes."""
        types = model.get("geom_type", self._original.model.geom_type)
        is_used = self._is_used(model)
        slots = jax.ops.segment_sum(is_used * np.arange(len(is_used)), self._source, len(types))
        derived = {k: v[slots] if k.startswith("geom_") else v for k, v in derived.items()}
        if "geom_dataid" in model:
            is_mesh = types == MESH
            box = jnp.asarray(self._boxes, float)[jnp.where(is_mesh, model["geom_dataid"], -1)]
            radius = jnp.linalg.norm(jnp.abs(box[:, :3]) + box[:, 3:], axis=1)
            derived["geom_aabb"] = jnp.where(is_mesh[:, None], box, derived["geom_aabb"])
            derived["geom_rbound"] = jnp.where(is_mesh, radius, derived["geom_rbound"])
        return derived

    def _is_used(self, model: Fields) -> jax.Array:
        is_used = jnp.ones(len(self._source), bool)
        for name in self._fixed:
            is_used &= model[name][self._source] == getattr(self.plan.model, name)
        return is_used

    def _queries(self, query: ContactQuery) -> list[ContactQuery]:
        def slots(kind: str, index: int) -> list[tuple[str, int]]:
            ids = np.flatnonzero(self._source == index).tolist() if kind == "geom" else [index]
            return [(kind, each) for each in ids]

        against = query.against and tuple(x for one in query.against for x in slots(*one))
        return [ContactQuery(on, against, query.normal) for on in slots(*query.on)]


class Slotted(Physics):
    """A back end that was built for `slots.plan`, with the original plan's geoms."""

    def __init__(self, inner: Physics, slots: Slots) -> None:
        self._inner, self._slots = inner, slots

    def step(
        self,
        state: Fields,
        model: Fields,
        active: jax.Array,
        substeps: int,
        refresh: bool = True,
        workspace: Fields | None = None,
    ) -> Stepped:
        fields = self._slots.fields(model)
        stepped = self._inner.step(state, fields, active, substeps, refresh, workspace)
        return stepped._replace(data=self._slots.data(stepped.data))

    def workspace(self) -> Fields | None:
        return self._inner.workspace()

    def in_compiled_loop(self) -> Physics:
        inner = self._inner.in_compiled_loop()
        return self if inner is self._inner else Slotted(inner, self._slots)

    def refresh(self, state: Fields, model: Fields, active: jax.Array) -> Fields:
        return self._slots.data(self._inner.refresh(state, self._slots.fields(model), active))

    def constants(self, model: Fields, active: jax.Array) -> Fields:
        derived = self._inner.constants(self._slots.fields(model), active)
        return self._slots.constants(model, derived)


def _slots(backend: str, plan: Plan) -> np.ndarray:
    """Returns `[slot, 3]`: the geom, the type and a mesh of each slot of the geoms that vary."""
    keys = plan.forms if backend == "warp" else plan.forms[:, :2]
    return plan.forms[np.unique(keys, axis=0, return_index=True)[1]]


def _with_slots(
    plan: Plan, slots: np.ndarray, by_mesh: bool
) -> tuple[mujoco.MjSpec, mujoco.MjModel, np.ndarray]:
    """Returns the spec and the model with slots, and `[slot]`, the geom that each stands for."""
    assert plan.spec is not None, "variants come from specs"
    full, spec = plan.model, plan.spec.copy()
    with quiet, warnings.catch_warnings(action="ignore"):
        spec.compile()
        spec.compiler.fusestatic = spec.compiler.discardvisual = False
        geoms, meshes = {geom.id: geom for geom in spec.geoms}, spec.meshes
        sources = [(geom, index) for index, geom in geoms.items()]
        for index, kind, mesh in slots.tolist():
            if kind != full.geom_type[index] or (by_mesh and mesh != full.geom_dataid[index]):
                slot = geoms[index].parent.add_geom(_BLANK.default, type=kind, mass=0)
                slot.size, slot.meshname = [SPECK] * 3, meshes[mesh].name if kind == MESH else ""
                shape = slot.meshname or enum_word(mujoco.mjtGeom, kind)
                slot.name = f"{geoms[index].name or index} ({shape})"
                for name in _COPIED:
                    setattr(slot, name, getattr(full, f"geom_{name}")[index])
                sources.append((slot, index))
        model = spec.compile()
    model.opt, source = full.opt, np.zeros(model.ngeom, int)
    for geom, index in sources:
        source[geom.id] = index
    return spec, model, source
