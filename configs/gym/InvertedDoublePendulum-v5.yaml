description: Keep two poles upright, one on the other, as Gymnasium's double cart-pole.
model: package://gymnasium/envs/mujoco/assets/inverted_double_pendulum.xml
dt: 0.05
episode_seconds: 50
scale_rewards_by_dt: false

observations:
  policy:
    cart: {term: joint_pos, joints: slider}
    angles: {term: sin_cos, x: {term: joint_pos, joints: hinge.*}}
    qvel: {term: clip, x: {term: data_field, field: qvel}, low: -10, high: 10}
    limit_force: {term: clip, x: {term: data_field, field: qfrc_constraint, stop: 1}, low: -10, high: 10}

rewards:
  healthy: {term: alive, weight: 10}
  distance:  # 0.01 x² + (z - 2)²
    term: sum_squares
    x: {term: scale, x: {term: pos_world, sites: tip}, by: [0.1, 0, 1], offset: [0, 0, -2]}
    weight: -1
  lower_speed: {term: joint_vel_cost, joints: hinge, weight: -1e-3}
  upper_speed: {term: joint_vel_cost, joints: hinge2, weight: -5e-3}

terminations:
  height: {term: inside, x: {term: pick, x: {term: pos_world, sites: tip}, index: 2}, high: 1}

events:
  qpos: {term: perturb, field: qpos, by: [-0.1, 0.1]}
  qvel: {term: perturb, field: qvel, by: [0, 0.1], distribution: gaussian}

train:
  ppo: {steps: 1_000_000, num_envs: 128, discount: 0.95, gae_lambda: 0.9, initial_std: 0.3}
