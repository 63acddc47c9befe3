"""The Gymnasium adapter, against Gymnasium's own checker, wrappers and `SyncVectorEnv`."""

import functools
import os
import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import ARM, SLIDER, assert_same, counter_task, one

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.adapters.gymnasium_ids import gymnasium_id
from mjxroll.taskfile.config import built_in_tasks

SMALL = {"width": 32, "height": 24, "renderer": "rays", "quality": "draft"}
GO, STOP, BREAK = 0.5, 2.0, np.nan


@mr.term
def clock(s):
    return jnp.array([s.episode, s.steps], float)


@mr.term
def told_to_stop(s):
    return s.action[0] > 1


@functools.cache
def obedient():
    """Nothing in it depends on the env's index or on a draw, and the action says when it ends."""
    task = counter_task(
        observations={"policy": {"clock": clock(), "pos": T.joint_pos()}},
        terminations={"success": told_to_stop()},
        metrics={"far": T.episode_max(T.joint_pos())},
    )
    return mr.Env(task, auto_reset=False)


@functools.cache
def settling():
    """It settles for 2 steps. Its starts are 0, 1 and, by id, one that diverges."""
    starts = mr.StartBank(qpos=np.array([[0.0], [1.0], [1e12]]), ids=[5, 6, 7])
    observations = {"policy": {"clock": clock(), "pos": T.joint_pos()}}
    task = counter_task(2, observations=observations, settle_steps=2, starts=starts)
    return mr.Env(task.replace(start_order="once"), auto_reset=False)


@pytest.fixture(scope="module")
def cartpole():
    env = gymnasium.make("mjxroll/cartpole-v0", render_mode="rgb_array", **SMALL)
    yield env
    env.close()


def python(code, executable=sys.executable):
    result = subprocess.run([executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_every_built_in_task_has_an_id_of_its_own():
    tasks = [gymnasium.spec(gymnasium_id(name)).kwargs["task"] for name in built_in_tasks()]
    assert tasks == list(built_in_tasks())
    hopper = gymnasium.make_vec("mjxroll/Hopper-v5", num_envs=3)
    assert isinstance(hopper, mr.GymVectorEnv)
    assert (hopper.observation_space.shape, hopper.action_space.shape) == ((3, 11), (3, 3))


def test_importing_mjxroll_first_registers_silently():
    result = python("import mjxroll, gymnasium; gymnasium.spec('mjxroll/arm_lift-v0')")
    assert (result.stdout, result.stderr) == ("", "")


def test_without_gymnasium_only_the_adapter_fails():
    result = python(
        "import sys; sys.modules['gymnasium'] = None\n"
        "import mjxroll\n"
        "try: mjxroll.GymEnv\n"
        "except mjxroll.InputError as error: print(error)"
    )
    assert "pip install 'gymnasium>=1.2'" in result.stdout and not result.stderr


@pytest.mark.filterwarnings("ignore:.*Box observation space m..imum value is")
@pytest.mark.filterwarnings("error::UserWarning")
def test_gymnasiums_checker_passes(cartpole):
    check_env(cartpole.unwrapped)
    assert cartpole.metadata["render_fps"] == 50


def test_a_seed_gives_the_episodes_of_the_same_key(cartpole):
    sim = cartpole.unwrapped.inner_env
    state = sim.reset(jax.random.key(7))
    assert_same(cartpole.reset(seed=7)[0], state.obs["policy"])
    obs, reward, *_ = cartpole.step(np.array([0.5], np.float32))
    state = sim.step(state, [0.5])
    assert_same((obs, reward), (state.obs["policy"], state.reward), atol=1e-6)
    assert_same(cartpole.reset()[0], sim.reset_where(state, True).obs["policy"])
    assert (cartpole.reset(seed=2**70)[0] != cartpole.reset(seed=2**71)[0]).any()


def test_frames_and_statistics_are_recorded():
    env = mr.GymEnv(obedient(), render_mode="rgb_array", **SMALL)
    env = gymnasium.wrappers.RenderCollection(env)
    env = gymnasium.wrappers.RecordEpisodeStatistics(env)
    env.reset(seed=0)
    *_, (_, _, terminated, truncated, info) = [env.step([GO]) for _ in range(4)]
    frames = env.render()
    env.close()
    assert (terminated, truncated, info["episode"]["r"], info["episode"]["l"]) == (0, 1, 4, 4)
    assert info["ended_by"] == {"success": False, "time_out": True}
    assert np.shape(frames) == (5, SMALL["height"], SMALL["width"], 3)
    assert env.metadata["render_fps"] == pytest.approx(1 / obedient().dt)


def test_a_diverged_step_truncates_at_the_last_good_state():
    env = mr.GymEnv(obedient())
    env.reset(seed=0)
    before = env.step([GO])[0]
    obs, reward, terminated, truncated, info = env.step([BREAK])
    assert_same((obs, env.state.qpos), (before, before[2:]))
    assert (reward, terminated, truncated) == (0, False, True)
    assert info["diverged"] and not info["valid"] and not info["is_success"]
    assert env.state.divergences["action"] == 1 and env.state.this_episode.diverged
    with pytest.raises(mr.InputError, match="has ended"):
        env.step([GO])
    assert env.reset()[0].tolist() == [1, 0, 0]
    assert env.step([STOP])[4]["is_success"]


def assert_holds(ours, theirs):
    """Our info has all that `SyncVectorEnv` reports, for the same envs."""
    for name in (name for name in theirs if not name.startswith("_")):
        mask = theirs[f"_{name}"]
        if name not in ("valid", "diverged"):  # ours has these for every env
            np.testing.assert_array_equal(ours[f"_{name}"], mask)
        if isinstance(theirs[name], dict):
            assert_holds(ours[name], theirs[name])
        elif name != "t":  # the wall clock
            assert_same(list(ours[name][mask]), list(theirs[name][mask].astype(ours[name].dtype)))
    assert ours.keys() - theirs.keys() <= {
        f"{prefix}{name}" for name in ("valid", "diverged", "settling") for prefix in ("", "_")
    }


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_mode_behaves_as_a_sync_vector_env(mode):
    ours = mr.GymVectorEnv(obedient(), 3, autoreset_mode=mode.value)
    theirs = SyncVectorEnv([lambda: mr.GymEnv(obedient())] * 3, autoreset_mode=mode)
    assert ours.metadata["autoreset_mode"] is mode
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert_same(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    script = np.random.default_rng(0).choice([GO, STOP, BREAK], (40, 3, 1), p=[0.75, 0.15, 0.1])
    seen = np.zeros(3, int)
    for actions in script:
        (*mine, info), (*expected, their_info) = ours.step(actions), theirs.step(actions)
        assert_same(mine, expected)
        assert [x.dtype for x in mine] == [x.dtype for x in expected]
        assert_holds(info, their_info)
        np.testing.assert_array_equal(info["valid"], mine[1] == 1)
        seen += [mine[2].sum(), (mine[3] & info["valid"]).sum(), info["diverged"].sum()]
        if mode == AutoresetMode.DISABLED and (done := mine[2] | mine[3]).any():
            with pytest.raises(mr.InputError, match="reset_mask"):
                ours.step(actions)
            assert_same(*(env.reset(options={"reset_mask": done})[0] for env in (ours, theirs)))
    assert seen.all(), "the script must terminate, time out and diverge"


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_statistics_count_whole_episodes(mode):
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        mr.GymVectorEnv(obedient(), 3, autoreset_mode=mode)
    )
    envs.reset(seed=0)
    for _ in range(10):
        _, _, terminated, truncated, _ = envs.step([[GO], [STOP], [GO]])
        if mode == AutoresetMode.DISABLED:
            envs.reset(options={"reset_mask": terminated | truncated})
    assert list(envs.return_queue) == list(envs.length_queue)
    assert set(envs.length_queue) == {1, 4} and list(envs.length_queue).count(4) == 4


def test_a_masked_reset_leaves_the_others_and_cancels_the_automatic_one():
    envs = mr.GymVectorEnv(obedient(), 3, render_mode="rgb_array", **SMALL)
    envs.reset(seed=0)
    envs.step([[STOP], [STOP], [GO]])
    obs, _ = envs.reset(seed=1, options={"reset_mask": np.array([True, False, False])})
    assert obs[:, :2].tolist() == [[0, 0], [0, 1], [0, 1]]
    assert envs.step([[GO]] * 3)[0][:, :2].tolist() == [[0, 1], [1, 0], [0, 2]]
    assert [frame.shape for frame in envs.render()] == [(24, 32, 3)] * 3


def test_one_env_settles_inside_reset():
    env = mr.GymEnv(settling())
    assert env.reset(seed=0, options={"start_id": 6})[0].tolist() == [0, 0, 1]
    obs, reward, *_, info = env.step([0.0])
    assert obs.tolist() == [0, 1, 1] and reward == 1 and info["valid"]
    with pytest.raises(mr.InputError, match="diverged while settling"):
        env.reset(options={"start_id": 7})
    with pytest.raises(mr.InputError, match="every start has been used"):
        env.reset()


def test_a_vector_env_flags_settling():
    envs = mr.GymVectorEnv(settling(), 1, autoreset_mode="SameStep")
    _, info = envs.reset(seed=0, options={"start_id": 7})
    assert info["settling"].all()
    steps = [envs.step([[0.0]]) for _ in range(5)]
    flags = {name: [int(step[4][name][0]) for step in steps] for name in ("settling", "valid")}
    assert flags == {"settling": [1, 1, 0, 0, 1], "valid": [0, 0, 0, 1, 1]}
    # The first start diverged before its episode began, so there was none to truncate.
    assert [int(step[4]["diverged"][0]) for step in steps] == [1, 0, 0, 0, 0]
    assert [int(step[3][0]) for step in steps] == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ({"a": T.effort_action("a", bins=3)}, spaces.Discrete(3)),
        ({"a": T.effort_action(["a", "b"], bins=[3, 5])}, spaces.MultiDiscrete([3, 5])),
        ({"a": T.effort_action(["a", "b"])}, spaces.Box(-1, 1, (2,))),
    ],
)
def test_actions_get_their_spaces(actions, space):
    assert mr.GymEnv(mr.Task(ARM, actions=actions)).action_space == space


def test_mixed_actions_and_dict_observations():
    task = mr.Task(
        ARM,
        actions={"a": T.effort_action("a"), "b": T.effort_action("b", bins=3)},
        observations={
            "policy": {"action": T.last_action()},
            "critic": {"up": T.inside(T.joint_pos("a")), "pos": T.history(T.joint_pos(), 2)},
        },
        keep_as_dict=["critic"],
    )
    envs = mr.GymVectorEnv(task, 2, groups=["policy", "critic"])
    assert envs.single_action_space == spaces.Dict(
        binned=spaces.MultiDiscrete([3]), continuous=spaces.Box(-1, 1, (1,))
    )
    assert envs.reset(seed=0)[0] in envs.observation_space
    obs = envs.step({"binned": [[2], [0]], "continuous": [[0.5], [-0.25]]})[0]
    assert obs in envs.observation_space and obs["policy"].tolist() == [[0.5, 2], [-0.25, 0]]
    assert mr.GymEnv(envs.inner_env).observation_space == spaces.Box(-np.inf, np.inf, (2,))
    with pytest.raises(mr.InputError, match="mixes two kinds"):
        envs.step(np.zeros((2, 2)))
    with pytest.raises(mr.InputError, match=r"whole numbers from 0 to \[2\]"):
        envs.step({"binned": [[3], [0]], "continuous": [[0.0], [0.0]]})


def test_an_env_that_resets_itself_is_rebuilt_to_wait():
    sim = mr.Env(mr.Task(SLIDER, rewards={"one": one()}), threads=1)
    inner = mr.GymEnv(sim).inner_env
    assert (inner.auto_reset, inner.task, inner.threads) == (False, sim.task, 1)


def begun(envs):
    envs.reset(seed=0)
    return envs


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sim: mr.GymEnv(sim, groups="polcy"), "Did you mean 'policy'"),
        (lambda sim: mr.GymEnv(sim, render_mode="human"), "Give 'rgb_array'"),
        (lambda sim: mr.GymEnv(sim, group="policy"), "no option 'group'. Did you mean 'groups'"),
        (lambda sim: mr.GymEnv(sim, width=0), "width"),
        (lambda sim: mr.GymEnv(sim, overrides={"dt": 1}), "task.replace"),
        (lambda sim: mr.GymEnv(sim).step([0]), "Call reset"),
        (lambda sim: mr.GymEnv(sim).reset(options={"start": 1}), "Did you mean 'start_id'"),
        (lambda sim: begun(mr.GymEnv(sim)).step([0, 0]), r"Give shape \(1,\)"),
        (lambda sim: mr.GymVectorEnv(sim, 0), "num_envs"),
        (
            lambda sim: mr.GymVectorEnv(sim, 3, autoreset_mode="same_step"),
            "Did you mean 'SameStep'",
        ),
        (lambda sim: mr.GymVectorEnv(sim, 3).reset(seed=[1, 2, 3]), "one whole number"),
        (lambda sim: mr.GymVectorEnv(sim, 3).reset(options={"reset_mask": [0, 1]}), "booleans"),
        (
            lambda sim: mr.GymVectorEnv(sim, 1).reset(options={"reset_mask": [True]}),
            "not been reset",
        ),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(mr.InputError, match=message):
        call(obedient())


TRAIN = """
import gymnasium, mjxroll, torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

torch.set_num_threads(1)
env = gymnasium.make("mjxroll/InvertedPendulum-v5", overrides={"episode_seconds": 8})
check_env(env)
env = Monitor(env)
model = PPO("MlpPolicy", env, n_steps=1024, learning_rate=1e-3, seed=0, device="cpu")
before = evaluate_policy(model, env, 10, deterministic=False)[0]
print(before, evaluate_policy(model.learn(12_000), env, 5)[0])
"""


@pytest.mark.skipif("MJXROLL_SB3_PYTHON" not in os.environ, reason="needs Stable-Baselines3")
def test_stable_baselines3_learns_to_balance(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # that Python's JAX may refuse this one's flags
    before, after = map(float, python(TRAIN, os.environ["MJXROLL_SB3_PYTHON"]).stdout.split())
    print(f"mean return {before} before, {after} after")
    assert before < 20 and after > 100
