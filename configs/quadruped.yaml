description: Walk at the commanded velocity, through pushes, on ground of any grip.
model: package://mjxroll/models/quadruped.xml
dt: 0.02
episode_seconds: 20

actions:
  legs: {term: position_action, scale: 0.4}

commands:
  velocity:
    term: velocity
    forward: [-1, 1]
    left: [-0.5, 0.5]
    yaw_rate: [-1, 1]
    seconds: [4, 8]
    standing_share: 0.1

observations:
  # What the robot's own sensors could tell it.
  policy:
    linvel: {term: noise, x: &linvel {term: linvel_local, bodies: trunk}, uniform: 0.1}
    angvel: {term: noise, x: &angvel {term: angvel_local, bodies: trunk}, uniform: 0.2}
    gravity: {term: noise, x: &gravity {term: projected_gravity, bodies: trunk}, uniform: 0.05}
    joint_pos: {term: noise, x: &joint_pos {term: joint_pos, relative: true}, uniform: 0.01}
    joint_vel: {term: noise, x: &joint_vel {term: joint_vel}, uniform: 1.5}
    action: {term: last_action}
    command: {term: command, name: velocity}
  # The same with no noise, and what only a simulator knows.
  critic:
    linvel: *linvel
    angvel: *angvel
    gravity: *gravity
    joint_pos: *joint_pos
    joint_vel: *joint_vel
    action: {term: last_action}
    command: {term: command, name: velocity}
    height: {term: height, bodies: trunk}
    contact: &contact {term: touching, geoms: &feet [FL, FR, RL, RR]}
    air_time: {term: air_time, contact: *contact}

rewards:
  linvel: {term: track_linvel, body: trunk, command: velocity, weight: 2}
  yaw_rate: {term: track_yaw_rate, body: trunk, command: velocity, weight: 1}
  posture: {term: posture, std: {".*_hip_joint": 0.2, ".*_thigh_joint": 0.5, ".*_calf_joint": 0.6}, weight: 0.5}
  air_time: {term: feet_air_time, geoms: *feet, least: 0.1, most: 0.22, command: velocity, weight: 0.2}
  trot: {term: feet_alternate, geoms: [FL, RR], others: [FR, RL], command: velocity, weight: 0.25}
  bounce: {term: bounce_cost, body: trunk, weight: -1}
  wobble: {term: wobble_cost, body: trunk, weight: -0.05}
  tilt: {term: tilt_cost, body: trunk, weight: -5}
  clearance: {term: feet_clearance_cost, sites: *feet, target: 0.09, weight: -2}
  slip: {term: feet_slip_cost, geoms: *feet, weight: -0.1}
  stand_still: {term: stand_still_cost, command: velocity, weight: -0.3}
  knees: {term: contact_cost, geoms: ".*_knee", weight: -1}
  limits: {term: joint_limit_cost, weight: -1}
  torque: {term: torque_cost, weight: -2e-4}
  action_rate: {term: action_rate_cost, weight: -0.02}
  fall: {term: termination_cost, weight: -3}

terminations:
  tilted: {term: tilted, body: trunk, angle: 1.0}
  trunk_down: {term: illegal_contact, geoms: trunk}

events:
  root:
    term: reset_root
    body: trunk
    pos: [[-0.5, -0.5, 0.01], [0.5, 0.5, 0.04]]
    euler: [[0, 0, -3.14], [0, 0, 3.14]]
    linvel: [-0.3, 0.3]
    angvel: [-0.3, 0.3]
  joints: {term: reset_joints, pos: [-0.1, 0.1]}
  friction: {term: randomize_friction, geoms: *feet, set: [0.4, 1.2], shared: true}
  mass: {term: randomize_mass, bodies: trunk, add: [-1, 2]}
  push:
    term: every
    seconds: [3, 8]
    event: {term: push, name: trunk, velocity: [[-0.6, -0.6, 0], [0.6, 0.6, 0]]}

metrics:
  linvel_error: {term: episode_mean, x: {term: linvel_error, body: trunk, command: velocity}}
  yaw_rate_error: {term: episode_mean, x: {term: yaw_rate_error, body: trunk, command: velocity}}

overlays:
  velocity: {term: draw_velocity, body: trunk, command: velocity}

train:
  # A short horizon and large policy steps find a good trot soonest.
  ppo:
    steps: 1_500_000
    num_envs: 256
    rollout_steps: 24
    epochs: 4
    minibatches: 8
    hidden: [128, 128]
    discount: 0.95
    gae_lambda: 0.85
    clip: 0.3
    learning_rate: 1.5e-3
    entropy: 0.005
    normalize_returns: false
    clip_actions: false
  sac:
    steps: 300_000
    num_envs: 64
    rounds: 32
    gradient_steps: 4
    batch_size: 256
    hidden: [128, 128]
    activation: silu
    layer_norm: true
    discount: 0.95
    learning_rate: 1.5e-3
    schedule: linear
    atoms: 51
    value_range: [-2, 2]
    twin_critics: mean
    target_rate: 0.125
    actor_interval: 2
    max_std: 1
    initial_temperature: 0.002
    target_entropy: -0.5
  accelerator:
    ppo:
      steps: 30_000_000
      num_envs: 4096
      hidden: [512, 256, 128]
      discount: 0.97
      gae_lambda: 0.9
      learning_rate: 1e-3
