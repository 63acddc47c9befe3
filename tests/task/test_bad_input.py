"""A mistake in a task gets one message, at once, with its path and the fix."""

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import ARM, KEY, SERVO_ARM, SLIDER, box, one

import mjxroll as mr
from mjxroll import terms as T


@mr.term
def grows(s, carry):
    return 0.0, jnp.zeros(1) if carry is None else jnp.append(carry, 1.0)


@mr.term
def changes_size(s, carry):
    return jnp.zeros(1 if carry is None else 2), 0


@mr.term
def forgets(s, carry):
    return 0.0


@mr.term
def branches(s, limit: float = 1.0):
    return 1.0 if limit > 0 else 0.0


@mr.term
def does(s, what):
    return what(s)


def rewarding(term):
    return {"rewards": {"r": term}}


def seeing(term):
    return {"observations": {"policy": {"x": term}}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model": "nowhere.xml"}, "no model file .*nowhere.xml"),
        ({"model": "<mujoco>\n<worldbody>\n<geom sise='1'/></worldbody></mujoco>"}, "line 3.*sise"),
        ({"dt": 0.012}, "dt is 0.012.*timestep, 0.005. Use 0.01 or 0.015"),
        ({"dt": -1}, "positive"),
        ({"settle_until": T.at_rest()}, "needs an upper limit"),
        ({"keep_as_dict": ["polcy"]}, "Did you mean 'policy'"),
        ({"backend_options": {"mxj": {}}}, "no back end 'mxj'"),
        ({"observations": {"x": T.joint_pos()}}, "in a group"),
        (seeing(T.history(T.pos_world(bodies="hnad"), 2)), r"policy\.x\.x: No body .*'hand'"),
        (seeing(T.joint_pos("*")), r"'\.\*' matches anything"),
        (seeing(T.command("goal")), "no command 'goal'"),
        (seeing(T.history(T.joint_pos(), 0)), "length is 0"),
        (seeing(T.history(T.joint_pos(), 2.5)), r"policy\.x\.length: 2.5 .* whole number"),
        (
            seeing(changes_size()),
            r"policy\.x: The term's value changed from float\[1\].* float\[2\]",
        ),
        (seeing(T.joint_pos(weight=2.0)), "weight=2.0 has no effect here"),
        (seeing(T.pos_world()), "exactly one of bodies, sites"),
        (
            rewarding(T.joint_pos()),
            r"rewards\.r: The term returned shape \(3,\), but it must return a scalar",
        ),
        (rewarding(grows()), r"rewards\.r: The term's carry changed from float\[1\].* float\[2\]"),
        (rewarding(forgets()), r"must return \(value, carry\)"),
        (rewarding(branches()), r"rewards\.r: .*test_bad_input\.py:\d+.*Static\[float\]"),
        (rewarding(one), r"Call it: one\(\.\.\.\)"),
        (rewarding(lambda s: 1.0), "Decorate it"),
        (rewarding(does(lambda s: None)), "The term returned NoneType"),
        (rewarding(does(lambda s: s.qpso)), "Did you mean 'qpos'"),
        (rewarding(does(lambda s: s.bodies("hand").xpso)), "Did you mean 'xpos'"),
        (rewarding(does(lambda s: setattr(s, "qpos", 0))), "read-only"),
        (rewarding(T.episode_sum(one(), per_substep=True)), "only actions and metrics"),
        (rewarding(T.upright(".*")), "needs one body"),
        ({"events": {"e": one()}}, "must return a Patch"),
        ({"events": {"e": T.at_startup(T.reset_joints())}}, "every reset would undo"),
        ({"events": {"e": does(lambda s: mr.Patch(qvel=jnp.zeros(5)))}}, r"Give it shape \(3,\)"),
        ({"events": {"e": does(lambda s: mr.Patch(xpos=0))}}, "MuJoCo computes"),
        ({"events": {"e": T.reset_root("hand")}}, "'hand' has no free joint"),
        ({"events": {"e": T.push("hand", (0, 1))}}, "'hand' has no free joint"),
        ({"events": {"e": T.push("a", (0, 1), angvel=(0, 1))}}, "angvel is for a free body"),
        (seeing(T.model_field("opts.body_mass")), "no field 'opts.body_mass'"),
        (
            {"events": {"e": T.randomize_gains(kp=(0, 2), distribution="log_uniform")}},
            "kp is .*bounds above 0",
        ),
        ({"actions": {"a": T.position_action()}}, r"has a motor.*pd\(\.\.\.\)"),
        ({"model": SERVO_ARM, "actions": {"a": T.effort_action()}}, "has a position servo"),
        ({"actions": {"a": T.effort_action(scale=[1, 2])}}, r"2 values for 3 joints \(a, b, c\)"),
        ({"actions": {"a": T.pd(T.effort_action(), 1, 1)}}, "needs position or velocity targets"),
        ({"actions": {"a": one()}}, r"the whole ctrl, of shape \(3,\)"),
    ],
)
def test_a_wrong_task_fails_when_the_env_is_built(fields, message):
    with pytest.raises(mr.InputError, match=message):
        mr.Env(mr.Task(**{"model": ARM, **fields}))


def test_a_wrong_argument_is_refused_when_the_term_is_made():
    with pytest.raises(mr.InputError, match=r"no argument 'lenght'\. Did you mean 'length'"):
        T.history(T.joint_pos(), lenght=3)


@pytest.fixture(scope="module")
def slider():
    env = mr.Env(mr.Task(SLIDER))
    return env, env.reset(KEY, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env, s: env.step(s, np.zeros(4)), r"shape \(4,\). Give shape \(4, 1\)"),
        (lambda env, s: env.step(s, np.zeros((4, 2))), r"Give shape \(4, 1\)"),
        (lambda env, s: env.chunk_step(s, np.zeros((4, 1))), r"Give shape \(4, 'chunk', 1\)"),
        (lambda env, s: env.reset(0), r"jax\.random\.key\(seed\)"),
        (lambda env, s: env.reset(KEY, 0), "num_envs is 0"),
        (lambda env, s: env.reset(KEY, start_ids=1), "needs stored starts"),
        (lambda env, s: env.reset_where(s, np.array([0, 2])), "Give booleans"),
        (lambda env, s: env.set_state(s, qpos=np.zeros(3)), r"qpos has shape \(3,\)"),
        (lambda env, s: mr.Env(mr.Task(ARM)).step(s, np.zeros((4, 3))), "another task"),
        (lambda env, s: mr.Env("cartpole"), r"mjxroll\.make"),
        (lambda env, s: env.replace(backend="mxj"), "Did you mean 'mjx'|Choose from"),
        (lambda env, s: env.replace(episode_second=2), "Did you mean 'episode_seconds'"),
        (lambda env, s: mr.make("cartpol"), "Did you mean 'cartpole'"),
    ],
)
def test_a_wrong_call_is_explained(slider, call, message):
    with pytest.raises(mr.InputError, match=message):
        call(*slider)


def test_a_compiled_model_works_until_a_term_needs_a_sensor():
    model = mujoco.MjModel.from_xml_string(ARM)
    assert mr.Env(mr.Task(model)).action_size == 3
    with pytest.raises(mr.InputError, match=r"policy\.x: The term needs a sensor.*MjSpec"):
        mr.Env(mr.Task(model, **seeing(T.measure("gyro", "tip"))))


@pytest.mark.mjx
def test_mjx_names_all_that_it_cannot_run_in_one_message_and_offers_native():
    model = box(options='solver="PGS" cone="elliptic"', geom='condim="1" priority="1"')
    with pytest.raises(mr.InputError) as caught:
        mr.Env(mr.Task(model), "mjx")
    assert all(word in str(caught.value) for word in ("PGS", "'box'", "elliptic", "native"))
