"""`RendererPool`: renders a film's pictures in order, several at a time.

Software OpenGL transforms a scene's vertices on one thread, and that is most of a robot's picture.
"""

import collections
import concurrent.futures
import contextlib
import queue
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mjxroll.data.recording.episode import Episode
from mjxroll.physics import usable_cores
from mjxroll.render.cameras import CameraLike
from mjxroll.render.opengl import gl_context
from mjxroll.render.renderer import Mode, Renderer, pose_at

Shot = tuple[Episode, CameraLike]

# Each thread needs its own copy of the model and its assets, which a short film would not repay.
_MAX_THREADS, _PICTURES_PER_THREAD = 4, 60


class RendererPool(contextlib.ExitStack):
    """A context with a set of renderers for each thread, one for each model among the `shots`.

    Attributes:
        renderer_name: "opengl" or "rays".
    """

    def __init__(
        self, shots: Sequence[Shot], mode: Mode, options: Mapping[str, Any], pictures: int
    ) -> None:
        super().__init__()
        self._shots, self._mode, self._options, self._pictures = shots, mode, options, pictures

    def __enter__(self) -> "RendererPool":
        with contextlib.ExitStack() as stack:
            first = self._open(stack)
            self._cameras = self._fitted_cameras(first)
            self.renderer_name = next(iter(first.values())).name
            self._threads = 1
            if self.renderer_name == "opengl" and gl_context.works_on_any_thread():
                limits = usable_cores(), _MAX_THREADS, self._pictures // _PICTURES_PER_THREAD
                self._threads = max(1, min(limits))
            self._idle: queue.SimpleQueue[dict[int, Renderer]] = queue.SimpleQueue()
            for renderers in (first, *(self._open(stack) for _ in range(1, self._threads))):
                self._idle.put(renderers)
            self.push(stack.pop_all())
        return self

    def render(self, wanted: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
        """Yields the picture for each pair of a shot's index and a step."""
        if self._threads == 1:
            yield from map(self._render, wanted)
            return
        firsts = self._first_pictures()
        workers = concurrent.futures.ThreadPoolExecutor(self._threads, "mjxroll-film")
        self.callback(workers.shutdown, cancel_futures=True)  # before the renderers close
        ahead: collections.deque[concurrent.futures.Future[np.ndarray]] = collections.deque()
        for picture in wanted:
            ahead.append(
                workers.submit(lambda x: firsts[x] if x in firsts else self._render(x), picture)
            )
            if len(ahead) > self._threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _first_pictures(self) -> dict[tuple[int, int], np.ndarray]:
        """Renders each model's first picture with all of its renderers, which take turns.

        A context rounds its first picture differently, so which that is must not be left to chance.
        """
        shots = reversed(list(enumerate(self._shots)))
        firsts = {id(episode.model): (index, 0) for index, (episode, _) in shots}.values()
        return {picture: self._render(picture) for picture in firsts for _ in range(self._threads)}

    def _open(self, stack: contextlib.ExitStack) -> dict[int, Renderer]:
        models = {id(episode.model): episode.model for episode, _ in self._shots}
        return {key: stack.enter_context(Renderer(x, **self._options)) for key, x in models.items()}

    def _fitted_cameras(self, renderers: Mapping[int, Renderer]) -> list[CameraLike]:
        """Each shot's camera, framed on all episodes of its model so that tiles can be compared."""
        episodes = list({id(episode): episode for episode, _ in self._shots}.values())
        fitted: dict[tuple[int, int], CameraLike] = {}
        for episode, camera in self._shots:
            if (key := (id(episode.model), id(camera))) not in fitted:
                peers = [other for other in episodes if other.model is episode.model]
                fitted[key] = renderers[key[0]].fit(camera, peers)
        return [fitted[id(episode.model), id(camera)] for episode, camera in self._shots]

    def _render(self, picture: tuple[int, int]) -> np.ndarray:
        (shot, step), renderers = picture, self._idle.get()
        episode = self._shots[shot][0]
        try:
            renderer = renderers[id(episode.model)]
            return renderer.render(pose_at(episode, step), self._cameras[shot], mode=self._mode)
        finally:
            self._idle.put(renderers)
