"""EnvPool and Gymnasium, stepped from Python with random actions."""

import os

import numpy as np
import serving


def _actions(steps: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (steps, *shape))


def _serve_vector(envs: object, actions: np.ndarray) -> None:
    envs.reset()

    def repeat() -> tuple[int, int]:
        ended = 0
        for action in np.random.permutation(actions):
            _, _, terminated, truncated, _ = envs.step(action)
            ended += int(np.sum(terminated | truncated))
        # Both libraries use the call after an episode's end to reset, so it is not a step.
        return actions.shape[0] * actions.shape[1] - ended, ended

    serving.serve({"peer": repeat})


def envpool(task: str, num_envs: int, steps: int) -> None:
    import envpool

    threads = len(os.sched_getaffinity(0))
    envs = envpool.make(task, env_type="gymnasium", num_envs=num_envs, num_threads=threads)
    _serve_vector(envs, _actions(steps, num_envs, *envs.action_space.shape))


def gymnasium(task: str, num_envs: int | None, steps: int) -> None:
    import gymnasium

    if num_envs is not None:
        envs = gymnasium.make_vec(task, num_envs, "sync")
        return _serve_vector(envs, _actions(steps, *envs.action_space.shape))
    env = gymnasium.make(task)
    actions = _actions(steps, *env.action_space.shape)
    serving.serve({"peer": serving.gym_loop(env, actions)})


if __name__ == "__main__":
    serving.main(envpool, gymnasium)
