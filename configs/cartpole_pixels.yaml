extends: cartpole
description: Swing the pole up and balance it, from pictures alone.

model:
  add_cameras:
    # It follows the cart, whose position shows in the floor and the rail's posts.
    cart: {body: cart, pos: [0, -2.8, 0], lookat: [0, 0, 0]}

# Each action lasts four of cartpole's steps, so that frames differ enough to show velocities.
dt: 0.08
rewards:
  balance: {weight: 4}  # so that the return is out of 500, as cartpole's is

observations:
  policy:
    cart: null
    pole: null
    vel: null
    frames: {term: history, length: 3, x: {term: camera, name: cart}}
  critic:
    cart: {term: joint_pos, joints: slide}
    pole: {term: sin_cos, x: {term: joint_pos, joints: hinge}}
    vel: {term: joint_vel}

train:
  ppo:
    steps: 600_000
    num_envs: 64
    rollout_steps: 16
    epochs: 2
    minibatches: 16
    discount: 0.95
    gae_lambda: 0.9
    learning_rate: 0.0007
    initial_std: 0.7
