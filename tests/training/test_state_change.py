"""A checkpoint outlives a change in the env's state: it keeps what is durable, and restarts."""

import dataclasses
import json
import shutil
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checkpoint_helpers import rewrite
from learn_helpers import arrays, assert_same, near, task

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.terms.helpers.argument_types import Floats
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.checkpoints.leaves import by_name, plain_arrays
from mjxroll.training.run_settings import resolve

KEY = jax.random.key(0)
KEPT = Path(__file__).parents[1] / "kept" / "run_format_1"
SAC = mr.SAC(
    steps=96, num_envs=4, rounds=6, gradient_steps=1, batch_size=8, buffer_size=400,
    warmup_steps=0, hidden=[4], normalize_returns=True,
)  # fmt: skip
RESTARTED = "episodes that were under way are restarted"


def make_env(edited):
    """One task, before and after the code of its terms was edited."""

    @mr.term(persistent=True)
    def visits(s, carry):
        count = 0 if carry is None else carry["count"] + 1
        return count, {"count": count} | ({"last": s.qpos} if edited else {})

    @mr.term
    def trail(s, carry, gain: Floats = (3.0, 4.0) if edited else 1.0):
        return jnp.sum(gain), jnp.zeros(3 if edited else 2)

    @mr.term(when="startup")
    def wear(s):
        joints = s.joints(".*")
        patch = joints.set(damping=jax.random.uniform(s.key, (2,)))
        return patch | joints.set(armature=0.1) if edited else patch

    return mr.Env(
        task(
            episode_seconds=0.25,
            observations={"policy": {"pos": T.joint_pos(), "level": T.curriculum("level")}},
            rewards={"near": near(weight=2.0)},
            metrics={"visits": visits(), "trail": trail()},
            curricula={"level": T.level(T.ended_by("time_out"))},
            events={
                "start": T.reset_joints(pos=(-1.0, 1.0)),
                "mass": T.at_startup(T.randomize_mass("puck", scale=(0.5, 2.0))),
                "wear": wear(),
            },
        ),
        "native",
    )


def restore(path, env, learner=SAC):
    def init():
        return learner.init(env, KEY)

    return checkpoints.restore(path, env, jax.eval_shape(init), None, init)[0]


def learned(state):
    found = arrays(state.replace(env_state=None))
    return {name: array for name, array in found.items() if not name.endswith("running")}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """An env, the state after three updates with a tuned weight, and its checkpoint."""
    env, folder = make_env(edited=False), tmp_path_factory.mktemp("run")
    state, update = jax.jit(SAC.init)(env, KEY), jax.jit(SAC.update)
    state = state.replace(env_state=state.env_state.tune({"rewards.near.weight": np.arange(4.0)}))
    for _ in range(3):
        state, _ = update(env, state)
    assert state._buffer._ring.running.any() and state.env_state.curricula["level"].all()
    checkpoints.save(folder, 72, env, state, {"seconds": 1.0})
    return env, state, checkpoints.latest(folder)


def assert_durable_part_is_kept(before, after):
    np.testing.assert_equal(learned(after), learned(before))
    old, new = before.env_state, after.env_state
    assert new.total_steps.tolist() == [18] * 4 and new.tunable["rewards.near.weight"][3] == 3
    np.testing.assert_array_equal(new.episode, old.episode + 1)
    assert_same((new.curricula, new.endings), (old.curricula, old.endings))
    assert_same(new.carries["curricula.level"], old.carries["curricula.level"])
    assert_same(new.carries["metrics.visits"]["count"], old.carries["metrics.visits"]["count"])
    for field in ("body_mass", "dof_damping"):
        assert len(np.unique(new.model[field], axis=0)) == 4
        np.testing.assert_allclose(new.model[field], old.model[field], rtol=1e-6)
    assert not (new.steps.any() or new.qvel.any() or after._return_normalizer.running.any())
    np.testing.assert_array_equal(new.obs["policy"][:, 2], old.curricula["level"])


def test_an_unchanged_state_is_restored_whole_and_in_silence(trained):
    env, state, path = trained
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_same(restore(path, env), state)
    assert checkpoints.tunable(path)["rewards.near.weight[0]"].tolist() == [0, 1, 2, 3]


def test_edited_terms_keep_the_durable_part_and_the_buffer_joins_no_episodes(trained):
    _, before, path = trained
    env = make_env(edited=True)
    with pytest.warns(UserWarning, match=RESTARTED) as said:
        after = restore(path, env)
    anew = str(said[0].message).partition("are reinitialised: ")[2]
    assert anew == "env_state:carries:metrics.visits:last; metrics.trail.gain."
    assert_durable_part_is_kept(before, after)
    envs = after.env_state
    assert envs.tunable["metrics.trail.gain"][0].tolist() == [3, 4]
    inertia = envs.model["body_mass"][:, 1:] + 0.1  # the new armature is in the constants too
    np.testing.assert_allclose(envs.model["dof_M0"], np.tile(inertia, 2), rtol=1e-5)

    later, _ = jax.jit(SAC.update)(env, after)
    windows = later._buffer.sample(KEY, 2000, 5)
    assert not windows.first[:, 1:].any()
    jumps = np.abs(windows.next_obs["policy"] - windows.obs["policy"])[..., :2]
    assert jumps.max() <= 2 * env.dt + 1e-6  # the puck's top speed
    assert len(set(envs._clock.time_limit.tolist())) > 1  # staggered again


def test_arrays_that_were_added_removed_renamed_and_reshaped_restart_the_episodes(
    trained, tmp_path
):
    def as_another_version(held):
        held["env_state:clock:phase"] = held.pop("env_state:clock:tick")
        held["env_state:clock:age"] = held.pop("env_state:clock:total_steps")
        held["env_state:qvel"] = np.zeros((4, 5), np.float32)
        held["env_state:sim:time"] = np.zeros(4, np.int32)
        del held["return_normalizer:running"], held["env_state:model:dof_M0"]

    env, before, path = trained
    with pytest.warns(UserWarning, match=r"clock:phase is gone.*float32\[4, 5\].*restored\.$"):
        after = restore(rewrite(path, tmp_path, as_another_version), env)
    assert_durable_part_is_kept(before, after)
    assert_same(after.env_state.last_episode, before.env_state.last_episode)
    assert jax.tree.map(jax.typeof, by_name(after)) == jax.tree.map(jax.typeof, by_name(before))


@pytest.mark.parametrize(
    "name", ["critic:params:mlp_0:layer_0:bias", "actor_adam:mu", "buffer:ring:reward", "updates"]
)
def test_a_checkpoint_that_lacks_something_learned_is_refused(trained, tmp_path, name):
    env, _, path = trained
    with pytest.raises(mr.InputError, match=f"does not fit: {name} needs"):
        restore(rewrite(path, tmp_path, lambda held: held.pop(name)), env)


def test_a_learners_new_per_env_field_starts_anew(trained):
    env, before, path = trained

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
    class WithMemory(type(before)):
        memory: jax.Array

    class Recurrent(mr.SAC):
        def init(self, env, key):
            return WithMemory(**vars(super().init(env, key)), memory=jnp.ones((4, 3)))

    with pytest.warns(UserWarning, match=f"memory is new.*{RESTARTED}"):
        after = restore(path, env, Recurrent(**SAC._as_mapping()))
    assert (after.memory == 1).all() and not after.env_state.steps.any()
    assert_same(plain_arrays(after._critic), plain_arrays(before._critic))


def test_a_run_of_the_first_release_trains_on_after_a_term_has_gained_memory(tmp_path):
    project = shutil.copytree(KEPT, tmp_path / "project")
    terms, expected = project / "kept_terms.py", json.loads((KEPT / "expected.json").read_text())
    code = terms.read_text().replace("def place(s):", "def place(s, carry):")
    terms.write_text(code.replace("xpos[0, :2]", "xpos[0, :2], s.qvel"))
    run = mr.Run(project / "ppo")
    with pytest.raises(mr.InputError, match="weight was 2, and is now 3"):
        mr.train(None, run, resume=True, overrides={"rewards.near.weight": 3}, progress=False)
    with pytest.warns(UserWarning, match=rf"carries:actions\.push\.offset is new.*{RESTARTED}"):
        run = mr.train(None, run, resume=True, progress=False)
    assert [row["steps"] for row in run.history] == [16, 32, 48, 64]

    env = run.env("native")
    state = restore(checkpoints.latest(run.path), env, resolve(env.task, None, {})[1]).env_state
    assert state.total_steps.tolist() == [32, 32]
    assert state.tunable["rewards.near.std"].tolist() == [0.5, 2]
    assert (state.curricula["skill"] >= np.array(expected["ppo"]["values"]["skill"])).all()
