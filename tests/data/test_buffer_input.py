"""A buffer's refusals: each says where, what, and the fix."""

import re

import jax
import numpy as np
import pytest
from buffer_model import Model

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.data.buffer.priorities import SampleIndex
from mjxroll.support import memory
from mjxroll.support.errors import InputError

KEY = jax.random.key(0)


def trajectory(num_envs=2, **obs):
    obs = obs or {"policy": np.zeros((num_envs, 3, 4), np.float32)}
    return Model(num_envs, 17).play(*["..."] * num_envs).replace(obs=obs, next_obs=obs)


def refused(words):
    return pytest.raises(InputError, match=re.escape(words))


@pytest.mark.parametrize(
    ("traj", "words"),
    [
        (trajectory(3), "reward, like every leaf, has 3 envs"),
        (trajectory(critic=np.zeros((2, 3, 4))), "obs['policy'] is missing"),
        (trajectory(policy=np.zeros((2, 3, 5))), "obs['policy'] is float32[env, time, 5], but"),
        (trajectory(policy=np.zeros((2, 3, 4), np.uint8)), "obs['policy'] is uint8"),
        (trajectory(policy=np.zeros((3, 3, 4))), "obs['policy'] has shape (3, 3, 4)"),
        (trajectory().replace(extras={"v": np.zeros((2, 3))}), "extras['v'] is not in the buffer"),
        (trajectory().replace(extras=None), "extras is PyTreeDef(None)"),
        (trajectory().replace(action="left"), "action holds str"),
        (trajectory().replace(valid=np.ones((2, 3))), "valid is float32"),
        (jax.tree.map(lambda leaf: leaf[0], trajectory()), "reward has shape (3,)"),
        ({"obs": 1}, "takes a Trajectory, not dict"),
    ],
)
def test_a_trajectory_of_the_wrong_structure_or_env_count_is_refused_by_leaf(traj, words):
    with refused(words) as error:
        Buffer.like(trajectory(), 17).add(traj)
    assert str(error.value).startswith("Buffer.add")


@pytest.mark.parametrize("capacity", [1, -5, 1e5, True, None])
def test_a_capacity_must_be_an_int_of_two_or_more(capacity):
    with refused(f"capacity is {capacity!r}. Give a whole number, 2 or more"):
        Buffer.like(trajectory(), capacity)


@pytest.mark.parametrize("alpha", [-0.1, 1.5, float("nan"), "0.6"])
def test_alpha_must_be_from_zero_to_one(alpha):
    with refused(f"alpha is {alpha!r}"):
        Buffer.like(trajectory(), 17, alpha=alpha)


def test_a_trajectory_of_no_envs_is_refused():
    with refused("has no envs"):
        Buffer.like(jax.tree.map(lambda leaf: leaf[:0], trajectory()), 17)


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    traj = trajectory(camera=jax.ShapeDtypeStruct((2, 3, 2048, 2048, 3), np.uint8))
    with refused(f"needs {Buffer.bytes_needed(traj, 10**8):,} bytes (2.2 PiB)"):
        Buffer.like(traj, 10**8)


def test_a_capacity_beyond_the_bookkeeping_is_refused_even_if_it_fits(monkeypatch):
    monkeypatch.setattr(memory, "_free_on_host", lambda: 2**80)
    with refused("over the limit of 268,435,456 per env"):
        jax.eval_shape(lambda: Buffer.like(trajectory(), 2**28 + 1))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"key": 0}, "takes one random key, not 0"),
        ({"key": jax.random.split(KEY)}, "takes one random key, not key<fry>[2]"),
        ({"key": np.zeros((3, 2), np.uint32)}, "takes one random key, not uint32[3, 2]"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 10**30}, "is over the limit of 2,147,483,647 steps"),
        ({"length": 2.0}, "length is 2.0"),
        ({"length": 17, "full_windows": True}, "takes 18 slots, but the capacity is 17"),
    ],
)
def test_a_bad_draw_is_refused(arguments, words):
    buffer = Buffer.like(trajectory(), 17, alpha=0.6)
    for sample in (buffer.sample, buffer.sample_prioritized):
        with refused(words):
            sample(**{"key": KEY, "batch_size": 4} | arguments)


def test_a_sample_that_cannot_fit_is_refused(monkeypatch):
    buffer = Buffer.like(trajectory(), 17)
    monkeypatch.setattr(memory, "_free_on_host", lambda: 10**6)
    with refused("A sample of 1,000 windows of length 500 needs"):
        buffer.sample(KEY, 1000, 500)


def test_a_traced_batch_size_is_refused():
    with refused("batch_size must be a Python int, so jit cannot trace it"):
        jax.jit(Buffer.sample)(Buffer.like(trajectory(), 17), KEY, 4)


def test_priorities_need_a_prioritised_buffer():
    with refused("Buffer.like(traj, capacity, alpha=0.6)"):
        Buffer.like(trajectory(), 17).sample_prioritized(KEY, 4)


def test_bad_priority_arguments_are_refused():
    buffer = Buffer.like(trajectory(), 17, alpha=0.6)
    index = SampleIndex(np.zeros(4, np.int32), np.zeros(4, np.uint32))
    with refused("beta is 2"):
        buffer.sample_prioritized(KEY, 4, beta=2)
    with refused("index is ndarray"):
        buffer.update_priorities(index._env, np.ones(4))
    with refused("priority has shape (4, 1), but the index has (4,)"):
        buffer.update_priorities(index, np.ones((4, 1)))
