"""Batches that cannot exist are refused before anything is allocated."""

import jax
import jax.numpy as jnp
import pytest
from toys import KEY, SLIDER

import mjxroll as mr
from mjxroll.support import memory


@pytest.fixture(scope="module")
def env():
    return mr.Env(mr.Task(SLIDER))


def test_more_envs_than_memory_holds_are_refused_with_the_size(env, monkeypatch):
    size = memory.nbytes(env.reset(KEY, 1000))
    monkeypatch.setattr(memory, "_free_on_host", lambda: 4 * size)
    assert env.reset(KEY, 1000).reward.shape == (1000,)
    with pytest.raises(mr.InputError, match=r"A step of 1,001 envs needs .* Use fewer envs"):
        env.reset(KEY, 1001)
    with pytest.raises(mr.InputError, match=r"2,000,000,000 envs needs .*iB"):
        jax.jit(lambda key: env.reset(key, 2 * 10**9))(KEY)


def test_what_a_container_holds_already_is_not_free(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.stat").write_text("file 900\nanon 3000\nanon_thp 7\n")
    monkeypatch.setattr(memory, "_CGROUPS", [(tmp_path / "memory.max", "anon")])
    with pytest.raises(mr.InputError, match="has 2,000 bytes"):
        memory.check_host("It", 10**400, "")


def test_a_part_lies_within_its_whole(env):
    with pytest.raises(mr.InputError, match="up to 5, and total_envs is 5"):
        env.reset(KEY, 2, first_index=4, total_envs=5)


@pytest.mark.parametrize(
    "batch",
    [{"num_envs": 10**30}, {"first_index": 2**31 - 2}, {"total_envs": 2**32}],
    ids=lambda batch: next(iter(batch)),
)
def test_an_envs_index_cannot_wrap(env, batch):
    with pytest.raises(mr.InputError, match="The limit is 2,147,483,647"):
        env.reset(KEY, **{"num_envs": 2, **batch})


def test_the_check_traces_no_term_a_second_time():
    def traces(num_envs):
        seen = []

        @mr.term
        def counted(s):
            seen.append(1)
            return s.qpos

        mr.Env(mr.Task(SLIDER, observations={"policy": {"x": counted()}})).reset(KEY, num_envs)
        return len(seen)

    assert traces(512) == traces(2)


def test_terms_multiply_matrices_at_full_precision_on_any_device():
    @mr.term
    def turned(s):
        return jnp.outer(s.qpos, jnp.ones(3)).T @ s.qvel

    env = mr.Env(mr.Task(SLIDER, observations={"policy": {"x": turned()}}))
    state = jax.eval_shape(lambda: env.reset(KEY, 2))
    for program in (
        jax.jit(lambda key: env.reset(key, 2)).lower(KEY),
        jax.jit(env.step).lower(state, jnp.zeros((2, 1))),
    ):
        products = [line for line in program.as_text().splitlines() if "dot_general" in line]
        assert products and all("HIGHEST" in line for line in products)
