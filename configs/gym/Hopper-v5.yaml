extends: gym/Walker2d-v5
description: Hop forward without falling, as Gymnasium's one-legged robot.
model: package://gymnasium/envs/mujoco/assets/hopper.xml

terminations:
  height: {low: 0.7, high: .inf}
  angle: {limit: 0.2}
  state:
    term: any_of
    conditions:
      - {term: outside, x: {term: data_field, field: qpos, start: 2}, low: -100, high: 100}
      - {term: outside, x: {term: data_field, field: qvel}, low: -100, high: 100}

train:
  ppo:
    steps: 2_000_000
    num_envs: 64
    rollout_steps: 64
    epochs: 8
    minibatches: 8
    discount: 0.99  # with a longer horizon, many seeds settle for standing still
    entropy: 0.003
    initial_std: 1.0
