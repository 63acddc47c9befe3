description: Run forward, as Gymnasium's planar cheetah.
model: package://gymnasium/envs/mujoco/assets/half_cheetah.xml
dt: 0.05
episode_seconds: 50
scale_rewards_by_dt: false

observations:
  policy:
    qpos: {term: data_field, field: qpos, start: 1}
    qvel: {term: data_field, field: qvel}

rewards:
  forward: {term: rate, x: {term: joint_pos, joints: rootx}}
  control: {term: action_cost, weight: -0.1}

events:
  qpos: {term: perturb, field: qpos, by: [-0.1, 0.1]}
  qvel: {term: perturb, field: qvel, by: [0, 0.1], distribution: gaussian}

train:
  ppo: {steps: 2_000_000, num_envs: 128, epochs: 5, discount: 0.98, gae_lambda: 0.9, initial_std: 0.5}
  sac: {steps: 500_000}
