"""The images that a policy sees: in a dataset when it is trained, and live when it is run."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from mjxroll.data.host_policy import RenderImages
from mjxroll.env.env import Env
from mjxroll.env.state import State
from mjxroll.render import cameras
from mjxroll.render.cameras import CameraLike
from mjxroll.render.posed_model import Pose
from mjxroll.render.renderer import Renderer
from mjxroll.render.video.folders import safe_name


def named_cameras(
    model: mujoco.MjModel, camera: CameraLike | Sequence[CameraLike]
) -> dict[str, CameraLike]:
    """Returns name -> camera. None means all of the model's cameras, or "auto" if it has none."""
    wanted = cameras.as_list((list(range(model.ncam)) or None) if camera is None else camera)
    names = cameras.unique_names(map(safe_name, cameras.labels(model, wanted)))
    return dict(zip(names, wanted, strict=True))


@dataclasses.dataclass(frozen=True)
class LiveCameras:
    """The cameras of a host policy. The attributes are the arguments of `host_policy`."""

    camera: CameraLike | Sequence[CameraLike] = None
    width: int = 320
    height: int = 240
    quality: str = "default"
    renderer: str = "auto"
    overlays: bool = False

    @contextlib.contextmanager
    def __call__(self, env: Env) -> Iterator[RenderImages]:
        """Opens a `Renderer` on this thread, and yields a function that renders a `State`."""
        wanted = named_cameras(env.model, self.camera)
        with Renderer(
            env,
            width=self.width,
            height=self.height,
            quality=self.quality,
            renderer=self.renderer,
            overlays=self.overlays,
        ) as renderer:
            fitted = {name: renderer.fit(camera) for name, camera in wanted.items()}
            yield lambda state: _render(renderer, fitted, state)


def _render(renderer: Renderer, fitted: dict, state: State) -> dict[str, np.ndarray]:
    """Envs that are waiting for a reset ignore their actions, so their images are left black."""
    active = ~np.asarray(state.waiting)
    if active.all():
        return {name: renderer.render(state, camera) for name, camera in fitted.items()}
    shape = (*active.shape, renderer.height, renderer.width, 3)
    scene = {name: np.asarray(value)[active] for name, value in state.scene.items()}
    poses = Pose(np.asarray(state.qpos)[active], scene)
    images = {name: np.zeros(shape, np.uint8) for name in fitted}
    for name, camera in fitted.items():
        images[name][active] = renderer.render(poses, camera)
    return images
