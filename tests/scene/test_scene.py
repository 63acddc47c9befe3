"""Scenes, options and variants, checked on the compiled model."""

import mujoco
import numpy as np
import pytest

from mjxroll.scene.fields.options import apply_options
from mjxroll.scene.loading.model_source import compile_model, load_model
from mjxroll.scene.names import names_of
from mjxroll.scene.scene import Part, Scene
from mjxroll.support.errors import InputError
from mjxroll.task.compiled import Compiled

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUADRUPED = "package://mjxroll/models/quadruped.xml"
HALF_TURN = (0, 0, 0, 1)
ARM = """<mujoco><worldbody>
  <body name="upper"><joint name="shoulder" axis="0 1 0" range="-90 90"/>
    <geom name="upper" type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
    <body name="lower" pos="0.3 0 0"><joint name="elbow" axis="0 1 0"/>
      <geom size="0.05" pos="0.1 0 0"/><geom name="paint" size="0.06" contype="0" conaffinity="0"/>
      <site name="hand" pos="0.2 0 0" euler="0 0 90"/>
</body></body></worldbody></mujoco>"""
URDF = """<robot name="pendulum">
  <link name="base"><collision><geometry><box size="0.2 0.2 0.2"/></geometry></collision></link>
  <link name="bob"><collision><geometry><sphere radius="0.1"/></geometry></collision></link>
  <joint name="swing" type="revolute"><parent link="base"/><child link="bob"/>
    <origin xyz="0 0 0.3"/><limit lower="-1" upper="1" effort="7" velocity="1"/></joint>
</robot>"""


def thing(geom='size="0.1"', extra=""):
    body = f'<body name="body"><geom name="geom" {geom}/></body>'
    return f"<mujoco><worldbody>{body}</worldbody>{extra}</mujoco>"


def extend(xml, extra):
    return xml.replace("</mujoco>", f"{extra}</mujoco>")


def build(*args, **kwargs):
    (spec,) = Scene(*args, **kwargs).build()
    return compile_model(spec)


def at_start(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    return data


def test_a_whole_model_keeps_its_names_and_keyframes():
    original = compile_model(load_model(QUADRUPED))
    model = build(QUADRUPED, options={"timestep": "1e-3"})
    assert model.opt.timestep == 0.001
    assert [model.key(i).name for i in range(model.nkey)] == ["home"]
    assert model.body("trunk").id == 1
    np.testing.assert_allclose(model.key_qpos[0, :10], [0, 0, 0.3149, 1, 0, 0, 0, 0, 0.8, -1.6])
    np.testing.assert_array_equal(model.key_ctrl, original.key_ctrl)


def test_the_callers_spec_is_left_alone():
    spec = mujoco.MjSpec.from_string(ARM)
    before = spec.to_xml()
    build(spec, parts={"twin": Part(spec)}, joints={".*": {"damping": 3}})
    assert spec.to_xml() == before


@pytest.mark.parametrize("compiled", [False, True])
def test_options_take_mjcf_words_and_flags(compiled):
    flags = '<flag eulerdamp="disable" energy="enable" gravity="disable"/>'
    xml = f'<option solver="CG" integrator="RK4" iterations="3" wind="1 2 3">{flags}</option>'
    expected = mujoco.MjModel.from_xml_string(thing(extra=xml)).opt
    spec = mujoco.MjSpec.from_string(thing(extra='<option><flag contact="disable"/></option>'))
    model = spec.compile() if compiled else spec
    options = {"solver": "cg", "integrator": "RK4", "iterations": "3", "wind": "1 2 3"}
    switches = {"eulerdamp": False, "energy": "enable", "gravity": "off", "contact": True}
    apply_options(model, options | switches)
    assert (model if compiled else model.compile()).opt == expected


def test_parts_start_in_their_own_keyframes_where_they_are_put():
    alone = at_start(build(QUADRUPED))
    arm = extend(ARM, '<keyframe><key qpos="0 1"/><key name="bent" qpos="0.5 2"/></keyframe>')
    parts = {
        "dog": Part(QUADRUPED, pos=(1, 2, 0), quat=HALF_TURN),
        "arm": Part(arm, keyframe="bent"),
        "ball": Part(thing(), pos=(0, 0, 3), free=True),
    }
    model = build(parts=parts)
    data = at_start(model)
    assert [model.key(i).name for i in range(model.nkey)] == ["start"]
    foot = alone.site("FL").xpos * [-1, -1, 1] + [1, 2, 0]
    np.testing.assert_allclose(data.site("dog/FL").xpos, foot)
    np.testing.assert_array_equal(data.ctrl, alone.ctrl)
    assert data.joint("arm/elbow").qpos == 2
    np.testing.assert_array_equal(data.joint("ball/body_joint0").qpos, [0, 0, 3, 1, 0, 0, 0])


def test_mocap_keyframes_move_with_their_part():
    goal = thing(extra='<keyframe><key mpos="1 0 0"/></keyframe>').replace(
        "<body ", '<body mocap="true" '
    )
    parts = {"a": Part(goal, pos=(0, 0, 1), quat=HALF_TURN), "b": Part(goal)}
    data = at_start(build(parts=parts, pose={"b/body": [4, 5, 6]}))
    np.testing.assert_allclose(data.mocap_pos, [[-1, 0, 1], [4, 5, 6]])


def test_a_part_is_mounted_in_the_frame_of_a_site():
    data = at_start(build(ARM, parts={"tool": Part(thing(), site="hand", pos=(0.1, 0, 0))}))
    np.testing.assert_allclose(data.body("tool/body").xpos, [0.5, 0.1, 0])


def test_a_free_joint_can_be_removed():
    assert build(parts={"dog": Part(QUADRUPED, free=False, prefix="")}).nv == 12


def test_parts_find_their_meshes_in_their_own_folders(tmp_path):
    parts = {}
    for name, height in (("low", 1), ("high", 5)):
        (tmp_path / name / "assets").mkdir(parents=True)
        corners = f"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 {height}\n"
        (tmp_path / name / "assets/a.obj").write_text(
            corners + "f 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3"
        )
        assets = '<compiler meshdir="assets"/><asset><mesh file="a.obj"/></asset>'
        (tmp_path / name / "a.xml").write_text(thing('type="mesh" mesh="a"', assets))
        parts[name] = Part(tmp_path / name / "a.xml")
    model = build(parts=parts)
    assert model.body("high/body").mass == pytest.approx(5 * model.body("low/body").mass)


def test_the_floor_carries_things_and_ignores_the_models_defaults():
    hidden = '<mujoco><default><geom contype="0" conaffinity="0"/></default></mujoco>'
    model = build(hidden, parts={"ball": Part(thing(), pos=(0, 0, 0.3), free=True)}, floor=True)
    data = at_start(model)
    mujoco.mj_step(model, data, 500)
    assert data.qpos[2] == pytest.approx(0.1, abs=1e-3)


def test_options_of_parts_reach_the_scene_and_disagreement_warns():
    parts = {
        "a": Part(thing(extra='<option timestep="0.01"/>')),
        "b": Part(thing(extra='<option timestep="0.02" cone="elliptic"/>')),
    }
    with pytest.warns(UserWarning, match=r"parts\.b sets the option timestep = 0\.02"):
        model = build(parts=parts)
    assert (model.opt.timestep, model.opt.cone) == (0.01, int(mujoco.mjtCone.mjCONE_ELLIPTIC))
    assert build(parts=parts, options={"timestep": 0.03}).opt.timestep == 0.03


def test_attributes_are_set_by_pattern_in_radians():
    model = build(
        ARM,
        bodies={".*": {"gravcomp": 1}},
        geoms={"lower_geom0": {"name": "fist", "mass": 2}, "fist|upper": {"friction": "0.3"}},
        joints={".*": {"damping": 1}, "elbow": {"damping": 2, "range": [-1, 2]}},
    )
    np.testing.assert_array_equal(model.geom("fist").friction, [0.3, 0.005, 0.0001])
    np.testing.assert_array_equal(model.dof_damping, [1, 2])
    np.testing.assert_array_equal(model.body_gravcomp, [0, 1, 1])
    np.testing.assert_allclose(model.jnt_range, [[-np.pi / 2, np.pi / 2], [-1, 2]])
    assert model.jnt_limited.all()


@pytest.mark.parametrize(
    ("collisions", "touching"),
    [
        (None, {"floor upper", "floor lower_geom0", "floor b/geom", "b/geom upper"}),
        ({"floor": ".*"}, {"floor upper", "floor lower_geom0", "floor b/geom"}),
        ({"floor": ["paint"], "b/.*": "upper"}, {"floor paint", "b/geom upper"}),
        ({}, set()),
    ],
)
def test_only_the_chosen_geoms_collide(collisions, touching):
    parts = {"b": Part(thing(), free=True)}
    model = build(ARM, parts=parts, floor=True, collisions=collisions)
    names = np.array(names_of(model, "geom"))
    assert {" ".join(pair) for pair in names[at_start(model).contact.geom]} == touching


def test_explicit_pairs_obey_the_chosen_collisions():
    arm = extend(ARM, '<contact><pair geom1="upper" geom2="paint"/></contact>')
    assert build(arm, collisions={"upper": "paint"}).npair == 1
    assert build(arm, collisions={"upper": "lower.*"}).npair == 0


@pytest.mark.parametrize(
    ("attributes", "force"),
    [
        ({"type": "position", "kp": 10, "kv": 2}, 10 * (1 - 0.25) - 2 * 0.5),
        ({"type": "velocity", "kv": 4}, 4 * (1 - 0.5)),
        ({"type": "motor"}, 1),
        ({"type": "motor", "forcerange": [-0.5, 0.5]}, 0.5),
    ],
)
def test_added_actuators_exert_their_force_whatever_the_defaults(attributes, force):
    default = '<default><general gear="9" dyntype="filter" ctrlrange="0 0.1"/></default>'
    model = build(extend(ARM, default), add_actuators={".*": attributes})
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = 0.25, 0.5, 1
    mujoco.mj_forward(model, data)
    assert names_of(model, "actuator") == ["shoulder", "elbow"]
    np.testing.assert_allclose(data.qfrc_actuator, force)


def test_servos_have_gains_by_pattern_and_hold_the_pose():
    model = build(
        ARM,
        add_actuators={".*": {"type": "position", "kp": 10}, "elbow": {"kp": 3}},
        pose={".*": 0.5, "elbow": -1},
    )
    np.testing.assert_array_equal(model.actuator_gainprm[:, 0], [10, 3])
    np.testing.assert_allclose(model.actuator_ctrlrange[0], [-np.pi / 2, np.pi / 2])
    np.testing.assert_allclose([model.key_qpos[0], model.key_ctrl[0]], [[0.5, -1]] * 2)


def test_a_motor_becomes_a_servo_of_the_same_strength():
    motor = '<actuator><motor joint="elbow" gear="30" ctrlrange="-1 1"/></actuator>'
    key = '<keyframe><key qpos="0 0.7" ctrl="0.1"/></keyframe>'
    model = build(extend(ARM, motor + key), actuators={"elbow": {"type": "position", "kp": 5}})
    np.testing.assert_array_equal(model.actuator_forcerange, [[-30, 30]])
    assert model.actuator_gear[0, 0] == 1
    assert model.key_ctrl[0, 0] == pytest.approx(0.7)


def test_a_urdf_gets_a_free_base_actuators_and_keeps_its_geoms():
    model = build(
        parts={"robot": Part(URDF, free=True, pos=(0, 0, 1))},
        floor=True,
        collisions={"floor": "robot/base.*"},
        add_actuators={".*": {"type": "motor"}},
    )
    assert (model.nv, model.ngeom) == (7, 3)
    np.testing.assert_array_equal(model.actuator("robot/swing").ctrlrange, [-7, 7])


def test_pose_and_ctrl_change_only_what_they_name():
    model = build(QUADRUPED, pose={"trunk": [1, 2, 3], "FL_hip_joint": 0.3}, ctrl={"RR_calf": -1})
    start, home = model.key(0), model.key("home")
    np.testing.assert_array_equal(np.flatnonzero(start.qpos != home.qpos), [0, 1, 2, 7])
    np.testing.assert_array_equal(np.flatnonzero(start.ctrl != home.ctrl), [0, 11])
    np.testing.assert_allclose(start.ctrl[[0, 11]], [0.3, -1])


def test_another_keyframe_can_be_the_start():
    model = build("package://mjxroll/models/cartpole.xml", keyframe="upright")
    np.testing.assert_allclose(model.key_qpos[:, 1], [0, np.pi, 0])


def fields_of(*variants):
    scene = Scene(parts={"toy": Part(variants=variants, free=True)}, floor=True)
    return Compiled(scene.build()).variant_fields


def test_variants_stack_the_fields_that_differ():
    fields = fields_of(thing(), thing('size="0.2"'), thing('size="0.1" friction="0.5" pos="0 0 1"'))
    assert set(fields) == {
        "body_inertia", "body_ipos", "body_mass", "geom_friction", "geom_pos", "geom_size"
    }  # fmt: skip
    np.testing.assert_array_equal(fields["geom_size"][:, 1, 0], [0.1, 0.2, 0.1])
    assert fields_of(thing(), thing()) == {}


def sky(red):
    texture = f'<texture name="s" type="skybox" builtin="flat" width="2" rgb1="{red} 0 0"/>'
    return thing(extra=f"<asset>{texture}</asset>")


def welded(scale):
    return thing(extra=f'<equality><weld body1="body" torquescale="{scale}"/></equality>')


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (thing(), thing('size="0.1" condim="1"'), "geom_condim of 'toy/geom'"),
        (thing(), thing('size="1"/><site name="more" size="1"'), "only one has 'toy/more'"),
        (thing(), thing('size="0.1" margin="0.1"'), "geom_margin of 'toy/geom'"),
        (thing(), thing(extra='<option timestep="1"/>'), "one clock"),
        (sky(0), sky(1), "its skybox differs"),
        (welded(1), welded(2), "eq_data"),
    ],
)
def test_variants_that_cannot_share_a_model_are_refused(first, second, message):
    with pytest.raises(InputError, match=f"Variant 1 .*{message}"):
        fields_of(first, second)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": None}, "The scene is empty"),
        ({"variants": [ARM]}, "Both `model` and `variants`"),
        ({"model": mujoco.MjModel.from_xml_string(ARM)}, "model: A compiled model"),
        ({"options": {"time_step": 1}}, "options.time_step: .*Did you mean 'timestep'"),
        ({"options": {"solver": "newtn"}}, "options.solver: .*Did you mean 'newton'"),
        ({"options": {"timestep": 0}}, "options.timestep: 0 .*above 0"),
        ({"options": {"iterations": 1.5}}, "whole number"),
        ({"options": {"gravity": -9.81}}, "Give 3 numbers"),
        ({"options": {"flag": {"contact": False}}}, "among the options"),
        ({"parts": {"a": "a.xml"}}, "parts.a: .*Write Part"),
        ({"parts": {"a": Part()}}, "parts.a: A model is missing"),
        ({"parts": {"a": Part(ARM, prefix="")}}, "parts.a: .*'lower', 'upper'.*`prefix`"),
        ({"parts": {"a": Part(ARM, free=True)}}, "already has the joint 'shoulder'"),
        ({"parts": {"a": Part(ARM, site="hnd")}}, "Did you mean 'hand'"),
        ({"parts": {"a": Part(ARM, quat=(0, 0, 0, 0))}}, "parts.a: quat: .*not a valid quaternion"),
        (
            {"parts": {"a": Part(variants=[ARM] * 2), "b": Part(variants=[ARM] * 3)}},
            "parts.a has 2, parts.b has 3",
        ),
        ({"model": QUADRUPED, "floor": True}, "already has a geom called 'floor'"),
        ({"geoms": {"uper": {"margin": 0}}}, "geoms.uper: .*Did you mean 'upper'"),
        ({"geoms": {"upper": {"fricton": 1}}}, "Did you mean 'friction'"),
        ({"geoms": {"upper": 1}}, "geoms.upper: .*Give a mapping"),
        ({"geoms": {"upper": {"size": [1, 2]}}}, "`fromto`"),
        ({"geoms": {"upper": {"condim": 2}}}, "condim.*upper"),
        ({"geoms": {".*": {"name": "all"}}}, "Two geoms"),
        ({"joints": {"elbow": {"range": [1, -1]}}}, "joints.elbow.range: .*not a valid range"),
        ({"collisions": {"upper": "pai.*"}}, "collisions.upper: .*exact names"),
        ({"add_actuators": {"elbow": {"kp": 1}}}, "`type` is missing"),
        ({"add_actuators": {"elbow": {"type": "position"}}}, "Give `kp`"),
        ({"add_actuators": {"elbow": {"type": "motor", "kp": 1}}}, "has no kp"),
        ({"model": QUADRUPED, "add_actuators": {".*": {"type": "motor"}}}, "already has"),
        ({"pose": {"shoulder": 45}}, "pose.shoulder: .*radians"),
        ({"keyframe": "home"}, "no keyframe 'home'"),
    ],
)
def test_bad_input_says_where_and_what(fields, message):
    with pytest.raises(InputError, match=message):
        Scene(**{"model": ARM, **fields}).build()
