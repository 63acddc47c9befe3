"""A `Setup` never changes once the probe has returned it."""

import dataclasses
import warnings
from collections.abc import Mapping
from types import MappingProxyType

import jax
import numpy as np
import pytest
from toys import ARM, KEY

import mjxroll as mr
from mjxroll import terms as T


@mr.term
def parts(s):
    return {"qpos": s.qpos}


@pytest.fixture(scope="module")
def env():
    """An env for which the probe fills every container."""
    task = mr.Task(
        ARM,
        dt=0.01,
        actions={"arm": T.pd(T.position_action(), kp={"a": 5.0}, kv=1.0)},
        observations={"seen": {"parts": parts(), "touch": T.touching(bodies="hand")}},
        keep_as_dict=["seen"],
        events={"mass": T.every_step(T.randomize_mass("hand", scale=(0.5, 2.0)))},
    )
    with pytest.warns(UserWarning, match="actions.arm") as said:
        env = mr.Env(task)
    assert len(said) == 1
    return env


def is_immutable(value):
    if isinstance(value, Mapping):
        return isinstance(value, MappingProxyType) and all(map(is_immutable, value.values()))
    if isinstance(value, tuple | frozenset):
        return all(map(is_immutable, value))
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    return not isinstance(value, list | set)


def test_a_setup_and_its_containers_are_read_only(env):
    setup = env._setup
    filled = "claims", "contacts", "motor_models", "writers", "warned", "shapes", "episodic_rows"
    assert all(getattr(setup, name) for name in filled)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setup.kept = ()
    for owner in (setup, setup.program, *setup.claims.values()):
        # A term's shapes mirror its value, which may be a dict. Users only get copies of those.
        assert [k for k, v in vars(owner).items() if k != "shapes" and not is_immutable(v)] == []
    assert isinstance(setup.shapes, MappingProxyType)
    assert env.observation_spec["seen"]["parts"] is not setup.shapes["observations.seen.parts"]


def test_tracing_an_env_leaves_its_setup_alone_and_repeats_no_warning(env):
    before = repr(env._setup)
    with warnings.catch_warnings(action="error"):
        state = jax.eval_shape(env.reset, KEY)
        jax.eval_shape(env.step, state, np.zeros(3))
    assert repr(env._setup) == before
