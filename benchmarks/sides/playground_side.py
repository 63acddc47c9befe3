"""MuJoCo Playground with its default, cached resets, and Brax's PPO on it."""

import functools
import sys
import time
from pathlib import Path
from typing import Any

import serving

EPISODE = 1000


def _load(task: str, menagerie: str | None = None) -> Any:
    from mujoco_playground import registry
    from mujoco_playground._src import mjx_env

    if menagerie is not None:  # or it would clone all of Menagerie
        mjx_env.MENAGERIE_PATH = Path(menagerie)
    return registry.load(task, config_overrides={"impl": "jax"})


def _wrapped(task: str, menagerie: str | None) -> Any:
    from mujoco_playground import wrapper

    return wrapper.wrap_for_brax_training(_load(task, menagerie), episode_length=EPISODE)


def rollouts(task: str, num_envs: int, steps: int, menagerie: str | None = None) -> None:
    import jax

    env, key = _wrapped(task, menagerie), jax.random.key(1)
    state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), num_envs))
    ages = jax.random.randint(key, (num_envs,), 0, EPISODE)
    state.info["steps"] = ages.astype(float)  # staggered, as ours are

    def one(state: Any, key: jax.Array) -> tuple[Any, Any]:
        action = jax.random.uniform(key, (num_envs, env.action_size), minval=-1, maxval=1)
        state = env.step(state, action)
        return state, (state.done, state.obs, state.reward)

    run = jax.jit(lambda state, key: jax.lax.scan(one, state, jax.random.split(key, steps)))
    # Weak types in the state would make the second call compile again.
    drop_weak_types = functools.partial(
        jax.tree.map, lambda x: x.astype(x.dtype) if x.weak_type else x
    )

    def repeat() -> tuple[int, int]:
        nonlocal state, key
        key, part = jax.random.split(key)
        state, (done, *_) = jax.block_until_ready(run(drop_weak_types(state), part))
        return num_envs * steps, int(done.sum())

    size = sum(leaf.nbytes for leaf in jax.tree.leaves(state)) // num_envs
    serving.serve({"peer": repeat}, state_bytes=size, on_cpu=jax.default_backend() == "cpu")


def first_step(task: str, num_envs: int, menagerie: str) -> None:
    import jax

    env = _wrapped(task, menagerie)
    state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), num_envs))
    jax.block_until_ready(jax.jit(env.step)(state, jax.numpy.zeros((num_envs, env.action_size))))
    serving.answer()


def ppo(task: str, updates: int, settings: dict[str, Any]) -> None:
    """Brax owns its loop, so each repeat is the time between two calls of `progress_fn`."""
    import jax
    from brax.training.agents.ppo import networks, train
    from mujoco_playground import wrapper

    steps, calls = updates * settings["num_envs"] * settings["rollout_steps"], 10_000
    began, warm_ups = time.perf_counter(), iter([False, True])

    def wait_for_the_next(*_: Any) -> None:
        nonlocal began
        is_ready = next(warm_ups, None)
        if is_ready is False:
            return
        serving.answer(**({} if is_ready else {"speed": steps / (time.perf_counter() - began)}))
        if not sys.stdin.readline():
            sys.exit()
        began = time.perf_counter()

    train.train(
        _load(task),
        num_timesteps=steps * calls,
        num_evals=calls + 1,
        run_evals=False,
        progress_fn=wait_for_the_next,
        wrap_env_fn=wrapper.wrap_for_brax_training,
        episode_length=EPISODE,
        num_envs=settings["num_envs"],
        unroll_length=settings["rollout_steps"],
        num_minibatches=settings["minibatches"],
        batch_size=settings["num_envs"] // settings["minibatches"],
        num_updates_per_batch=settings["epochs"],
        normalize_observations=True,
        max_grad_norm=1.0,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=settings["hidden"],
            value_hidden_layer_sizes=settings["critic_hidden"],
            activation=getattr(jax.nn, settings["activation"]),
        ),
    )


if __name__ == "__main__":
    serving.main(rollouts, first_step, ppo)
