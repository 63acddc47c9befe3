"""The kinds of terrain. Each function returns the heights of one patch, in metres.

A function's keyword arguments are the kind's settings, and their defaults are those of the easiest
and the hardest level. Every built-in kind is at height 0, or close to it, along a patch's edge.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from mjxroll.support.errors import InputError


@dataclasses.dataclass(frozen=True)
class Grid:
    """The nodes of one patch, whose centre is at `x = y = 0`. Arrays are `[y, x]`."""

    size: float
    cell_size: float
    difficulty: float
    rng: np.random.Generator

    @property
    def axis(self) -> np.ndarray:
        """The coordinates along one side. The nodes on the far edge are the next patch's."""
        cells = round(self.size / self.cell_size)
        return (np.arange(cells) - cells / 2) * self.cell_size

    @property
    def xy(self) -> tuple[np.ndarray, ...]:
        return tuple(np.meshgrid(self.axis, self.axis))

    @property
    def radius(self) -> np.ndarray:
        """Half the side of the square about the centre that each node is on."""
        return np.abs(self.xy).max(axis=0)

    def inward(self, platform: float) -> np.ndarray:
        """Each node's distance from the patch's edge, which stops growing at the platform."""
        if platform >= self.size:
            raise InputError(
                f"platform is {platform:g} m, which covers the patch. Give less than patch_size, "
                f"{self.size:g} m."
            )
        return self.size / 2 - np.maximum(self.radius, platform / 2)

    def require_cells(self, cells: int, **lengths: float) -> None:
        """Raises unless each length spans enough cells to appear in the height field."""
        for name, length in lengths.items():
            if length < cells * self.cell_size - 1e-9:
                raise InputError(
                    f"{name} is {length:g} m, and the limit with this cell_size is "
                    f"{cells * self.cell_size:g} m. Give at least that, or a smaller cell_size."
                )

    def stretched(self, samples: np.ndarray) -> np.ndarray:
        """Interpolates `[y, x]` samples, whose corners are the patch's, at the nodes."""
        from scipy import ndimage  # slow to import

        x, y = (each / self.size + 0.5 for each in self.xy)
        at = y * (samples.shape[0] - 1), x * (samples.shape[1] - 1)
        return ndimage.map_coordinates(samples, at, order=1, mode="nearest")


def flat(grid: Grid) -> np.ndarray:
    return np.zeros_like(grid.radius)


def rough(grid: Grid, height: Any = (0.02, 0.1), width: Any = 0.25) -> np.ndarray:
    grid.require_cells(1, width=width)
    count = max(2, round(grid.size / width) + 1)
    return grid.stretched(grid.rng.uniform(-height / 2, height / 2, (count, count)))


def slope_down(grid: Grid, gradient: Any = (0.05, 0.4), platform: Any = 2.0) -> np.ndarray:
    return gradient * grid.inward(platform)


def slope(grid: Grid, gradient: Any = (0.05, 0.4), platform: Any = 2.0) -> np.ndarray:
    return -slope_down(grid, gradient, platform)


def stairs_down(
    grid: Grid, height: Any = (0.02, 0.1), depth: Any = 0.3, platform: Any = 2.0
) -> np.ndarray:
    grid.require_cells(2, depth=depth)
    steps = np.floor(grid.inward(platform) / depth + 1e-6)
    if not steps.any():
        raise InputError(
            f"depth is {depth:g} m, and the limit beside this platform is "
            f"{(grid.size - platform) / 2:g} m. Give less, or a larger patch_size."
        )
    return height * steps


def stairs(
    grid: Grid, height: Any = (0.02, 0.1), depth: Any = 0.3, platform: Any = 2.0
) -> np.ndarray:
    return -stairs_down(grid, height, depth, platform)


def waves(grid: Grid, height: Any = (0.04, 0.2), length: Any = 2.0) -> np.ndarray:
    grid.require_cells(4, length=length)
    halves = max(1, round(2 * grid.size / length))  # a whole number, so that the edges are level
    x, y = (np.sin(np.pi * halves * (each / grid.size + 0.5)) for each in grid.xy)
    return height / 2 * x * y


def obstacles(
    grid: Grid,
    height: Any = (0.02, 0.1),
    width: Any = 0.6,
    coverage: Any = 0.3,
    platform: Any = 1.0,
) -> np.ndarray:
    grid.require_cells(2, width=width)
    if coverage > 1:
        raise InputError(f"coverage is {coverage:g}, and the limit is 1. Give a fraction.")
    heights, count = flat(grid), round(coverage * (grid.size / width) ** 2)
    centres = grid.rng.uniform(-grid.size / 2, grid.size / 2, (count, 2))
    sides = grid.rng.uniform(0.5, 1.5, (count, 2)) * width
    tops = grid.rng.uniform(0.5, 1, count) * height
    for centre, side, top in zip(centres, sides, tops, strict=True):
        x, y = np.abs(grid.axis - centre[:, None]) <= side[:, None] / 2
        heights[np.ix_(y, x)] = top
    return np.where(_off_the_platform(grid, platform), heights, 0)


def stepping_stones(
    grid: Grid,
    width: Any = (0.8, 0.4),
    gap: Any = (0.1, 0.2),
    depth: Any = 0.3,
    platform: Any = 2.0,
) -> np.ndarray:
    grid.require_cells(2, width=width, gap=gap)
    (x, y), pitch = grid.xy, width + gap
    rows = np.floor((y + grid.size / 2) / pitch + 1e-6).astype(int)
    along = x + grid.rng.uniform(0, pitch, rows.max() + 1)[rows]
    across = y + grid.size / 2 - rows * pitch
    is_gap = (along % pitch > width) | (across > width + 1e-6)
    return np.where(is_gap & _off_the_platform(grid, platform), -depth, 0.0)


def _off_the_platform(grid: Grid, platform: float) -> np.ndarray:
    inward = grid.inward(platform)
    return (grid.radius > platform / 2 + 1e-6) & (inward > 1e-6)


BUILT_IN: dict[str, Callable[..., np.ndarray]] = {
    kind.__name__: kind
    for kind in (
        flat, rough, slope, slope_down, stairs, stairs_down, waves, obstacles, stepping_stones,
    )
}  # fmt: skip
