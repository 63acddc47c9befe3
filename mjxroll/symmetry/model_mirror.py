"""`ModelMirror`: pairs a model's left and right sides, and mirrors its states."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
import scipy

from mjxroll.scene.names import names_of
from mjxroll.scene.transmissions import control_bounds
from mjxroll.support.errors import InputError, listing
from mjxroll.symmetry import permutation

_FREE, _BALL, _SLIDE, _HINGE = range(4)
_DIFFERENT = 1e6
_NEAR = 0.05
"""How far an element may be from its partner's mirror image, as a fraction of the robot's size."""
_STEPS, _STATES = 5, 32

Arrays = dict[str, np.ndarray]


class Asymmetric(InputError):
    """Raised when a model does not mirror along the axis that was tried."""


@dataclasses.dataclass(frozen=True)
class Reflection:
    """Maps the last axis of `x` to `x @ matrix.T`."""

    matrix: np.ndarray

    def __call__(self, x: Any) -> Any:
        return x @ self.matrix.T


class ModelMirror:
    """The reflection of a model in a plane through the world's origin, checked against physics.

    Args:
        model: The model. Its left and right sides must mirror each other at `qpos0`.
        axis: The world's axis that changes sign: "x" or "y".
        pairs: Text in a name -> the text that its partner has in its place.
        tolerance: The largest relative error of a joint's acceleration in the mirror image.

    Attributes:
        partners: "joint", "body", "geom", "site", "actuator" or "dof" -> each element's partner,
            or -1.
        flip: `[3]`, the factor on a position or a force in the world frame.
        qpos, qvel, ctrl: How those arrays mirror.
    """

    def __init__(
        self, model: mujoco.MjModel, axis: str, pairs: Mapping[str, str], tolerance: float
    ) -> None:
        self.model = model = copy.copy(model)
        # Contacts would make the comparisons below chaotic, and limits make them stiff.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_LIMIT)
        self.axis, self._pairs, self.tolerance = axis, pairs, tolerance
        self.flip = np.where(np.arange(3) == "xyz".index(axis), -1.0, 1.0)
        self._data = data = mujoco.MjData(model)
        data.qpos[model.jnt_qposadr[model.jnt_type == _FREE] + "xyz".index(axis)] = 0
        data.mocap_pos[:, "xyz".index(axis)] *= ~self._has_mocap_twin()
        mujoco.mj_forward(model, data)
        self.partners = self._pair_elements()
        self.qpos, self.qvel = self._joint_maps()
        self.ctrl = self._control_map()
        self._check_dynamics()

    @property
    def moves_controls(self) -> bool:
        """Whether the mirror image differs at all. A planar robot is its own in its plane."""
        return not np.array_equal(self.ctrl.matrix, np.eye(self.model.nu))

    @property
    def base_flip(self) -> np.ndarray:
        """`flip` in the frame of the first free body, if there is one."""
        for dof in self.model.jnt_dofadr[self.model.jnt_type == _FREE]:
            return -np.diag(self.qvel.matrix)[dof + 3 : dof + 6]
        return self.flip.copy()

    def random_state(self, rng: np.random.Generator) -> Arrays:
        """Returns an integration state in which everything that can move has moved."""
        model, mocap_pos = self.model, self.model.body_pos[self.model.body_mocapid >= 0]
        qpos = model.qpos0.copy()
        mujoco.mj_integratePos(model, qpos, rng.normal(0, rng.choice([0.1, 1]), model.nv), 1)
        for joint in np.flatnonzero(model.jnt_limited & (model.jnt_type >= _SLIDE)):
            qpos[model.jnt_qposadr[joint]] = rng.uniform(*model.jnt_range[joint])
        quats = rng.normal(size=(model.nmocap, 4))
        return {
            "qpos": qpos,
            "qvel": rng.normal(0, rng.choice([0.3, 3]), model.nv),
            "ctrl": rng.uniform(*control_bounds(self.model)),
            "act": rng.uniform(0, 1, model.na) * self._of_act().any(axis=1),
            "mocap_pos": mocap_pos + rng.normal(0, 0.3, mocap_pos.shape),
            "mocap_quat": quats / np.linalg.norm(quats, axis=1, keepdims=True),
            "qfrc_applied": np.zeros(model.nv),
            "xfrc_applied": rng.normal(size=(model.nbody, 6))
            * (model.body_mass * (self.partners["body"] >= 0))[:, None]
            * [1, 1, 1, 0.01, 0.01, 0.01],
        }

    def state(self, sim: Mapping[str, Any]) -> Arrays:
        """Returns the mirror image of the fields of `random_state`, with any leading axes."""
        model, bodies, axial = self.model, self.partners["body"], -self.flip
        mocap = np.flatnonzero(model.body_mocapid >= 0)
        mocap = model.body_mocapid[np.where(bodies[mocap] >= 0, bodies[mocap], mocap)]
        wrench = np.concatenate([self.flip, axial]) * (bodies >= 0)[:, None]
        return {
            "qpos": self.qpos(sim["qpos"]),
            "qvel": self.qvel(sim["qvel"]),
            "ctrl": self.ctrl(sim["ctrl"]),
            "act": sim["act"] @ self._of_act().T,
            "mocap_pos": sim["mocap_pos"][..., mocap, :] * self.flip,
            "mocap_quat": sim["mocap_quat"][..., mocap, :] * [1, *axial],
            "qfrc_applied": self.qvel(sim["qfrc_applied"]),
            "xfrc_applied": sim["xfrc_applied"][..., bodies, :] * wrench,
        }

    def forward(self, sim: Arrays) -> mujoco.MjData:
        """Returns an `MjData` for this state, without contacts. The next call overwrites it."""
        mujoco.mj_resetData(self.model, self._data)
        for name, value in sim.items():
            getattr(self._data, name)[:] = value
        mujoco.mj_forward(self.model, self._data)
        return self._data

    def _has_mocap_twin(self) -> np.ndarray:
        places = self._data.mocap_pos
        return np.isclose(
            scipy.spatial.distance.cdist(places * self.flip, places), 0, atol=1e-6
        ).any(axis=1)

    def _pair_elements(self) -> Arrays:
        model, data = self.model, self._data
        moving = data.xipos[model.body_weldid > 0]
        near = _NEAR * max(np.ptp(moving, axis=0).max(initial=0) if len(moving) else 0, 0.1)
        depth = np.zeros(model.nbody, int)
        for body in range(1, model.nbody):
            depth[body] = depth[model.body_parentid[body]] + model.body_jntnum[body]

        def apart(places: np.ndarray) -> np.ndarray:
            return scipy.spatial.distance.cdist(places * self.flip, places)

        def differ(labels: np.ndarray, mirrored: np.ndarray | None = None) -> np.ndarray:
            return _DIFFERENT * ((labels if mirrored is None else mirrored)[:, None] != labels)

        owner, has_axis = model.jnt_bodyid, model.jnt_type >= _SLIDE
        askew = (1 - np.abs((data.xaxis * self.flip) @ data.xaxis.T)) * has_axis[:, None]
        kinds = differ(model.jnt_type) + differ(depth[owner]) + _DIFFERENT * (askew > 0.01)
        # An anchor may be anywhere along its axis, and a centre of mass moves with a wrong mass.
        gaps = np.sort([apart(data.xanchor), apart(data.subtree_com[owner])], axis=0)
        joints = self._assign("joint", gaps[0] + 0.01 * gaps[1] + kinds, near)
        if lonely := np.flatnonzero(joints < 0).tolist():
            raise Asymmetric(
                f"the joints {listing(self._names('joint', lonely))} have no partner of the same "
                "type, at the mirrored place and with the mirrored axis"
            )
        welds = np.zeros(model.nbody, int)
        welds[owner] = owner[joints]
        on = {
            "body": (model.body_weldid, data.xipos, differ(model.body_jntnum)),
            "site": (model.body_weldid[model.site_bodyid], data.site_xpos, 0),
            "geom": (model.body_weldid[model.geom_bodyid], data.geom_xpos, self._unlike_geoms()),
        }
        found = {"joint": joints}
        for kind, (weld, places, unlike) in on.items():
            cost = apart(places) + differ(weld, welds[weld]) + unlike
            found[kind] = self._assign(kind, cost, near)
        found["body"][owner], found["body"][0] = owner[joints], 0
        rank = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
        return found | {"dof": model.jnt_dofadr[joints[model.dof_jntid]] + rank}

    def _unlike_geoms(self) -> np.ndarray:
        model = self.model
        labels = 2 * model.geom_type + ((model.geom_contype | model.geom_conaffinity) > 0)
        sizes = np.sort(model.geom_size, axis=1)
        return _DIFFERENT * (labels[:, None] != labels) + scipy.spatial.distance.cdist(sizes, sizes)

    def _assign(self, kind: str, cost: np.ndarray, near: float) -> np.ndarray:
        """Returns each element's partner: the one that `pairs` names, or else the nearest."""
        names = names_of(self.model, kind)
        for index, name in enumerate(names):
            swaps = (x for pair in self._pairs.items() for x in (pair, pair[::-1]))
            others = (name.replace(old, new) for old, new in swaps if old in name)
            if (other := next((x for x in others if x in names), None)) is not None:
                is_possible = cost[index, names.index(other)] < _DIFFERENT
                cost[index] = _DIFFERENT
                cost[index, names.index(other)] = 0 if is_possible else _DIFFERENT
        everyone = np.arange(len(cost))
        ties = 1e-9 * np.square(everyone[:, None] - everyone) / max(len(cost), 1) ** 2
        partner = scipy.optimize.linear_sum_assignment(np.minimum(cost, 2 * near) + ties)[1]
        fits = (cost[everyone, partner] <= near) & (partner[partner] == everyone)
        return np.where(fits & fits[partner], partner, -1)

    def _joint_maps(self) -> tuple[Reflection, Reflection]:
        model, data, flip = self.model, self._data, np.diag(self.flip)
        qpos, qvel = np.zeros((model.nq, model.nq)), np.zeros((model.nv, model.nv))

        def put(matrix: np.ndarray, corner: np.ndarray, block: Any) -> None:
            (to, of), block = corner, np.atleast_2d(block)
            matrix[to : to + len(block), of : of + len(block)] = block

        for joint, other in enumerate(self.partners["joint"]):
            kind, both = model.jnt_type[joint], [other, joint]
            q, v = model.jnt_qposadr[both], model.jnt_dofadr[both]
            if kind >= _SLIDE:
                sign = np.sign(data.xaxis[other] @ flip @ data.xaxis[joint])
                sign *= -1 if kind == _HINGE else 1  # a mirror reverses the sense of a rotation
                put(qpos, q, sign)
                put(qvel, v, sign)
                continue
            theirs, own = (data.xmat[body].reshape(3, 3) for body in model.jnt_bodyid[both])
            spin = -theirs.T @ flip @ own  # from one body's frame to its partner's
            if kind == _BALL:
                put(qpos, q, 1)
                put(qpos, q + 1, spin)
                put(qvel, v, spin)
                continue
            put(qpos, q, flip)
            put(qvel, v, flip)
            put(qpos, q + 3, _turning(-flip @ spin.T) * [1, *-self.flip])
            put(qvel, v + 3, spin)
        return Reflection(qpos.round(12)), Reflection(qvel.round(12))

    def _control_map(self) -> Reflection:
        """Pairs the controls by what they do, so that every kind of actuator is covered."""
        model, (low, high) = copy.copy(self.model), control_bounds(self.model)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_FRICTIONLOSS)
        model.actuator_forcelimited[:] = model.jnt_actfrclimited[:] = 0
        data = mujoco.MjData(model)

        def velocity(ctrl: np.ndarray) -> np.ndarray:
            mujoco.mj_resetData(model, data)
            data.ctrl[:] = ctrl
            mujoco.mj_step(model, data, _STEPS)
            return data.qvel.copy()

        middle, nudges = (low + high) / 2, np.diag((high - low) / 100)
        effects = np.array([velocity(middle + x) - velocity(middle - x) for x in nudges])
        effects = effects.reshape(model.nu, model.nv)
        effects /= np.maximum(np.linalg.norm(effects, axis=1, keepdims=True), 1e-30)
        alike = effects @ self.qvel(effects).T
        idle = np.diag(~effects.any(axis=1))
        rows, source = scipy.optimize.linear_sum_assignment(
            1e-9 * np.eye(model.nu) + abs(alike), True
        )
        match = (alike + idle)[rows, source]
        owners = np.repeat(np.arange(model.nactuator), model.actuator_ctrlnum)
        if lonely := owners[(np.abs(match) < 0.9) | (source[source] != rows)].tolist():
            raise Asymmetric(
                f"the actuators {listing(self._names('actuator', lonely))} have no partner with "
                "the mirrored effect"
            )
        self.partners["actuator"] = np.full(model.nactuator, -1)
        self.partners["actuator"][owners] = owners[source]
        return Reflection(np.eye(model.nu)[source] * np.sign(match)[:, None])

    def _of_act(self) -> np.ndarray:
        """Returns how activations mirror. It has zeros for an actuator that has several."""
        model, matrix = self.model, np.zeros((self.model.na, self.model.na))
        simple = np.flatnonzero((model.actuator_actnum == 1) & (model.actuator_ctrlnum == 1))
        act, ctrl = model.actuator_actadr[simple], model.actuator_ctrladr[simple]
        matrix[np.ix_(act, act)] = self.ctrl.matrix[np.ix_(ctrl, ctrl)]
        return matrix

    def _check_dynamics(self) -> None:
        """Raises unless mirrored states have mirrored accelerations, and the limits mirror."""
        model, rng = self.model, np.random.default_rng(0)
        states = [self.random_state(rng) for _ in range(_STATES)]
        own = self.qvel(np.array([self.forward(sim).qacc.copy() for sim in states]))
        image = np.array([self.forward(self.state(sim)).qacc.copy() for sim in states])
        size = np.maximum(np.abs(own).mean(axis=0), 1e-9)
        error = np.where(permutation.is_constant(own - image), 0, np.abs(own - image).mean(axis=0))
        if not (worst := np.max(error / size, initial=0)) <= self.tolerance:
            (name,) = self._names("joint", [model.dof_jntid[np.argmax(error / size)]])
            raise Asymmetric(
                f"in mirrored states, the acceleration of the joint {name!r} is {worst:.0%} off, "
                f"and the tolerance is {self.tolerance:.0%}. The two sides' masses, springs or "
                "actuators differ"
            )
        joints = np.flatnonzero(model.jnt_type >= _SLIDE)
        others, limited = self.partners["joint"][joints], model.jnt_limited.astype(bool)
        sign = self.qpos.matrix[model.jnt_qposadr[joints], model.jnt_qposadr[others]]
        span = model.jnt_range * limited[:, None]
        gap = np.abs(np.sort(span[others] * sign[:, None]) - span[joints]).max(axis=1)
        if unlike := joints[gap > self.tolerance * np.ptp(span[joints], axis=1)].tolist():
            names = listing(self._names("joint", unlike))
            raise Asymmetric(f"the ranges of the joints {names} do not mirror their partners'")

    def _names(self, kind: str, ids: Any) -> list[str]:
        names = names_of(self.model, kind)
        return [names[i] or f"{kind}{i}" for i in dict.fromkeys(ids)]


def _turning(rotation: np.ndarray) -> np.ndarray:
    """Returns the 4 x 4 matrix that multiplies a quaternion by `rotation`, on its right."""
    quat, matrix = np.zeros(4), np.zeros((4, 4))
    mujoco.mju_mat2Quat(quat, rotation.ravel())
    for unit, column in zip(np.eye(4), matrix, strict=True):
        mujoco.mju_mulQuat(column, unit, quat)
    return matrix.T
