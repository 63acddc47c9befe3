"""A URDF's links on fixed joints: those that a task names are kept, and no others."""

import warnings

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from episodes import step_episode

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.scene.names import names_of


def link(name, mass=1.0, radius=0.02):
    return f"""<link name="{name}"><inertial><mass value="{mass}"/>
      <inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/></inertial>
      <collision><geometry><sphere radius="{radius}"/></geometry></collision></link>"""


def joint(parent, child, xyz, type="fixed"):
    return f"""<joint name="{child}_joint" type="{type}"><parent link="{parent}"/>
      <child link="{child}"/><origin xyz="{xyz}"/><axis xyz="0 1 0"/></joint>"""


def robot(foot_mass=0.5):
    legs = "".join(
        link(f"{side}_leg")
        + link(f"{side}_foot", foot_mass)
        + joint("trunk", f"{side}_leg", f"0 {y} .3", "continuous")
        + joint(f"{side}_leg", f"{side}_foot", "0 0 -.2")
        for side, y in (("left", 0.1), ("right", -0.1))
    )
    imu = '<link name="imu"/>' + joint("trunk", "imu", ".05 0 0")
    return f'<robot name="biped">{link("trunk")}{imu}{legs}</robot>'


BIPED, LEGS = robot(), ["left_leg", "right_leg"]
BALL = '<mujoco><worldbody><body name="ball"><geom size=".01"/></body></worldbody></mujoco>'


@mr.term
def places(s, bodies: str | list[str]):
    return s.bodies(bodies).xpos


def env_of(model, **terms):
    return mr.Env(mr.Task(model, observations={"policy": terms}), "native")


def bodies_of(env):
    return names_of(env.model, "body")[1:]


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("imu", ["imu"]),
        ("trunk", ["trunk"]),
        (".*_foot", ["left_foot", "right_foot"]),
        (["left_leg", "left_foot"], ["left_foot"]),
        ("left_(leg|foot)|imu", ["imu", "left_foot"]),
    ],
)
def test_only_the_links_that_a_term_names_are_kept(pattern, kept):
    assert sorted(bodies_of(env_of(BIPED, at=places(pattern)))) == sorted(LEGS + kept)


@pytest.mark.parametrize("pattern", [".*", ".*_leg", "left_leg|right_leg"])
def test_a_task_that_needs_no_fused_link_has_the_model_that_mujoco_compiles(pattern):
    ours, theirs = env_of(BIPED, at=places(pattern)).model, mujoco.MjModel.from_xml_string(BIPED)
    assert ours.names == theirs.names
    np.testing.assert_array_equal(ours.body_inertia, theirs.body_inertia)


def test_an_expression_that_works_without_some_links_says_so_and_a_scene_can_keep_them():
    with pytest.warns(UserWarning, match=r"policy\.at does not select the links 'left_foot'.*fuse"):
        assert bodies_of(env_of(BIPED, at=places("left_.*"))) == LEGS
    env = env_of(mr.Scene(BIPED, bodies={".*_foot": {"fuse": False}}), at=places("left_.*"))
    assert env.observation_spec["policy"].shape == (6,)


def test_kept_links_move_and_touch_as_in_c_mujoco_with_nothing_fused():
    scene = mr.Scene(
        BIPED,
        floor=True,
        bodies={"trunk": {"pos": [0, 0, -0.082]}},
        collisions={"floor": ".*_foot.*"},
        pose={"left_leg_joint": 0.3, "right_leg_joint": 2.0},
    )
    terms = {
        "feet": places(".*_foot"),
        "imu": T.pos_world("imu"),
        "touch": T.touching(bodies=".*_foot"),
    }
    env = mr.Env(mr.Task(scene, dt=0.3, observations={"policy": terms}), "native")
    state = step_episode(env, env.reset(jax.random.key(0)), jnp.zeros(0))
    (spec,) = scene.build()
    spec.compiler.fusestatic = False
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_step(model, data, 150)
    mujoco.mj_forward(model, data)
    expected = [data.body(name).xpos for name in ("left_foot", "right_foot", "imu")]
    np.testing.assert_allclose(state.obs["policy"], [*np.ravel(expected), 1, 0], atol=1e-5)


def test_each_variant_keeps_the_link_with_its_own_mass():
    @mr.term
    def mass(s):
        return s.model.body_mass[s.mj_model.body("left_foot").id]

    env = env_of(mr.Scene(variants=[robot(0.5), robot(2.0)]), mass=mass())
    assert env.reset(jax.random.key(0), 2).obs["policy"].tolist() == [[0.5], [2.0]]


def test_a_part_is_mounted_on_a_link_and_keeps_its_name_beside_a_urdf():
    scene = mr.Scene(BIPED, parts={"toy": mr.Part(BALL, site="left_foot", pos=(0.1, 0, 0))})
    state = env_of(scene, ball=T.pos_world("toy/ball")).reset(jax.random.key(0))
    np.testing.assert_allclose(state.obs["policy"], [0.1, 0.1, 0.1], atol=1e-6)


def test_a_urdf_as_a_part_has_all_its_links():
    env = env_of(mr.Scene(parts={"bot": mr.Part(BIPED)}), at=places("bot/left_.*"))
    assert env.observation_spec["policy"].shape == (6,)


def test_a_misspelt_link_is_offered_its_name():
    with pytest.raises(mr.InputError, match=r"policy\.at.*Did you mean 'left_foot'"):
        env_of(BIPED, imu=places("imu"), at=places("left_fot"))


def test_terms_that_take_a_site_take_a_link():
    scene = mr.Scene(BIPED, add_actuators={"left_leg_joint": {"type": "position", "kp": 10}})
    terms = {
        "near": T.reach("left_foot", "right_foot", 0.2),
        "low": T.feet_clearance_cost(".*_foot"),
    }
    actions = {"foot": T.task_space("left_foot", scale=0.01, damping=0.001)}
    with pytest.warns(UserWarning, match="'left_foot' will sink"):
        env = mr.Env(mr.Task(scene, actions=actions, observations={"policy": terms}), "native")
    state = env.reset(jax.random.key(0))
    np.testing.assert_allclose(state.obs["policy"], [1 - np.tanh(1), 0], atol=1e-6)
    # The foot hangs 0.2 m below a hinge about y, so 0.01 m along x is -0.05 rad.
    assert step_episode(env, state, jnp.array([1.0, 0, 0])).sim["ctrl"] == pytest.approx(
        -0.05, abs=1e-4
    )
