"""For tests in which no episode ends, and which so need no reset compiled into the step."""

import jax
from toys import run


def without_resets(env):
    """`env`, with a step that resets nothing: an env that ends or diverges waits."""
    return env._for_one_episode()


def run_episode(env, state, steps, action=None):
    """Like `run`, on `without_resets(env)`. The last state is in NumPy too."""
    return jax.device_get(run(without_resets(env), state, steps, action))


def step_episode(env, state, action):
    """The NumPy state after one step of `without_resets(env)`."""
    return jax.device_get(without_resets(env).step(state, action))
