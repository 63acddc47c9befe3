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
