description: Move the fingertip to a random target, as Gymnasium's two-link arm.
model: package://gymnasium/envs/mujoco/assets/reacher.xml
dt: 0.02
episode_seconds: 1
scale_rewards_by_dt: false

observations:
  policy:
    # The cosines come first, so these are the sines and cosines of π/2 minus each angle.
    angles:
      term: sin_cos
      x: {term: scale, x: {term: joint_pos, joints: joint.}, by: -1, offset: 1.5707963267948966}
    target: {term: joint_pos, joints: target_.}
    qvel: {term: joint_vel, joints: joint.}
    to_fingertip:
      term: pick
      x: {term: pos_in_frame, x: {term: pos_world, bodies: fingertip}, body: target}
      index: [0, 1]

rewards:
  distance:
    term: distance
    a: {term: pos_world, bodies: fingertip}
    b: {term: pos_world, bodies: target}
    weight: -1
  control: {term: action_cost, weight: -1}

events:
  arm: {term: reset_joints, joints: joint., pos: [-0.1, 0.1], vel: [-0.005, 0.005]}
  target:
    term: reset_in_ring
    joints: target_.
    pos: [-0.2, 0.2]
    distance: [0, 0.2]

train:
  ppo: {steps: 1_000_000, num_envs: 128, epochs: 8, discount: 0.95, initial_std: 0.2}
