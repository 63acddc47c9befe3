"""A scene's actuators with gears, delays, and types other than its own three, in C MuJoCo."""

import mujoco
import numpy as np
import pytest

import mjxroll as mr

DC = '<dcmotor joint="j" motorconst="0.5" resistance="2" '


def build(actuator="", key="", **fields):
    """One hinge from 0 to 90 degrees, scene-built, whose own limit on torque is 6 N m."""
    xml = f"""<mujoco><option gravity="0 0 0" timestep="0.005" integrator="implicitfast"/>
    <extension><plugin plugin="mujoco.pid"/></extension>
    <worldbody><body><joint name="j" range="0 90" armature="0.05" actuatorfrcrange="-3 6"/>
    <geom size="0.01"/></body></worldbody>
    <tendon><fixed name="j" range="0 1.5708"><joint joint="j" coef="1"/></fixed></tendon>
    <actuator>{actuator}</actuator><keyframe>{key}</keyframe></mujoco>"""
    return mr.Scene(xml, **fields).build()[0].compile()


def started(model):
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    return data


def torque(model, ctrl, qpos=0.5, qvel=0.0):
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl[:1] = qpos, qvel, ctrl
    mujoco.mj_forward(model, data)
    return data.qfrc_actuator[0]


@pytest.mark.parametrize("gear", [3, -1, 0.25])
def test_a_new_or_converted_actuator_has_the_joints_travel_and_strength_at_any_gear(gear):
    servo = {"j": {"type": "position", "kp": 900, "gear": gear}}
    for model in (
        build(add_actuators=servo, pose={"j": 0.5}),
        build('<motor joint="j" gear="50" ctrlrange="-1 1"/>', actuators=servo, pose={"j": 0.5}),
    ):
        np.testing.assert_allclose(np.sort(model.actuator_ctrlrange[0] / gear), [0, np.pi / 2])
        assert [torque(model, gear * target) for target in (0, 1.5)] == pytest.approx([-3, 6])
        np.testing.assert_allclose(np.sort(model.actuator_forcerange[0] * gear), [-3, 6])
        assert model.key_ctrl[0, 0] == pytest.approx(0.5 * gear)
    motor = build(add_actuators={"j": {"type": "motor", "gear": gear}})
    np.testing.assert_allclose(np.sort(motor.actuator_ctrlrange[0] * gear), [-3, 6])


@pytest.mark.parametrize("gear", [3, -1])
@pytest.mark.parametrize(
    ("actuator", "start", "reach"),
    [
        ('<position joint="j" kv="1" inheritrange="1"/>', 'ctrl="0.5"', [0, np.pi / 2]),
        ('<position tendon="j" kv="1" inheritrange="1"/>', 'ctrl="0.5"', [0, 1.5708]),
        ('<position joint="j" kv="1" gear="2" ctrlrange="0.4 2"/>', 'ctrl="1"', [0.2, 1]),
        ('<position joint="j" timeconst="1" ctrlrange="0 1"/>', 'ctrl=".5" act=".5"', [0, 1]),
        ('<intvelocity joint="j" kv="1" actrange="0 1"/>', 'act="0.5"', [0, 1]),
        ('<pid joint="j" slewmax="1" posrange="0 1"/>', 'ctrl="0.5 0" act="0.5"', [0, 1]),
        (DC + 'input="pos" controller="2 0 1" ctrlrange="0 1"/>', 'ctrl="0.5"', [0, 1]),
    ],
)
def test_a_servo_that_gets_another_gear_keeps_its_reach_and_its_start(actuator, start, reach, gear):
    model = build(actuator, f'<key qpos="0.5" {start}/>', actuators={"j": {"gear": gear}})
    bounds = model.actuator_actrange if "intvel" in actuator else model.actuator_ctrlrange
    np.testing.assert_allclose(np.sort(bounds[0] / gear), reach, atol=1e-9)
    data = started(model)
    mujoco.mj_step(model, data, 100)
    assert data.qpos[0] == pytest.approx(0.5, abs=1e-9)


def test_ranges_that_are_written_out_or_belong_to_the_motor_stay_as_they_are():
    written = {"type": "position", "kp": 1, "gear": 3, "ctrlrange": [0, 1], "forcerange": [-1, 1]}
    model = build(add_actuators={"j": written})
    assert (*model.actuator_ctrlrange[0], *model.actuator_forcerange[0]) == (0, 1, -1, 1)
    for actuator in ("motor", "velocity", "position"):
        model = build(f'<{actuator} joint="j" ctrlrange="-9 9"/>', actuators={"j": {"gear": 3}})
        assert model.actuator_ctrlrange.tolist() == [[-9, 9]] and not model.nkey


@pytest.mark.parametrize(
    "actuator",
    [
        '<position joint="j"/>',
        '<position joint="j" kp="0"/>',
        '<pid joint="j"/>',
        DC + 'input="pos" controller="1 0 1"/>',
    ],
)
def test_kp_and_kv_are_the_gains_of_any_servo_which_holds_its_pose(actuator):
    model = build(actuator, actuators={"j": {"kp": 4, "kv": 0.5}}, pose={"j": 0.7})
    assert torque(model, 1.0, qvel=1.0) == pytest.approx(4 * 0.5 - 0.5)
    assert model.key_ctrl[0, 0] == pytest.approx(0.7)


def test_gains_keep_their_meaning_for_a_damper_and_a_gripper_with_its_own_units():
    damper = build('<damper joint="j" ctrlrange="0 1"/>', actuators={"j": {"kv": 2}})
    assert torque(damper, 0.5, qvel=1.0) == pytest.approx(-1)
    gripper = '<general joint="j" gainprm="-0.01" biastype="affine" biasprm="1 -1 0"/>'
    stiffer = build(gripper, actuators={"j": {"kp": 4}})
    assert torque(stiffer, 20) == pytest.approx(4 * torque(build(gripper), 20))


@pytest.mark.parametrize(
    "actuator",
    [
        '<intvelocity joint="j"/>',
        '<cylinder joint="j" bias="0 -3 0"/>',
        '<muscle joint="j" lengthrange="0 1"/>',
        '<damper joint="j" ctrlrange="0 1"/>',
        '<pid joint="j" ki="1"/>',
        DC + 'inductance="0.1"/>',
    ],
)
def test_any_type_on_a_joint_converts_to_a_plain_servo(actuator):
    model = build(actuator, actuators={"j": {"type": "position", "kp": 4}})
    assert (model.nu, model.na) == (1, 0) and torque(model, 1.0) == pytest.approx(2)


@pytest.mark.parametrize(
    ("actuator", "fields", "substeps"),
    [
        ("", {"add_actuators": {"j": {"type": "motor", "delay": 0.035}}}, 7),
        ('<motor joint="j"/>', {"actuators": {"j": {"delay": 0.015, "nsample": 9}}}, 3),
        ('<motor joint="j" delay=".005" nsample="1"/>', {"actuators": {"j": {"delay": 0.02}}}, 4),
        ('<motor joint="j" delay=".01" nsample="2"/>', {"options": {"timestep": 0.001}}, 10),
        ('<motor joint="j"/>', {"actuators": {"j": {"delay": 0.0125, "interp": "linear"}}}, 2.5),
    ],
)
def test_a_control_arrives_as_late_as_the_scene_says(actuator, fields, substeps):
    model, forces = build(actuator, **fields), []
    data = started(model)
    for substep in range(20):
        data.ctrl = 0.1 * substep
        mujoco.mj_step(model, data)
        forces.append(data.actuator_force[0])
    np.testing.assert_allclose(forces, 0.1 * np.maximum(np.arange(20) - substeps, 0), atol=1e-9)


@pytest.mark.parametrize(
    ("actuator", "attributes", "message"),
    [
        ('<motor joint="j"/>', {"delay": 0.02, "nsample": 3}, "needs 4"),
        ('<motor joint="j"/>', {"delay": 60}, "Give it in seconds"),
        ('<motor joint="j"/>', {"nsample": -1}, "nsample: .*0 or more"),
        ('<motor joint="j"/>', {"interp": "liner"}, "Did you mean 'linear'"),
        ('<cylinder joint="j"/>', {"kv": 1}, "cylinder actuator has no kv"),
        ('<muscle joint="j" lengthrange="0 1"/>', {"kp": 1}, "muscle actuator has no kp"),
        (DC + "/>", {"kp": 1}, "dcmotor actuator has no kp"),
        ('<plugin joint="j" plugin="mujoco.pid"/>', {"type": "motor"}, "plugin actuator cannot"),
    ],
)
def test_an_attribute_that_cannot_work_is_refused_by_name(actuator, attributes, message):
    with pytest.raises(mr.InputError, match=f"actuators, for 'j'.*{message}"):
        build(actuator, actuators={"j": attributes})


def test_a_cubic_delay_remembers_enough_controls_for_its_slopes():
    def forces(**more):
        late = {"delay": 0.012, "interp": "cubic", **more}
        model = build('<motor joint="j"/>', actuators={"j": late})
        data, found = mujoco.MjData(model), []
        for step in range(10):
            data.ctrl = step**2
            mujoco.mj_step(model, data)
            found.append(data.actuator_force[0])
        return found

    np.testing.assert_allclose(forces(), forces(nsample=20), atol=1e-9)
