"""Run by `test_state_fields.py`, on a copy of the package whose `State` has four more fields."""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from toys import KEY, counter_task, idle

import mjxroll as mr

assert Path(mr.__file__).is_relative_to(Path.cwd())


@mr.term(per_substep=True)
def count_substeps(s):
    s._world.substeps_run += 1
    return s.action


@mr.term
def count_steps(s):
    s._world.episode_steps += 1
    s._world.life_steps += 1
    return 0.0


@mr.term
def life_steps(s):
    return s._world.life_steps


def counts(state):
    fields = state._substeps_run, state._episode_steps, state._life_steps, state._label
    return np.stack(fields, axis=1).tolist()


task = counter_task(
    limit=3,
    settle_steps=1,
    actions={"count": count_substeps()},
    rewards={"count": count_steps()},
    observations={"policy": {"life": life_steps()}},
)
env = mr.Env(task, "native")
state = env.reset(KEY, 2)
assert counts(state) == [[0, 0, 0, 7]] * 2

# Two substeps a step. The first step settles, and the fourth ends the episode.
for expected in ([2, 0, 0, 7], [4, 1, 1, 7], [6, 2, 2, 7], [8, 0, 3, 7], [10, 0, 3, 7]):
    state = env.step(state, idle(env, state))
    assert counts(state) == [expected] * 2, (counts(state), expected)
    assert state.obs["policy"].tolist() == [[expected[2]]] * 2

state = pickle.loads(pickle.dumps(env.step(state, idle(env, state))))
assert counts(env.set_state(state, qpos=[0.5])) == [[12, 1, 4, 7]] * 2
assert counts(env.reset_where(state, jnp.array([True, False]))) == [[12, 0, 4, 7], [12, 1, 4, 7]]

released = pickle.loads(Path(sys.argv[1]).read_bytes())
assert jax.tree.map(np.asarray, released)._life_steps is None
