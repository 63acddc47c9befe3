"""`ProbeWorld`: stands in for physics while the probe traces, and checks what terms write."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.env import episodes
from mjxroll.env.building.findings import Findings
from mjxroll.physics import data_fields, model_fields
from mjxroll.physics.body_tree import free_bodies
from mjxroll.physics.interface import ContactQuery
from mjxroll.scene.added_sensors import ENABLED_BY, Request
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError, suggest
from mjxroll.task.compiled import Compiled
from mjxroll.task.patch import Patch
from mjxroll.task.setup import Claim, Setup
from mjxroll.view.world import World, written


class ProbeWorld(World):
    """A world that returns zeros in place of physics, and records what the terms ask for."""

    def __init__(self, setup: Setup, findings: Findings) -> None:
        super().__init__(setup, episodes.example_fields(setup))
        self.findings = findings

    def select(self, kind: str, pattern: Pattern) -> np.ndarray:
        fused = self.setup.compiled.fused
        if kind == "body" and fused.names:
            named, skipped = fused.matching(pattern)
            self.findings.named_links.update(named)
            if skipped:
                self.findings.skipped_links[self.path] = skipped
        return super().select(kind, pattern)

    def derived(self, name: str) -> jax.Array:
        self.findings.reads.add(name)
        if self.substep is not None:
            self.findings.substep_reads.add(name)
        # A curriculum's positions are refreshed when it runs; its forces cannot be.
        if self.section == "actions" or (
            self.section == "curricula" and name in data_fields.FORCES
        ):
            self.findings.early_reads.add(name)
        if name in ENABLED_BY:
            self._require([ENABLED_BY[name]])
        return jnp.zeros(self.setup.data_shape(name))

    def contact_forces(self, queries: Sequence[ContactQuery]) -> jax.Array:
        self.findings.contacts += [one for one in queries if one not in self.findings.contacts]
        self.derived("contact_force")
        return jnp.zeros((self.setup.substeps, len(queries), 3))

    def added_sensors(self, requests: Sequence[Request]) -> jax.Array:
        if self._require(requests):
            return super().added_sensors(requests)
        return jnp.zeros(sum(request.size for request in requests))

    def claimed(self, index: int, claim: Claim) -> jax.Array:
        claims = self.findings.claims
        offset = sum(len(earlier.names) for earlier in claims.values())
        claims.setdefault((self.path, index), dataclasses.replace(claim, offset=offset))
        return jnp.zeros(len(claim.names))

    def expected_shapes(self, path: str, value: Any) -> Any:
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), value)
        return self.findings.shapes.setdefault(path, shapes)

    @property
    def writers(self) -> Mapping[tuple[str, str], Collection[int]]:
        return self.findings.writers

    @property
    def motor_models(self) -> Mapping[int, str]:
        return self.findings.motor_models

    def note_motor_model(self, joint: int, quantity: str) -> None:
        self.findings.motor_models.setdefault(joint, quantity)

    def note_picture(self, pixels: int) -> None:
        self.findings.pixels[self.path] = max(pixels, self.findings.pixels.get(self.path, 0))

    def warn_once(self, message: str) -> None:
        if message not in self.findings.warned:
            self.findings.warned.add(message)
            warnings.warn(message, stacklevel=3)

    def apply(self, patch: Patch) -> None:
        model = self.setup.compiled.model
        for write in patch._writes:
            if write.field in (*data_fields.KINEMATIC, *data_fields.FORCES):
                raise InputError(
                    f"The term sets {write.field}, which MuJoCo computes from the state. "
                    + suggest(write.field, data_fields.STATE)
                )
            if write.field not in data_fields.STATE:
                model_fields.check_exists(model, write.field)
            old = jnp.asarray(self.read(write.field))
            rows = write.rows or range(len(old) if old.ndim else 0)
            if write.field not in data_fields.STATE:
                types = self.setup.compiled.variant_fields.get("geom_type")
                model_fields.check_per_env(model, write.field, rows, types)
                _check_takes_effect(model, write.field, list(rows))
                _check_leaves_terrain(self.setup.compiled, write.field, rows)
            written(old, write)
            self.findings.writes.setdefault(write.field, set()).update(rows)
            self.findings.writers.setdefault((write.field, self.path), set()).update(rows)

    def outdate(self, field: str, when: Any = True) -> None:
        pass

    def simulate(self, substeps: int, refresh: bool = True) -> jax.Array:
        return jnp.int32(0)

    def _require(self, requests: Sequence[Request]) -> bool:
        compiled = self.setup.compiled
        missing = [request for request in requests if not compiled.has(request)]
        if missing and compiled.spec is None:
            raise InputError(
                "The term needs a sensor, which cannot be added to a compiled MjModel. Give the "
                "model as a path, XML text or an MjSpec."
            )
        self.findings.missing.update(dict.fromkeys(missing))
        return not missing


def _check_takes_effect(model: mujoco.MjModel, field: str, rows: list[int]) -> None:
    if field in ("body_pos", "body_quat"):
        in_state = np.isin(rows, free_bodies(model)) | (model.body_mocapid[rows] >= 0)
        if in_state.all():
            raise InputError(
                f"{field} does not move {model.body(rows[0]).name!r}, whose pose is in the state. "
                "Use reset_root for a free body, or move_mocap."
            )


def _check_leaves_terrain(compiled: Compiled, field: str, rows: Collection[int]) -> None:
    ground = compiled.ground
    if ground is not None and field in ("geom_pos", "geom_quat") and ground._geom in rows:
        raise InputError(
            f"The term sets the {field} of the terrain, which all envs share and whose heights are "
            "fixed. Leave the geom 'floor' out."
        )
