"""A task that compiles and is learned in seconds: steer a puck to the origin."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

import mjxroll as mr
from mjxroll import terms as T

MODEL = """
<mujoco>
  <option timestep="0.05" gravity="0 0 0" integrator="implicitfast"/>
  <default><joint type="slide"/><velocity kv="50" ctrlrange="-2 2"/></default>
  <worldbody>
    <body name="puck">
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
      <geom size="0.1" mass="1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <actuator><velocity name="x" joint="x"/><velocity name="y" joint="y"/></actuator>
</mujoco>
"""

TERMS = """
import jax.numpy as jnp
import mjxroll as mr

@mr.term
def near(s):
    return 1 - jnp.linalg.norm(s.qpos)
"""

TASK_FILE = """
model: puck.xml
episode_seconds: 1
rewards:
  near: {term: "puck_terms:near", weight: 2}
events:
  start: {term: reset_joints, pos: [-1, 1]}
train:
  eval_episodes: 0
  video_seconds: 0
  ppo: {steps: 512, num_envs: 8, rollout_steps: 16, epochs: 1, minibatches: 2, hidden: [8]}
  sac:
    {steps: 128, num_envs: 4, rounds: 8, gradient_steps: 1, batch_size: 16, buffer_size: 80,
     warmup_steps: 32, hidden: [8], priority_alpha: 0.6}
"""


def write_task(folder):
    """The task as files, with a model and a term of its own beside it."""
    (folder / "puck.xml").write_text(MODEL)
    (folder / "puck_terms.py").write_text(TERMS)
    (folder / "puck.yaml").write_text(TASK_FILE)
    return folder / "puck.yaml"


@mr.term
def near(s):
    return 1 - jnp.linalg.norm(s.qpos)


@mr.term
def spoiled(s, x, chance: float = 0.0):
    return jnp.where(jax.random.uniform(s.key) < chance, jnp.nan, x)


def task(**changes):
    """Doing nothing returns about 4.7, and the best policy about 17."""
    fields = {
        "episode_seconds": 1.0,
        "scale_rewards_by_dt": False,
        "observations": {"policy": {"pos": spoiled(T.joint_pos())}},
        "rewards": {"near": spoiled(near())},
        "events": {"start": T.reset_joints(pos=(-1.0, 1.0))},
    }
    return mr.Task(MODEL, **{**fields, **changes})


class Idle(mr.PPO):
    """Writes a run without compiling an update, for tests of what a run records."""

    def update(self, env, state):
        return state, dict.fromkeys(("episodes", "valid_steps", "return_mean", "reward_mean"), 0)


def arrays(tree):
    def plain(leaf):
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.array(jax.random.key_data(leaf) if is_key else leaf)

    return {jax.tree_util.keystr(path): plain(x) for path, x in jax.tree.leaves_with_path(tree)}


def assert_same(one, other):
    chex.assert_trees_all_equal(one, other)
