"""Compares the speed of `Buffer` with Flashbax's trajectory buffer, and measures its memory.

    python benchmarks/buffer.py

Flashbax is not a dependency. Unless it is installed, the script runs itself in a temporary virtual
environment, which adds Flashbax to this one's packages, so both buffers run on the same JAX.

Both buffers are full, get the same steps (61 floats each), add in place and are called from Python
through `jit`. Flashbax keeps each observation once and does no masking; its windows have one more
step, which provides `next_obs`. The calls are interleaved, and the figures are medians.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import site
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data.buffer.buffer import Buffer
from mjxroll.support.memory import nbytes
from mjxroll.trajectory import Trajectory

FLASHBAX = "flashbax==0.1.3"
ENVS, OBS, ACTION = 256, 48, 12
STEPS, BATCH, LENGTH = 32, 256, 16
EPISODE, SETTLE = 100, 5
PIECES = 105  # of STEPS each: a whole number of episodes, so the stream can loop

Call = Callable[[], Any]


def piece(start: int, steps: int) -> Trajectory:
    """Returns synthetic steps of staggered envs, with a few invalid steps after each reset."""
    phase = np.random.default_rng(0).integers(EPISODE + SETTLE, size=(ENVS, 1))
    clock = (phase + start + np.arange(steps)) % (EPISODE + SETTLE) - SETTLE
    obs = (clock[..., None] + np.linspace(0, 0.5, OBS)).astype(np.float32)
    after = (clock[..., None] + 1 + np.linspace(0, 0.5, OBS)).astype(np.float32)
    return Trajectory.from_arrays(
        obs,
        obs[..., :ACTION],
        obs[..., 0],
        after,
        truncated=clock == EPISODE - 1,
        valid=clock >= 0,
        first=clock == 0,
    )


def plain(traj: Trajectory) -> dict[str, jax.Array]:
    """Returns the fields that a Flashbax user would store."""
    names = ("obs", "action", "reward", "terminated", "truncated")
    return {name: getattr(traj, name) for name in names}


class TimedBuffer:
    """A full buffer, with calls to time that use new data and a new key each time."""

    def __init__(self, state: Any, add: Callable[..., Any], pieces: list[Any], fill: int) -> None:
        self.state = state
        self.keys = list(jax.random.split(jax.random.key(0), 1024))
        self._add, self._pieces, self._added, self._sampled = add, pieces, 0, 0
        for _ in range(fill):
            jax.block_until_ready(self.add())

    def add(self) -> Any:
        self.state = self._add(self.state, self._pieces[self._added % len(self._pieces)])
        self._added += 1
        return self.state

    def sampling(self, sample: Callable[[Any, jax.Array], Any]) -> Call:
        def call() -> Any:
            self._sampled += 1
            return sample(self.state, self.keys[self._sampled % len(self.keys)])

        return call

    def updating(self, update: Callable[[Any, jax.Array], Any]) -> Call:
        update_once = self.sampling(update)

        def call() -> Any:
            self.state = update_once()
            return self.state

        return call


def reprioritize(buffer: Buffer, key: jax.Array) -> Buffer:
    batch, _, index = buffer.sample_prioritized(key, BATCH)
    return buffer.update_priorities(index, batch.reward[:, 0])


def calls_at(slots: int, pieces: list[Trajectory], flashbax: Any) -> dict[tuple[str, str], Call]:
    """Returns the call for each (operation, library), on buffers of about `slots` slots."""
    capacity = slots // ENVS
    fill = int(1.1 * capacity / STEPS) + 1

    def peer(length: int) -> Any:
        return flashbax.make_trajectory_buffer(
            add_batch_size=ENVS,
            sample_batch_size=BATCH,
            sample_sequence_length=length + 1,
            period=1,
            min_length_time_axis=length + 1,
            max_length_time_axis=capacity,
        )

    def sample(length: int, full: bool = False) -> Any:
        return jax.jit(lambda buffer, key: buffer.sample(key, BATCH, length, full_windows=full))

    add = jax.jit(Buffer.add, donate_argnums=0)
    ours = TimedBuffer(Buffer.like(pieces[0], capacity), add, pieces, fill)
    prioritized = TimedBuffer(Buffer.like(pieces[0], capacity, alpha=0.6), add, pieces, fill)
    theirs = TimedBuffer(
        peer(LENGTH).init(jax.tree.map(lambda leaf: leaf[0, 0], plain(pieces[0]))),
        jax.jit(peer(LENGTH).add, donate_argnums=0),
        [plain(traj) for traj in pieces],
        fill,
    )
    adds, windows = f"add {STEPS} steps", f"sample {BATCH} windows of {LENGTH}"
    singles = f"sample {BATCH} transitions"
    return {
        (adds, "mjxroll"): ours.add,
        (adds, "flashbax"): theirs.add,
        (windows, "mjxroll"): ours.sampling(sample(LENGTH)),
        (windows, "flashbax"): theirs.sampling(jax.jit(peer(LENGTH).sample)),
        (singles, "mjxroll"): ours.sampling(sample(1)),
        (singles, "flashbax"): theirs.sampling(jax.jit(peer(1).sample)),
        (f"{windows}, full only", "mjxroll"): ours.sampling(sample(LENGTH, full=True)),
        (f"{adds}, prioritised", "mjxroll"): prioritized.add,
        (f"sample and update {BATCH} priorities", "mjxroll"): prioritized.updating(
            jax.jit(reprioritize, donate_argnums=0)
        ),
    }


def medians(calls: dict[Any, Call], rounds: int, clock: Callable[[], float]) -> dict[Any, float]:
    """Returns milliseconds per call. Every round times every call, so drift affects all equally."""
    times: dict[Any, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            jax.block_until_ready(call())  # compiles, and warms the caches after the other calls
            for _ in range(10):
                start = clock()
                jax.block_until_ready(call())
                times[name].append(1e3 * (clock() - start))
    return {name: statistics.median(taken) for name, taken in times.items()}


def observation_fraction(pieces: list[Trajectory]) -> float:
    """Returns observation bytes per transition, as a fraction of `obs` plus `next_obs`."""
    buffer = Buffer.like(pieces[0], capacity=2000)
    add = jax.jit(Buffer.add, donate_argnums=0)
    for traj in pieces:
        buffer = add(buffer, traj)
    both = 2 * OBS * jnp.dtype(jnp.float32).itemsize
    return nbytes(buffer._ring.obs) / int(buffer.size) / both


def run_with_flashbax() -> int:
    """Runs this command again in a temporary environment that has Flashbax too."""
    with tempfile.TemporaryDirectory(prefix="mjxroll-flashbax-") as folder:
        print(f"Installing {FLASHBAX} in {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
        Path(paths["purelib"], "outer.pth").write_text(
            "".join(f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        )
        python = str(Path(paths["scripts"], "python"))
        install = [python, "-m", "pip", "install", "-q", FLASHBAX, f"jax=={jax.__version__}"]
        if subprocess.run(install, stdout=sys.stderr).returncode:
            sys.exit(f"Could not install {FLASHBAX}. Install it beside mjxroll, then run again.")
        return subprocess.run([python, __file__, *sys.argv[1:]]).returncode


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--slots", type=float, nargs="+", default=[1e5, 1e6, 1e7], help="the defaults need 9 GB"
    )
    parser.add_argument("--rounds", type=int, default=30, help="each has 10 timed calls")
    parser.add_argument(
        "--cpu-time", action="store_true", help="use CPU time, which is steadier on a busy machine"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args = parser.parse_args()
    if importlib.util.find_spec("flashbax") is None:
        sys.exit(run_with_flashbax())
    flashbax = importlib.import_module("flashbax")

    pieces = [piece(STEPS * number, STEPS) for number in range(PIECES)]
    sizes = [int(slots) for slots in args.slots]
    calls = {
        (*name, slots): call
        for slots in sizes
        for name, call in calls_at(slots, pieces, flashbax).items()
    }
    ms = medians(calls, args.rounds, time.process_time if args.cpu_time else time.perf_counter)
    rows = [
        {
            "work": work,
            "slots": slots,
            "mjxroll_ms": ms[work, "mjxroll", slots],
            "growth": ms[work, "mjxroll", slots] / ms[work, "mjxroll", min(sizes)],
            "flashbax_ms": ms.get((work, "flashbax", slots)),
        }
        for work in dict.fromkeys(work for work, _, _ in ms)
        for slots in sizes
    ]
    fraction = observation_fraction(pieces)
    setup = {name: importlib.metadata.version(name) for name in ("jax", "flashbax")}
    setup |= {"device": jax.devices()[0].device_kind, "clock": "cpu" if args.cpu_time else "wall"}
    if args.json:
        print(json.dumps({**setup, "times": rows, "observation_bytes_ratio": fraction}))
        return
    print(", ".join(f"{name} {value}" for name, value in setup.items()), end="\n\n")
    print(f"| Work | Slots | mjxroll, ms | Over {min(sizes):,} slots | Flashbax, ms | Ratio |")
    print("|---" * 6 + "|")
    for row in rows:
        ours, theirs = row["mjxroll_ms"], row["flashbax_ms"]
        peer = " | " if theirs is None else f"{theirs:.3f} | {ours / theirs:.2f}"
        print(f"| {row['work']} | {row['slots']:,} | {ours:.3f} | {row['growth']:.2f} | {peer} |")
    print(
        f"\nObservation bytes per valid transition, on episodes of {EPISODE} steps: "
        f"{fraction:.3f} of storing obs and next_obs."
    )


if __name__ == "__main__":
    main()
