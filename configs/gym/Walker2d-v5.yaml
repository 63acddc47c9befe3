description: Walk forward without falling, as Gymnasium's planar biped.
model: package://gymnasium/envs/mujoco/assets/walker2d_v5.xml
dt: 0.008
episode_seconds: 8
scale_rewards_by_dt: false

observations:
  policy:
    qpos: {term: data_field, field: qpos, start: 1}
    qvel: {term: clip, x: {term: data_field, field: qvel}, low: -10, high: 10}

rewards:
  forward: {term: rate, x: {term: joint_pos, joints: rootx}}
  healthy: {term: alive}
  control: {term: action_cost, weight: -0.001}

terminations:
  height: {term: outside, x: {term: joint_pos, joints: rootz}, low: 0.8, high: 2}
  angle: {term: joint_outside, joints: rooty, limit: 1}

events:
  qpos: {term: perturb, field: qpos, by: [-0.005, 0.005]}
  qvel: {term: perturb, field: qvel, by: [-0.005, 0.005]}
