"""Evaluates a policy during a run, for early stopping, and at its end, with a video."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from mjxroll.data.evaluate import Evaluator, time_outs
from mjxroll.data.recording.recording import Recording
from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.learn.policy import Policy
from mjxroll.render.video.save import save_video
from mjxroll.training.logs import Row
from mjxroll.trajectory import Trajectory

SECONDS_WITH_NO_LIMIT = 20.0

_CHECKS_WHEN_NEAR, _CHECKS_WHEN_FAR = 50, 10
"""The number of evaluations per budget when the return is near the target, and when it is far."""
_NEAR, _RECENT_UPDATES = 0.2, 4
_VIDEO_SIZE, _VIDEO_FPS = (480, 360), 25


def evaluator(
    env: Env, episodes: int | None, video_seconds: float = 0, **options: Any
) -> Evaluator:
    """Returns an evaluation of a run's policy. A task with no time limit is given one.

    It also keeps the poses for a video of its first episode, unless that limit would cut it short.
    """
    if env.max_steps is None and not time_outs(env):
        options["episode_seconds"] = SECONDS_WITH_NO_LIMIT
    is_filmed = 0 < video_seconds <= options.get("episode_seconds", math.inf)
    filmed_steps = _video_steps(env, video_seconds) if is_filmed else 0
    return Evaluator(env, episodes, filmed_steps=filmed_steps, **options)


def check_is_due(env: Env, rows: Sequence[Row], target: float, total_updates: int) -> bool:
    """Returns whether to evaluate now. It does so more often once the return nears the target."""
    checked = next((row["update"] for row in reversed(rows) if "eval/return_mean" in row), 0)
    is_near = _expected_return(env, rows[-_RECENT_UPDATES:]) >= target - _NEAR * abs(target)
    checks = _CHECKS_WHEN_NEAR if is_near else _CHECKS_WHEN_FAR
    return rows[-1]["update"] - checked >= total_updates / checks


def _expected_return(env: Env, rows: Sequence[Row]) -> float:
    """Estimates the return as reward per step times episode length, which lags less."""
    steps = sum(row["valid_steps"] for row in rows)
    reward = sum(row["valid_steps"] * (row["reward_mean"] or 0) for row in rows)
    fewest = steps / (env.max_steps or SECONDS_WITH_NO_LIMIT / env.dt)
    return reward / max(sum(row["episodes"] for row in rows), fewest) if steps else -math.inf


def new_episode(
    env: Env, policy: Policy, key: jax.Array, seconds: float, total_steps: int
) -> Trajectory:
    """Runs an episode for a video, when no evaluation has kept one.

    `total_steps` is the step count that schedules see.
    """
    reset_key, key = jax.random.split(key)
    env = env if env.devices is None else env._replaced(devices=None)
    state = env.reset(reset_key, env.task.group_size, total_steps=total_steps)
    return rollout(env, state, policy, key, _video_steps(env, seconds))[1]


def film(path: Path, env: Env, traj: Trajectory, progress: bool) -> None:
    """Renders the first episode. It is not the best of several, so it is a fair sample."""
    save_video(
        path,
        Recording(env, traj).episode(0),
        width=_VIDEO_SIZE[0],
        height=_VIDEO_SIZE[1],
        fps=min(_VIDEO_FPS, 1 / env.dt),
        overwrite=True,
        sidecar=False,
        progress=progress,
    )


def _video_steps(env: Env, seconds: float) -> int:
    steps = max(1, round(seconds / env.dt))
    return min(steps, env.max_steps or steps) + env.task.settle_steps
