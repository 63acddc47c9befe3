"""Both pages in headless Chromium."""

import io
import os
import shutil
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from render_helpers import centre, coloured
from viewer_helpers import MARKUP, obey, puck_env

import mjxroll as mr

# In CI a missing browser fails the tests, so that the skip cannot hide it.
pytestmark = pytest.mark.skipif(
    not shutil.which("chromium") and "CI" not in os.environ, reason="needs chromium on PATH"
)
FLAGS = [
    "--disable-background-networking", "--disable-component-update", "--disable-quic",
    "--disable-sync", "--enable-unsafe-swiftshader", "--no-first-run",
]  # fmt: skip
COARSE = "?fixedDpr=0.25"  # fewer pixels, as software WebGL is slow


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "Install Debian's package chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser):
    """A tab that may load only the one page that it is sent to, and must raise no error."""
    page, urls, errors = browser.new_page(viewport={"width": 320, "height": 240}), [], []
    page.set_default_timeout(120_000)
    page.context.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.context.close()
    assert len([url for url in urls if not url.startswith(("blob:", "data:"))]) == 1, urls
    assert errors == []


def until(condition):
    for _ in range(2400):
        if result := condition():
            return result
        time.sleep(0.05)
    pytest.fail("It never happened.")


def test_a_slider_changes_the_robots_velocity_and_a_closed_tab_pauses_it(page):
    with mr.play(puck_env(), obey, port=0) as viewer:
        page.set_viewport_size({"width": 620, "height": 700})
        page.goto(viewer.url + COARSE)
        until(lambda: viewer.state.total_steps[0] > 0)
        assert (np.abs(viewer.state.qvel) <= 0.5).all()
        page.get_by_role("slider").first.press("End")
        until(lambda: (viewer.state.qvel[:, 0] > 0.9).all())

        # The panel's title, a command's folder, and the plot's legend.
        assert page.get_by_text(MARKUP, exact=True).count() >= 3
        assert page.locator("b, strong").count() == 0
        assert page.locator(".tabler-icon-share").count() == 0

        page.close()
        until(lambda: _stands_still(viewer))
        assert repr(viewer) == f"Viewer({viewer.url})"


def _stands_still(viewer):
    before = viewer.state
    time.sleep(0.2)
    return viewer.state is before


def test_a_replays_picture_changes_with_time_with_no_server(page, tmp_path):
    qpos = np.repeat([[-0.3, 0], [0.3, 0]], 10, axis=0)
    camera = mr.Camera(lookat=(0, 0, 0), distance=1.5, azimuth=90, elevation=-30)
    episode = mr.Episode.from_qpos(puck_env(), qpos, 0.5)
    (path,) = mr.save_video(tmp_path / "replay.html", episode, camera, quality="draft")
    page.context.set_offline(True)
    page.goto(path.as_uri() + COARSE)
    page.add_style_tag(content=".mantine-Notification-root { display: none }")

    def side_of_the_puck():
        red = coloured(np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB")), 0)
        return red.sum() > 100 and np.sign(centre(red)[0] - 160)

    bar = page.locator(".mantine-Slider-root")
    for fraction, side in ((0.8, 1), (0.2, -1)):  # a click on the bar also pauses
        bar.click(position={"x": fraction * bar.bounding_box()["width"], "y": 5})
        until(lambda: side_of_the_puck() == side)  # noqa: B023

    page.get_by_label("Show scene tree").click()
    page.get_by_text("world").first.wait_for()
    assert page.get_by_text("**y**").count() == page.locator("b, strong").count() == 0
