description: Keep the pole upright, as Gymnasium's cart-pole.
model: package://gymnasium/envs/mujoco/assets/inverted_pendulum.xml
dt: 0.04
episode_seconds: 40
scale_rewards_by_dt: false

rewards:
  healthy: {term: alive}

terminations:
  angle: {term: joint_outside, joints: hinge, limit: 0.2}

events:
  qpos: {term: perturb, field: qpos, by: [-0.01, 0.01]}
  qvel: {term: perturb, field: qvel, by: [-0.01, 0.01]}
