"""A task's compiled model, with its variants, its initial state and the shapes of its fields."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from mjxroll.physics import data_fields, geom_forms, model_fields
from mjxroll.physics.warp import buffer_sizes, graph_modes, numerics
from mjxroll.scene import couplings
from mjxroll.scene.added_sensors import Request
from mjxroll.scene.fields import variant_shapes
from mjxroll.scene.fields.options import apply_options
from mjxroll.scene.fields.variants import variant_fields
from mjxroll.scene.fused_links import FusedLinks
from mjxroll.scene.loading.model_source import compile_copy, compile_model, load_model
from mjxroll.scene.overlaps import deep_contacts
from mjxroll.scene.scene import Scene
from mjxroll.scene.terrain.ground import Ground
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located, mapping, scalar, word
from mjxroll.task.task import Task


def backend_options(task: Task, backend: str) -> dict[str, Any]:
    """Returns the options that differ on a back end. `warp` inherits those of `mjx`."""
    options: dict[str, Any] = {}
    for name in ("mjx", "warp") if backend == "warp" else (backend,):
        with located(f"{task._where('backend_options')}.{name}"):
            options |= mapping(task.backend_options.get(name, {}))
    return options


class Compiled:
    """The first variant's `model` and `spec`, with the others' assets, and what differs in those.

    Attributes:
        spec: None if the model came compiled.
        start: The integration state that episodes begin from, as `[variant, ...]`.
        variant_fields: The model fields that differ between variants, as `[variant, ...]`.
        fused: The links that compiling has fused into their parents.
        deep_contacts: For each variant, the geoms that overlap at `start`.
        ground: The terrain, or None.
    """

    def __init__(self, sources: Sequence[mujoco.MjSpec | mujoco.MjModel]) -> None:
        self._specs = [source for source in sources if isinstance(source, mujoco.MjSpec)]
        fuses = any(spec.compiler.fusestatic for spec in self._specs)
        unfused = [spec.copy() for spec in self._specs if fuses]  # compiling edits a spec
        models = [compile_model(spec) for spec in self._specs] or list(sources)
        self.model = models[0]
        self.fused = FusedLinks(unfused, self.model)
        self.spec = self._specs[0] if self._specs else None
        self.variants = len(models)
        starts = [_start_state(model) for model in models]
        self.ground = Ground._of(self.model, starts[0]["qpos"])
        self.deep_contacts = list(map(deep_contacts, models, starts))
        if self.ground is not None:  # episodes start elsewhere on it
            floor = "geom", self.ground._geom
            self.deep_contacts = [
                {pair: depth for pair, depth in each.items() if floor not in pair}
                for each in self.deep_contacts
            ]
        shares_assets = self.variants > 1 and variant_shapes.differ(models)
        if shares_assets:
            self.spec, self.model = variant_shapes.share_assets(self._specs[0], models)
        self.variant_fields = variant_fields(models, shares_assets) if self.variants > 1 else {}
        self.start = {name: np.stack([start[name] for start in starts]) for name in starts[0]}
        self.shapes = data_fields.data_shapes(self.model)

    @classmethod
    def of(cls, task: Task, backend: str) -> "Compiled":
        """Loads the task's model, with the options that it has on `backend`."""
        options, for_warp = backend_options(task, backend), {}
        if backend == "warp":
            for name in sorted(options.keys() & {*buffer_sizes.LIMITS, graph_modes.OPTION}):
                with located(f"{task._where('backend_options')}.warp.{name}"):
                    for_warp[name] = _warp_number(name, options.pop(name))
        try:
            scene = task.model
            sources = scene.build() if isinstance(scene, Scene) else [load_model(scene)]
            for source in sources:
                apply_options(source, options)
                numerics.store(source, for_warp)
            return cls(sources)
        except InputError as error:
            if isinstance(task.model, Scene) or task._origins.get("model"):
                raise InputError(f"{task._where('model')}: {error}") from None
            raise

    @property
    def varying_shapes(self) -> np.ndarray:
        """`[form, 3]`: each geom whose shape varies, with each type and mesh that it takes."""
        forms = geom_forms.forms(self.model, self.variant_fields, 2)
        return forms[np.bincount(forms[:, 0])[forms[:, 0]] > 1]

    def variant_model(self, variant: int) -> mujoco.MjModel:
        """Returns a new `MjModel` of one variant alone."""
        return compile_copy(self._specs[variant]) if self._specs else copy.copy(self.model)

    def has(self, request: Request) -> bool:
        return mujoco.mj_name2id(self.model, mujoco.mjtObj.mjOBJ_SENSOR, request.name) >= 0

    def simple_bodies(self, rows: Mapping[str, Collection[int]]) -> set[int]:
        """Returns the bodies whose compiled-in inertia shortcut is wrong if these rows vary."""
        changed = model_fields.changes(self.variant_fields, rows)
        return model_fields.full_inertia_bodies(self.model, changed)

    def extended(self, sensors: Collection[Request], full_bodies: Collection[int]) -> "Compiled":
        """Recompiles with `sensors`, and with no inertia shortcut on `full_bodies`."""
        for spec in self._specs:
            for body in spec.bodies:
                if body.id in full_bodies:
                    body.simple = False
            for sensor in sensors:
                sensor.add_to(spec)
        extended = Compiled(self._specs)
        extended.fused = self.fused
        return extended

    def keeping(self, links: Collection[str]) -> "Compiled":
        """Recompiles with some of the fused links as bodies of their own."""
        return Compiled(self.fused.specs_keeping(links))


def _warp_number(name: str, value: Any) -> int:
    if name == graph_modes.OPTION:
        return graph_modes.NAMES.index(word(value, graph_modes.NAMES))
    return buffer_sizes.checked(name, scalar(int, value))


def _start_state(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    start = data_fields.start_state(model)
    if not model.nkey:
        start["qpos"] = couplings.rest_position(model)
    return start
