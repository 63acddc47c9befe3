# Every later mjxroll must read this as it is. Do not edit it; add a folder for a new format.
---
version: 1
extends: common/base.yaml
description: >-
  Most of what format 1
  can say.
episode_seconds: 1.
scale_rewards_by_dt: no
settle_steps: 2
settle_until: {term: at_rest, speed: 1_000}
keep_as_dict: [critic]
group_size: 2
noise: 0
starts: ~

model:
  floor: true
  options: {timestep: 0.005, integrator: implicitfast, eulerdamp: false}
  parts:
    ball:
      model: |
        <mujoco><worldbody><body name="ball"><geom size="0.1"/></body></worldbody></mujoco>
      pos: [1, 0, 0.1]
      free: true
  joints:
    ".*": {damping: 0.25}
  add_actuators:
    ".*": {type: position, kp: 20}
  pose: {on: 0.5}

backend_options:
  mjx: {iterations: 4}

actions:
  arm: {term: position_action, scale: {"on": 0.25, "2": 0.5}}

commands:
  goal:
    term: resample
    seconds: [2, 4]
    x: {term: uniform, low: [1, 2], high: [1, 2]}

observations:
  policy:
    vel: {std: "1e-3"}
    unwanted: null
    goal: &goal {term: command, name: goal}
  critic:
    goal: *goal
    elbow: {term: history, length: 3e0, x: {term: joint_pos, joints: [2, on]}}

rewards:
  effort: {term: "format_1_terms:doubled", value: 1.5, times: 2}
  late: &late
    term: product
    factors:
      - {term: constant, value: 3}
      - term: inside
        x: *goal
        high: .inf
    weight: {term: stages, values: [1, 0], steps: [1e6]}
  half: {<<: *late, weight: 0.5}

total_reward: {term: delayed_reward, steps: 1}

terminations:
  far: {term: truncation, x: {term: height_outside, body: ball/ball, low: -.inf, high: 5}}

events:
  start: {pos: [0, 0], vel: null}
  mass: {term: at_startup, event: {term: randomize_mass, bodies: upper, set: [3, 3]}}

curricula:
  level: {term: level, up: {term: ended_by, name: time_out}, start: 0.5}

metrics:
  height: {term: episode_max, x: {term: height, bodies: upper}}

recorders:
  steps: {term: episode_progress}

overlays:
  ball: {term: draw_point, x: {term: pos_world, bodies: 'ball/.*'}}

train:
  ppo: {steps: 2e6, hidden: [64, 64]}
