"""Rewards and terminations, against their formulas on C MuJoCo's data."""

import jax
import mujoco
import numpy as np
import pytest
from episodes import run_episode, step_episode, without_resets
from toys import KEY, SLIDER, at_step, box, counter_task, forwarded, one, run, step_number, watching

import mjxroll as mr
from mjxroll import terms as T

QUADRUPED = "package://mjxroll/models/quadruped.xml"
FEET = ["FL", "FR", "RL", "RR"]


def test_logged_terms_sum_to_the_return_and_a_one_off_pays_the_same_at_any_rate():
    for dt in (0.02, 0.01):
        rewards = {"alive": T.alive(weight=3.0), "bonus": T.one_off(at_step(0.1 / dt), weight=2.0)}
        env = mr.Env(mr.Task(SLIDER, dt, 0.1, rewards=rewards))
        state, traj = run(env, env.reset(KEY), round(0.1 / dt))
        sums = {name: float(value) for name, value in state.last_episode.reward_terms.items()}
        assert sums == pytest.approx({"alive": 0.3, "bonus": 2.0})
        assert state.last_episode.episode_return == pytest.approx(2.3) == traj.reward.sum()
        np.testing.assert_allclose(sum(traj.reward_terms.values()), traj.reward)


def test_delayed_and_relative_rewards_leave_the_raw_return_alone():
    def paid(total):
        env = mr.Env(counter_task(5, rewards={"n": step_number()}, total_reward=total))
        state, traj = run(env, env.reset(KEY), 10)
        assert state.last_episode.episode_return == 15
        return traj.reward.tolist()

    assert paid(T.delayed_reward(2)) == [0, 3, 0, 7, 5] * 2
    assert paid(T.delayed_reward(3, T.relative_reward())) == [0, 0, 3, 0, 2] * 2


def test_each_locomotion_and_joint_reward_is_its_formula():
    trunk = {"body": "trunk"}
    rewards = {
        "linvel": T.track_linvel(**trunk, command="v"),
        "yaw": T.track_yaw_rate(**trunk, command="v"),
        "upright": T.upright(**trunk),
        "tilt": T.tilt_cost(**trunk),
        "height": T.height_cost(**trunk, target=0.5),
        "bounce": T.bounce_cost(**trunk),
        "wobble": T.wobble_cost(**trunk),
        "posture": T.posture(std={".*calf.*": 2.0}),
        "limits": T.joint_limit_cost(soft=0.1),
        "torque": T.torque_cost(),
        "power": T.power_cost(),
        "vel": T.joint_vel_cost(),
        "acc": T.joint_acc_cost(),
        "action": T.action_cost(),
        "rate": T.action_rate_cost(),
        "jerk": T.action_acc_cost(),
        "still": T.stand_still_cost("stand"),
        "not still": T.stand_still_cost("v"),
        "clearance": T.feet_clearance_cost(FEET, target=0.1),
        "slip": T.feet_slip_cost(FEET),
        "contacts": T.contact_cost(FEET),
        "reach": T.reach("FL", "trunk", std=0.5),
        "bring": T.bring("trunk", "v", std=2.0),
    }
    commands = {"v": T.constant([0.5, -0.2, 0.3]), "stand": T.constant([0.0, 0.0, 0.0])}
    events = {
        "root": T.reset_root("trunk", euler=(0.06, 0.06), linvel=([0.4, 0, -0.5], [0.4, 0, -0.5]))
    }
    task = mr.Task(
        QUADRUPED, rewards=rewards, commands=commands, events=events, scale_rewards_by_dt=False
    )
    env = mr.Env(task)
    model, start = env.model, env.reset(KEY)
    first, action = model.key_ctrl[0], model.key_ctrl[0] + 0.1
    state = step_episode(env, step_episode(env, start, first), action)

    data = forwarded(model, start.qpos, start.qvel)
    data.ctrl[:] = first
    mujoco.mj_step(model, data)
    before, data.ctrl[:] = data.qvel[6:].copy(), action
    mujoco.mj_step(model, data)
    torque, pressed = (
        data.qfrc_actuator[6:],
        [
            c.geom2
            for c in data.contact
            if data.efc_force[c.efc_address : c.efc_address + 4].sum() > 1
        ],
    )
    now = forwarded(model, data.qpos, data.qvel)

    def velocity(kind, index, local):
        result = np.zeros(6)
        mujoco.mj_objectVelocity(model, now, kind, index, result, local)
        return result

    base, up = velocity(mujoco.mjtObj.mjOBJ_XBODY, 1, True), now.xmat[1, 8]
    off, speed = now.qpos[7:] - model.key_qpos[0, 7:], now.qvel[6:]
    low, high = model.jnt_range[1:].T
    slide = {
        f: np.hypot(*velocity(mujoco.mjtObj.mjOBJ_SITE, now.site(f).id, False)[3:5]) for f in FEET
    }
    expected = {
        "linvel": np.exp(-np.sum((base[3:5] - [0.5, -0.2]) ** 2) / 0.25),
        "yaw": np.exp(-((base[2] - 0.3) ** 2) / 0.25),
        "upright": (1 + up) / 2,
        "tilt": 1 - up**2,
        "height": (now.qpos[2] - 0.5) ** 2,
        "bounce": base[5] ** 2,
        "wobble": np.sum(base[:2] ** 2),
        "posture": np.exp(-np.mean((off / ([0.5, 0.5, 2] * 4)) ** 2)),
        "limits": np.sum((abs(now.qpos[7:] - (low + high) / 2) - 0.05 * (high - low)).clip(0)),
        "torque": np.sum(torque**2),
        "power": np.sum(abs(torque * speed)),
        "vel": np.sum(speed**2),
        "acc": np.sum(((speed - before) / env.dt) ** 2),
        "action": np.sum(action**2),
        "rate": 12 * 0.01,
        "jerk": np.sum((action - 2 * first) ** 2),
        "still": np.sum(abs(off)),
        "not still": 0,
        "clearance": sum(abs(now.site(f).xpos[2] - 0.1) * slide[f] for f in FEET),
        "slip": sum(slide[f] ** 2 for f in FEET if model.geom(f).id in pressed),
        "contacts": len(pressed),
        "reach": 1 - np.tanh(np.linalg.norm(now.site("FL").xpos - now.xpos[1]) / 0.5),
        "bring": 1 - np.tanh(np.linalg.norm(now.xpos[1] - [0.5, -0.2, 0.3]) / 2),
    }
    assert 0 < len(pressed) < 4
    assert {k: float(v) for k, v in state.reward_terms.items()} == pytest.approx(
        expected, rel=2e-3, abs=1e-6
    )


def test_air_time_is_paid_once_on_landing():
    rewards = {"air": T.feet_air_time("box", least=0.1, most=0.5)}
    env = mr.Env(mr.Task(box(height=0.7), dt=0.1, rewards=rewards))
    np.testing.assert_allclose(
        run_episode(env, env.reset(KEY), 6)[1].reward, [0, 0, 0, 0.2, 0, 0], atol=1e-6
    )


def test_feet_alternate_pays_for_one_set_down_and_the_other_up():
    feet = "".join(
        f'<body pos="{i} 0 0"><joint type="slide"/><geom name="{i}" size="0.1"/></body>'
        for i in range(4)
    )
    model = f'<mujoco><worldbody><geom type="plane" size="9 9 1"/>{feet}</worldbody></mujoco>'
    rewards = {"trot": T.feet_alternate("0|1", "2|3")}
    with pytest.warns(UserWarning, match="overlap"):  # the feet start sunk into the floor
        env = mr.Env(mr.Task(model, rewards=rewards, scale_rewards_by_dt=False))
    lifted = np.array([[0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]])
    state = env.set_state(env.reset(KEY, 5), qpos=0.099 + lifted)
    assert step_episode(env, state, np.zeros((5, 0))).reward.tolist() == [1, 1, 0.25, 0, 0]


def test_tolerance_and_the_arithmetic_terms():
    x = T.constant([3.0, -4.0])
    terms = {
        **{
            f"{shape} {at}": T.tolerance(at, margin=2.0, low=-1.0, high=1.0, shape=shape)
            for shape in ("gaussian", "long_tail", "linear")
            for at in (0.5, -3.0, 5.0)
        },
        "floor": T.tolerance(3.0, margin=3.0, floor=0.5),
        "distance": T.distance(x),
        "squares": T.sum_squares(T.clip(T.scale(x, 2.0, 1.0), high=2.0)),
        "product": T.product([x, T.pick(T.difference(x, 1.0), 0)]),
        "any": T.any_of([T.inside(x, low=0.0), T.outside(x, high=2.0)]),
        "none": T.any_of([T.inside(x, low=0.0), T.outside(x, high=3.0)]),
        "angle": T.angle_between([9.0, 9, 9, 1, 0, 0, 0], [-np.cos(0.2), 0, np.sin(0.2), 0]),
        "sin": T.pick(T.sin_cos(np.pi / 6), 0),
    }
    seen = {k: float(v) for k, v in watching(SLIDER, terms).reset(KEY).obs["seen"].items()}
    expected = {
        "floor": 0.55,
        "distance": 5,
        "squares": 53,
        "product": -24,
        "any": 1,
        "none": 0,
        "sin": 0.5,
        "angle": 0.4,
    }
    for shape, far in (("gaussian", 1e-4), ("long_tail", 1 / 37), ("linear", 0)):
        expected |= {f"{shape} 0.5": 1, f"{shape} -3.0": 0.1, f"{shape} 5.0": far}
    assert seen == pytest.approx(expected, rel=1e-4)


def test_each_termination_fires_for_its_own_env_only():
    terminations = {
        "tilted": T.tilted("trunk", 0.5),
        "high": T.height_outside("trunk", high=3.0),
        "range": T.joint_outside(),
        "limit": T.joint_outside(".*hip.*", limit={"FL.*": 0.3}),
        "contact": T.illegal_contact("trunk", against="floor"),
        "success": T.held(T.at_goal("trunk", "goal", 0.1), steps=1),
    }
    rewards = {"alive": T.alive(), "fall": T.termination_cost()}
    commands = {"goal": T.constant([5.0, 0.0, 1.0])}
    env = mr.Env(mr.Task(QUADRUPED, terminations=terminations, commands=commands, rewards=rewards))
    qpos = np.tile(env.model.key_qpos[0], (7, 1))
    qpos[:, 2] = 1
    qpos[0, 3:5] = np.cos(0.3), np.sin(0.3)
    qpos[1, 2], qpos[2, 9], qpos[3, 7], qpos[4, 2], qpos[5, 0] = 4, -0.1, 0.4, 0.02, 5
    qpos[4, 8::3] = 2.5  # legs up, so that the trunk is what lands
    qpos[4, 9::3] = -0.7
    state = env.set_state(env.reset(KEY, 7), qpos)
    state, step = jax.device_get(without_resets(env).transition(state, qpos[:, 7:]))
    assert np.array_equal([step.ended_by[name] for name in terminations], np.eye(6, 7))
    np.testing.assert_allclose(state.reward, [1] * 6 + [env.dt])


def test_held_needs_an_unbroken_run():
    @mr.term
    def not_third(s):
        return s.steps != 3

    env = mr.Env(
        counter_task(None, terminations={"held": T.held(not_third(), 3)}, rewards={"r": one()})
    )
    assert np.flatnonzero(run(env, env.reset(KEY), 12)[1].terminated).tolist() == [5, 11]
