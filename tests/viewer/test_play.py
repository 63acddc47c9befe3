"""What the live viewer's controls do, without a browser."""

import contextlib
import os
import shutil
import signal
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from render_helpers import cli_fixture  # noqa: F401
from viewer_helpers import MARKUP, obey, puck_env

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.render.browser.server import serving
from mjxroll.training import run_files
from mjxroll.training.checkpoints import storage
from mjxroll.viewer.env_view import EnvView
from mjxroll.viewer.loop import LiveLoop
from mjxroll.viewer.newest_policy import NewestPolicy
from mjxroll.viewer.panel import Panel
from mjxroll.viewer.session import Session

KEPT = Path(__file__).parents[1] / "kept" / "run_format_1"


class Controls(dict):
    """Stands in for the page and its inbox. It holds the latest control with each label."""

    def connect(self, control, action):
        self[control.label] = control, action

    def use(self, label, value):
        control, action = self[label]
        if not hasattr(type(control), "on_click"):
            control.value = value
        action(value)


@contextlib.contextmanager
def compilations():
    """Yields the names of the programs that the block compiles, less JAX's own small ones."""
    names = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration") and any(
            name in fun_name for name in ("rollout", "create", "restart")
        ):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextlib.contextmanager
def page_of(env):
    with serving() as server:
        session, controls = Session(env, obey, 4, 0), Controls()
        view = EnvView(server, session.env.model, session.state)
        panel = Panel(server.gui, controls, session, view)
        with compilations() as compiled:
            yield SimpleNamespace(
                session=session, view=view, panel=panel, controls=controls, use=controls.use
            )
        assert compiled == []


@pytest.fixture
def page():
    with page_of(puck_env()) as page:
        yield page


def test_a_held_command_is_what_the_policy_the_rewards_and_the_overlays_see(page):
    session = page.session
    page.panel.refresh(1.0)
    expected = np.array(session.state.commands["velocity"][0])
    assert page.controls["left"][0].value == pytest.approx(expected[1], abs=0.01)
    page.use("forward", 0.9)
    expected[0] = 0.9
    session.step()
    for _ in range(55):  # past the episode's end
        session.step()
        state = session.state
        assert (state.obs["policy"] == expected).all()
        assert (state.scene["overlays"][:, 0, 1:4] == expected).all()
        assert (state.reward == expected[0]).all()
    assert (state.episode > 0).all() and np.allclose(state.qvel, expected[:2], atol=1e-3)
    page.use("Playback", "Reset")
    assert (session.state.steps == 0).all() and (session.state.obs["policy"] == expected).all()


def test_a_command_is_handed_back_as_if_it_had_never_been_held(page):
    untouched = Session(puck_env(), obey, 4, 0)
    page.use("[0]", 1.2)
    assert page.controls["Hold"][0].value
    page.session.step()
    assert np.allclose(page.session.state.commands[MARKUP], 1.2)
    page.use("Hold", False)
    page.session.step(), untouched.step(), untouched.step()
    assert (page.session.state.commands[MARKUP] == untouched.state.commands[MARKUP]).all()


def test_every_tunable_number_has_a_slider_that_lasts_across_a_reset(page):
    session, count = page.session, 0
    original = session.state.tunable
    for term in page.controls["Term"][0].options:
        before = dict(page.controls)
        page.use("Term", term)
        for label, entry in list(page.controls.items()):
            if entry is not before.get(label):
                page.use(label, entry[0].max)
                count += 1
    page.use("Playback", "Reset")
    assert count == sum(value[0].size for value in original.values())
    assert all((session.state.tunable[path] != old).all() for path, old in original.items())
    assert (session.state.tunable[f"rewards.{MARKUP}.weight"] == 3).all()
    page.use("Restore the task's numbers", True)
    assert all((session.state.tunable[path] == old).all() for path, old in original.items())


def test_step_pauses_and_the_plot_and_a_push_are_of_the_chosen_env(page):
    session = page.session
    page.use("Env", "2")
    page.use("Playback", "Step")
    assert page.panel.paused and (session.state.steps == 1).all()
    page.panel.refresh(0.0)
    assert [x[-1] for x in page.panel._plot.data] == [0, *[session.state.reward[2]] * 2]
    before = session.state.qvel
    page.use("Towards", "-y")
    assert np.allclose(session.state.qvel - before, [[0, 0], [0, 0], [0, -0.5], [0, 0]])
    page.use("Playback", "Run")
    assert not page.panel.paused


def test_a_pose_with_nan_leaves_the_last_picture(page):
    state, stage = page.session.state, page.view.stage
    page.view.draw(state.replace(qpos=state.qpos + 1))
    page.view.draw(state.replace(qpos=state.qpos * np.nan))
    assert stage.follows and np.allclose(stage.offset, [-1, -1, 0])


def test_a_divergence_is_shown_with_its_cause(page):
    shown = page.panel._divergences
    page.session.add_velocity(0, np.array([np.nan, 0]))
    page.session.step(), page.panel.refresh(1.0)
    assert shown.visible and shown.value in ("state: 1", "instability: 1")
    page.use("Playback", "Reset"), page.panel.refresh(1.0)
    assert not shown.visible


def test_reset_brings_back_stored_starts_that_ran_out_while_a_command_was_held():
    starts = mr.StartBank.from_states(puck_env().reset(jax.random.key(0), 4), ids=[5, 6, 7, 8])
    endless = mr.term(lambda s: np.array([np.inf, 0, 0], np.float32))  # it still gets sliders
    env = puck_env().replace(
        starts=starts,
        start_order="once",
        episode_seconds=0.02,
        commands={"velocity": T.velocity(), "endless": endless()},
    )
    with page_of(env) as page:
        page.use("forward", 0.9)
        page.session.step(), page.panel.refresh(1.0)
        assert page.panel._status.value.startswith("Frozen until Reset")
        page.use("Playback", "Reset")
        state = page.session.state
    assert not state.waiting.any() and state.start_id.tolist() == [5, 6, 7, 8]
    assert np.allclose(state.obs["policy"][:, 0], 0.9)


def test_contacts_carry_the_weight_of_the_chosen_envs_own_mass():
    model = mr.Episode.from_qpos(
        '<mujoco><worldbody><geom type="plane" size="1 1 1"/><body><freejoint/>'
        '<geom size="0.1" mass="1"/></body></worldbody></mujoco>',
        np.zeros((1, 7)),
    ).model
    qpos = np.tile([0, 0, 0.0996, 1, 0, 0, 0], (2, 1))  # at rest, a little into the floor
    masses = {
        "body_mass": np.array([[0, 1.0], [0, 2]]),
        "body_invweight0": model.body_invweight0 / np.array([1, 2])[:, None, None],
    }
    state = SimpleNamespace(qpos=qpos, qvel=np.zeros((2, 6)), sim={}, scene={}, model=masses)
    with serving() as server:
        view, lengths = EnvView(server, model, state), []
        view.draw(state)
        without = set(view.stage._shown)
        for view.index in (0, 1):
            view.contacts = True
            view.draw(state)
            (cone,) = (form for form in view.stage._shown - without if form.kind == -1)
            head = view.stage._handles[cone]
            lengths.append((head.batched_positions + head.batched_scales - view.stage.offset)[0, 2])
    assert lengths[1] == pytest.approx(2 * lengths[0], rel=0.02)


def test_a_policys_memory_restarts_with_the_episode_and_with_reset():
    class Counter:
        _own_carry = np.zeros(1, np.float32)

        def __call__(self, obs, key, carry):
            return carry * np.ones(2), {}, carry + 0.01

    with compilations() as compiled:
        session = Session(puck_env(), Counter(), 4, 0)
    assert compiled  # so the other tests would have seen a compilation

    def action_after(steps):
        for _ in range(steps):
            session.step()
        return round(100 * float(session.state.action[0, 0]))

    assert [action_after(3), action_after(46), action_after(3)] == [2, 48, 1]
    session.reset()
    assert action_after(1) == 0


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(KEPT, tmp_path / "kept") / "ppo"


def add_checkpoint(run, steps, policy):
    path = run / "checkpoints" / str(steps)
    path.mkdir()
    storage.write(path, "policy", policy)
    progress = run_files.read_json(path.with_name("32") / "progress.json")
    progress["files"]["policy"] = storage.checksums(path, "policy")
    run_files.write_json(path / "progress.json", progress)
    return path


def test_a_run_is_followed_past_half_written_and_deleted_checkpoints(run, monkeypatch):
    newest, fixed = (NewestPolicy(mr.Run(x), True) for x in (run, run / "checkpoints" / "32"))
    first = newest.policy
    second = first.replace(params=jax.tree.map(lambda x: x + 1, first.params))
    next((add_checkpoint(run, 48, second) / "policy" / "d").iterdir()).write_bytes(b"half")
    newest.refresh()
    assert (newest.steps, newest.policy) == (32, first)

    gone, read = add_checkpoint(run, 56, second), storage.read
    with monkeypatch.context() as patch:
        patch.setattr(storage, "read", lambda *x, **y: shutil.rmtree(gone) or read(*x, **y))
        newest.refresh()
    assert (newest.steps, newest.policy) == (32, first) and not gone.exists()

    add_checkpoint(run, 64, second)
    newest.refresh(), fixed.refresh()
    assert (newest.steps, fixed.steps) == (64, 32)
    assert jax.tree.all(jax.tree.map(np.array_equal, newest.policy, second))
    shutil.rmtree(run)
    newest.refresh()
    assert newest.steps == 64


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("It never happened.")


@pytest.mark.usefixtures("hears_ctrl_c")
def test_the_command_follows_a_run_without_recompiling_until_ctrl_c(run, cli, monkeypatch):
    wait, seen = mr.Viewer.wait, {}

    def train_then_interrupt(viewer):
        session, policy = viewer._session, mr.load_policy(run)
        assert session.steps == 0  # no page is open
        add_checkpoint(run, 64, policy.replace(params=jax.tree.map(lambda x: 0 * x, policy.params)))
        with compilations() as seen["compiled"]:
            until(lambda: session.source.steps == 64)
            session.step()
        seen["action"], seen["url"] = viewer.state.action, viewer.url
        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
        wait(viewer)

    monkeypatch.setattr("mjxroll.viewer.play._CHECKPOINT_PERIOD", 0.01)
    monkeypatch.setattr(mr.Viewer, "wait", train_then_interrupt)
    code, said, errors = cli("play", run, "--port", 0, "--num-envs", 2)
    assert (code, errors.splitlines()[-1]) == (130, "Interrupted.")
    assert said == f"Open {seen['url']} in a browser. Ctrl-C stops the viewer.\n"
    assert seen["compiled"] == [] and seen["action"].shape[0] == 2 and not seen["action"].any()
    socket.create_server(("127.0.0.1", int(seen["url"].rpartition(":")[2]))).close()


def test_an_error_in_the_background_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(LiveLoop, "run", lambda *_: 1 / 0)
    viewer = mr.play(puck_env(), obey, port=0)
    with pytest.raises(ZeroDivisionError):
        viewer.wait()
    assert repr(viewer) == "Viewer(stopped)"
