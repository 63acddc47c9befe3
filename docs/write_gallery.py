"""Renders a start of each built-in task, or of those named: python docs/write_gallery.py [TASK]"""

import dataclasses
import sys
from pathlib import Path

import jax
from PIL import Image

import mjxroll as mr
from mjxroll.taskfile.config import built_in_tasks

SIZE = 240, 180
WALKER = {"azimuth": 135, "elevation": -15}
CAMERAS = {
    "cartpole_pixels": "cart",
    "gym/Ant-v5": mr.Camera(track="torso", distance=3.5, elevation=-35),
    "gym/Pusher-v5": mr.Camera(lookat=(0.3, -0.3, -0.2), distance=2, azimuth=-60, elevation=-40),
    "panda_pick": mr.Camera(lookat=(0.3, 0, 0.33), distance=1.4, azimuth=140, elevation=-20),
    "leap_reorient": "front",
    **dict.fromkeys(("quadruped", "go1"), mr.Camera(track="trunk", distance=1.2, **WALKER)),
    **dict.fromkeys(("quadruped_rough", "go1_rough"), mr.Camera(track="trunk", distance=2.2)),
    **dict.fromkeys(("g1", "g1_tracking"), mr.Camera(track="pelvis", distance=2.1, **WALKER)),
    "g1_rough": mr.Camera(track="pelvis", distance=3.2, elevation=-30),
}


def picture(name: str) -> Image.Image:
    env = mr.make(name, "native")
    if env.terrain is not None:  # the middle of a patch is flat, so show one of stairs
        scene = env.task.model
        step = 0.05 if name == "g1_rough" else 0.1
        terrain = mr.Terrain({"stairs": {"height": [step, step]}}, levels=1)
        env = env.replace(model=dataclasses.replace(scene, terrain=terrain))
    renderer = mr.Renderer(env, width=2 * SIZE[0], height=2 * SIZE[1], overlays=True)
    frame = renderer.render(env.reset(jax.random.key(1)), CAMERAS.get(name))
    return Image.fromarray(frame).reduce(2)


if __name__ == "__main__":
    folder = Path(__file__).parent / "gallery"
    folder.mkdir(exist_ok=True)
    for name in sys.argv[1:] or built_in_tasks():
        picture(name).save(folder / f"{name.removeprefix('gym/')}.jpg", quality=88)
