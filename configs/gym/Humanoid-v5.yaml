description: Walk forward without falling, as Gymnasium's humanoid.
model: package://gymnasium/envs/mujoco/assets/humanoid.xml
dt: 0.015
episode_seconds: 15
scale_rewards_by_dt: false
# The model asks for the PGS solver, which MJX does not have.
backend_options:
  mjx: {solver: newton}

observations:
  policy:
    qpos: {term: data_field, field: qpos, start: 2}
    qvel: {term: data_field, field: qvel}
    inertias: {term: data_field, field: cinert, start: 1}
    velocities: {term: data_field, field: cvel, start: 1}
    torques: {term: data_field, field: qfrc_actuator, start: 6}
    forces: {term: data_field, field: cfrc_ext, start: 1}

rewards:
  forward: {term: rate, x: {term: pick, x: {term: com_world, body: torso}, index: 0}, weight: 1.25}
  healthy: {term: alive, weight: 5}
  control: {term: action_cost, weight: -0.1}
  contact:
    term: clip
    x: {term: sum_squares, x: {term: data_field, field: cfrc_ext}}
    high: 2e7
    weight: -5e-7

terminations:
  height: {term: height_outside, body: torso, low: 1, high: 2}

events:
  qpos: {term: perturb, field: qpos, by: [-0.01, 0.01]}
  qvel: {term: perturb, field: qvel, by: [-0.01, 0.01]}
