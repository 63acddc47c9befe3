"""`Terrain`: a grid of patches with a column for each kind and a row for each level."""

import dataclasses
import inspect
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mjxroll.scene.terrain import own_heights
from mjxroll.scene.terrain.ground import TerrainLayout
from mjxroll.scene.terrain.kinds import BUILT_IN, Grid
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.settings import count, located, mapping, numbers, scalar, word

MAX_SIDE = 200.0
"""In metres. Positions are float32, which resolves 0.01 mm at 100 m from the origin."""
MAX_NODES = 2**24
MAX_HEIGHT = 100.0
MIN_CELL_SIZE = 0.02
"""In metres. MuJoCo keeps 50 contacts between a height field and a geom, one for each triangle."""

_SOURCES = ("type", "function", "heights")


class _Kind(NamedTuple):
    generate: own_heights.Generator
    ranges: dict[str, list[float]]
    share: float


@dataclasses.dataclass(frozen=True)
class Terrain:
    """Rough ground in levels of difficulty, as one height field that all envs share.

    Give it to a `Scene` as its `terrain`. Each episode starts at the centre of one square patch.
    The patches form a grid about the world's origin, with the levels along x and the kinds along y.

    Attributes:
        kinds: Name -> settings, or just a list of names. The built-in kinds are "flat", "rough",
            "slope", "slope_down", "stairs", "stairs_down", "waves", "obstacles" and
            "stepping_stones". A kind of another name takes one of those as its `type`, a
            `function`, or `heights`. `share` sets how many episodes start on a kind, relative to
            the others. Any other setting is a number, or `[easiest, hardest]`.
        levels: The number of levels. A single level is the hardest.
        patch_size: The side of a patch, in m.
        seed: The seed of the random kinds.
        cell_size: The distance between the height field's nodes, in m. A stair's riser is one cell
            deep. Smaller cells give more contacts, and so slower physics.
        border: The width of the flat ground around the patches, in m.
    """

    kinds: Mapping[str, Mapping[str, Any] | None] | Sequence[str] = (
        "flat", "rough", "slope", "slope_down", "stairs", "stairs_down",
    )  # fmt: skip
    levels: int = 5
    patch_size: float = 8.0
    seed: int = 0
    _: dataclasses.KW_ONLY
    cell_size: float = 0.05
    border: float = 4.0

    def _generate(self) -> tuple[TerrainLayout, np.ndarray]:
        """Returns the layout, and the `[y, x]` heights of the whole map."""
        with located("kinds"):
            given = _by_name(self.kinds)
        kinds = {}
        for name, settings in given.items():
            with located(f"kinds.{name}"):
                kinds[name] = _kind(name, settings)
        if not any(kind.share for kind in kinds.values()):
            raise InputError("kinds: every share is 0. Give some kind a positive one.")
        levels, seed = (
            count(name, self._value(int, name), least)
            for name, least in (("levels", 1), ("seed", 0))
        )
        size, cell, border = (self._value(float, x) for x in ("patch_size", "cell_size", "border"))
        cells, margin = _cell_counts(size, cell, border, max(levels, len(kinds)))
        shape = len(kinds) * cells + 2 * margin + 1, levels * cells + 2 * margin + 1
        if shape[0] * shape[1] > MAX_NODES:
            raise InputError(
                f"The height field would have {shape[0] * shape[1]:,} nodes, and the limit is "
                f"{MAX_NODES:,}. Give a larger cell_size, or fewer or smaller patches."
            )
        heights = np.zeros(shape)
        for column, (name, kind) in enumerate(kinds.items()):
            for level, difficulty in enumerate(np.linspace(1, 0, levels)[::-1]):
                # Seeded by name, so that adding a kind changes no other kind's ground.
                rng = np.random.default_rng([seed, zlib.crc32(name.encode()), level])
                y, x = margin + column * cells, margin + level * cells
                with located(f"kinds.{name}"):
                    heights[y : y + cells, x : x + cells] = _patch(
                        kind, Grid(size, cell, float(difficulty), rng)
                    )
        shares = tuple(kind.share for kind in kinds.values())
        return TerrainLayout(tuple(kinds), shares, levels, size, cell), heights

    def _value(self, kind: type, name: str) -> Any:
        with located(name):
            return scalar(kind, getattr(self, name))


def _by_name(kinds: Any) -> dict[str, Any]:
    if isinstance(kinds, str | list | tuple):
        names = [kinds] if isinstance(kinds, str) else kinds
        kinds = dict.fromkeys(scalar(str, name) for name in names)
    if not isinstance(kinds, Mapping) or not kinds:
        raise InputError(
            f"{kinds!r:.100} is not valid here. Give at least one kind, such as "
            "{flat: {}, stairs: {height: [0.02, 0.1]}}."
        )
    return {str(name): {} if settings is None else settings for name, settings in kinds.items()}


def _kind(name: str, given: Any) -> _Kind:
    settings = mapping(given)
    generate = _generator(name, {key: settings.pop(key) for key in _SOURCES if key in settings})
    _, *parameters = inspect.signature(generate).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters} | {"share": 1}
    ranges = {}
    for key, value in (defaults | settings).items():
        if key not in defaults:
            raise InputError(f"There is no setting {key!r}. {suggest(key, defaults)}")
        with located(key):
            ranges[key] = numbers(value, [1] if key == "share" else [1, 2])
            if min(ranges[key]) < 0:
                raise InputError(f"{value!r} is not valid here. Give 0 or more.")
    return _Kind(generate, ranges, ranges.pop("share")[0])


def _generator(name: str, sources: dict[str, Any]) -> own_heights.Generator:
    if len(sources) > 1:
        raise InputError(f"It has both {' and '.join(sources)}. Give one of them.")
    if not sources:
        if name not in BUILT_IN:
            raise InputError(
                f"There is no such kind. {suggest(name, BUILT_IN)} A kind with a name of your own "
                "needs a `type`, a `function` or `heights`."
            )
        return BUILT_IN[name]
    ((key, source),) = sources.items()
    with located(key):
        if key == "type":
            return BUILT_IN[word(source, BUILT_IN)]
        return (own_heights.from_function if key == "function" else own_heights.from_samples)(
            source
        )


def _cell_counts(size: float, cell: float, border: float, patches: int) -> tuple[int, int]:
    """Returns the cells along a patch and across the border, if the sizes are within limits."""
    if cell < MIN_CELL_SIZE:
        raise InputError(
            f"cell_size is {cell:g} m, and the limit is {MIN_CELL_SIZE:g} m, below which a foot "
            "covers more triangles than MuJoCo collides. Give at least that."
        )
    if border < 0:
        raise InputError(f"border is {border:g} m. Give 0 or more.")
    if (side := patches * size + 2 * border) > MAX_SIDE:
        raise InputError(
            f"The map would be {side:g} m long, and the limit is {MAX_SIDE:g} m, since positions "
            "are float32. Give fewer levels or kinds, or a smaller patch_size or border."
        )
    cells = round(size / cell)
    if cells < 2 or abs(cells * cell - size) > 1e-6:
        raise InputError(
            f"patch_size is {size:g} m. Give a multiple of cell_size that is at least "
            f"{2 * cell:g} m, such as {max(cells, 2) * cell:g}."
        )
    return cells, round(border / cell)


def _patch(kind: _Kind, grid: Grid) -> np.ndarray:
    settings = {
        name: ends[0] + grid.difficulty * (ends[-1] - ends[0]) for name, ends in kind.ranges.items()
    }
    heights = kind.generate(grid, **settings)
    if (highest := np.abs(heights).max()) > MAX_HEIGHT:
        raise InputError(
            f"Its heights reach {highest:g} m, and the limit is {MAX_HEIGHT:g} m. Give them in "
            "metres."
        )
    return heights
