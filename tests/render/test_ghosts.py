"""A ghost covers the pixels that the robot would in its pose, also from a saved recording."""

import numpy as np
import pytest
from render_helpers import renderer_fixture  # noqa: F401
from toys import KEY, run

import mjxroll as mr
from mjxroll import overlay
from mjxroll import terms as T

# A mesh and a capsule on the robot, and a free ball that is no part of it.
SCENE = """
<mujoco>
  <option timestep="0.02" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0" rgba="1 0 0 1"/></default>
  <asset><mesh name="wedge" vertex="0 0 0  0.5 0 0  0 0.5 0  0 0 0.5"/></asset>
  <worldbody>
    <camera name="front" pos="0.5 -3 0" xyaxes="1 0 0 0 0 1"/>
    <body name="ball" pos="0 0 -0.8"><freejoint/><geom size="0.2"/></body>
    <body name="base"><freejoint/><geom type="mesh" mesh="wedge"/>
      <body name="arm"><joint axis="0 1 0"/>
        <geom type="capsule" size="0.1" fromto="0 0 0 0 0 -0.5"/>
      </body>
    </body>
  </worldbody>
</mujoco>
"""
AWAY = [1.1, 0, 0.2, 0.8, 0, 0.6, 0, 0.7]
BALL = [0, 0, -0.8, 1, 0, 0, 0]


@pytest.fixture(scope="module", name="saved")
def saved_fixture(tmp_path_factory):
    """The robot starts at rest and stays there, while the clip leaps away in its third frame."""
    clip = mr.Clip([[0, 0, 0, 1, 0, 0, 0, 0]] * 2 + [AWAY], 50)
    task = mr.Task(
        SCENE,
        commands={"m": T.motion(clip, "base", "arm", random_start_share=0)},
        overlays={"m": T.draw_motion("m", rgba=(0, 1, 0, 0.4))},
    )
    env, path = mr.Env(task), tmp_path_factory.mktemp("ghosts") / "a.npz"
    mr.Recording(env, run(env, env.reset(KEY, 1), 2)[1]).save(path)
    return path


def picture(model, qpos, renderer, rows=None):
    scene = {} if rows is None else {"overlays": np.asarray(rows)[None]}
    episode = mr.Episode.from_qpos(model, [qpos], scene=scene)
    options = {"width": 96, "height": 72, "renderer": renderer}
    return next(iter(mr.Film(episode, camera="front", **options))).astype(int)


def test_the_ghost_stands_where_the_clip_is_now_and_is_translucent(saved, renderer):
    episode = mr.Recording.load(saved).episode(0)
    model, qpos, rows = episode.model, episode.qpos[2], episode.scene["overlays"]
    plain, moved = (picture(model, x, renderer) for x in (qpos, BALL + AWAY))
    is_robot = moved[..., 0] > moved[..., 1] + 40
    is_robot[48:, :45] = False  # the ball

    def tinted(step):
        return np.abs(picture(model, qpos, renderer, rows[step]) - plain).max(axis=-1) > 25

    ghost = tinted(2)
    assert is_robot.sum() > 100 and (ghost & is_robot).sum() > 0.8 * (ghost | is_robot).sum()
    assert not (tinted(1) & is_robot).any()
    red, green, _ = np.median(picture(model, qpos, renderer, rows[2])[ghost], axis=0)
    assert 30 < red < green  # the backdrop shows through


def test_a_ghost_of_another_model_is_refused():
    with pytest.raises(mr.InputError, match=r"has 3 positions .* the model has 15"):
        picture(SCENE, BALL + AWAY, "rays", overlay.ghost(np.zeros(3), np.ones(4)))


def test_a_saved_recording_is_a_clip_too(saved):
    recording = mr.Recording.load(saved)
    for clip in (
        mr.Clip.load(saved),
        mr.Clip.load(saved, episode=0),
        mr.Clip.from_episode(recording),
    ):
        assert clip.fps == 50 and list(clip.joints.values()) == [7, 7, 1]
        np.testing.assert_array_equal(clip.qpos, recording[0].qpos)
