"""The built-in models do what their tasks need of them."""

import mujoco
import numpy as np
import pytest
from menagerie_helpers import needs_menagerie

from mjxroll.physics.mjx.library import mjx
from mjxroll.physics.mjx.supported import dense_meshes, problems
from mjxroll.scene.loading.model_source import compile_model, load_model
from mjxroll.scene.scene import Scene


def at_start(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    return model, data


def built_in(name):
    return at_start(compile_model(load_model(f"package://mjxroll/models/{name}.xml")))


@pytest.mark.parametrize("name", ["cartpole", "quadruped", "arm"])
def test_a_model_rests_at_its_first_keyframe(name):
    model, data = built_in(name)
    mujoco.mj_step(model, data, 1000)
    np.testing.assert_allclose(data.qpos, model.key_qpos[0], atol=2e-3)
    np.testing.assert_allclose(data.qvel, 0, atol=2e-3)


@pytest.mark.parametrize(("name", "contacts"), [("cartpole", 0), ("quadruped", 12), ("arm", 25)])
def test_mjx_takes_a_model_with_few_contacts(name, contacts):
    model, _ = built_in(name)
    assert problems(model) == dense_meshes(model) == []
    assert mjx.make_data(mjx.put_model(model, impl="jax"), impl="jax")._impl.ncon <= contacts


@pytest.mark.parametrize("name", ["cartpole", "quadruped", "arm"])
def test_random_controls_leave_a_model_stable(name):
    model, data = built_in(name)
    random = np.random.default_rng(0)
    for _ in range(1000):
        data.ctrl = random.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, 4)
        assert np.abs(data.qvel).max() < 150
    assert not data.warning.number.any()


def arm_pose(reach, height):
    """Joint angles that put the grip, pointing down, `reach` ahead and `height` up."""
    link, shoulder_height, hand = 0.3, 0.2, 0.14
    rise = height + hand - shoulder_height
    slope, bend = np.arctan2(rise, reach), np.arccos(np.hypot(reach, rise) / (2 * link))
    upper, lower = np.pi / 2 - slope - bend, bend - slope
    return [0, upper, lower - upper, -lower, 0]


def test_the_arm_lifts_and_holds_the_cube():
    model, data = built_in("arm")
    for height, opening in ((0.1, 0.04), (0.025, 0.04), (0.025, 0), (0.25, 0), (0.25, 0)):
        for ctrl in np.linspace(data.ctrl.copy(), [*arm_pose(0.4, height), opening], 200):
            data.ctrl = ctrl
            mujoco.mj_step(model, data)
    np.testing.assert_allclose(data.body("cube").xpos, [0.4, 0, 0.245], atol=0.005)


@needs_menagerie
def test_a_scene_makes_menageries_go1_fit_for_mjx():
    source = "menagerie://unitree_go1/scene"
    (problem,) = problems(compile_model(load_model(source)))
    assert "cone: pyramidal" in problem

    scene = Scene(source, options={"cone": "pyramidal"}, collisions={"floor": "FR|FL|RR|RL"})
    model, data = at_start(compile_model(scene.build()[0]))
    mujoco.mj_step(model, data, 1000)
    assert problems(model) == []
    assert data.ncon == 4
    assert data.qpos[2] == pytest.approx(0.27, abs=0.02)
