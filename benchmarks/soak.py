"""Steps a task for a long time with NaNs injected, from two threads that share one `Env`.

    python benchmarks/soak.py quadruped_rough --steps 20e6

Each thread rolls out its own batch with an untrained recurrent policy, adds to its own buffer and
samples from it. The run fails if a NaN reaches a trajectory, a sample or the policy's memory, if a
corrupted step is marked valid, if a thread's first rounds differ from the same rounds run alone, or
if the process's memory grows.
"""

import argparse
import json
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mjxroll as mr
from mjxroll import terms as T

THREADS = 2
STEPS_PER_ROUND = 50
ROUNDS_COMPARED = 3
MAX_GROWTH = 0.05
"""The fraction by which peak memory may grow, from a fifth of the run to its end."""


@mr.term
def spoil(s: mr.View, chance: float) -> mr.Patch:
    """With probability `chance`, sets one velocity to NaN, infinity or a huge value."""
    which, what, when = jax.random.split(s.key, 3)
    speed = jax.random.choice(what, jnp.array([jnp.nan, jnp.inf, 1e9]))
    qvel = s.qvel.at[jax.random.randint(which, (), 0, len(s.qvel))].set(speed)
    return mr.Patch(qvel=qvel).where(jax.random.bernoulli(when, chance))


def all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


class Soak:
    def __init__(self, task: str, backend: str, num_envs: int, chance: float) -> None:
        events = {"events.spoil": T.every_step(spoil(chance))}
        self.env, self.num_envs = mr.make(task, backend, overrides=events), num_envs
        small = {"network": "gru", "hidden": (16,), "memory_size": 16}
        self._actor = mr.Policy.create(self.env, jax.random.key(0), **small)
        self._actor, self._chance = self._actor.replace(deterministic=False), chance
        self._round = jax.jit(self._one_round, donate_argnums=1)

    def _policy(self, obs: Any, key: jax.Array, carry: jax.Array) -> tuple[Any, ...]:
        key, when = jax.random.split(key)
        corrupted = jax.random.bernoulli(when, self._chance, (self.num_envs,))
        action, _, carry = self._actor(obs, key, carry)
        return jnp.where(corrupted[:, None], jnp.nan, action), {"corrupted": corrupted}, carry

    def _rollout(self, state: mr.State, carry: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        memory = {"carry": carry, "initial_carry": self._actor.initial_carry}
        return mr.rollout(self.env, state, self._policy, key, STEPS_PER_ROUND, **memory)

    def _one_round(self, now: Any, buffer: mr.Buffer, key: jax.Array) -> tuple[Any, ...]:
        key, sample_key = jax.random.split(key)
        state, traj, carry = self._rollout(*now, key)
        buffer = buffer.add(traj)
        sample = buffer.sample(sample_key, 256, length=4)
        corrupted = traj.extras["corrupted"]
        facts = {
            "rounds_with_nans": ~all_finite((traj, sample, state.obs, carry)),
            "spoilt_actions_kept": (corrupted & traj.valid).sum()
            + sample.extras["corrupted"].sum(),
            "valid_steps": traj.valid.sum(),
            "episodes": traj.done.sum(),
        }
        return (state, carry), buffer, facts

    def run(self, seed: int, rounds: int) -> dict[str, Any]:
        key = jax.random.key(seed)
        state = self.env.reset(key, self.num_envs, stagger=True)
        now = state, jnp.tile(self._actor.initial_carry, (self.num_envs, 1))
        buffer = mr.Buffer.like(jax.eval_shape(self._rollout, *now, key)[1], 4 * STEPS_PER_ROUND)
        counts: dict[str, int] = {}
        poses, peaks = [], []
        for index in range(rounds):
            now, buffer, facts = self._round(now, buffer, jax.random.fold_in(key, index))
            state = now[0]
            counts = {name: counts.get(name, 0) + int(fact) for name, fact in facts.items()}
            peaks.append(peak_megabytes())
            if index < ROUNDS_COMPARED:
                poses.append(np.array(state.qpos))
        counts |= {f"diverged_by_{name}": int(x.sum()) for name, x in state.divergences.items()}
        counts["kept_by_buffer"] = buffer.total_added()
        return {"counts": counts, "poses": poses, "peaks": peaks}


def soak(task: str, backend: str, steps: float, num_envs: int, chance: float) -> dict[str, Any]:
    work = Soak(task, backend, num_envs, chance)
    rounds = max(int(np.ceil(steps / (THREADS * num_envs * STEPS_PER_ROUND))), ROUNDS_COMPARED)
    alone = [work.run(seed, ROUNDS_COMPARED) for seed in range(THREADS)]
    began = time.perf_counter()
    with ThreadPoolExecutor(THREADS) as pool:
        runs = list(pool.map(lambda seed: work.run(seed, rounds), range(THREADS)))
    peaks = runs[0]["peaks"]
    return {
        "task": task,
        "backend": work.env.backend,
        "steps": rounds * THREADS * num_envs * STEPS_PER_ROUND,
        "seconds": round(time.perf_counter() - began),
        **{name: sum(run["counts"][name] for run in runs) for name in runs[0]["counts"]},
        "threads_agree_with_runs_alone": all(
            np.array_equal(run["poses"], one["poses"], equal_nan=True)
            for run, one in zip(runs, alone, strict=True)
        ),
        "peak_megabytes_by_fifth": [round(peaks[(len(peaks) - 1) * i // 5]) for i in range(1, 6)],
    }


def faults(result: dict[str, Any]) -> list[str]:
    peaks = result["peak_megabytes_by_fifth"]
    checks = {
        "Nothing was injected": result["diverged_by_state"] and result["diverged_by_action"],
        "A NaN reached a trajectory, a sample or the memory": not result["rounds_with_nans"],
        "A corrupted step was marked valid": not result["spoilt_actions_kept"],
        "The buffer's count differs from the number of valid steps": result["kept_by_buffer"]
        == result["valid_steps"],
        "A thread's results differ from the same run alone": result[
            "threads_agree_with_runs_alone"
        ],
        "Memory grew": peaks[-1] <= peaks[0] * (1 + MAX_GROWTH),
    }
    return [fault for fault, passed in checks.items() if not passed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", nargs="?", default="quadruped_rough")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--steps", type=float, default=20e6)
    parser.add_argument("--num-envs", type=int, default=256, help="in each thread")
    parser.add_argument(
        "--chance", type=float, default=1e-4, help="probability of a bad state, and of a bad action"
    )
    options = parser.parse_args()
    result = soak(**vars(options))
    print(json.dumps(result))
    sys.exit("; ".join(faults(result)) or 0)


if __name__ == "__main__":
    main()
