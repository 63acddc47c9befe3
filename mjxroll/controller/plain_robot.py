"""`PlainRobot`: a model in C MuJoCo, driven and read as a controller's metadata says. No JAX."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.scene.names import KINDS, labels_of, names_of
from mjxroll.scene.transmissions import actuators_of
from mjxroll.support.errors import InputError, suggest

_NUMBERS = ("kp", "kd", "passive_damping", "stall_effort", "no_load_speed", "time_constant")
_DIVERGED = ("BADQPOS", "BADQVEL", "BADQACC", "BADCTRL")


class PlainRobot:
    """A simulated robot whose joints have ideal PD drives, with the metadata's gains and limits.

    Args:
        model: The model to simulate. It is changed in place.
        trained: The training model, whose joints are found in `model` by name.
        metadata: The controller's.
    """

    def __init__(
        self, model: mujoco.MjModel, trained: mujoco.MjModel, metadata: Mapping[str, Any]
    ) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self._substeps = math.ceil(metadata["dt"] / model.opt.timestep - 1e-6)
        model.opt.timestep = metadata["dt"] / self._substeps
        names = labels_of(trained, "joint")
        self._joints = dict(zip(names, same_joints(model, trained), strict=True))
        self._state_rows = self._rows(names)

        motors = metadata["motors"]
        self._on_joints = np.array([motor["quantity"] != "ctrl" for motor in motors])
        drives = [motor for motor in motors if motor["quantity"] != "ctrl"]
        self._controls = _control_rows(model, [x["name"] for x in motors[len(drives) :]])
        self._qpos, self._dofs = self._rows([motor["name"] for motor in drives])
        self._quantity = np.array([motor["quantity"] for motor in drives])
        self._kp, kd, passive, self._stall, self._top_speed, lag = (
            np.array([motor[key] for motor in drives], float) for key in _NUMBERS
        )
        is_servo = self._quantity != "effort"
        self._kd = np.where(is_servo, kd - passive, 0)
        self._limits, self._braking_limits = (
            np.array([x[key] for x in drives], float).reshape(-1, 2).T
            for key in ("effort_limits", "braking_limits")
        )
        self._response = 1 - np.exp(-model.opt.timestep / np.maximum(lag, 1e-12))
        self._setpoints: np.ndarray | None = None
        for motor in drives:
            for actuator in actuators_of(model, self._joints[motor["name"]]):
                if motor["quantity"] != "effort":
                    model.actuator_damping[actuator] = 0
                if model.actuator_ctrladr[actuator] not in self._controls:
                    model.actuator_forcelimited[actuator] = True
                    model.actuator_forcerange[actuator] = 0
        # As joint damping, `kd` is integrated implicitly, and stays stable at any timestep.
        model.dof_damping[self._dofs[is_servo]] = 0
        np.add.at(model.dof_damping, self._dofs[is_servo], kd[is_servo])

    def place(self, qpos: Any, qvel: Any) -> None:
        """Sets the state of the training model's joints."""
        self.data.qpos[self._state_rows[0]], self.data.qvel[self._state_rows[1]] = qpos, qvel
        with quiet:
            mujoco.mj_forward(self.model, self.data)

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The `qpos` and `qvel` of the training model's joints, and the time."""
        qpos, qvel = self.data.qpos[self._state_rows[0]], self.data.qvel[self._state_rows[1]]
        return {"qpos": qpos, "qvel": qvel, "time": np.array(self.data.time)}

    def step(self, targets: np.ndarray) -> bool:
        """Runs one control step. Returns whether the simulation is still sound."""
        data, wanted = self.data, targets[self._on_joints].astype(float)
        data.ctrl[self._controls] = targets[~self._on_joints]
        setpoints = wanted.copy() if self._setpoints is None else self._setpoints
        with quiet:
            for _ in range(self._substeps):
                setpoints += self._response * (wanted - setpoints)
                data.qfrc_applied[self._dofs] = 0
                np.add.at(data.qfrc_applied, self._dofs, self._efforts(setpoints))
                mujoco.mj_step(self.model, data)
            mujoco.mj_forward(self.model, data)
        self._setpoints = setpoints
        warned = (data.warning[getattr(mujoco.mjtWarning, f"mjWARN_{x}")].number for x in _DIVERGED)
        return not any(warned)

    def _efforts(self, setpoints: np.ndarray) -> np.ndarray:
        position, velocity = self.data.qpos[self._qpos], self.data.qvel[self._dofs]
        effort = np.where(
            self._quantity == "position", self._kp * (setpoints - position), setpoints
        )
        effort = np.where(self._quantity == "velocity", self._kd * setpoints, effort)
        effort -= self._kd * velocity
        # No limit is NaN here, which `fmax` and `fmin` ignore.
        speed = np.nan_to_num(velocity / self._top_speed)
        curve = self._stall * (-1 - speed), self._stall * (1 - speed)
        for low, high in (self._limits, curve, self._braking_limits):
            effort = np.fmin(np.fmax(effort, low), high)
        return effort + self._kd * velocity  # the joint's damping takes this part away again

    def sensor(self, entry: Mapping[str, Any]) -> Callable[[], np.ndarray] | None:
        """Returns a function that reads one of the metadata's `inputs`, if it is a common one."""
        term, kind, names = entry["term"]["term"], entry["kind"], entry["names"]
        if term in ("joint_pos", "joint_vel"):
            field = self.data.qpos if term == "joint_pos" else self.data.qvel
            return functools.partial(np.take, field, self._rows(names)[term == "joint_vel"])
        if term not in _FRAME_READINGS or not names or {*names} - {*names_of(self.model, kind)}:
            return None
        ids = [mujoco.mj_name2id(self.model, KINDS[kind].object, name) for name in names]
        return lambda: np.array([_FRAME_READINGS[term](self._frame(kind, i)) for i in ids])

    def _frame(self, kind: str, index: int) -> dict[str, np.ndarray]:
        frame, motion = getattr(self.data, kind)(index), np.empty(6)
        of = mujoco.mjtObj.mjOBJ_XBODY if kind == "body" else KINDS[kind].object
        mujoco.mj_objectVelocity(self.model, self.data, of, index, motion, 0)
        down = self.model.opt.gravity / max(np.linalg.norm(self.model.opt.gravity), 1e-15)
        turn = frame.xmat.reshape(3, 3)
        return {
            "pos": frame.xpos,
            "turn": turn,
            "angvel": motion[:3],
            "linvel": motion[3:],
            "down": down,
        }

    def _rows(self, names: Sequence[str]) -> tuple[np.ndarray, ...]:
        """Returns the rows of `qpos` and of `qvel`, for the training model's joints."""
        model, ids = self.model, [self._joints[name] for name in names]
        return tuple(
            np.array([row for i in ids for row in range(*starts[i : i + 2])], int)
            for starts in ([*model.jnt_qposadr, model.nq], [*model.jnt_dofadr, model.nv])
        )


_FRAME_READINGS: dict[str, Callable[[dict[str, np.ndarray]], np.ndarray]] = {
    "pos_world": lambda frame: frame["pos"],
    "linvel_world": lambda frame: frame["linvel"],
    "angvel_world": lambda frame: frame["angvel"],
    "linvel_local": lambda frame: frame["linvel"] @ frame["turn"],
    "angvel_local": lambda frame: frame["angvel"] @ frame["turn"],
    "projected_gravity": lambda frame: frame["down"] @ frame["turn"],
}


def same_joints(model: mujoco.MjModel, trained: mujoco.MjModel) -> list[int]:
    """Returns each training joint's id in `model`: by its name, or else by its body's."""
    own, bodies, ids = names_of(model, "joint"), labels_of(model, "body"), []
    trained_bodies = labels_of(trained, "body")
    for joint, name in enumerate(names_of(trained, "joint")):
        body, kind = trained.jnt_bodyid[joint], trained.jnt_type[joint]
        found = own.index(name) if name and name in own else -1
        if found < 0 and (not name or not kind) and trained_bodies[body] in bodies:
            mine = np.flatnonzero(model.jnt_bodyid == bodies.index(trained_bodies[body]))
            found = next(iter(mine[joint - trained.body_jntadr[body] :]), -1)
        if found < 0 or model.jnt_type[found] != kind:
            what = ("free joint", "ball joint", "slide", "hinge")[kind]
            raise InputError(
                f"It has no {what} {name!r} like the training model's, on the body "
                f"{trained_bodies[body]!r}. It needs all of that model's joints, under the same "
                "names, including those of the task's objects."
            )
        ids.append(found)
    return ids


def _control_rows(model: mujoco.MjModel, names: Sequence[str]) -> np.ndarray:
    """Returns the rows of `ctrl`. An actuator with several controls is named once for each."""
    own, rows = labels_of(model, "actuator"), []
    for index, name in enumerate(names):
        if name not in own or model.actuator_ctrlnum[own.index(name)] != names.count(name):
            raise InputError(f"It has no actuator like {name!r}. {suggest(name, own)}")
        rows.append(model.actuator_ctrladr[own.index(name)] + names[:index].count(name))
    return np.array(rows, int)
