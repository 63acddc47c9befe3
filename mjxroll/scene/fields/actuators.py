"""The scene fields `add_actuators` and `actuators`: adds servos and motors, and edits them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from mjxroll.scene.actuator_types import ForceLaw
from mjxroll.scene.fields.actuator_gears import driven_range, is_enforced, rescale_setpoints
from mjxroll.scene.fields.attributes import entries, matching_elements, set_attribute
from mjxroll.scene.fields.start import Keyframe
from mjxroll.scene.transmissions import ON_A_JOINT
from mjxroll.support.errors import InputError
from mjxroll.support.settings import count, located, scalar, word

_GAINS = {"position": ("kp", "kv"), "velocity": ("kv",), "motor": ()}
_AUTO = mujoco.mjtLimited.mjLIMITED_AUTO
_INTERPOLATIONS = ("zoh", "linear", "cubic")
_MAX_SAMPLES = 10_000


def add_actuators(spec: mujoco.MjSpec, table: Mapping[str, Any]) -> set[str]:
    """Adds an actuator for each matching joint, with its name and order. Returns the names."""
    wanted = _merge("add_actuators", table, spec.joints, "joint")
    driven = {a.target: a.name for a in spec.actuators if int(a.trntype) in ON_A_JOINT}
    for joint in spec.joints:
        if joint.name not in wanted:
            continue
        with located(f"add_actuators, for the joint {joint.name!r}"):
            if joint.name in driven:
                raise InputError(
                    f"It already has the actuator {driven[joint.name]!r}. Narrow the pattern, or "
                    "change that actuator's `type` and gains under `actuators`."
                )
            if int(joint.type) < int(mujoco.mjtJoint.mjJNT_SLIDE):
                raise InputError("It is a free or ball joint. Select hinges and slides.")
            if "type" not in wanted[joint.name]:
                raise InputError("`type` is missing. Give position, velocity or motor.")
            actuator = spec.add_actuator(
                name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT
            )
            # Clear what the new actuator inherited from the model's <default>.
            actuator.gear, actuator.forcerange, actuator.ctrlrange = np.eye(6)[0], [0, 0], [0, 0]
            actuator.forcelimited = actuator.ctrllimited = _AUTO
            _configure(spec, actuator, wanted[joint.name], is_new=True)
    return set(wanted)


def set_actuators(
    spec: mujoco.MjSpec, table: Mapping[str, Any], keyframes: Sequence[Keyframe] = ()
) -> set[str]:
    """Applies pattern -> attribute -> value, and returns the actuators whose type changed.

    If a position servo's gear changes, its setpoints in `keyframes` are rescaled in place.
    """
    changed = set()
    for name, attributes in _merge("actuators", table, spec.actuators, "actuator").items():
        with located(f"actuators, for {name!r}"):
            actuator = spec.actuator(name)
            before, old_gear = ForceLaw.of_spec(actuator).type, float(actuator.gear[0])
            is_converted = _configure(spec, actuator, attributes, is_new=False)
            if ForceLaw.of_spec(actuator).type != before:
                changed.add(name)
            if not is_converted:
                keep_range = "ctrlrange" in attributes
                rescale_setpoints(spec, actuator, old_gear, keyframes, keep_range)
    for actuator in spec.actuators:  # the scene may have shortened the timestep
        with located(f"actuators, for {actuator.name!r}"):
            actuator.nsample = max(actuator.nsample, _samples_needed(spec, actuator))
    return changed


def _merge(section: str, table: Any, elements: list[Any], kind: str) -> dict[str, dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for pattern, attributes in entries(section, table, "actuator"):
        with located(f"{section}.{pattern}"):
            for element in matching_elements(elements, kind, pattern):
                merged.setdefault(element.name, {}).update(attributes)
    return merged


def _configure(
    spec: mujoco.MjSpec, actuator: mujoco.MjsActuator, attributes: dict[str, Any], is_new: bool
) -> bool:
    """Sets the attributes, and returns whether the actuator is new or changed its `type`."""
    before = ForceLaw.of_spec(actuator).type
    with located("type"):
        kind = word(attributes["type"], _GAINS) if "type" in attributes else before
    is_converted = is_new or kind != before
    if is_converted:
        if _GAINS[kind] and _GAINS[kind][0] not in attributes:
            raise InputError(f"A {kind} actuator needs its gain. Give `{_GAINS[kind][0]}`.")
        _convert(spec, actuator, kind)
    for name, value in attributes.items():
        with located(name):
            if name in ("kp", "kv"):
                _set_gain(actuator, kind, name, scalar(float, value))
            elif name == "interp":
                actuator.interp = _INTERPOLATIONS.index(word(value, _INTERPOLATIONS))
            elif name == "nsample":
                actuator.nsample = count("It", scalar(int, value), 0, _MAX_SAMPLES)
            elif name != "type":
                set_attribute(actuator, name, value)
    if is_converted:
        _gear_ranges(actuator, kind, attributes)
    if "nsample" in attributes and actuator.nsample < (needed := _samples_needed(spec, actuator)):
        raise InputError(
            f"nsample is {actuator.nsample}, and a delay of {actuator.delay:g} s needs {needed}. "
            "Leave nsample out."
        )
    if "nsample" not in attributes and attributes.get("interp") == "cubic":
        # Cubic interpolation needs one more past sample, for its slope.
        actuator.nsample = max(actuator.nsample, _samples_needed(spec, actuator) + 1)
    return is_converted


def _convert(spec: mujoco.MjSpec, actuator: mujoco.MjsActuator, kind: str) -> None:
    """Converts the actuator to `kind` with gear 1, and keeps its force limit at the joint."""
    if int(actuator.trntype) not in ON_A_JOINT or spec.joint(actuator.target).type not in (
        mujoco.mjtJoint.mjJNT_HINGE,
        mujoco.mjtJoint.mjJNT_SLIDE,
    ):
        raise InputError("Only an actuator on a hinge or a slide can change type. Edit the model.")
    joint, law = spec.joint(actuator.target), ForceLaw.of_spec(actuator)
    if law.is_plugin:
        raise InputError("A plugin actuator cannot change type. Edit the model.")
    limits = [joint.actfrcrange] if is_enforced(joint.actfrclimited, joint.actfrcrange) else []
    if is_enforced(actuator.forcelimited, actuator.forcerange):
        limits.append(np.sort(actuator.forcerange * actuator.gear[0]))
    is_motor = law.quantity == "effort" and law.gaintype == mujoco.mjtGain.mjGAIN_FIXED
    if is_motor and is_enforced(actuator.ctrllimited, actuator.ctrlrange):
        limits.append(np.sort(actuator.ctrlrange * actuator.gainprm[0] * actuator.gear[0]))
    bounds = np.array(limits or [[0.0, 0.0]])
    actuator.forcerange = [bounds[:, 0].max(), bounds[:, 1].min()]
    actuator.forcelimited = int(bool(limits))

    actuator.set_to_motor()
    actuator.gear[0], actuator.biasprm[:], actuator.actdim = 1, 0, -1
    actuator.actrange, actuator.actlimited, actuator.inheritrange = [0, 0], _AUTO, 0
    if kind != "motor":
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    travel = driven_range(spec, actuator) if kind == "position" else None
    actuator.ctrlrange = [0, 0] if travel is None else travel
    actuator.ctrllimited = int(travel is not None)


def _gear_ranges(actuator: mujoco.MjsActuator, kind: str, attributes: dict[str, Any]) -> None:
    """Moves the ranges that `_convert` took from the joint to the motor's side of the gear."""
    gear = actuator.gear[0] or 1.0
    if "forcerange" not in attributes:
        actuator.forcerange = np.sort(actuator.forcerange / gear)
    if "ctrlrange" in attributes:
        return
    if kind == "motor":
        actuator.ctrlrange, actuator.ctrllimited = actuator.forcerange, actuator.forcelimited
    else:
        actuator.ctrlrange = np.sort(actuator.ctrlrange * gear)


def _samples_needed(spec: mujoco.MjSpec, actuator: mujoco.MjsActuator) -> int:
    """Returns how many past controls the delay needs. With fewer, MuJoCo silently shortens it."""
    if actuator.delay <= 0 or spec.option.timestep <= 0:
        return 0
    samples = math.ceil(actuator.delay / spec.option.timestep * (1 - 1e-9))
    if samples > max(_MAX_SAMPLES, actuator.nsample):
        raise InputError(
            f"A delay of {actuator.delay:g} is over {_MAX_SAMPLES:,} timesteps. Give it in seconds."
        )
    return samples


def _set_gain(actuator: mujoco.MjsActuator, kind: str, name: str, gain: float) -> None:
    law = ForceLaw.of_spec(actuator)
    names = {
        **_GAINS,
        **dict.fromkeys(("intvelocity", "orientation", "pid"), ("kp", "kv")),
        "dcmotor": ("kp", "kv") if law.quantity else (),
        "damper": ("kv",),
    }.get(kind, ())
    if name not in names:
        raise InputError(
            f"This {kind} actuator has no {name}. Leave it out, or set `type: position`."
        )
    is_controller = kind in ("pid", "dcmotor")
    is_main = name == names[0] and not is_controller
    if gain < 0 or (is_main and not gain):
        raise InputError(f"{gain} is out of range. Give a gain above 0.")
    slot = 1 if name == "kp" else 2
    if kind in ("dcmotor", "damper"):
        (column,) = law.gain_columns()[slot - 1].gain
        actuator.gainprm[column] = gain if kind == "dcmotor" else -gain
        return
    if is_main:
        # A gripper's control may be in other units than its position: keep how they convert.
        ratio = -actuator.gainprm[0] / actuator.biasprm[slot] if actuator.biasprm[slot] else 1.0
        actuator.gainprm[0] = gain * ratio
        if law.has_own_units:
            actuator.biasprm[0] *= -gain / actuator.biasprm[slot]
    actuator.biasprm[slot] = -gain
