"""A small task, and readers of what was written, for the tests of recordings and pictures."""

import functools
import re
import subprocess
import sys

import imageio_ffmpeg
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from mjxroll import overlay
from mjxroll.cli import main
from mjxroll.data.recording.episode import Episode
from mjxroll.data.recording.recording import Recording
from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.render.opengl import gl_context
from mjxroll.task.patch import Patch
from mjxroll.task.task import Task
from mjxroll.task.term import term

BALL, TARGET = 0, 1
TABLE = """
<mujoco model="table">
  <option timestep="0.01" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <light directional="true" dir="0 1 -1"/>
    <camera name="front" pos="0 -3 0" xyaxes="1 0 0 0 0 1"/>
    <camera name="top" pos="0 0 3"/>
    <body name="ball">
      <joint name="x" type="slide" axis="1 0 0" damping="1"/>
      <geom name="ball" size="0.15" rgba="1 0 0 1" mass="0.01"/>
    </body>
    <body name="target" mocap="true" pos="-0.9 0 0.7">
      <geom name="target" type="box" size="0.1 0.1 0.1" rgba="0 1 0 1"/>
    </body>
  </worldbody>
  <actuator><motor joint="x"/></actuator>
</mujoco>
"""
SMALL = {"width": 64, "height": 48, "renderer": "rays"}
SPEEDS = np.array([[0.0], [1.5], [-1.0]])
"""Env 0 rests, env 1 reaches the goal in its fourth step, and env 2 goes the wrong way."""


def has_opengl():
    try:
        gl_context.context_class()
    except gl_context.NoOpenGL:
        return False
    return True


def usable(renderer):
    if renderer == "opengl" and not has_opengl():
        pytest.skip("no OpenGL here")
    return renderer


@pytest.fixture(params=["opengl", "rays"], name="renderer")
def renderer_fixture(request):
    return usable(request.param)


@pytest.fixture(name="cli")
def cli_fixture(capsys, tmp_path, monkeypatch):
    """Runs the command in `tmp_path`, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, arguments)))
        return (exit_.value.code, *capsys.readouterr())

    return call


@term
def progress(s):
    return s.qpos[0]


@term
def alive(s):
    return 1.0


@term
def arrived(s):
    return s.qpos[0] > 0.5


@term
def clock(s):
    return jnp.array([s.env_index, s.episode, s.steps], float)


@term
def marker(s):
    return overlay.sphere([0.0, 0.0, -0.7], 0.15, [0.0, 0.0, 1.0, 1.0])


@term
def move_target(s):
    return Patch(mocap_pos=jnp.array([[-0.9 + 0.2 * s.steps, 0.0, 0.7]]))


@term(when="reset")
def double_the_last_ball(s):
    radius = jnp.where(s.env_index == 2, 0.3, 0.15)
    return Patch(geom_size=jnp.asarray(s.model.geom_size).at[BALL, 0].set(radius))


@functools.cache
def table_env():
    """Two steps of settling, then up to six; it observes (env, episode, step)."""
    task = Task(
        TABLE,
        dt=0.1,
        episode_seconds=0.6,
        settle_steps=2,
        observations={"policy": {"clock": clock()}},
        rewards={"progress": progress(weight=1.0), "alive": alive(weight=0.1)},
        terminations={"success": arrived()},
        events={"target": move_target(), "size": double_the_last_ball()},
        overlays={"goal": marker()},
        name="table",
        description="Roll the ball to the right.",
    )
    return Env(task, backend="native")


def run(env, actions):
    """The last state and the trajectory, for `[time, env, action]`."""
    state = env.reset(jax.random.key(0), num_envs=actions.shape[1])
    state, traj = jax.lax.scan(env.transition, state, jnp.asarray(actions))
    return state, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), traj)


@functools.cache
def table_run():
    env, key = table_env(), jax.random.key(0)
    return rollout(env, env.reset(key, num_envs=3), lambda obs, key: SPEEDS, key, steps=19)


@functools.cache
def table_recording():
    return Recording(table_env(), table_run()[1], metadata={"seed": 0})


def sweep(steps, dt=0.1):
    """The ball crossing the table."""
    return Episode.from_qpos(table_env().model, np.linspace([-1], [1], steps + 1), dt)


def coloured(image, channel):
    """The mask of pixels that are plainly red (0), green (1) or blue (2)."""
    image = image.astype(int)
    return image[..., channel] > 2 * np.delete(image, channel, axis=-1).max(axis=-1) + 20


def centre(mask):
    """(column, row)."""
    return np.argwhere(mask).mean(axis=0)[::-1]


def read_video(path):
    """The frames, and the file's frame rate."""
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        "-i",
        path,
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-",
    ]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    width, height, fps = re.search(
        rb"Video:.*, (\d+)x(\d+).*, ([\d.]+) fps", result.stderr
    ).groups()
    return np.frombuffer(result.stdout, np.uint8).reshape(-1, int(height), int(width), 3), float(
        fps
    )


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def invoke(command, *arguments):
    """What a command prints. Its exceptions are raised."""
    app = typer.Typer()
    app.command()(command)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def python(code, cwd, environment=None):
    """Runs `code` in a new process, which must succeed."""
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result
