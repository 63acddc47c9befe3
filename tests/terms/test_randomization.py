"""Per-env models, against models that C MuJoCo compiled or re-derived."""

import copy
import warnings

import jax
import mujoco
import numpy as np
import pytest
from episodes import run_episode
from toys import ARM, BACKENDS, KEY, SERVO_ARM, SLIDER, box, forwarded, run, watching

import mjxroll as mr
from mjxroll import terms as T

LEG = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="ball" pos="1 0 0.12">
      <freejoint/><geom name="ball" size="0.1" mass="1" conaffinity="0"/>
    </body>
    <body name="thigh" pos="0 0 0.3">
      <joint name="lift" type="slide"/><geom size="0.05" mass="1" contype="0" conaffinity="0"/>
      <body name="shin">
        <joint name="knee" axis="0 1 0" damping="0.1"/>
        <geom name="shin" pos="0.1 0 -0.2" size="0.08" mass="0.5" conaffinity="0"/>
      </body>
    </body>
  </worldbody>
  <actuator><position joint="knee" kp="5"/></actuator>
</mujoco>
"""
CONSTANTS = ("body_subtreemass", "body_invweight0", "dof_invweight0", "dof_M0", "actuator_acc0")


@pytest.mark.parametrize("backend", BACKENDS)
def test_constants_and_a_contact_rollout_follow_new_masses_at_each_reset(backend):
    events = {
        "mass": T.randomize_mass("shin", scale=(1.0, 1.0)),
        "com": T.randomize_com("ball", add=(-0.02, 0.02)),
        "armature": T.randomize_armature("knee", set=(0.01, 0.03)),
        "gravity": T.randomize_gravity(add=(-1.0, 1.0)),
        "gains": T.randomize_gains(kp=(0.5, 2.0)),
        "damping": T.randomize_damping("knee", scale=(0.5, 2.0)),
    }
    env = mr.Env(mr.Task(LEG, dt=0.01, episode_seconds=0.5, events=events), backend)
    state = env.reset(KEY, 2).tune({"events.mass.scale": [[1, 1], [3, 3]]})
    state = jax.device_get(run(env, state, 50)[0])
    assert state.model["body_mass"][:, 3].tolist() == [0.5, 1.5]
    _, traj = run(env, state, 50)
    for i in range(2):
        model = copy.copy(env.model)
        for name in state.model.keys() - {*CONSTANTS, "opt.gravity"}:
            getattr(model, name)[:] = state.model[name][i]
        model.opt.gravity, model.body_sameframe[:], model.geom_sameframe[:] = (
            state.model["opt.gravity"][i],
            0,
            0,
        )
        mujoco.mj_setConst(model, mujoco.MjData(model))
        np.testing.assert_allclose(
            model.body_inertia[3], env.model.body_inertia[3] * (1 + 2 * i), rtol=1e-6
        )
        for name in CONSTANTS:
            np.testing.assert_allclose(
                state.model[name][i], getattr(model, name), rtol=1e-3, atol=1e-5
            )
        data = mujoco.MjData(model)
        mujoco.mj_step(model, data, 100)
        assert data.ncon == 2
        np.testing.assert_allclose(traj.next_qpos[i, -1], data.qpos, atol=5e-4)


def test_a_reset_draw_is_new_each_episode_constant_within_and_never_accumulates():
    events = {
        "mass": T.randomize_mass("cart", scale=(0.8, 1.2)),
        "damping": T.at_startup(T.randomize_damping(set=(0.0, 1.0))),
    }
    terms = {"mass": T.model_field("body_mass", 1), "damping": T.model_field("dof_damping")}
    env = watching(SLIDER, terms, episode_seconds=0.02, events=events)
    _, traj = mr.rollout(env, env.reset(KEY, 2), mr.random_policy(env), KEY, 2000)
    mass, damping = (np.asarray(traj.obs["seen"][name])[..., 0] for name in terms)
    assert (mass[:, ::2] == mass[:, 1::2]).all() and (np.diff(mass[:, ::2]) != 0).all()
    assert 0.8 <= mass.min() < 0.81 and 1.19 < mass.max() <= 1.2
    assert (damping == damping[:, :1]).all() and damping[0, 0] != damping[1, 0]


def test_distributions_shared_draws_and_columns():
    events = {
        "log": T.randomize("dof_damping", set=(0.01, 100.0), distribution="log_uniform"),
        "normal": T.randomize(
            "dof_frictionloss", "a|b", add=(1.0, 0.1), distribution="gaussian", shared=True
        ),
        "column": T.randomize("jnt_range", "b", scale=(2.0, 2.0), columns=[1]),
        "option": T.randomize("opt.gravity", add=(1.0, 1.0), columns=[0]),
        "color": T.randomize_color(".*", rgb=([1, 0, 0], [1, 0, 1])),
    }
    state = jax.device_get(mr.Env(mr.Task(ARM, events=events)).reset(KEY, 2000))
    model = state.model
    assert set(model) == {
        "dof_damping",
        "dof_frictionloss",
        "jnt_range",
        "opt.gravity",
        "geom_rgba",
    }
    np.testing.assert_allclose(
        np.percentile(np.log10(model["dof_damping"]), [25, 75]), [-1, 1], atol=0.1
    )
    a, b, c = model["dof_frictionloss"].T
    assert (
        (a == b).all() and not c.any() and (a.mean(), a.std()) == pytest.approx((1, 0.1), abs=0.01)
    )
    assert model["jnt_range"][0, 1:].tolist() == [[-1.5, 3], [-2, 2]]
    np.testing.assert_allclose(model["opt.gravity"][0], [1, 0, -9.81])
    assert (state.scene["geom_rgba"][..., [0, 1, 3]] == np.array([1, 0, 1])).all()


def test_an_encoder_bias_shifts_what_is_read_and_where_targets_lead():
    terms = {"read": T.joint_pos("a"), "true": T.joint_pos("a", encoder=False)}
    env = watching(
        SERVO_ARM,
        terms,
        dt=1.0,
        actions={"arm": T.position_action("a", about="zero")},
        events={"bias": T.randomize_encoder_bias("a", add=(0.1, 0.1))},
    )
    seen = run_episode(env, env.reset(KEY), 10, np.array([0.5]))[0].obs["seen"]
    assert (seen["read"][0], seen["true"][0]) == pytest.approx((0.5, 0.4), abs=2e-3)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_box_on_a_slope_slides_or_holds_with_its_drawn_friction(backend):
    slope = f'gravity="{9.81 * np.sin(np.pi / 9)} 0 {-9.81 * np.cos(np.pi / 9)}"'
    events = {"grip": T.randomize_friction("box", set=(0.1, 0.8))}
    with warnings.catch_warnings(action="error"):
        env = mr.Env(mr.Task(box(options=slope, geom='priority="1"'), 0.1, events=events), backend)
    state = env.reset(KEY, 2, tune={"events.grip.set": [[0.1, 0.1], [0.8, 0.8]]})
    slid, held = run_episode(env, state, 10)[0].qpos[:, 0]
    assert slid == pytest.approx(9.81 * (np.sin(np.pi / 9) - 0.1 * np.cos(np.pi / 9)) / 2, rel=0.1)
    assert abs(held) < 0.01


@pytest.mark.parametrize(
    "event",
    [
        T.randomize_friction("box", set=(0.1, 0.8)),
        T.randomize("geom_friction", "box", scale=(0.5, 1)),
    ],
)
def test_a_floor_that_would_hide_the_drawn_friction_is_named(event):
    with pytest.warns(UserWarning, match="friction of 'floor' will override"):
        mr.Env(mr.Task(box(), events={"grip": event}))
    with warnings.catch_warnings(action="error"):
        mr.Env(mr.Task(box(friction=0.05), events={"grip": event}))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_resized_geom_rests_where_a_recompiled_one_does(backend):
    def on_a_ball(radius):
        return f"""<mujoco><worldbody><geom size="0.1"/>
          <body pos="0 0 0.5"><joint type="slide"/>
            <geom name="top" size="{radius}" mass="1"/></body>
        </worldbody></mujoco>"""

    events = {"size": T.randomize_size("top", scale=(3.0, 3.0))}
    env = mr.Env(mr.Task(on_a_ball(0.1), dt=0.1, events=events), backend)
    state, _ = run_episode(env, env.reset(KEY), 10)
    model = mujoco.MjModel.from_xml_string(on_a_ball(0.3))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 500)
    assert state.qpos[0] == pytest.approx(data.qpos[0], abs=1e-5) == pytest.approx(-0.1, abs=1e-3)
    np.testing.assert_allclose(state.model["geom_rbound"], model.geom_rbound, rtol=1e-6)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (T.randomize_size("floor", (1, 2)), "'floor' is a plane, which cannot be resized"),
        (T.randomize("body_invweight0", scale=(1, 2)), "'body_invweight0' cannot differ.*derives"),
        (T.randomize("geom_condim", set=(1, 2)), "'geom_condim' cannot differ.*integers"),
        (T.randomize("opt.timestep", scale=(1, 2)), "one clock"),
        (T.randomize("body_mas", scale=(1, 2)), "Did you mean 'body_mass'"),
        (T.randomize("body_pos", "box", add=(0, 1)), "does not move 'box'.*reset_root"),
        (T.randomize("body_mass"), "exactly one of set, scale and add"),
        (T.randomize("body_mass", scale=(2, 1)), "low bound first"),
        (T.randomize("body_mass", scale=(0, 1), distribution="log_uniform"), "above 0"),
        (T.randomize_color(".*", rgb=(1, 0)), "low bound first"),
    ],
)
def test_what_cannot_be_randomised_is_refused_by_name(event, message):
    with pytest.raises(mr.InputError, match=rf"events\.e: .*{message}"):
        mr.Env(mr.Task(box(), events={"e": event}))


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_env_keeps_its_variant_for_life_and_moves_as_that_model_does(backend):
    def ball(radius, offset):
        return f"""<mujoco><worldbody><geom type="plane" size="0 0 1"/>
          <body pos="0 0 {radius + 0.05}"><freejoint/>
            <geom size="{radius}" pos="{offset} 0 0"/></body>
        </worldbody></mujoco>"""

    variants = [ball(0.1, 0), ball(0.2, 0.05)]
    env = mr.Env(mr.Task(mr.Scene(variants=variants), 0.1, 0.3), backend)
    _, traj = run(env, env.reset(KEY, 3), 6)
    for i in range(3):
        model = mujoco.MjModel.from_xml_string(variants[i % 2])
        data = forwarded(model, model.qpos0)
        mujoco.mj_step(model, data, 150)
        np.testing.assert_allclose(traj.next_qpos[i, [2, 5]], [data.qpos] * 2, atol=1e-4)
        np.testing.assert_allclose(traj.scene["geom_size"][i, -1], model.geom_size)


def test_what_a_step_event_does_to_the_model_ends_with_the_episode_unless_its_clock_goes_on():
    events = {
        "mass": T.every(T.randomize_mass("cart", scale=(2.0, 2.0)), 0.02),
        "damping": T.every(T.randomize_damping(set=(1.0, 1.0)), 0.02, clock="env"),
    }
    terms = {name: T.model_field(name, -1) for name in ("body_subtreemass", "dof_damping")}
    env = watching(SLIDER, terms, episode_seconds=0.03, events=events)
    seen = run(env, env.reset(KEY), 6)[1].obs["seen"]
    assert seen["body_subtreemass"][:, 0].tolist() == [1, 1, 2] * 2
    assert seen["dof_damping"][:, 0].tolist() == [0, 0, 1, 1, 1, 1]
