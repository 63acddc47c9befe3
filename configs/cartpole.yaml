description: Swing the pole up and balance it.
model: package://mjxroll/models/cartpole.xml
dt: 0.02
episode_seconds: 10
scale_rewards_by_dt: false

observations:
  policy:
    cart: {term: joint_pos, joints: slide}
    pole: {term: sin_cos, x: {term: joint_pos, joints: hinge}}
    vel: {term: joint_vel}

rewards:
  # From 0 to 1: the pole is up and slow, the cart is near the middle, and the force is small.
  balance:
    term: product
    factors:
      - {term: hinge_near, joints: hinge}
      - {term: tolerance, x: {term: joint_vel, joints: hinge}, margin: 5, floor: 0.5}
      - {term: tolerance, x: {term: joint_pos, joints: slide}, margin: 2, floor: 0.5}
      - {term: tolerance, x: {term: clip, x: {term: last_action}, low: -1, high: 1}, margin: 1, floor: 0.8}

events:
  start: {term: reset_joints, pos: [-0.05, 0.05], vel: [-0.05, 0.05]}

train:
  ppo: {steps: 2_000_000, num_envs: 128, rollout_steps: 64, entropy: 0.003, initial_std: 1}
