"""Joints that an equality ties together are placed together."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import mjxroll as mr
from mjxroll import terms as T

KEY = jax.random.key(0)


def joints(equalities, names="abcd", rest=""):
    bodies = "".join(
        f'<body pos="{i} 0 0"><joint name="{name}" ref="{0.1 * (name == "c")}"/><geom size=".1"/>'
        "</body>"
        for i, name in enumerate(names)
    )
    return f"""<mujoco><compiler angle="radian"/><worldbody>{bodies}</worldbody>
      <equality>{equalities}</equality>{rest}</mujoco>"""


def tie(follower, leader, polycoef, more=""):
    return f'<joint joint1="{follower}" joint2="{leader}" polycoef="{polycoef}" {more}/>'


# The chain a -> b -> c is written backwards, and d is a second follower of a.
TREE = joints(tie("c", "b", ".2 1 .5 -.3 .1") + tie("b", "a", ".1 -2") + tie("d", "a", "0 .5"))
PAIR = joints(tie("b", "a", "0 -1"), "ab")


def start(model, **fields):
    env = mr.Env(mr.Task(model, **fields), "native")
    return env.model, jax.device_get(env.reset(KEY, 4))


def assert_satisfied(model, state):
    """C MuJoCo finds no error in any equality, in position or in velocity."""
    data = mujoco.MjData(model)
    for data.qpos[:], data.qvel[:] in zip(state.qpos, state.qvel, strict=True):
        mujoco.mj_forward(model, data)
        assert data.ne == model.neq
        np.testing.assert_allclose([data.efc_pos, data.efc_vel], 0, atol=1e-5)


@mr.term(when="reset")
def whole_state(s):
    return mr.Patch(qpos=s.qpos.at[0].set(0.4), qvel=s.qvel.at[0].set(-1.0))


@mr.term
def goal(s):
    return mr.Command(jnp.zeros(()), s.joints("a").set(qpos=0.4, qvel=1.0))


@pytest.mark.parametrize(
    "fields",
    [
        {"events": {"e": T.reset_joints("a", pos=(0.2, 0.5), vel=(0.5, 1.0))}},
        {"events": {"e": T.reset_joints(".*", pos=(0.2, 0.5), vel=(0.5, 1.0))}},
        {"events": {"e": T.reset_joints("d", pos=(0.1, 0.25), vel=(0.5, 1.0))}},
        {"events": {"p": T.perturb("qpos", (0.2, 0.5)), "v": T.perturb("qvel", (0.5, 1.0))}},
        {"events": {"e": whole_state()}},
        {"commands": {"goal": goal()}},
    ],
    ids=["leader", "all", "follower", "perturb", "own event", "command"],
)
def test_every_way_to_place_a_start_satisfies_the_equalities(fields):
    model, state = start(TREE, **fields)
    assert_satisfied(model, state)
    assert (state.qpos[:, 0] > 0.199).all() and (abs(state.qvel[:, 0]) > 0.499).all()


@pytest.mark.parametrize("pose", [{"a": 0.4}, {"d": 0.2}, {".*": 0.4}, {".*": 0, "b": -0.7}])
def test_a_pose_moves_coupled_joints_and_their_servos(pose):
    servos = {".*": {"type": "position", "kp": 1}}
    key = mr.Scene(TREE, pose=pose, add_actuators=servos).build()[0].compile().key(0)
    c = 0.1 + 0.2 - 0.7 + 0.5 * 0.7**2 + 0.3 * 0.7**3 + 0.1 * 0.7**4
    np.testing.assert_allclose([key.qpos, key.ctrl], [[0.4, -0.7, c, 0.2]] * 2)


def test_a_pose_that_names_both_joints_is_taken_at_its_word():
    model = mr.Scene(PAIR, pose={"a": 0.4, "b": 0.1}).build()[0].compile()
    assert model.key_qpos.tolist() == [[0.4, 0.1]]


def test_a_urdfs_mimic_starts_at_its_offset():
    link = (
        '<link name="{}"><collision><geometry><sphere radius=".1"/></geometry></collision></link>'
    )
    urdf = f"""<robot name="tongs"><link name="base"/>{link.format("l")}{link.format("r")}
      <joint name="a" type="continuous"><parent link="base"/><child link="l"/></joint>
      <joint name="b" type="continuous"><parent link="base"/><child link="r"/>
        <origin xyz="1 0 0"/><mimic joint="a" multiplier="-2" offset=".25"/></joint></robot>"""
    for model in (urdf, mr.Scene(parts={"tongs": mr.Part(urdf)})):
        assert start(model)[1].qpos[0].tolist() == [0, 0.25]


def test_events_that_already_place_both_joints_keep_their_result():
    events = {"a": T.reset_joints("a", pos=(0.5, 0.5)), "b": T.reset_joints("b", pos=(-0.5, -0.5))}
    assert start(PAIR, events=events)[1].qpos[0].tolist() == [0.5, -0.5]


def test_joints_that_are_not_placed_or_not_tied_stay():
    @mr.term(when="reset")
    def release(s):
        return s.select("equality", "clutch").set(active=s.env_index % 2)

    ties = tie("b", "a", "0 1") + tie("d", "c", "0 -1", 'name="clutch"')
    model = joints(ties, rest='<keyframe><key qpos=".5 .25 .1 0"/></keyframe>')
    state = start(model, events={"c": T.reset_joints("c", pos=(1.0, 1.0)), "r": release()})[1]
    expected = [[0.5, 0.25, 1.1, 0], [0.5, 0.25, 1.1, -1]]
    np.testing.assert_allclose(state.qpos[:2], expected, atol=1e-6)


def test_a_loop_and_a_joint_with_two_leaders_are_solved():
    ties = tie("b", "a", "0 2") + tie("a", "b", "0 .5") + tie("b", "d", "0 -1")
    model, state = start(joints(ties), events={"e": T.reset_joints("d", pos=(0.5, 0.5))})
    assert_satisfied(model, state)
    assert state.qpos[0, 3] == 0.5


def test_followers_follow_at_later_resets_too():
    task = mr.Task(TREE, 0.002, 0.002, events={"e": T.reset_joints("a", pos=(0.2, 0.5))})
    env = mr.Env(task, "native")
    state = env.step(env.reset(KEY, 4), jnp.zeros((4, 0)))
    assert (state.episode == 1).all()
    assert_satisfied(env.model, state)


@pytest.mark.parametrize("polycoef", ["0 -1", "0 1 1"])
def test_a_leader_that_is_clipped_back_to_its_start_still_decides(polycoef):
    model = joints(tie("b", "a", polycoef), "ab").replace('name="a"', 'name="a" range="0 1"')
    _, state = start(model, events={"e": T.reset_joints(pos=(-0.5, -0.1))})
    np.testing.assert_array_equal(state.qpos, 0)
