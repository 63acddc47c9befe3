"""Real robots, as their makers modelled them."""

import json

import jax
import mujoco
import numpy as np
import pytest
from episodes import without_resets
from menagerie_helpers import needs_menagerie
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr

pytestmark = needs_menagerie


@pytest.mark.parametrize(
    ("robot", "controls"),
    [("unitree_g1/scene", 29), ("franka_emika_panda/scene", 8), ("leap_hand/scene_right", 16)],
)
def test_a_robot_passes_check_and_moves_as_in_mujoco(robot, controls, cli):
    source = f"menagerie://{robot}"
    code, output, errors = cli("check", source, "--backend", "native", "--json")
    assert code == 0, errors
    assert len(json.loads(output)["actions"]) == controls

    env, key = mr.make(source, "native"), jax.random.key(0)
    _, traj = mr.rollout(without_resets(env), env.reset(key, 1), mr.random_policy(env), key, 20)
    traj = jax.device_get(traj)
    data = mujoco.MjData(env.model)
    data.qpos = traj.qpos[0, 0]
    for action in traj.action[0]:
        data.ctrl = action
        mujoco.mj_step(env.model, data)
    assert traj.valid.all() and np.abs(data.qpos - traj.qpos[0, 0]).max() > 1e-3
    np.testing.assert_allclose(traj.next_qpos[0, -1], data.qpos, atol=1e-4)
