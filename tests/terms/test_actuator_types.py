"""Every MuJoCo actuator type, with gears, under each action term, motor model and gain event."""

import re

import mujoco
import numpy as np
import pytest
from episodes import step_episode
from toys import KEY, watching

import mjxroll as mr
from mjxroll import terms as T

GEARS = (1, 3, -1)
DC = 'dcmotor motorconst="0.5" resistance="2"'
# Name -> the MJCF, in which {kp} and {kv} are factors, and the joint target that it can follow.
TYPES = {
    "motor": ('general gainprm="{kp}"', "effort"),
    "strong": ('general gainprm="{kp2}" dyntype="filter" dynprm="0.004"', "effort"),
    "position": ('position kp="{kp2}" kv="{kv}"', "position"),
    "filtered": ('position kp="{kp2}" kv="{kv}" timeconst="0.01"', "position"),
    "gripper": (
        'general gainprm="-{kp}" biastype="affine" biasprm="{kp} -{kp4} -{kv}"',
        "position",
    ),
    "velocity": ('velocity kv="{kv2}"', "velocity"),
    "intvelocity": ('intvelocity kp="{kp4}" kv="{kv}"', "velocity"),
    "damper": ('damper kv="{kv2}" ctrlrange="0 1"', None),
    "cylinder": ('cylinder area="{kp2}" timeconst="0.004"', "effort"),
    "sprung_cylinder": ('cylinder area="{kp2}" timeconst="0.01" bias="1 -{kp} -{kv}"', None),
    "muscle": ('muscle force="{kp4}" lengthrange="-1 0.2"', None),
    "scaled_muscle": ('muscle scale="{kp4}" lengthrange="-1 0.2"', None),
    "affine": ('general gaintype="affine" gainprm="{kp2} {kp} -{kp}"', None),
    "integrator": ('general dyntype="integrator" gainprm="{kp}"', None),
    "pid": ('pid kp="{kp2}" kv="{kv}" slewmax="50"', "position"),
    "pid_with_ki": ('pid kp="{kp4}" kv="{kv}" ki="4" input="pos vel ff"', "position"),
    "pid_of_speed": ('pid kp="0" kv="{kv2}"', "velocity"),
    "dc_position": (DC + ' input="pos vel" controller="{kp2} 0 {kv}"', "position"),
    "dc_speed": (DC + ' input="vel ff" controller="0 0 {kv2}"', "velocity"),
    # These have no gain that `randomize_gains` could scale.
    "pid_of_torque": ('pid kp="0" input="pos ff"', "effort"),
    "dc_torque": (DC + ' input="ff"', "effort"),
    "dc_voltage": (DC + ' inductance="0.02"', None),
    "dc_passive": (DC + ' input="none"', None),
    "plugin": ('plugin plugin="mujoco.pid"', None),
    "user": ('general gaintype="user" biastype="user" dyntype="user"', None),
}
NO_GAINS = ("pid_of_torque", "dc_torque", "dc_voltage", "dc_passive", "plugin", "user")
# Transmissions other than a hinge, which only `ctrl` drives.
OTHERS = {
    "orientation": 'orientation joint="ball" input="quat" kp="{kp2}" kv="{kv}"',
    "adhesion": 'adhesion body="foot" gain="{kp4}" ctrlrange="0 1"',
    "on_ball": 'position jointinparent="ball" gear="0 3 0" kp="{kp}" kv="{kv}"',
    "on_tendon": 'position tendon="cord" gear="3" kp="{kp}" kv="{kv}"',
    "on_site": 'position site="rim" refsite="base" gear="0 -1 0 0 0 0" kp="{kp}" kv="{kv}"',
    "on_crank": 'general cranksite="rim" slidersite="base" cranklength="2" gainprm="{kp}"',
    "plain": 'motor joint="idle"',
}
ACTIONS = {"position": T.position_action, "velocity": T.velocity_action, "effort": T.effort_action}


def rig(names, kp=1.0, kv=1.0):
    """A weightless wheel for each of `names` and each gear, and the other transmissions."""
    factors = {"kp": kp, "kp2": 2 * kp, "kp4": 4 * kp, "kv": 0.4 * kv, "kv2": 2 * kv}
    wheels = {f"{name}:{gear}": (TYPES[name][0], gear) for name in names for gear in GEARS}
    bodies = "".join(
        f'<body><joint name="{wheel}" armature="0.02"/><site name="{wheel}" pos="1 0 0"/>'
        '<geom size="0.01" contype="0" conaffinity="0"/></body>'
        for wheel in wheels
    )
    # The actuators with several controls and outputs come first, and shift all the others.
    actuators = [f'<{xml} name="{name}"/>' for name, xml in OTHERS.items()]
    actuators += [f'<{xml} name="{w}" joint="{w}" gear="{g}"/>' for w, (xml, g) in wheels.items()]
    return f"""<mujoco><option gravity="0 0 0" timestep="0.002"/>
    <extension><plugin plugin="mujoco.pid"/></extension>
    <worldbody>{bodies}<site name="base" pos="0 0 4"/><geom size="0.1" pos="0 0 -3"/>
    <body name="foot" pos="0 0 -2.8001"><joint type="slide"/><geom size="0.1"/></body>
    <body pos="0 0 2"><joint name="ball" type="ball" armature="0.1"/><geom size="0.1"/></body>
    <body pos="0 0 3"><joint name="pulley" armature="0.1"/><geom size="0.1"/>
    <site name="rim" pos="0.5 0 0"/></body>
    <body pos="0 0 5"><joint name="idle" armature="0.1"/><geom size="0.1"/></body></worldbody>
    <tendon><fixed name="cord"><joint joint="pulley" coef="0.5"/></fixed></tendon>
    <actuator>{"".join(actuators).format(**factors)}</actuator></mujoco>"""


def following(quantity):
    return [name for name, (_, follows) in TYPES.items() if follows == quantity]


def wheels(names):
    return [f"{name}:{gear}" for name in names for gear in GEARS]


def test_the_sweep_has_every_type_that_mujoco_has():
    schema = mujoco.mj_printSchema(False, False)
    section = schema[schema.rindex("actuator (") :].split("sensor (")[0]
    swept = {xml.split()[0] for xml in (*OTHERS.values(), *(xml for xml, _ in TYPES.values()))}
    assert set(re.findall(r"^ {6}(\w+) \(", section, re.MULTILINE)) == swept
    model = mujoco.MjModel.from_xml_string(rig(TYPES))
    for field, enum in {"gain": "Gain", "bias": "Bias", "dyn": "Dyn", "trn": "Trn"}.items():
        members = getattr(mujoco, f"mjt{enum}").__members__
        known = {int(value) for name, value in members.items() if "UNDEFINED" not in name}
        assert set(getattr(model, f"actuator_{field}type").tolist()) == known
    inputs = sum(map(int, mujoco.mjtCtrlInput.__members__.values()))
    assert np.bitwise_or.reduce(model.actuator_ctrlspec) == inputs


def test_each_type_follows_the_target_that_it_takes_whatever_its_gear():
    names = {quantity: wheels(following(quantity)) for quantity in ACTIONS}
    reading = {"position": T.joint_pos, "velocity": T.joint_vel, "effort": T.joint_torque}
    env = watching(
        rig(TYPES),
        {quantity: reading[quantity](names[quantity]) for quantity in ACTIONS},
        dt=8.0,
        actions={quantity: ACTIONS[quantity](names[quantity]) for quantity in ACTIONS},
    )
    seen = step_episode(env, env.reset(KEY), np.full(env.action_size, 0.7)).obs["seen"]
    for quantity, values in seen.items():
        assert dict(zip(names[quantity], values.tolist(), strict=True)) == pytest.approx(
            dict.fromkeys(names[quantity], 0.7), abs=1e-3
        )


@pytest.mark.parametrize("name", TYPES)
def test_each_type_refuses_the_other_targets_by_name(name):
    joint, model = f"{name}:3", mujoco.MjModel.from_xml_string(rig([name]))
    terms = [
        *((quantity, action(joint)) for quantity, action in ACTIONS.items()),
        ("position", T.task_space(joint, joint)),
        ("effort", T.pd(T.position_action(joint), 1, 1)),
        ("effort", T.dc_motor(T.effort_action(joint), 1, 1)),
    ]
    for quantity, term in terms:
        if quantity != TYPES[name][1]:
            with pytest.raises(
                mr.InputError, match=f"joint '{joint}' has an? .* {quantity} target"
            ):
                mr.Env(mr.Task(model, actions={"a": term}))


def test_a_joint_behind_a_tendon_or_a_site_is_refused_and_ctrl_is_offered():
    for action in ACTIONS.values():
        with pytest.raises(mr.InputError, match=r"'pulley' has no actuator.*tendon.*ctrl\("):
            mr.Env(mr.Task(rig([]), actions={"a": action("pulley")}))
    with pytest.raises(mr.InputError, match="'dc_passive:1' takes no control"):
        mr.Env(mr.Task(rig(["dc_passive"]), actions={"a": T.ctrl("dc_passive:1")}))


def test_task_space_moves_a_site_with_each_position_servo():
    names = wheels(following("position"))
    actions = {name: T.task_space(name, name, scale=0.1, damping=0.001) for name in names[1::3]}
    actions |= {names[2]: T.task_space(names[2], names[2], scale=0.1, damping=0.001)}
    env = watching(rig(TYPES), {"q": T.joint_pos(list(actions))}, dt=8.0, actions=actions)
    state = step_episode(env, env.reset(KEY), np.tile([0.0, 1.0, 0.0], len(actions)))
    np.testing.assert_allclose(state.obs["seen"]["q"], 0.1, atol=1e-3)  # the site is 1 m out


def test_motor_models_give_their_effort_through_each_motor_and_take_the_drawn_gains():
    names = wheels(["motor", "pid_of_torque", "dc_torque"])
    tasks = {
        # Each action term, its target, and its torque at 0.2 rad and 1 rad/s.
        "pd": (T.pd(T.position_action(names[0::3]), 10, 2), 0.5, 15 * 0.3 - 1 * 1),
        "limited": (T.pd(T.position_action(names[1]), 10, 2, effort_limit=4), 2, 4),
        "speed": (T.pd(T.velocity_action(names[4]), 10, 2), 3, 1 * 2),
        "curve": (T.dc_motor(T.pd(T.position_action(names[7]), 10, 2), 8, 4), 2, 8 * 0.75),
        "within": (T.dc_motor(T.pd(T.position_action(names[2]), 10, 2), 8, 4), 0.5, 3.5),
        "effort": (T.dc_motor(T.effort_action(names[5]), 8, 4), 2, 3),
        "capped": (T.dc_motor(T.effort_action(names[8]), 8, 4, effort_limit=5), 4, 5),
    }
    order = [names[i] for i in (0, 3, 6, 1, 4, 7, 2, 5, 8)]
    env = watching(
        rig(TYPES),
        {"torque": T.joint_torque(order)},
        actions={name: term for name, (term, _, _) in tasks.items()},
        events={"gains": T.randomize_gains(names, kp=(1.5, 1.5), kv=(0.5, 0.5))},
    )
    state = env.reset(KEY)
    moving = np.arange(env.model.nq) < len(TYPES) * len(GEARS)
    qpos = np.where(moving, 0.2, state.qpos)
    state = env.set_state(state, qpos=qpos, qvel=np.ones(env.model.nv))
    targets, torques = (np.repeat([t[i] for t in tasks.values()], [3] + [1] * 6) for i in (1, 2))
    seen = step_episode(env, state, targets.astype(float)).obs["seen"]["torque"]
    np.testing.assert_allclose(seen, torques, atol=1e-4)


def test_drawn_gains_equal_a_model_written_with_them_under_raw_controls():
    event = T.randomize_gains("(?!plain).*", kp=(1.5, 1.5), kv=(0.5, 0.5))
    with pytest.warns(
        UserWarning, match=r"leaves 'pid_of_torque:1 \(pid\)'.* and 6 more unchanged"
    ):
        env = mr.Env(mr.Task(rig(TYPES), dt=0.02, actions={"a": T.ctrl()}, events={"g": event}))
    action = np.random.default_rng(0).uniform(0.2, 0.9, env.action_size)
    state = step_episode(
        env, env.set_state(env.reset(KEY), qvel=np.full(env.model.nv, 0.05)), action
    )

    def simulated(**factors):
        model = mujoco.MjModel.from_xml_string(rig(TYPES, **factors))
        data = mujoco.MjData(model)
        data.ctrl, data.qvel = action, 0.05
        mujoco.mj_step(model, data, 10)
        return data.qvel

    np.testing.assert_allclose(state.qvel, simulated(kp=1.5, kv=0.5), rtol=1e-4, atol=1e-5)
    # The comparison can tell: other gains move every wheel that has any, and the other joints.
    same = np.isclose(state.qvel, simulated(), rtol=1e-4, atol=1e-5)
    joints = {env.model.joint(joint).name for joint in env.model.dof_jntid[same]}
    assert joints == {*wheels(NO_GAINS), "idle"}


def test_kv_scales_a_damper_and_a_gain_left_out_stays_as_it_is_in_a_gaussian_draw():
    events = {
        "damper": T.randomize_gains("damper:3", kv=(2.0, 2.0)),
        "wide": T.randomize_gains("position:1", kp=(1.0, 2.0), distribution="gaussian"),
    }
    torque = {"torque": T.joint_torque(["damper:3", "position:1"])}
    env = watching(rig(["damper", "position"]), torque, events=events)
    state = env.set_state(env.reset(KEY, 64), qvel=np.ones((64, env.model.nv)))
    torques = step_episode(env, state, np.ones((64, env.action_size))).obs["seen"]["torque"]
    np.testing.assert_allclose(torques[:, 0], -2 * 2 * 3**2, rtol=1e-5)
    assert torques[:, 1].min() == pytest.approx(-0.4) and torques[:, 1].max() > 5  # kp stops at 0


def test_a_scale_by_name_reaches_every_control_of_an_actuator():
    actions = {"a": T.ctrl(["pid:1", "plain"], scale={"pid:1": 3.0}), "b": T.ctrl("orientation")}
    env = watching(rig(["pid"]), {"ctrl": T.data_field("ctrl")}, actions=actions, settle_steps=1)
    state = step_episode(env, env.reset(KEY), np.ones(7))
    assert state.sim["ctrl"][:4].tolist() == [1, 0, 0, 0]  # a settling quaternion is the identity
    first = env.model.actuator_ctrladr[env.model.actuator("plain").id]
    assert step_episode(env, state, np.ones(7)).sim["ctrl"][first : first + 3].tolist() == [1, 3, 3]
