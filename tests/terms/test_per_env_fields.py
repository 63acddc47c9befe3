"""Values that no compiler would accept, explicit pairs, and what is said of a field's limits."""

import warnings

import jax
import mujoco
import numpy as np
import pytest
from episodes import run_episode
from toys import KEY

import mjxroll as mr
from mjxroll import physics
from mjxroll import terms as T
from mjxroll.env.building.probe import probe
from mjxroll.physics import backend_fields, field_values
from mjxroll.render.posed_model import PosedModel

PENDULUM = """
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <site name="hook" pos="0 0 1"/>
    <body name="arm">
      <joint name="j" axis="0 1 0" damping=".1" armature=".01" range="-.1 .1" {joint}/>
      <geom name="bob" type="box" size=".1 .2 .3" pos=".2 0 0"/><site name="tip" pos=".3 0 0"/>
      <camera name="eye" mode="trackcom" pos="0 -1 0"/>
    </body>
    <body name="other" pos="2 0 0"><joint name="k" stiffness="-1"/><geom size=".1"/></body>
    <body name="loose" pos="4 0 0"><freejoint name="free"/><geom size=".1"/></body>
  </worldbody>
  {rest}
</mujoco>"""
SHEET = """
<mujoco><worldbody><body name="frame">
  <flexcomp name="sheet" type="grid" dim="2" count="2 2 1" spacing=".1 .1 .1" radius=".01">
    <edge equality="true"/><contact selfcollide="none"/>
  </flexcomp>
</body></worldbody></mujoco>"""
WINCH = """
<mujoco><worldbody>
  <site name="fairlead" pos="1 0 .1"/><site name="spare"/>
  <body name="drum">
    <joint axis="0 1 0"/><geom name="drum" type="cylinder" size=".1 .1" zaxis="0 1 0"/>
    <site name="anchor" pos="0 0 .1"/>
  </body>
</worldbody>
<tendon><spatial name="line">
  <site site="anchor"/><geom geom="drum" turns="2"/><site site="fairlead"/>
</spatial></tendon></mujoco>"""


def pendulum(rest="", joint=""):
    return PENDULUM.format(rest=rest, joint=joint)


def actuated(actuator):
    return pendulum(f"<actuator>{actuator}</actuator>")


def plan_of(xml, *events, backend="native", **fields):
    """Checks a task and plans its physics, which compiles nothing."""
    return probe(
        mr.Task(xml, events={f"e{i}": e for i, e in enumerate(events)}, **fields), backend
    )[1]


@pytest.fixture(scope="module")
def wild():
    """The models of 64 envs after 30 episodes of draws and patches that ignore what is physical."""

    @mr.term(when="reset")
    def careless(s):
        signs = {"geom_size": -s.nominal.geom_size, "jnt_stiffness": -2.0, "body_mass": -1.0}
        lengths = {"geom_quat": 0.0, "jnt_axis": 3 * s.nominal.jnt_axis, "qpos_spring": 2.0}
        return mr.Patch(**signs, **lengths, jnt_pos=0.1)

    events = {
        "careless": careless(),
        "damping": T.randomize_damping("j", add=(-1.0, 1.0)),
        "armature": T.randomize_armature("j", set=(0.0, 0.1), distribution="gaussian"),
        "range": T.randomize("jnt_range", "j", add=(-1.0, 1.0)),
        "inertia": T.randomize("body_inertia", "arm", scale=(0.1, 10.0)),
        "yaw": T.randomize("cam_quat", add=(0.75, 0.75), columns=[3]),
        "dry": T.randomize("dof_solref", "free", set=(0.05, 0.05), columns=[0]),
    }
    env = mr.Env(mr.Task(pendulum(), episode_seconds=0.002, events=events))
    state = env.reset(KEY, 64)
    for _ in range(30):
        state = env.reset_where(state, np.ones(64, bool))
    return env.model, jax.device_get(state.model)


def test_what_cannot_be_negative_is_not(wild):
    model, own = wild
    for name in ("dof_damping", "dof_armature"):
        assert own[name].min() == 0 and 16 < np.count_nonzero(own[name][:, 0]) < 48
    for name in ("geom_size", "body_mass"):
        np.testing.assert_allclose(own[name][0], 1e-3 * getattr(model, name), rtol=1e-6)
    assert own["jnt_stiffness"][0].tolist() == [0, -2, 0]  # The model's second spring is negative.


def test_quaternions_and_axes_have_unit_length_and_do_not_drift(wild):
    model, own = wild
    np.testing.assert_allclose(own["cam_quat"][:, 0], [[0.8, 0, 0, 0.6]] * 64, atol=1e-5)
    np.testing.assert_allclose(own["jnt_axis"][0], model.jnt_axis, atol=1e-6)
    np.testing.assert_allclose(own["geom_quat"][0], model.geom_quat)
    assert own["qpos_spring"][0].tolist() == [2] * 5 + [0.5] * 4


def test_drawn_ranges_and_inertias_are_ones_that_the_compiler_accepts(wild):
    low, high = wild[1]["jnt_range"][:, 0].T
    assert (low < high).all()
    inertia = np.sort(wild[1]["body_inertia"][:, 1])
    slack = (inertia[:, 0] + inertia[:, 1]) / inertia[:, 2]
    assert slack.min() == pytest.approx(1, abs=1e-5) and slack.max() > 1.1


def test_a_free_joint_keeps_its_anchor_and_has_its_own_columns(wild):
    own = wild[1]
    np.testing.assert_allclose(own["jnt_pos"][0, :, 0], [0.1, 0.1, 0])
    np.testing.assert_allclose(own["dof_solref"][0], [[0.02, 1]] * 2 + [[0.05, 1]] * 6)
    assert "jnt_solref" not in own


def test_a_value_that_is_right_keeps_its_bits():
    model = mujoco.MjModel.from_xml_string(pendulum())
    quats = np.random.default_rng(0).normal(size=(100, 4))
    quats = np.float32(quats / np.linalg.norm(quats, axis=1, keepdims=True))
    np.testing.assert_array_equal(field_values.as_compiled(model, "cam_quat", quats, quats), quats)


def test_a_flex_field_has_columns():
    event = T.randomize("flex_friction", set=(0.2, 0.2), columns=[0])
    state = mr.Env(mr.Task(SHEET, events={"e": event})).reset(KEY)
    np.testing.assert_allclose(state.model["flex_friction"], [[0.2, 0.005, 0.0001]])


def test_explicit_pairs_slide_with_one_friction_in_every_direction():
    def puck(name, x):
        slides = "".join(f'<joint type="slide" axis="{a}"/>' for a in ("1 0 0", "0 1 0", "0 0 1"))
        return f'<body pos="{x} 0 .1">{slides}<geom name="{name}" size=".1"/></body>'

    xml = f"""<mujoco><option cone="elliptic"/><default><geom contype="0"/></default>
      <worldbody>
        <geom name="floor" type="plane" size="0 0 1"/>{puck("a", 0)}{puck("b", 9)}
      </worldbody>
      <contact><pair geom1="a" geom2="floor"/><pair geom1="floor" geom2="b"/></contact>
      <keyframe><key qvel="5 0 0 0 5 0"/></keyframe></mujoco>"""
    with pytest.warns(
        UserWarning, match="pair will override the randomised friction of 'a'.*pairs=True"
    ):
        plan_of(xml, T.randomize_friction("a", set=(0.1, 0.4)))
    with warnings.catch_warnings(action="error"):
        event = T.randomize_friction("floor", set=(0.1, 0.4), pairs=True)
        env = mr.Env(mr.Task(xml, dt=1.0, events={"e": event}))
    state, _ = run_episode(env, env.reset(KEY, 8), 1)
    friction = np.asarray(state.model["geom_friction"][:, :1, 0])
    assert np.ptp(friction) > 0.1
    assert (state.model["pair_friction"][..., :2] == friction[..., None]).all()
    np.testing.assert_allclose(5 - state.qvel[:, [0, 4]], 9.81 * friction * [1, 1], rtol=0.05)


SPRING = """<tendon><spatial name="t" stiffness="1" {}>
<site site="hook"/><site site="tip"/></spatial></tendon>"""
HEAVIER = T.randomize_mass("arm", scale=(1, 2))
NARROWER = T.randomize("jnt_range", "j", scale=(0.5, 1))
MOVED = T.randomize("site_pos", "tip", add=(0, 0.1))
DELAY = T.randomize("actuator_delay", set=(0, 0.02))
CRITICAL = actuated('<position name="a" joint="j" dampratio="1"/>')
RAY = pendulum('<sensor><rangefinder site="tip"/></sensor>')
WARNED = [
    (CRITICAL, HEAVIER, "actuator 'a' will keep the actuator_biasprm .* dampratio"),
    (pendulum(joint='springdamper="1 1"'), HEAVIER, "joint 'j' will keep .* springdamper"),
    (pendulum(SPRING.format("")), MOVED, "tendon 't' will keep the tendon_lengthspring"),
    (actuated('<position joint="j" inheritrange="1"/>'), NARROWER, "ctrlrange .* inheritrange"),
    (actuated('<muscle joint="j"/>'), NARROWER, "will keep the actuator_lengthrange"),
    (pendulum(), T.randomize("jnt_range", "k", scale=(1, 2)), "no effect on the joint 'k'"),
    (pendulum(), T.randomize("jnt_range", add=(0, 1)), "no effect on the joint 'k',"),
    (CRITICAL, T.randomize("actuator_forcerange", add=(0, 1)), "no effect on the actuator 'a'"),
    (CRITICAL, DELAY, "no effect on the actuator 'a'.*nsample"),
    (actuated('<motor joint="j" nsample="3"/>'), DELAY, "Set nsample to at least 10"),
    (
        pendulum(joint='stiffness="1" springyield=".1"'),
        T.randomize("qpos_spring", "j", add=(0, 1)),
        "qpos_spring has no effect on the joint 'j'",
    ),
    (pendulum(), T.randomize("dof_damping", set=(-2, -1)), "cannot be negative"),
    (RAY, T.randomize("geom_rgba", set=(0, 0)), "rays pass through"),
]


@pytest.mark.parametrize(("xml", "event", "message"), WARNED, ids=[x[2] for x in WARNED])
def test_a_write_that_does_less_than_an_edit_of_the_model_is_warned_of(xml, event, message):
    with pytest.warns(UserWarning, match=rf"events\.e0: .*{message}"):
        plan_of(xml, event)


@pytest.mark.parametrize(
    ("xml", "events"),
    [
        (CRITICAL, [T.randomize_mass("other", scale=(1, 2))]),
        (CRITICAL, [HEAVIER, T.randomize("actuator_biasprm", scale=(1, 2), columns=[2])]),
        (pendulum(SPRING.format('springlength="1"')), [MOVED]),
        (pendulum(), [T.randomize("jnt_range", scale=(1, 2))]),
        (actuated('<motor joint="j" nsample="10"/>'), [DELAY]),
        (RAY, [T.randomize("geom_rgba", set=(0, 1))]),
        (SHEET, [T.randomize("body_pos", "frame", add=(0, 1))]),
        (WINCH, [T.randomize("site_pos", "spare", add=(0, 1))]),
    ],
    ids=range(8),
)
def test_nothing_is_said_of_a_write_that_is_right(xml, events):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert plan_of(xml, *events).model.nv


REFUSED = [
    (SHEET, T.randomize("body_pos", "sheet_0", add=(0, 1)), "rest shape of the flex 'sheet'"),
    (WINCH, T.randomize("site_pos", "fairlead", add=(0, 1)), "wound on its spool"),
    (WINCH, T.randomize("body_pos", "drum", add=(0, 1)), "wound on its spool"),
    (WINCH, T.randomize("tendon_armature", add=(0, 1)), "no armature for the tendon 'line'"),
    (
        actuated('<pid name="a" joint="j" kp="1" ki="1"/>'),
        T.randomize("actuator_dynprm", add=(0, 1)),
        r"Columns \[1\] of actuator_dynprm are zero for the actuator 'a'",
    ),
    (pendulum(), T.randomize("dof_damping", add=(0, 1), columns=[0]), "Leave columns out"),
]


@pytest.mark.parametrize(("xml", "event", "message"), REFUSED, ids=range(len(REFUSED)))
def test_rows_that_cannot_be_followed_are_refused_by_name(xml, event, message):
    with pytest.raises(mr.InputError, match=rf"events\.e0: .*{message}"):
        plan_of(xml, event)


@pytest.mark.parametrize(
    "actuator", ['<pid joint="j" kp="1" ki="1" slewmax="1"/>', '<dcmotor joint="j" {}/>']
)
def test_the_parameters_that_add_an_activation_state_are_those_that_mujoco_counts(actuator):
    xml = actuated(actuator.format('resistance="1" motorconst="1" input="pos" inductance="1"'))
    model = mujoco.MjModel.from_xml_string(xml)
    for name in ("dynprm", "gainprm"):
        counted = []
        for column, value in enumerate(getattr(model, f"actuator_{name}")[0]):
            spec = mujoco.MjSpec.from_string(xml)
            getattr(spec.actuators[0], name)[column] = 0 if value else 1
            try:
                counted.append(spec.compile().na != model.na)
            except ValueError as error:
                counted.append("actdim" in str(error))
        assert field_values.state_switches(model, f"actuator_{name}")[0].tolist() == counted


def test_constants_that_nothing_needs_stay_out_of_the_state():
    """A new leaf of the state would restart the episodes of a run that resumes."""
    assert "cam_poscom0" not in plan_of(pendulum(), HEAVIER).constants
    eye = {"policy": {"eye": T.data_field("cam_xpos")}}
    assert "cam_poscom0" in plan_of(pendulum(), HEAVIER, observations=eye).constants
    resized = plan_of(pendulum(SPRING.format("")), T.randomize_size("bob", (1, 2)))
    assert resized.constants == ("geom_rbound", "geom_aabb")


def test_what_one_back_end_cannot_follow_is_named():
    heavier = plan_of(SHEET, T.randomize_mass("sheet_0", scale=(1, 2)))
    assert "flexedge_invweight0" in backend_fields.problems("warp", heavier)[0]
    hills = """<mujoco><asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset><worldbody>
      <geom name="hills" type="hfield" hfield="h"/>
      <body pos="0 0 2"><freejoint/><geom name="ball" size=".1"/></body>
    </worldbody><contact><pair name="p" geom1="hills" geom2="ball"/></contact></mujoco>"""
    plan = plan_of(hills, T.randomize_size("ball", (1, 2)), T.randomize("pair_margin", add=(0, 1)))
    assert "'pair_margin' for the pair 'p'" in backend_fields.problems("mjx", plan)[0]
    assert "geom 'hills', a height field" in backend_fields.cautions_on_mjx(plan)[0]
    assert backend_fields.problems("warp", plan) == []
    assert not any("height field" in message for message in physics.cautions("warp", plan))


def test_a_picture_normalises_a_stored_quaternion():
    stage = PosedModel(mujoco.MjModel.from_xml_string(pendulum()))
    stage.pose(stage.model.qpos0, {"cam_quat": np.array([[2.0, 0, 0, 2]])})
    np.testing.assert_allclose(stage.data.cam_xmat[0], [0, -1, 0, 1, 0, 0, 0, 0, 1], atol=1e-9)


@pytest.mark.parametrize("second", ['type="slide" axis="0 1 0"', 'type="hinge" axis="1 0 0"'])
def test_armature_on_a_fixed_tendon_couples_the_joints_of_a_simple_body(second):
    xml = f"""
    <mujoco>
      <worldbody><body>
        <joint name="x" type="slide" axis="1 0 0"/><joint name="y" {second}/>
        <geom size=".1" mass="1"/>
      </body></worldbody>
      <tendon>
        <fixed armature="{{}}"><joint joint="x" coef="1"/><joint joint="y" coef="1"/></fixed>
      </tendon>
      <actuator><motor joint="x"/></actuator>
    </mujoco>"""
    events = {"belt": T.randomize("tendon_armature", set=(0.5, 0.5))}
    env = mr.Env(mr.Task(xml.format(0), dt=0.6, events=events), "native")
    state = env.step(env.reset(KEY), np.ones(1))
    model = mujoco.MjModel.from_xml_string(xml.format(0.5))
    data = mujoco.MjData(model)
    data.ctrl = 1
    mujoco.mj_step(model, data, 300)
    assert data.qpos[1] < -0.01
    np.testing.assert_allclose(state.qpos, data.qpos, atol=1e-5)
