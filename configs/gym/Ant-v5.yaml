description: Run forward without flipping, as Gymnasium's four-legged ant.
model: package://gymnasium/envs/mujoco/assets/ant.xml
dt: 0.05
episode_seconds: 50
scale_rewards_by_dt: false

observations:
  policy:
    qpos: {term: data_field, field: qpos, start: 2}
    qvel: {term: data_field, field: qvel}
    forces: {term: clip, x: {term: data_field, field: cfrc_ext, start: 1}, low: -1, high: 1}

rewards:
  forward: {term: rate, x: {term: data_field, field: qpos, stop: 1}}
  healthy: {term: alive}
  control: {term: action_cost, weight: -0.5}
  contact:
    term: sum_squares
    x: {term: clip, x: {term: data_field, field: cfrc_ext}, low: -1, high: 1}
    weight: -5e-4

terminations:
  height: {term: height_outside, body: torso, low: 0.2, high: 1}

events:
  qpos: {term: perturb, field: qpos, by: [-0.1, 0.1]}
  qvel: {term: perturb, field: qvel, by: [0, 0.1], distribution: gaussian}
