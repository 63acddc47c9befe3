"""`benchmarks/soak.py`, cut short."""

import gc
import runpy
from pathlib import Path

import jax
from toys import KEY, idle

import mjxroll as mr

SOAK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "soak.py"))


def test_two_threads_keep_injected_nans_out_of_their_buffers():
    result = SOAK["soak"]("cartpole", "native", steps=8000, num_envs=16, chance=0.02)
    # A process's peak memory is the other tests' here; the next test looks for what would leak.
    assert SOAK["faults"]({**result, "peak_megabytes_by_fifth": [1]}) == []
    assert 7000 < result["valid_steps"] < 7900


def test_stepping_and_diverging_leave_nothing_behind():
    env = mr.make("cartpole")
    state = env.reset(KEY, 4)
    action = idle(env, state).copy()
    action[1] = float("nan")

    def live_after(steps):
        nonlocal state
        for _ in range(steps):
            state = jax.block_until_ready(env.step(state, action))
        gc.collect()
        return len(jax.live_arrays()), len(gc.get_objects())

    (arrays, objects), (later_arrays, later_objects) = live_after(20), live_after(500)
    assert state.divergences["action"].tolist() == [0, 520, 0, 0]
    assert later_arrays <= arrays and later_objects < objects + 100
