"""Fine-tuning, distillation, kept checkpoints, and what a run logs and plots."""

import shutil
import sys

import jax
import numpy as np
import pytest
from learn_helpers import assert_same, near, task

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.training import fine_tuning, loop, plots, protocol
from mjxroll.training.checkpoints import checkpoints, ranking, storage
from mjxroll.training.run_settings import resolve

KEY = jax.random.key(0)
SMALL = {"num_envs": 32, "rollout_steps": 20, "minibatches": 2, "hidden": [8]}
PPO = mr.PPO(steps=19_200, learning_rate=0.02, discount=0.9, **SMALL)
QUIET = {"eval_episodes": 0, "video_seconds": 0, "progress": False}
ACTIONS = {"x": T.ctrl("x", normalized=True, bins=5), "y": T.ctrl("y", normalized=True)}
# The student sees where the puck is only in an encoding of its own.
GROUPS = {"policy": {"pos": T.joint_pos()}, "student": {"pos": T.sin_cos(T.joint_pos())}}


def puck(**changes):
    return mr.Env(task(**{"actions": ACTIONS, "observations": GROUPS, **changes}))


@pytest.fixture(scope="module")
def env():
    return puck()


@pytest.fixture(scope="module")
def run(env, tmp_path_factory):
    return mr.train(env, tmp_path_factory.mktemp("first"), learner=PPO, **QUIET)


@pytest.fixture(scope="module")
def student(env, run, tmp_path_factory):
    learner = mr.Distill(steps=12_800, learning_rate=0.03, policy_group="student", **SMALL)
    options = {"learner": learner.replace(network="gru", memory_size=4), **QUIET}
    out = tmp_path_factory.mktemp("student")
    teacher = shutil.copytree(run.path, tmp_path_factory.mktemp("teacher") / "run")
    best = teacher / "checkpoints" / "best"
    mr.train(env, out, teacher=best, callback=after(5), **options)
    with pytest.raises(mr.InputError, match=r"train\.distill\.teacher was .*, and is now"):
        mr.train(env, out, teacher=run, resume=True, **options)
    shutil.rmtree(teacher)
    return mr.train(env, out, teacher=run, resume=True, **options)


def learned_for(run, env, learner):
    like = jax.eval_shape(lambda: protocol.init(env, learner, KEY))
    return fine_tuning.learned_arrays(run.path, env, learner, like)


def after(updates):
    return lambda row, policy: row["update"] == updates


def test_a_student_learns_its_teachers_actions_from_another_group(run, student):
    first, last = student.history[0], student.history[-1]
    assert last["learner/action_error"] < first["learner/action_error"] / 3
    assert last["return_mean"] > run.history[-1]["return_mean"] - 0.5 > 13
    assert student.policy().normalizer.mean.shape == (4,)
    np.testing.assert_array_equal(student.policy().bounds, run.policy().bounds)


@pytest.mark.parametrize("name", ["ppo", "sac", "distill"])
def test_under_x64_an_update_keeps_the_types_of_its_state(run, name):
    learner = {
        "ppo": PPO.replace(schedule="adaptive"),
        "sac": mr.SAC(num_envs=4, hidden=[8], buffer_size=80),
        "distill": mr.Distill(teacher=run.path, **SMALL),
    }[name]
    with jax.enable_x64():
        env = puck(actions={"push": T.ctrl(normalized=True)}) if name == "sac" else puck()
        before = jax.eval_shape(learner.init, env, KEY)
        after, metrics = jax.eval_shape(learner.update, env, before)
    assert metrics["return_mean"].dtype == np.float64
    assert [x.dtype for x in jax.tree.leaves(after)] == [x.dtype for x in jax.tree.leaves(before)]


def test_a_teacher_that_is_missing_or_does_not_fit_is_refused(env, run, tmp_path):
    with pytest.raises(mr.InputError, match="--teacher RUN"):
        mr.train(env, tmp_path, learner="distill", **QUIET)
    with pytest.raises(mr.InputError, match=r"no setting train\.ppo\.teacher.*--learner distill"):
        mr.train(env, tmp_path, teacher=run, **QUIET)
    with pytest.raises(mr.InputError, match=r"teacher: .* no observation group 'policy'"):
        mr.Distill(teacher=run).init(puck(observations={"student": GROUPS["student"]}), KEY)


def test_a_teacher_is_read_again_for_each_run(env, run, tmp_path):
    learner = mr.Distill(teacher=shutil.copytree(run.path, tmp_path / "teacher"), **SMALL)
    protocol.jitted(protocol.init, env, learner).trace(KEY)
    shutil.rmtree(learner.teacher)
    with pytest.raises(mr.InputError, match="is not a run"):
        protocol.jitted(protocol.init, env, learner).trace(KEY)


def test_a_policy_is_not_given_its_actions_in_another_order(run, tmp_path):
    swapped = puck(actions={"y": T.ctrl("y", normalized=True, bins=5), "x": T.ctrl("x")})
    for options in ({"learner": "distill", "teacher": run}, {"learner": PPO, "init": run}):
        with pytest.raises(mr.InputError, match=r"actions in another order.*: x, y\."):
            mr.train(swapped, tmp_path, **options, **QUIET)
    other = puck(observations={"policy": {"vel": T.joint_vel()}})
    with pytest.warns(UserWarning, match=r"teacher .* may act differently.*'vel' was not set"):
        fine_tuning.check_teacher(mr.Distill(teacher=run), other)


def test_init_starts_from_what_a_run_learned_and_nothing_else(env, run, tmp_path):
    options = {"learner": PPO, "init": run, "seed": 1, "callback": after(1), **QUIET}
    tuned = mr.train(env, tmp_path, **options)
    assert tuned.history[0]["reward_mean"] > 0.6 > run.history[0]["reward_mean"] + 0.2
    assert tuned.history[0]["learner/explained_variance"] > 0.2
    held = storage.read(checkpoints.latest(tmp_path), "state")
    assert (held["updates"], held["actor_adam:count"]) == (1, 8)
    assert held["critic_normalizer:count"] == held["return_normalizer:spread:count"] == 19_840

    # A run that was killed before its first checkpoint starts from there again.
    policy = tuned.policy()
    shutil.rmtree(tmp_path / "checkpoints")
    (tmp_path / "result.json").unlink()
    assert_same(mr.train(env, tmp_path, resume=True, **options | {"init": None}).policy(), policy)
    with pytest.raises(mr.InputError, match=r"train\.init was .*, and is now"):
        mr.train(env, tmp_path, resume=True, **options | {"init": tmp_path})


@pytest.mark.filterwarnings("error::UserWarning")
def test_init_names_what_does_not_fit(env, run, student):
    changed = puck(rewards={"near": near(weight=3)})
    found = learned_for(run, changed, PPO.replace(num_envs=4))
    wanted = ["policy", "critic", "critic normalizer", "return normalizer"]
    assert fine_tuning.fields_of(found) == wanted
    for changes, message in (
        ({"hidden": [9]}, r"hidden was \[8\], and is now \[9\]"),
        ({"activation": "elu"}, "activation was tanh, and is now elu"),
        ({"network": "gru"}, "network was mlp, and is now gru"),
        ({"policy_group": "student"}, r"observations was 2, and is now 4.*'pos' was \[0:2\]"),
    ):
        with pytest.raises(mr.InputError, match=f"does not fit: .*{message}.*distill"):
            learned_for(run, env, PPO.replace(**changes))
    with pytest.warns(UserWarning, match=r"start anew: critic \(critic:params:mlp:layer_0"):
        assert "critic" not in fine_tuning.fields_of(
            learned_for(run, env, PPO.replace(critic_hidden=[9]))
        )
    with pytest.warns(UserWarning, match="until it has adapted: normalize_returns was True"):
        learned_for(run, env, PPO.replace(normalize_returns=False))
    with pytest.warns(UserWarning, match=r"may act differently.*'vel' was not set"):
        learned_for(run, puck(observations={"policy": {"vel": T.joint_vel()}}), PPO)
    with pytest.warns(UserWarning, match=r"critic \(that run has none\)"):
        recurrent = PPO.replace(network="gru", memory_size=4, policy_group="student")
        assert fine_tuning.fields_of(learned_for(student, env, recurrent)) == ["policy"]


def test_the_best_checkpoint_and_the_newest_are_kept_and_can_be_chosen(env, tmp_path, monkeypatch):
    policies, returns = {}, {640: 1.0, 1280: 9.0, 1920: 2.0, 2560: 3.0, 3200: 4.0, 3840: 5.0}
    monkeypatch.setattr(ranking.logs, "recent_return", lambda rows, _: returns[rows[-1]["steps"]])

    def keep(row, policy):
        policies[row["steps"]] = policy
        return row["update"] >= 5

    options = {"learner": PPO, "checkpoint_seconds": 0, "callback": keep, **QUIET}
    assert list(mr.train(env, tmp_path, keep_checkpoints=2, **options).checkpoints) == [
        1280,
        2560,
        3200,
    ]
    run = mr.train(env, tmp_path, resume=True, **options)
    assert run.checkpoints == {1280: 9, 3200: 4, 3840: 5}
    for name, steps in ("best", 1280), ("3200", 3200):
        chosen = mr.Run(tmp_path / "checkpoints" / name)
        assert_same(mr.load_policy(chosen), policies[steps])
        assert (chosen.total_steps, chosen.path) == (steps // 32, tmp_path)
    assert_same(run.policy(), policies[3840])
    with pytest.raises(mr.InputError, match=r"is a checkpoint, not a run's folder.*--init"):
        mr.train(env, tmp_path / "checkpoints" / "best", resume=True, **options)
    with pytest.raises(mr.InputError, match=r"no checkpoint '640'.*'best'|'3840'"):
        mr.load_policy(tmp_path / "checkpoints" / "640")


def test_resuming_removes_what_a_kill_in_the_last_save_left(env, run, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    (out / "checkpoints" / str(run.history[0]["steps"]) / "state").mkdir(parents=True)
    assert len(mr.Run(out).checkpoints) == len(run.checkpoints) + 1
    assert mr.train(env, out, learner=PPO, resume=True, **QUIET).checkpoints == run.checkpoints


def test_resuming_keeps_the_runs_own_settings_unless_they_are_given(run):
    def resumed(train, *overrides, **given):
        earlier, _ = loop._earlier(run.path, overrides)
        earlier = {name: began.get(name, value) for name, value in earlier.items()}
        settings, _ = resolve(task(train=train), None, given, False, earlier)
        return settings.keep_checkpoints, settings.wandb

    began = {"keep_checkpoints": 5, "wandb": "legs"}
    assert resumed({}) == resumed({"keep_checkpoints": 2}) == (5, "legs")
    assert resumed({}, keep_checkpoints=2) == (2, "legs")
    assert resumed({"keep_checkpoints": 2}, "train.keep_checkpoints=2") == (2, "legs")
    assert resumed({}, "train.wandb=null") == (5, None)


def test_a_checkpoint_scores_the_episodes_just_before_it():
    pairs = enumerate([(0, None), (100, 1.0), (60, 2.0), (40, 7.0), (0, None)], 1)
    rows = [{"steps": steps, "episodes": n, "return_mean": mean} for steps, (n, mean) in pairs]
    found = ranking.scores([1, 2, 4, 5], rows)
    assert found == {1: None, 2: 1, 4: 4, 5: 4} and ranking.best(found) == 5


def test_rows_reach_weights_and_biases_offline(env, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / name))
    out, options = tmp_path / "run", {"learner": PPO, "resume": True, **QUIET}
    with monkeypatch.context() as patch, pytest.raises(mr.InputError, match="pip install wandb"):
        patch.setitem(sys.modules, "wandb", None)
        mr.train(env, out, wandb="legs", **options)
    mr.train(env, out, wandb="legs", callback=after(2), **options)
    run = mr.train(env, out, callback=after(3), **options)
    sys.modules["wandb"].teardown()
    files = sorted(out.glob(".wandb/wandb/offline-run-*/*.wandb"))
    sent = b"".join(file.read_bytes() for file in files)
    assert len({file.name for file in files}) == 1 and b"legs" in sent and b"rewards/near" in sent
    assert all(f"{row['seconds']:.10f}"[:8].encode() in sent for row in run.history[1:])


def test_one_large_penalty_does_not_flatten_the_other_rewards():
    def heights(penalty):
        terms = {"rewards/a": 0.01, "rewards/b": 0.03, "rewards/c": -0.005, "rewards/d": penalty}
        rows = [{"steps": i, "return_mean": 1, "length_mean": 7 * i, **terms} for i in range(9)]
        _, lengths, axes = plots.learning_curve(rows).axes
        assert lengths.get_lines()[0].get_ydata()[-1] == 56
        axes.autoscale_view()
        return (axes.transScale + axes.transLimits).transform([[1, 0.01], [1, 0.03]])[:, 1]

    assert np.diff(heights(-0.02)) > 0.3 and np.diff(heights(-50)) > 0.05


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_starts_a_task_that_observes_more_terms_as_the_same_functions(run, env, tmp_path):
    more = {"far": T.scale(T.joint_vel(), 100.0, 7.0), "pos": T.joint_pos(), "one": T.constant()}
    grown = puck(observations={"policy": more})
    still = PPO.replace(steps=640, learning_rate=1e-12)
    mr.train(grown, tmp_path, learner=still, init=run, **QUIET)
    old, new = jax.device_get((run.policy(), mr.Run(tmp_path).policy()))
    obs, act = np.random.default_rng(0).normal(size=(16, 5)), jax.jit(mr.Policy.__call__)
    same = new.replace(
        normalizer=jax.tree.map(
            lambda x, y: np.r_[x[:2], y, x[4:]] if x.ndim else y, new.normalizer, old.normalizer
        )
    )
    np.testing.assert_allclose(
        act(same, {"policy": obs}, KEY), act(old, {"policy": obs[:, 2:4]}, KEY), atol=1e-5
    )
    np.testing.assert_allclose(new.normalizer.mean[2:], [*old.normalizer.mean, 1], atol=0.05)
    assert (new.normalizer.variance[:2] > 100).all() and new.normalizer.variance[4] < 1e-6
    before, after = learned_for(run, env, PPO), learned_for(run, grown, PPO)
    kernel = "critic:params:mlp:layer_0:kernel"
    np.testing.assert_array_equal(after[kernel], np.pad(before[kernel], [(2, 1), (0, 0)]))
    changed = {"pos": T.sin_cos(T.joint_pos()), "one": T.constant()}
    with pytest.raises(mr.InputError, match="does not fit"):
        learned_for(run, puck(observations={"policy": changed}), PPO)


def test_sacs_target_critic_and_action_rows_are_widened_too(tmp_path):
    sac = mr.SAC(
        steps=8, num_envs=2, rounds=4, hidden=[8], buffer_size=40, warmup_steps=2, batch_size=2
    )
    old, new = (
        mr.Env(task(observations={"policy": terms}))
        for terms in ({"pos": T.joint_pos()}, {"pos": T.joint_pos(), "one": T.constant()})
    )
    run = mr.train(old, tmp_path, learner=sac, **QUIET)
    before, after = learned_for(run, old, sac), learned_for(run, new, sac)
    kernels = [name for name in before if "critic" in name and name.endswith("layer_0:kernel")]
    assert len(kernels) == 4
    for name in kernels:
        np.testing.assert_array_equal(after[name], np.insert(before[name], 2, 0, axis=0))
