"""An episode as one HTML page, which holds viser's player, the meshes and every pose."""

from collections.abc import Callable, Iterable, Sequence

from mjxroll.data.recording.episode import Episode
from mjxroll.render import cameras, framing
from mjxroll.render.browser.server import check_installed, serving
from mjxroll.render.cameras import Camera, CameraLike
from mjxroll.render.posed_model import PosedModel
from mjxroll.render.quality import QUALITIES
from mjxroll.render.renderer import pose_at, sample_poses
from mjxroll.render.video.film import Film, step_at
from mjxroll.support.errors import InputError


class Replay:
    """A 3D replay whose options have been checked. They are those of `Film` that apply to it."""

    def __init__(
        self,
        episodes: Sequence[Episode],
        camera: CameraLike | Sequence[CameraLike] = None,
        *,
        fps: float | None = None,
        speed: float = 1.0,
        quality: str = "default",
        overlays: bool = True,
    ) -> None:
        check_installed()
        views = cameras.as_list(camera)
        if len(episodes) > 1 or len(views) > 1:
            many = f"{len(episodes)} episodes" if len(episodes) > 1 else f"{len(views)} cameras"
            raise InputError(
                f"A 3D replay shows one episode from one camera, and this is {many}. Choose one, "
                "or the layout 'separate' for a page each."
            )
        self._episode, self._overlays = episodes[0], overlays
        self._film = Film(episodes, fps=fps, speed=speed, quality=quality)  # for its timing
        self._quality = QUALITIES[quality]
        # A model's own camera cannot follow a robot here, so it is not the default.
        chosen = Camera() if views[0] is None else views[0]
        self._camera = cameras.resolve(self._episode.model, chosen)

    def __len__(self) -> int:
        return len(self._film)

    def html(self, count: Callable[[Iterable], Iterable] = iter) -> str:
        """Returns the page. `count` wraps the iterable of frames, to show progress."""
        from mjxroll.render.browser.stage import Stage

        episode, camera, posed = self._episode, self._camera, PosedModel(self._episode.model)
        if isinstance(camera, Camera):
            camera = framing.fit(posed, camera, sample_poses(posed.model, [episode]), 4 / 3)
        # viser records only through a server. This one has a loopback port until the page is made.
        with serving() as server:
            stage = Stage(server, posed, self._quality)
            posed.pose(*pose_at(episode, 0))
            stage.look_through(camera)
            recorder = server.get_scene_serializer()
            for time in count(self._film.times):
                posed.pose(*pose_at(episode, step_at(episode, time)))
                stage.draw(overlays=self._overlays)
                recorder.insert_sleep(1 / self._film.fps)
            return recorder.as_html()
