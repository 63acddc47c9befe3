"""How the pickles in tests/kept/pickles_0_1 were made. Run it with that release installed.

A pickle names the module of each class in it, so these show that a moved class is still found.
"""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np

import mjxroll as mr

RUN = Path(__file__).parents[1] / "kept" / "run_format_1"


def experience():
    """An env, its state after a short rollout, and that rollout's trajectory."""
    env = mr.make(RUN / "puck.yaml")
    state = env.reset(jax.random.key(0), 2)
    return env, *mr.rollout(env, state, mr.random_policy(env), jax.random.key(1), 6)


class NumpyPickler(pickle.Pickler):
    """Writes JAX's arrays as NumPy's, so that the files depend on none of JAX's private names."""

    def reducer_override(self, value):
        if not isinstance(value, jax.Array):
            return NotImplemented
        return jax.numpy.asarray, (np.asarray(value),)


def main(folder):
    env, state, trajectory = experience()
    recording = mr.Recording(env, trajectory)
    objects = {
        "state": state,
        "trajectory": trajectory,
        "buffer": mr.Buffer.like(trajectory, 8, alpha=0.5).add(trajectory),
        "recording": recording,
        "episode": recording[0],
        "ppo_policy": mr.load_policy(RUN / "ppo"),
        "sac_policy": mr.load_policy(RUN / "sac"),
        "evaluation": mr.evaluate(env, mr.random_policy(env), jax.random.key(2), 2),
        "calibration": mr.Renderer(env, width=8, height=8).calibration(state, mr.Camera()),
        "error": mr.InputError("Give a number."),
    }
    folder.mkdir()
    for name, value in objects.items():
        with open(folder / f"{name}.pickle", "wb") as file:
            NumpyPickler(file, protocol=5).dump(value)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
