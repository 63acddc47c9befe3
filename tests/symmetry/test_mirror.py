"""The mirrored action in the mirrored state gives the mirrored next observation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from episodes import step_episode
from menagerie_helpers import needs_menagerie
from mirror_helpers import BIPED

import mjxroll as mr
from mjxroll import terms as T

KEY, ENVS = jax.random.key(0), 16
FEET = "shin_.*"


@mr.term
def foot_over_base(s, site: str):
    return s.sites(site).xpos[0, 2] - s.bodies("base").xpos[0, 2]


@mr.term(mirror=lambda value, mirror, period: -value)
def clock(s, period: float = 0.3):
    return jnp.sin(2 * jnp.pi * s.steps * s.dt / period)


ACTIONS = {
    "left": T.position_action("hip_l", scale=0.3, offset=0.1),
    "knees": T.smooth(T.effort_action("knee_.*", bins=5)),
    "neck": T.ctrl("neck", scale=0.1),
    "right": T.position_action("hip_r", scale=0.3, offset=-0.1),
}
EVERYTHING = {
    "joints": T.history(T.noise(T.joint_pos(), 0.1), 3),
    "speeds": T.delay(T.scale(T.joint_vel(), 0.1, 1.0), 2),
    "angles": T.sin_cos(T.joint_pos("knee_.*")),
    "torque": T.joint_torque(),
    "gravity": T.projected_gravity("base"),
    "turn": T.quat_world("base"),
    "gyro": T.measure("gyro", "imu"),
    "shaking": T.measure("accelerometer", "imu"),
    "arms": T.angvel_local("arm_.*"),
    "feet": T.pos_in_frame(T.pos_world(sites="foot_.*"), "base"),
    "left": foot_over_base("foot_l"),
    "touching": T.touching(FEET),
    "air": T.air_time(T.touching(FEET)),
    "force": T.contact_force_world(FEET, against="floor"),
    "touch": T.sensor("touch_.*"),
    "action": T.last_action(),
    "right": foot_over_base("foot_r"),
}


def biped(observations, **fields):
    fields = {"dt": 0.02, "actions": ACTIONS, "noise": 0.0, **fields}
    return mr.Env(mr.Task(BIPED, observations=observations, **fields))


@pytest.fixture(scope="module")
def env():
    command = T.mirrors_as(T.resample(T.uniform([-1.0] * 3, [1.0] * 3)), [-1, 1, 1], [0, 2, 1])
    commands = {"own": command, "velocity": T.velocity(), "pose": T.uniform_pose((-1.0, 1.0))}
    goals = {name: T.command(name) for name in commands} | {"clock": clock()}
    observations = {"policy": EVERYTHING, "goals": goals}
    return biped(observations, commands=commands, keep_as_dict=["goals"])


def both_sides(env, mirror, group, steps, tunes=({}, {})):
    """The `[step, env, entry]` observations, their mirror images, and the mirrored steps'."""
    rng, model, state = np.random.default_rng(0), env.model, env.reset(KEY, ENVS, tune=tunes[0])
    qpos = np.array(state.qpos)
    qpos[:, 7:] += rng.normal(0, 0.05, (ENVS, model.nq - 7))
    qvel = rng.normal(0, 0.3, (ENVS, model.nv))
    own = env.set_state(state, qpos, qvel)
    image = env.reset(KEY, ENVS, tune=tunes[1])
    image, found = env.set_state(image, mirror.qpos(qpos), mirror.qvel(qvel)), []
    for step in range(steps):
        action = mr.random_policy(env)(own.obs, jax.random.key(step))
        own, image = step_episode(env, own, action), step_episode(env, image, mirror.action(action))
        found.append((own.obs[group], mirror.obs({group: own.obs[group]})[group], image.obs[group]))
    return np.moveaxis(found, 1, 0)


def test_terms_of_every_kind_mirror_with_no_rules(env):
    own, wanted, found = (x[3:] for x in both_sides(env, mr.Mirror._of(env), "policy", 12))
    assert own.std(axis=(0, 1)).min() > 0 and np.abs(own - found).mean() > 0.1
    np.testing.assert_allclose(found, wanted, atol=2e-3, rtol=2e-3)


def test_goals_and_clocks_mirror_as_their_terms_say(env):
    goals = {"own": [1, 2, 3], "velocity": [1, 2, 3], "pose": [1, 2, 3, 4, 5, 6, 7], "clock": 2}
    found = mr.Mirror._of(env).obs({"goals": {k: np.float32(v) for k, v in goals.items()}})
    assert {name: value.tolist() for name, value in found["goals"].items()} == {
        "own": [-1, 3, 2],
        "velocity": [1, -2, -3],
        "pose": [1, -2, 3, 4, -5, 6, -7],
        "clock": -2,
    }


@needs_menagerie
def test_the_go1_mirrors_although_its_trunk_is_a_little_lopsided():
    fixed = dict.fromkeys(("events.push", "events.mass", "events.friction"))
    env = mr.make("go1", overrides={**fixed, "commands.velocity.standing_share": 0})
    sides = (
        {"commands.velocity.left": [x, x], "commands.velocity.yaw_rate": [x, x]}
        for x in (0.3, -0.3)
    )
    own, wanted, found = both_sides(env, mr.Mirror(env), "critic", 3, tuple(sides))
    assert (np.abs(found - wanted).mean(axis=(0, 1)) <= 0.05 * own.std(axis=(0, 1)) + 1e-5).all()


@pytest.mark.parametrize(("network", "squashed"), [("gru", False), ("mlp", True)])
def test_a_symmetric_policy_is_exactly_that(env, network, squashed):
    if squashed:
        continuous = {**ACTIONS, "knees": T.effort_action("knee_.*")}
        env = biped({"policy": {"joints": T.joint_pos()}}, actions=continuous)
    mirror, rng = mr.Mirror._of(env), np.random.default_rng(0)
    options = {"network": network, "squashed": squashed, "symmetric": True, "memory_size": 4}
    like = jax.eval_shape(lambda: mr.Policy.create(env, KEY, hidden=[8], **options))
    policy = jax.tree.map(lambda x: rng.uniform(0.1, 0.4, x.shape).astype(x.dtype), like)
    policy = policy.replace(params=jax.tree.map(lambda x: 4 * x - 1, policy.params))
    size, call = env.observation_spec["policy"].size, jax.jit(mr.Policy.distribution)
    carries = [policy.initial_carry] * 2

    @jax.jit
    def modes_and_log_probs(own, image):
        sample = own.sample(KEY)
        return own.mode(), image.mode(), own.log_prob(sample), image.log_prob(mirror.action(sample))

    for obs in rng.normal(size=(2, 50, size)):
        sides = obs, mirror.obs({"policy": obs})["policy"]
        both, carries = zip(*map(call, [policy] * 2, sides, carries), strict=True)
        own, image, wanted, found = jax.device_get(modes_and_log_probs(*both))
        np.testing.assert_allclose(image, mirror.action(own), atol=1e-5)
        np.testing.assert_allclose(found, wanted, 1e-2, 1e-2)
    assert np.abs(own - image).max() > 0.1


@pytest.mark.parametrize(
    ("observed", "fields", "message"),
    [
        (foot_over_base("foot_l"), {}, r"observations\.policy\.x\[0\].*add the other"),
        (T.clip(T.joint_pos("neck"), 0.0), {}, r"observations\.policy\.x\[0\]"),
        (T.command("a"), {"commands": {"a": T.uniform(-1.0, 1.0)}}, r"policy\.x.*mirrors_as"),
        (T.joint_pos(), {"actions": {"a": T.position_action("hip_l")}}, r"actions\.a\[hip_l\]"),
        (
            T.joint_pos(),
            {"actions": {"a": T.position_action("hip_.*", scale={"hip_l": 0.3, "hip_r": 0.5})}},
            r"actions\.a\[hip_l\].*mirrored scales",
        ),
        (T.history(T.joint_pos(), 801), {}, "limited to 4,000"),
    ],
)
def test_what_does_not_mirror_is_refused_before_compiling(observed, fields, message):
    env = biped({"policy": {"x": observed}}, **fields)
    with pytest.raises(mr.InputError, match=message):
        jax.eval_shape(mr.PPO(symmetric=True).init, env, KEY)


def test_an_entry_that_never_varies_gets_a_warning():
    mirror = mr.Mirror(biped({"policy": {"joints": T.joint_vel(), "x": T.constant([1.0, 2.0])}}))
    with pytest.warns(UserWarning, match=r"policy\.x\[0, 1\] did not vary"):
        assert mirror.obs({"policy": np.arange(7)})["policy"][5:].tolist() == [5, 6]
