"""Derivatives through `rollout` on `mjx`, against finite differences in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from toys import KEY, SLIDER

import mjxroll as mr
from mjxroll import terms as T

pytestmark = pytest.mark.mjx

STEPS = 6
PENDULUM = """
<mujoco>
  <option timestep="0.01" iterations="1" ls_iterations="2"/>
  <worldbody>
    <body name="pole">
      <joint name="hinge" axis="0 1 0" damping="0.02" range="-0.5 90"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02" mass="1" contype="0"/>
      <site name="tip" pos="0 0 -0.4"/>
    </body>
  </worldbody>
  <actuator><motor joint="hinge"/></actuator>
</mujoco>
"""
LIMITED = SLIDER.replace('axis="1 0 0"', 'axis="1 0 0" range="-1 1"')


@mr.term
def weigh(s, mass: float):
    return s.bodies("pole").set(mass=jnp.atleast_1d(mass))


@mr.term
def tip_x(s):
    return s.sites("tip").xpos[0, 0]


@pytest.fixture(scope="module")
def pendulum():
    """It starts at rest, meets its limit, and restarts after four steps."""
    task = mr.Task(
        PENDULUM,
        0.02,
        0.08,
        observations={"policy": {"pos": T.joint_pos(), "vel": T.joint_vel()}},
        rewards={"x": tip_x(weight=100), "speed": T.distance(T.joint_vel(), weight=-1)},
        events={"mass": T.at_reset(weigh(1.0))},
    )
    with jax.enable_x64():
        return mr.Env(task, "mjx")


def total_reward(env, remat, given):
    def policy(obs, key, step):
        return given["actions"][step] + obs["policy"] @ given["weights"], {}, step + 1

    # 64 envs are enough to be reset in tiles.
    state = env.reset(KEY, 64 if remat else 1, tune={"events.mass.event.mass": given["mass"]})
    _, traj, _ = mr.rollout(env, state, policy, KEY, STEPS, initial_carry=0, remat=remat)
    return traj.reward.sum(), (traj.truncated, traj.qpos)


@pytest.mark.parametrize("remat", [False, True])
def test_gradients_of_actions_weights_and_a_mass_match_finite_differences(pendulum, remat):
    with jax.enable_x64():
        given = {
            "actions": jnp.array([[0.0], [-2.0], [-1.0], [0.5]]),
            "weights": jnp.array([[0.3], [-0.2]]),
            "mass": jnp.array(1.2),
        }
        (flat, unravel), env = ravel_pytree(given), pendulum
        run = jax.jit(jax.value_and_grad(lambda x: total_reward(env, remat, unravel(x)), has_aux=1))
        (_, (truncated, qpos)), gradient = jax.device_get(run(flat))
        assert truncated[0, 3] and qpos.min() < -np.radians(0.5)
        # The first action stays 0, so that a speed's norm is differentiated at rest.
        assert np.isfinite(gradient).all()
        nudges = 1e-6 * np.eye(len(flat))[1:]
        slopes = [(run(flat + nudge)[0][0] - run(flat - nudge)[0][0]) / 2e-6 for nudge in nudges]
        assert np.abs(slopes).min() > 1e-5
        np.testing.assert_allclose(gradient[1:], slopes, rtol=1e-4)


def last_position(env, push):
    _, traj = mr.rollout(env, env.reset(KEY, 2), lambda obs, key: jnp.full((2, 1), push), KEY, 2)
    return traj.next_qpos[0, -1, 0]


def test_a_solver_that_loops_says_what_to_change_and_allows_forward_mode():
    env = mr.Env(mr.Task(LIMITED), "mjx")
    with pytest.raises(mr.InputError, match=r"up to 100 times .* iterations to 1"):
        jax.jit(jax.grad(lambda push: last_position(env, push))).trace(1.0)
    slope = jax.jit(jax.jacfwd(lambda push: last_position(env, push)))(1.0)
    assert slope == pytest.approx(3 * 0.01**2, rel=1e-4)


def test_native_says_to_use_mjx():
    env = mr.Env(mr.Task(SLIDER), "native")
    with pytest.raises(mr.InputError, match="Use backend='mjx'"):
        jax.grad(lambda push: last_position(env, push))(1.0)
