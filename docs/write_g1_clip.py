"""Writes the clip of `g1_tracking`: squats, then a sway from foot to foot, with arm swings.

The base and the upper body follow formulas. Inverse kinematics keeps both feet where they stand,
and shifts the base so that the centre of mass stays over them.

    python docs/write_g1_clip.py
"""

from pathlib import Path

import mujoco
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

import mjxroll as mr

OUT = Path(mr.__file__).parent / "models" / "g1_squat_and_sway.npz"
SECONDS, FPS = 8.0, 30
FEET = ("left_ankle_roll_link", "right_ankle_roll_link")
STANCE = 0.02  # how much wider than in the keyframe each foot stands, in m


def bump(time, start, stop):
    """Rises smoothly from 0 to 1 and falls back, between two times."""
    return np.sin(np.pi * np.clip((time - start) / (stop - start), 0, 1)) ** 2


def choreography(time):
    """Returns the base's drop and Euler angles, the sideways sway, and the upper body's offsets."""
    squat = bump(time, 0.2, 2.0) + bump(time, 2.0, 3.8)
    swaying = min(1, 2 * bump(time, 3.6, 7.9))
    sway = swaying * np.sin(2 * np.pi * (time - 3.6) / 2.0)
    offsets = {"waist_yaw_joint": 0.35 * sway}
    for side, sign in (("left", 1), ("right", -1)):
        offsets[f"{side}_shoulder_pitch_joint"] = -1.3 * squat + 0.8 * sign * sway
        offsets[f"{side}_shoulder_roll_joint"] = 0.25 * sign * swaying
        offsets[f"{side}_elbow_joint"] = 0.3 * squat - 0.6 * swaying
    angles = (-0.05 * sway, 0.35 * squat, 0.1 * sway)
    return 0.16 * squat + 0.03 * swaying, angles, 0.07 * sway, offsets


def poses(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("knees_bent").id)
    mujoco.mj_kinematics(model, data)
    soles = [i for i in range(model.ngeom) if "foot2" in model.geom(i).name]
    data.qpos[2] -= min(data.geom_xpos[soles, 2] - model.geom_size[soles, 0])
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    rest, centre = data.qpos.copy(), data.body("pelvis").subtree_com[:2].copy()
    places = [data.body(foot).xpos.copy() for foot in FEET]
    for place in places:
        place[1] += STANCE * np.sign(place[1])
    legs = [
        i
        for i in range(model.njnt)
        if model.joint(i).name.split("_")[1] in ("hip", "knee", "ankle")
    ]
    free = [0, 1, *model.jnt_qposadr[legs]]

    def errors(values, sway):
        data.qpos[free] = values
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        feet = [data.body(foot) for foot in FEET]
        slips = [foot.xpos - place for foot, place in zip(feet, places, strict=True)]
        balance = data.body("pelvis").subtree_com[:2] - centre - (0, sway)
        return np.concatenate([*slips, *(foot.xquat[1:] for foot in feet), balance])

    solution = rest[free]
    for time in np.arange(round(SECONDS * FPS) + 1) / FPS:
        drop, angles, sway, offsets = choreography(time)
        data.qpos = rest
        data.qpos[2] -= drop
        data.qpos[3:7] = Rotation.from_euler("xyz", angles).as_quat(scalar_first=True)
        for name, offset in offsets.items():
            data.joint(name).qpos += offset
        solution = data.qpos[free] = least_squares(errors, solution, args=(sway,)).x
        yield data.qpos.copy()


if __name__ == "__main__":
    model = mr.Scene("menagerie://unitree_g1/scene_mjx").build()[0].compile()
    names = [model.joint(i).name for i in range(1, model.njnt)]
    qpos = np.round(list(poses(model)), 5)
    mr.Clip(qpos, FPS, joints=names).save(OUT, overwrite=True)
