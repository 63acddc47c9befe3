"""Finding OpenGL, and doing without it."""

import collections
import os
import sys
import threading
import warnings

import numpy as np
import pytest
from render_helpers import TABLE, coloured, names_in, python, usable

import mjxroll as mr
from mjxroll import Renderer
from mjxroll.data.recording.episode import as_model
from mjxroll.render import renderer as renderer_module
from mjxroll.render.opengl import context_pool, gl_context
from mjxroll.render.video import renderer_pool
from mjxroll.support.errors import InputError

UNSET = {k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
START = f"""
import sys, mujoco, numpy as np
import mjxroll, mjxroll.cli.render, mjxroll.cli.export
from mjxroll.data.recording.episode import Episode
from mjxroll import Renderer, save_video
slow = {{"OpenGL", "matplotlib", "mediapy", "pyarrow"}} & sys.modules.keys()
assert not slow, slow
model = mujoco.MjModel.from_xml_string({TABLE!r})
"""


@pytest.fixture
def no_opengl(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(gl_context, "_load", lambda name: "no such library")
    renderer_module._say_once.cache_clear()


def test_rendering_finds_opengl_after_mujoco_was_imported_and_prints_nothing_at_exit(tmp_path):
    usable("opengl")
    code = """
sizes = [(1280, 720), (64, 64), (1280, 720)]
kept = [Renderer(model, width=width, height=height) for width, height in sizes]
first, _, last = (painter.render([0]) for painter in kept)
assert kept[0].name == "opengl" and (first == last).all() and first.std() > 1
cycle = [kept.pop()]
cycle.append(cycle)
"""
    result = python(START + code, tmp_path, UNSET)
    assert (result.stdout, result.stderr, names_in(tmp_path)) == ("", "", [])


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere OpenGL is part of the system")
def test_a_video_is_made_with_no_opengl_and_no_ffmpeg_on_the_path(tmp_path):
    # A PyOpenGL that crashes its process stands in for a broken driver.
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "OpenGL.py").write_text("import os; print('noise'); os._exit(139)")
    bare = {k: v for k, v in UNSET.items() if "DISPLAY" not in k and "FFMPEG" not in k}
    search = os.pathsep.join([str(tmp_path / "broken"), *sys.path])
    code = """
for name in ("a.mp4", "b.mp4"):
    save_video(name, Episode.from_qpos(model, np.zeros((3, 1))), width=33, sidecar=False)
"""
    result = python(START + code, tmp_path, bare | {"PATH": "", "PYTHONPATH": search})
    assert result.stderr.count("ray cast") == 1 and "libegl1" in result.stderr
    assert "noise" not in result.stdout + result.stderr
    assert names_in(tmp_path) == ["a.mp4", "b.mp4", "broken"]


def test_falling_back_is_said_once(no_opengl):
    with warnings.catch_warnings(record=True, action="always") as caught:
        painters = [Renderer(TABLE, width=32, height=24) for _ in range(2)]
    assert len(caught) == 1 and "ray cast" in str(caught[0].message)
    assert all(p.name == "rays" and coloured(p.render([0]), 0).any() for p in painters)


def test_a_renderer_that_was_asked_for_by_name_fails_instead(no_opengl, monkeypatch):
    with pytest.raises(InputError, match=r"'opengl' was asked for.*no such library"):
        Renderer(TABLE, renderer="opengl")
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    with pytest.raises(InputError, match="MUJOCO_GL is 'osmesa', which does not work here"):
        Renderer(TABLE)


def test_mujoco_gl_chooses_the_platform_or_none(monkeypatch):
    monkeypatch.setattr(gl_context, "_load", lambda name: [name])
    monkeypatch.setenv("MUJOCO_GL", " OSMesa")
    assert gl_context.context_class() == ["osmesa"]
    monkeypatch.setenv("MUJOCO_GL", "off")
    with warnings.catch_warnings(action="error"):
        assert Renderer(TABLE).name == "rays"
    monkeypatch.setenv("MUJOCO_GL", "vulkan")
    with pytest.raises(InputError, match="MUJOCO_GL is 'vulkan'"):
        Renderer(TABLE)


def test_the_next_platform_is_tried_when_one_fails(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(gl_context, "_candidates", lambda: ["egl", "osmesa"])
    monkeypatch.setattr(gl_context, "_load", {"egl": "no device", "osmesa": object}.get)
    assert gl_context.context_class() is object


def test_a_context_that_drew_another_model_draws_as_a_new_one_does(monkeypatch):
    usable("opengl")
    monkeypatch.setattr(context_pool, "_idle", idle := collections.deque())

    def pictures(source, quality):
        model = as_model(source)
        with Renderer(model, width=64, height=48, quality=quality) as renderer:
            qpos = model.qpos0 + 0.3
            return [renderer.render(qpos, mode=x) for x in ("rgb", "depth", "segmentation")]

    textured = "package://mjxroll/models/cartpole.xml"
    first = pictures(textured, "default")
    kept = list(idle)
    pictures(TABLE, "high")
    np.testing.assert_equal(pictures(textured, "default"), first)
    assert list(idle) == kept
    assert len(kept) == (gl_context.context_class().__module__ == "mujoco.egl")


def test_a_long_film_is_rendered_on_several_threads_with_the_same_frames(monkeypatch):
    usable("opengl")
    threads, real = set(), mr.Renderer.render

    def render(*arguments, **options):
        threads.add(threading.get_ident())
        return real(*arguments, **options)

    monkeypatch.setattr(mr.Renderer, "render", render)
    monkeypatch.setattr(renderer_pool, "usable_cores", lambda: 3)
    monkeypatch.setattr(renderer_pool, "_PICTURES_PER_THREAD", 4)
    model = mr.make("cartpole").model
    poses = np.linspace([-1, 0], [1, 3], 14)
    episodes = [mr.Episode.from_qpos(model, qpos, dt=0.04) for qpos in (poses, poses[:5] * -1)]
    film = mr.Film(episodes, width=64, renderer="opengl", caption=True)
    together = np.stack(list(film))
    assert len(threads - {threading.get_ident()}) > 1
    next(iter(film))  # a film that is left unfinished ends its threads
    assert not [x for x in threading.enumerate() if x.name.startswith("mjxroll-film")]
    monkeypatch.setattr(renderer_pool, "usable_cores", lambda: 1)
    np.testing.assert_array_equal(together, np.stack(list(film)))
    assert len(np.unique(together, axis=0)) == 14
