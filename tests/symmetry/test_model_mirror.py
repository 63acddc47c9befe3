"""A model's mirror image, against steps of C MuJoCo."""

import mujoco
import numpy as np
import pytest
from menagerie_helpers import needs_menagerie
from mirror_helpers import BIPED

import mjxroll as mr
from mjxroll.symmetry import permutation
from mjxroll.symmetry.model_mirror import ModelMirror

TURNED = BIPED.replace('name="base" pos="0 0 0.5"', 'name="base" pos="0.3 0 0.5" euler="0 0 90"')


def assert_steps_mirror(model, mirror, steps, atol):
    """Runs both sides with contacts and limits, which finding the mirror leaves out."""
    rng, sides = np.random.default_rng(0), [mujoco.MjData(model) for _ in range(2)]
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, sides[0], 0)
    mujoco.mj_integratePos(model, sides[0].qpos, rng.normal(0, 0.05, model.nv), 1)
    sides[0].qvel, sides[0].ctrl = rng.normal(0, 0.3, model.nv), rng.normal(0, 0.2, model.nu)
    for name in ("qpos", "qvel", "ctrl"):
        setattr(sides[1], name, getattr(mirror, name)(getattr(sides[0], name)))
    for data in sides:
        mujoco.mj_step(model, data, steps)
    assert np.abs(sides[0].qpos - sides[1].qpos).max() > 5 * atol
    np.testing.assert_allclose(mirror.qpos(sides[0].qpos), sides[1].qpos, atol=atol)


@pytest.mark.parametrize(("text", "axis"), [(BIPED, "y"), (TURNED, "x")], ids=["y", "x"])
def test_every_kind_of_joint_and_actuator_mirrors(text, axis):
    model = mujoco.MjModel.from_xml_string(text)
    mirror = ModelMirror(model, axis, {}, 1e-6)
    assert_steps_mirror(model, mirror, 100, 1e-5)
    assert mirror.base_flip.tolist() == [1, -1, 1]


@needs_menagerie
@pytest.mark.parametrize(
    ("robot", "joint", "partner"),
    [
        ("unitree_go1", "RL_hip_joint", "RR_hip_joint"),
        ("unitree_g1", "left_wrist_yaw_joint", "right_wrist_yaw_joint"),
    ],
)
def test_real_robots_mirror_with_no_settings(robot, joint, partner):
    env = mr.make(f"menagerie://{robot}/scene")
    mirror = mr.Mirror(env)
    assert (mirror.axis, mirror.pairs["joint"][joint]) == ("y", partner)
    assert_steps_mirror(env.model, mirror._model, 20, 0.02)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"shin_r" size="0.04"', '"shin_r" mass="0.6" size="0.04"', "acceleration of the joint"),
        ('"knee_r" gear="-2"', '"knee_r" gear="-5"', "acceleration of the joint"),
        ('range="-60 20"', 'range="-60 50"', "ranges of the joints 'hip_l', 'hip_r'"),
        ('axis="0 -1 0"', 'axis="0 -1 1"', "joints 'knee_l', 'knee_r' have no partner"),
        ('<motor name="knee_r" joint="knee_r" gear="-2"/>', "", "actuators 'knee_l' have no"),
    ],
)
def test_sides_that_differ_are_named(old, new, message):
    assert old in BIPED
    with pytest.raises(mr.InputError, match=f"not symmetric.*Along y, [^.]*{message}"):
        mr.Mirror(mr.make(BIPED.replace(old, new)))


def test_names_pair_what_is_too_far_from_its_place():
    shifted = BIPED.replace('name="arm_r" pos="0 -0.2 0.1"', 'name="arm_r" pos="0.04 -0.2 0.1"')
    with pytest.raises(mr.InputError, match=r"'shoulder_l', 'shoulder_r' have no partner.*pairs"):
        mr.Mirror(mr.make(shifted))
    settings = {"pairs": {"_l": "_r"}, "tolerance": 0.5}
    mirror = mr.Mirror(mr.Env(mr.Task(shifted, mirror=settings)))
    assert mirror.pairs["joint"]["shoulder_r"] == "shoulder_l"
    with pytest.raises(mr.InputError, match="no name in the model has 'left'"):
        mr.Mirror(mr.Env(mr.Task(BIPED, mirror={"pairs": {"left": "right"}})))
    with pytest.raises(mr.InputError, match=r"mirror: There is no key 'axes'.*'axis'"):
        mr.Task(BIPED, mirror={"axes": "y"})


def test_a_planar_model_is_mirrored_along_its_track():
    assert mr.Mirror(mr.make("cartpole")).axis == "x"


def test_a_fit_finds_order_signs_and_offsets_and_keeps_duplicates_apart():
    own = np.random.default_rng(0).normal(size=(256, 5))[:, [0, 1, 2, 3, 0, 1, 4]]
    wanted = permutation.SignedPermutation.of(
        [1, 0, 2, 3, 5, 4, 6], [-1, -1, 1, -1, -1, -1, 1], [0, 0, 0, 3, 0, 0, 0]
    )
    image = np.array(wanted(own), float)
    image[:, 6] = image[::-1, 6]
    found, error = permutation.fit(own, image)
    assert (found.source, found.sign[:6]) == (wanted.source, wanted.sign[:6])
    np.testing.assert_allclose(found.offset[:6], wanted.offset[:6], atol=1e-5)
    assert error[:6].max() < 1e-5 and error[6] > 1
