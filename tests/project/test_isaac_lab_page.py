"""The page for users of Isaac Lab and mjlab: its names exist, and our terms do what it says.

Contacts, delays and randomisation are compared with MuJoCo in their own test files.
"""

import ast
import dataclasses
import re
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import mjxroll as mr
from mjxroll import terms as T

PAGE = Path(__file__).parents[2] / "docs" / "isaac-lab.md"
DT, LIMIT = 0.02, 4.0
MODEL = """
<mujoco>
  <option timestep="0.005" gravity="3 0 -4"/>
  <compiler angle="radian"/>
  <default><geom size="0.1" contype="0"/></default>
  <worldbody>
    <body name="base" pos="0.5 0 1" euler="1 0 0">
      <freejoint/><geom pos="0.2 0.1 0"/><site name="foot" pos="0 0 -0.3"/>
    </body>
    <body><joint name="brake" range="-1 1" armature="5"/><geom/></body>
    <body><joint name="offset"/><geom/></body>
    <body><joint name="relative"/><geom/></body>
    <body><joint name="span" range="-1 1"/><geom/></body>
    <body><joint name="filter"/><geom/></body>
  </worldbody>
  <actuator>
    <motor joint="brake" gear="3"/>
    <position joint="offset"/>
    <position joint="relative"/>
    <position name="span" joint="span" ctrlrange="0 4"/>
    <position joint="filter"/>
  </actuator>
  <keyframe><key qpos="0.5 0 1 0.87758256 0.47942554 0 0 0.95 0.2 0.3 0 0.4"/></keyframe>
</mujoco>
"""


def names_here():
    """Every piece of code in the tables' second column."""
    rows = [line.split("|") for line in PAGE.read_text("utf-8").splitlines() if line[:1] == "|"]
    return [code for row in rows for code in re.findall(r"`([^`]+)`", row[2])]


def test_every_name_and_argument_exists():
    settings = {field.name for field in dataclasses.fields(mr.Task)}
    names = names_here()
    assert len(names) > 100
    for code in set(names) - settings:
        node = ast.parse(code, mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        module, _, name = ast.unparse(call.func).rpartition(".")
        assert name in (mr if module == "mr" else T).__all__, code
        for keyword in call.keywords:
            assert keyword.arg in getattr(T, name).__signature__.parameters, code


@pytest.mark.parametrize(
    ("term", "argument", "default"),
    [
        (T.joint_limit_cost, "soft", 0.9),
        (T.touching, "threshold", 0.1),
        (T.illegal_contact, "threshold", 1.0),
        (T.velocity, "heading_gain", 0.5),
    ],
)
def test_a_default_is_as_stated(term, argument, default):
    assert term.__signature__.parameters[argument].default == default


@pytest.fixture(scope="module")
def stepped():
    """A tumbling body and some driven joints, before and after one step."""
    observed = {
        "linvel": T.linvel_local("base"),
        "gravity": T.projected_gravity("base"),
        "quat": T.quat_world("base"),
        "encoder": T.joint_pos("brake"),
        "seconds_left": T.scale(T.episode_progress(), -LIMIT, LIMIT),
        "track_linvel": T.track_linvel("base", "goal", 2.0),
        "track_yaw_rate": T.track_yaw_rate("base", "goal", 2.0),
        "tilt": T.tilt_cost("base"),
        "torque": T.torque_cost("brake"),
        "power": T.power_cost("brake"),
        "acceleration": T.joint_acc_cost("offset"),
        "limit": T.joint_limit_cost("brake"),
        "clearance": T.feet_clearance_cost("foot", 0.1),
        "bring": T.bring("base", "goal", 2.0),
    }
    task = mr.Task(
        MODEL,
        dt=DT,
        episode_seconds=LIMIT,
        actions={
            "brake": T.effort_action("brake"),
            "offset": T.position_action("offset", offset=0.1),
            "relative": T.position_action("relative", about="current", clip=(0.0, 0.5)),
            "span": T.ctrl("span", normalized=True, clip_action=True, scale=0.5),
            "filter": T.smooth(T.position_action("filter"), share=0.25),
        },
        commands={"goal": T.uniform([0.3, -0.2, 0.5], [0.3, -0.2, 0.5])},
        observations={"policy": observed},
        keep_as_dict=["policy"],
        rewards={"alive": T.alive()},
        events={
            "root": T.reset_root(
                "base",
                euler=([0.0, 0.0, 4.0],) * 2,
                linvel=([1.0, 0.5, -2.0],) * 2,
                angvel=([1.0, 2.0, -1.0],) * 2,
            ),
            "spin": T.reset_joints("brake", vel=(0.5, 0.5)),
            "more": T.reset_joints("brake", vel=(0.25, 0.25)),
            "bent": T.reset_joints("filter", scale=(2.0, 2.0)),
            "bias": T.randomize_encoder_bias("brake", (0.1, 0.1)),
            "wrench": T.apply_wrench("base", force=([0.0, 0.0, 7.0],) * 2),
        },
    )
    env = mr.Env(task)
    before = env.reset(jax.random.key(0))
    return env, before, env.step(before, np.array([-6.0, 0.5, 0.4, 3.0, 1.0]))


def test_observations_and_rewards_are_as_stated(stepped):
    env, before, after = stepped
    data = mujoco.MjData(env.model)
    data.qpos, data.qvel = after.qpos, after.qvel
    mujoco.mj_forward(env.model, data)
    turn, goal = data.body("base").xmat.reshape(3, 3), np.array([0.3, -0.2, 0.5])
    linvel, angvel, speed = turn.T @ data.qvel[:3], data.qvel[3:6], data.qvel[6]
    foot_velocity = data.qvel[:3] + turn @ np.cross(angvel, [0, 0, -0.3])
    assert min(abs(linvel[2]), *abs(angvel[:2])) > 0.1 and speed > 0 > data.qpos[3]
    wanted = {
        "linvel": linvel,
        "gravity": turn.T @ [0.6, 0, -0.8],
        "quat": -data.qpos[3:7],
        "encoder": data.qpos[7] + 0.1,
        "seconds_left": LIMIT - DT,
        "track_linvel": np.exp(-np.sum((linvel - goal)[:2] ** 2) / 4),
        "track_yaw_rate": np.exp(-((angvel[2] - 0.5) ** 2) / 4),
        "tilt": 1 - turn[2, 2] ** 2,
        "torque": 6**2,
        "power": 6 * speed,
        "acceleration": ((data.qvel[7] - before.qvel[7]) / DT) ** 2,
        "limit": data.qpos[7] - 0.9,
        "clearance": abs(data.site("foot").xpos[2] - 0.1) * np.linalg.norm(foot_velocity[:2]),
        "bring": 1 - np.tanh(np.linalg.norm(data.qpos[:3] - goal) / 2),
    }
    for name, found in after.obs["policy"].items():
        np.testing.assert_allclose(found.ravel(), wanted[name], 1e-4, 1e-6, err_msg=name)
    assert float(after.reward) == pytest.approx(DT)


def test_actions_are_as_stated(stepped):
    offset, relative, span, filtered = 0.2 + 0.1 + 0.5, 0.5, 3.0, 0.4 + 0.25 * 1.0
    np.testing.assert_allclose(stepped[2].sim["ctrl"], [-2, offset, relative, span, filtered], 1e-6)


def test_events_are_as_stated(stepped):
    before = stepped[1]
    wanted = Rotation.from_euler("z", 4.0) * Rotation.from_euler("x", 1.0)
    found = Rotation.from_quat(np.array(before.qpos[3:7]), scalar_first=True)
    assert (found * wanted.inv()).magnitude() < 1e-5
    assert before.qvel[6] == 0.75 and float(before.qpos[11]) == pytest.approx(0.8)
    np.testing.assert_array_equal(before.sim["xfrc_applied"][1], [0, 0, 7, 0, 0, 0])


def test_rewards_for_events_are_paid_once_and_not_scaled_by_dt():
    ball = """<mujoco><option timestep="0.005"/><worldbody><geom type="plane" size="1 1 1"/>
    <body name="ball" pos="0 0 0.6"><freejoint/><geom name="foot" size="0.1"/></body>
    </worldbody></mujoco>"""
    task = mr.Task(
        ball,
        dt=DT,
        rewards={"air": T.feet_air_time("foot", least=0.05, most=0.2), "end": T.termination_cost()},
        terminations={"down": T.illegal_contact("foot")},
    )
    env, key = mr.Env(task), jax.random.key(0)
    _, traj = mr.rollout(env, env.reset(key, 1), mr.random_policy(env), key, 20)
    landing = np.arange(20) == int(np.sqrt(2 * 0.5 / 9.81) / DT) + 1
    np.testing.assert_allclose(traj.reward_terms["air"][0], landing * (0.2 - 0.05), atol=1e-6)
    np.testing.assert_array_equal(traj.reward_terms["end"][0], landing)
