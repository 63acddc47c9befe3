"""Coupled joints: moves a follower to match its leader under a joint equality or `<mimic>`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.scene.names import labels_of
from mjxroll.scene.transmissions import control_bounds

UNMOVED, MOVED, PINNED = 0, 1, 2
"""How a joint was placed. A pinned one keeps its position, whatever its leader does."""

FIELDS = ("qpos0", "eq_data")
"""The model fields that `follow` reads."""

_OFF = int(mujoco.mjtDisableBit.mjDSBL_EQUALITY) | int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
_ROUNDING = 1e-6
_COLLAPSED, _TIGHT = 0.25, 0.02
"""A follower's error under load, as a fraction of its range: one to warn of, and one to aim at."""
_SLIDES_ONLY = 2
"""The `body_simple` of a body whose constraints MuJoCo scales by its mass, without armature."""


class Coupling(NamedTuple):
    """A joint equality. It is `inverted` if the model gives the leader in terms of the follower."""

    equality: int
    leader: int
    follower: int
    linear: bool
    inverted: bool


def couplings_of(model: mujoco.MjModel) -> list[Coupling]:
    """Returns the joint equalities in tree order: a joint has one leader, listed before it."""
    if model.opt.disableflags & _OFF:
        return []
    rows = np.flatnonzero((model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)) & (model.eq_obj2id >= 0))
    written = [
        Coupling(row, int(model.eq_obj2id[row]), int(model.eq_obj1id[row]), linear, False)
        for row in sorted(rows.tolist(), key=lambda row: not model.eq_active0[row])
        for linear in [bool(model.eq_data[row, 1] and not model.eq_data[row, 2:5].any())]
    ]
    inverses = [
        one._replace(leader=one.follower, follower=one.leader, inverted=True)
        for one in written
        if one.linear
    ]
    reached: set[int] = set()

    def descend(joint: int) -> Iterator[Coupling]:
        reached.add(joint)
        for coupling in (*written, *inverses):
            if coupling.leader == joint and coupling.follower not in reached:
                yield coupling
                yield from descend(coupling.follower)

    followers = {coupling.follower for coupling in written}
    roots = sorted((coupling.leader for coupling in written), key=followers.__contains__)
    return [coupling for root in roots if root not in reached for coupling in descend(root)]


def joints_of(couplings: Sequence[Coupling]) -> list[int]:
    """Returns the ids of all leaders and followers."""
    return sorted({joint for one in couplings for joint in (one.leader, one.follower)})


def follow(
    model: mujoco.MjModel,
    couplings: Sequence[Coupling],
    values: Mapping[str, Any],
    placed: Mapping[int, Any],
    pushed: Mapping[int, Any],
    xp: Any = np,
) -> tuple[dict[int, Any], dict[int, Any]]:
    """Computes the coupled joints' positions and velocities after some joints were changed.

    If only a follower changed and its equality is linear, its leader is moved to match, since a
    model may make either finger of a gripper the leader.

    Args:
        model: The compiled model.
        couplings: The result of `couplings_of`.
        values: The arrays "qpos", "qvel", "eq_active" and those in `FIELDS`.
        placed: Joint id -> how its position was set: `UNMOVED`, `MOVED` or `PINNED`.
        pushed: The same for its velocity.
        xp: `numpy` or `jax.numpy`.

    Returns:
        Joint id -> position, and joint id -> velocity.
    """
    joints = joints_of(couplings)
    rest = {joint: values["qpos0"][model.jnt_qposadr[joint]] for joint in joints}
    qpos = {joint: values["qpos"][model.jnt_qposadr[joint]] for joint in joints}
    qvel = {joint: values["qvel"][model.jnt_dofadr[joint]] for joint in joints}
    placed, pushed = dict(placed), dict(pushed)

    def propagate(coupling: Coupling, upwards: bool) -> None:
        source, target = coupling.leader, coupling.follower
        if upwards:
            source, target = target, source
        coefficients = values["eq_data"][coupling.equality, :5]
        shift = qpos[source] - rest[source]
        if upwards == coupling.inverted:
            powers = coefficients[::-1]
            position = xp.polyval(powers, shift)
            slope = xp.polyval(powers[:-1] * np.arange(4, 0, -1), shift)
        else:
            position, slope = (shift - coefficients[0]) / coefficients[1], 1 / coefficients[1]

        def update(state: dict[int, Any], how: dict[int, Any], new: Any, also: Any) -> Any:
            leads = how[source] > how[target] if upwards else (how[source] > UNMOVED) | also
            leads = leads & (how[target] < PINNED) & (values["eq_active"][coupling.equality] > 0)
            # A joint that was already given the right value keeps it to the last bit.
            agrees = (how[target] > UNMOVED) & (abs(new - state[target]) <= _ROUNDING)
            state[target] = xp.where(leads & ~xp.asarray(agrees), new, state[target])
            rank = how[source] if upwards else MOVED
            how[target] = xp.where(leads, rank, how[target])
            return leads

        has_moved = update(qpos, placed, rest[target] + position, False)
        update(qvel, pushed, slope * qvel[source], has_moved)

    for coupling in reversed(couplings):
        if coupling.linear:
            propagate(coupling, upwards=True)
    for coupling in couplings:
        propagate(coupling, upwards=False)
    return qpos, qvel


def rest_position(model: mujoco.MjModel) -> np.ndarray:
    """Returns `qpos0`, with each follower moved to where its equality puts it."""
    if not couplings_of(model):
        return model.qpos0.copy()
    data = mujoco.MjData(model)
    follow_in(model, data, dict.fromkeys(range(model.njnt), MOVED))
    return data.qpos.copy()


def follow_in(model: mujoco.MjModel, data: mujoco.MjData, placed: Mapping[int, int]) -> list[int]:
    """Applies `follow` to `data` in place, and returns the joints that it moved."""
    couplings = couplings_of(model)
    joints = joints_of(couplings)
    values = {name: getattr(model, name) for name in FIELDS}
    values |= {name: getattr(data, name) for name in ("qpos", "qvel", "eq_active")}
    how = {joint: placed.get(joint, UNMOVED) for joint in joints}
    qpos, qvel = follow(model, couplings, values, how, dict.fromkeys(joints, UNMOVED))
    moved = [joint for joint in joints if qpos[joint] != data.qpos[model.jnt_qposadr[joint]]]
    for joint in joints:
        data.qpos[model.jnt_qposadr[joint]] = qpos[joint]
        data.qvel[model.jnt_dofadr[joint]] = qvel[joint]
    return moved


def soft_couplings(model: mujoco.MjModel) -> Iterator[str]:
    """Yields a warning for each equality that gives way when an object stops its passive joint.

    An equality's stiffness is proportional to its joints' inertia, which is tiny for a finger.
    """
    for one in couplings_of(model):
        joints = [model.eq_obj1id[one.equality], model.eq_obj2id[one.equality]]
        if not (one.linear and model.eq_active0[one.equality] and model.jnt_limited[joints[0]]):
            continue
        load, held = _load_and_hold(model, one.equality, joints)
        if 0 < held < load:
            inertia = 2 / model.dof_invweight0[model.jnt_dofadr[joints]].sum()
            wanted = float(f"{inertia * load / held * _COLLAPSED / _TIGHT:.1g}")
            fix = f"both joints `armature: {wanted:g}`, in the scene's `joints`"
            if _SLIDES_ONLY in model.body_simple[model.jnt_bodyid[joints]]:
                fix = f"both links `mass: {wanted:g}`, in the model's file"
            follower, leader = (labels_of(model, "joint")[joint] for joint in joints)
            yield (
                f"The joint {follower!r} mimics {leader!r}, but their links are so light that it "
                f"gives way by over {_COLLAPSED:.0%} of its range under the actuator's full force, "
                f"as in a grasp. Give {fix}."
            )


def _load_and_hold(model: mujoco.MjModel, equality: int, joints: list[int]) -> tuple[float, float]:
    """Returns the most that actuators load an equality, and its force once it has collapsed."""
    data, loads = mujoco.MjData(model), []
    data.qpos = rest_position(model)
    data.qpos[model.jnt_qposadr[joints[0]]] += _COLLAPSED * np.ptp(model.jnt_range[joints[0]])
    for data.ctrl in control_bounds(model):
        with quiet:
            mujoco.mj_forward(model, data)
        # Actuators that push both fingers alike, as through a tendon, put no load on it.
        on_follower, on_leader = data.qfrc_actuator[model.jnt_dofadr[joints]]
        loads.append(abs(on_follower - on_leader / model.eq_data[equality, 1]))
    row = (data.efc_type == int(mujoco.mjtConstraint.mjCNSTR_EQUALITY)) & (data.efc_id == equality)
    return max(loads), float(np.abs(data.efc_D * data.efc_aref)[row].sum())
