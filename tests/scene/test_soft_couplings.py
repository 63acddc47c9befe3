"""A gripper is warned of if its mimic joint collapses in C MuJoCo, and the advice works."""

import mujoco
import numpy as np
import pytest
import yaml

import mjxroll as mr
from mjxroll.scene.couplings import soft_couplings


def gripper(kind, multiplier, effort, mass=0.02, armature=0):
    """Returns the model of a URDF with two fingers, of which only the left is driven."""
    reach = 0.04 if kind == "prismatic" else 0.8
    fingers = "".join(
        f"""<link name="{side}_finger"><inertial><mass value="{mass}"/>
          <inertia ixx="2e-5" iyy="2e-5" izz="2e-5" ixy="0" ixz="0" iyz="0"/></inertial></link>
        <joint name="{side}" type="{kind}"><parent link="palm"/><child link="{side}_finger"/>
          <limit lower="{-reach}" upper="{reach}" effort="{effort}" velocity="1"/>{mimic}</joint>"""
        for side, mimic in (
            ("left", ""),
            ("right", f'<mimic joint="left" multiplier="{multiplier}"/>'),
        )
    )
    urdf = f'<robot name="gripper"><link name="palm"/>{fingers}</robot>'
    drive = {"left": {"type": "motor", "ctrlrange": [-effort, effort]}}
    joints = {".*": {"armature": armature}}
    return mr.Scene(urdf, add_actuators=drive, joints=joints).build()[0].compile()


def error_in_a_grasp(model):
    """Drives the left finger on after the right has stopped. Returns the error over its range."""
    model.jnt_limited[0] = False
    data = mujoco.MjData(model)
    data.ctrl = model.actuator_ctrlrange[:, 1]
    mujoco.mj_step(model, data, 500)
    return abs(data.efc_pos[0]) / np.ptp(model.jnt_range[1])


@pytest.mark.parametrize(
    ("kind", "multiplier", "weak", "strong"),
    [("prismatic", 1, 9, 11), ("revolute", -2, 0.36, 0.44)],
)
def test_the_warning_comes_with_the_collapse_and_its_advice_ends_it(kind, multiplier, weak, strong):
    model = gripper(kind, multiplier, weak)
    assert not list(soft_couplings(model)) and 0.2 < error_in_a_grasp(model) < 0.25
    (warning,) = soft_couplings(model := gripper(kind, multiplier, strong))
    assert "'right' mimics 'left'" in warning and error_in_a_grasp(model) > 0.25
    model = gripper(kind, multiplier, strong, **yaml.safe_load(warning.split("`")[1]))
    assert not list(soft_couplings(model)) and error_in_a_grasp(model) < 0.03


def test_building_an_env_gives_the_warning():
    with pytest.warns(UserWarning, match="'right' mimics 'left'"):
        mr.Env(mr.Task(gripper("revolute", 1, 2)))
