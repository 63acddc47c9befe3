"""The formats that need no encoder: PNG frames, arrays and JSON."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from mjxroll.data.recording.episode import Episode
from mjxroll.render.video.film import Film
from mjxroll.support.printing import as_json


def write_pngs(folder: Path, frames: Iterable[np.ndarray]) -> None:
    """`000000.png`, `000001.png` and so on."""
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{index:06d}.png", compress_level=3)


def holds_only_frames(folder: Path) -> bool:
    """Whether `write_pngs` could have made all of `folder`."""
    return all(re.fullmatch(r"\d{6,}\.png", file.name) for file in folder.iterdir())


def write_arrays(path: Path, frames: Iterable[np.ndarray], film: Film) -> None:
    """An `.npz` of the frames, under the mode's name, with `time` and `fps`."""
    header = {"descr": np.dtype(film.dtype).str, "fortran_order": False}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(f"{film.describe()['mode']}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(
                member, header | {"shape": (len(film), *film.shape)}
            )
            for frame in frames:
                member.write(frame.tobytes())
        for name, array in (("time", film.times), ("fps", np.asarray(film.fps))):
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array)


def write_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """JSON Lines."""
    with path.open("w", encoding="utf-8") as out:
        out.writelines(as_json(row) + "\n" for row in rows)


def rows(episode: Episode) -> Iterator[dict[str, Any]]:
    """A row for each pose, with the action taken from it and its reward; the last has none."""
    poses = {"qpos": episode.qpos, "scene": episode.scene, "obs": episode.obs}
    names = ("action", "reward", "reward_terms", "metrics", "extras")
    steps = {name: getattr(episode, name) for name in names}
    for step in range(episode.length + 1):
        last = step == episode.length
        yield {
            "env": episode.env,
            "episode": episode.index,
            "step": step - episode.settle_steps,
            "time": round((step - episode.settle_steps) * episode.dt, 9),
            **_row(poses, step),
            **(dict.fromkeys(names) if last else _row(steps, step)),
            "terminated": episode.terminated and step == episode.length - 1,
            "truncated": episode.truncated and step == episode.length - 1,
        }


def _row(fields: dict[str, Any], step: int) -> dict[str, Any]:
    return {name: jax.tree.map(lambda x: x[step].tolist(), tree) for name, tree in fields.items()}
