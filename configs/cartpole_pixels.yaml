extends: cartpole
description: Swing the pole up and balance it, from pictures alone.

observations:
  # Several frames show velocities.
  policy:
    cart: null
    pole: null
    vel: null
    frames: {term: history, length: 3, x: {term: camera, name: front}}
  critic:
    cart: {term: joint_pos, joints: slide}
    pole: {term: sin_cos, x: {term: joint_pos, joints: hinge}}
    vel: {term: joint_vel}

train:
  ppo:
    steps: 1_000_000
    num_envs: 64
    rollout_steps: 32
    epochs: 2
    minibatches: 16
