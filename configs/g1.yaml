description: Walk at the commanded velocity on two legs, from the robot's own sensors.
dt: 0.02
episode_seconds: 20

model:
  model: menagerie://unitree_g1/scene_mjx
  keyframe: knees_bent
  options: {timestep: 0.01}
  geoms:
    ".*_foot._collision": {condim: 3, priority: 1}
  collisions:
    floor: ".*_foot._collision"
    "left_(foot2|shin|linkage_brace)_collision": "right_(foot2|shin|linkage_brace)_collision"
  joints:
    ".*": {frictionloss: 0}
  actuators:
    ".*_hip_.*": {kp: 100, kv: 3}
    ".*_knee_joint": {kp: 150, kv: 4}
    ".*_ankle_.*": {kp: 40, kv: 2}
    "waist_.*": {kp: 200, kv: 5}

# The same physics, and faster for this many joints.
backend_options:
  native: {jacobian: sparse}

actions:
  legs:
    term: delay
    steps: [0, 1]
    x:
      term: position_action
      joints: &legs ".*_(hip|knee|ankle)_.*"
      scale: {".*": 0.4, ".*_(roll|yaw)_joint": 0.25}
      # The action corrects a march on the spot. Without it, a policy first learns to shuffle.
      offset: {term: gait_lift, clock: gait, sites: &feet ".*_ankle_roll_link", joints: *legs, height: 0.09}

commands:
  velocity:
    term: velocity
    forward: [-0.5, 1]
    left: [-0.3, 0.3]
    yaw_rate: [-0.5, 0.5]
    seconds: [4, 8]
    standing_share: 0.1
  # It keeps stepping at a command of zero, as a robot that stands still falls when it is pushed.
  gait: {term: gait_clock, period: 0.62}

observations:
  policy:
    angvel: {term: history, length: 3, x: {term: noise, x: &angvel {term: angvel_local, bodies: pelvis}, uniform: 0.2}}
    gravity: {term: history, length: 3, x: {term: noise, x: &gravity {term: projected_gravity, bodies: pelvis}, uniform: 0.05}}
    joint_pos: {term: history, length: 3, x: {term: noise, x: &joint_pos {term: joint_pos, joints: *legs, relative: true}, uniform: 0.01}}
    joint_vel: {term: history, length: 3, x: {term: noise, x: &joint_vel {term: joint_vel, joints: *legs}, uniform: 1.5}}
    action: {term: history, length: 2, x: {term: last_action}}
    command: {term: command, name: velocity}
    gait: {term: command, name: gait}
  critic:
    linvel: {term: linvel_heading, bodies: pelvis}
    angvel: *angvel
    gravity: *gravity
    joint_pos: *joint_pos
    joint_vel: *joint_vel
    action: {term: last_action}
    command: {term: command, name: velocity}
    gait: {term: command, name: gait}
    height: {term: height, bodies: pelvis}
    feet_height: {term: height, bodies: *feet}
    contact: {term: touching, bodies: *feet, against: floor}

rewards:
  linvel: {term: track_linvel, body: pelvis, command: velocity, frame: heading, std: 0.45, weight: 4}
  yaw_rate: {term: track_yaw_rate, body: pelvis, command: velocity, frame: heading, std: 0.6, weight: 2}
  contact: {term: gait_contact, clock: gait, bodies: *feet, against: floor, weight: 1.5}
  swing: {term: gait_swing, clock: gait, sites: *feet, height: 0.09, std: 0.06, weight: 1.5}
  air_time: {term: feet_air_time, bodies: *feet, against: floor, least: 0.24, most: 0.28, weight: 1}
  posture: {term: posture, joints: *legs, std: {".*": 0.5, ".*_(roll|yaw)_joint": 0.15}, weight: 0.7}
  tilt: {term: tilt_cost, body: pelvis, weight: -6}
  wobble: {term: wobble_cost, body: pelvis, weight: -0.05}
  slip: {term: feet_slip_cost, bodies: *feet, against: floor, weight: -0.2}
  landing: {term: feet_landing_cost, bodies: *feet, against: floor, allowed: 400, weight: -5e-5}
  self_collision: {term: self_collision_cost, body: pelvis, weight: -0.5}
  limits: {term: joint_limit_cost, joints: *legs, weight: -2}
  action_rate: {term: action_rate_cost, weight: -0.05}
  fall: {term: termination_cost, weight: -5}

terminations:
  tilted: {term: tilted, body: pelvis, angle: 0.8}
  low: {term: height_outside, body: pelvis, low: 0.5}

events:
  root:
    term: reset_root
    body: pelvis
    pos: [[-0.5, -0.5, 0.01], [0.5, 0.5, 0.03]]
    euler: [[0, 0, -3.14], [0, 0, 3.14]]
    linvel: [-0.2, 0.2]
    angvel: [-0.2, 0.2]
  joints: {term: reset_joints, joints: *legs, pos: [-0.05, 0.05]}
  friction: {term: randomize_friction, geoms: ".*_foot._collision", set: [0.4, 1.2], shared: true, pairs: true}
  mass: {term: randomize_mass, bodies: torso_link, add: [-1.5, 3]}
  gains: {term: randomize_gains, actuators: *legs, kp: [0.85, 1.15], kv: [0.85, 1.15]}
  push:
    term: every
    seconds: [3, 8]
    event: {term: push, name: pelvis, velocity: [[-0.5, -0.5, 0], [0.5, 0.5, 0]]}

metrics:
  linvel_error: {term: episode_mean, x: {term: linvel_error, body: pelvis, command: velocity, frame: heading}}
  yaw_rate_error: {term: episode_mean, x: {term: yaw_rate_error, body: pelvis, command: velocity, frame: heading}}

overlays:
  velocity: {term: draw_velocity, body: pelvis, command: velocity, height: 0.7}

train:
  ppo:
    steps: 5_400_000
    num_envs: 256
    rollout_steps: 24
    epochs: 4
    minibatches: 8
    hidden: [128, 128]
    activation: elu
    discount: 0.975
    gae_lambda: 0.9
    clip: 0.25
    learning_rate: 5e-4
    entropy: 0.003
    initial_std: 0.5
    normalize_returns: false
    clip_actions: false
    symmetric: true
