description: Swim forward, as Gymnasium's three-link swimmer.
model: package://gymnasium/envs/mujoco/assets/swimmer.xml
dt: 0.04
episode_seconds: 40
scale_rewards_by_dt: false

observations:
  policy:
    qpos: {term: data_field, field: qpos, start: 2}
    qvel: {term: data_field, field: qvel}

rewards:
  forward: {term: rate, x: {term: joint_pos, joints: slider1}}
  control: {term: action_cost, weight: -1e-4}

events:
  qpos: {term: perturb, field: qpos, by: [-0.1, 0.1]}
  qvel: {term: perturb, field: qvel, by: [-0.1, 0.1]}

train:
  ppo:
    steps: 1_000_000
    num_envs: 32
    rollout_steps: 256
    epochs: 10
    minibatches: 16
    discount: 0.999  # with a shorter horizon, it makes one stroke and glides
    gae_lambda: 0.98
    initial_std: 1.0
