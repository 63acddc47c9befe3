description: Follow a motion clip with the whole body.
dt: 0.02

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
    ".*_(shoulder_.*|elbow_joint)": {kp: 40, kv: 1.5}
    ".*_wrist_.*": {kp: 15, kv: 0.7}

backend_options:
  native: {jacobian: sparse}

commands:
  motion:
    term: motion
    clip: package://mjxroll/models/g1_squat_and_sway.npz
    anchor: torso_link
    bodies:
      - pelvis
      - torso_link
      - ".*_(hip_roll|knee|ankle_roll)_link"
      - ".*_(shoulder_roll|elbow|wrist_yaw)_link"
    random_start_share: {term: curriculum, name: random_starts}

# 0 in the first episode, then 1. An evaluation freezes it at 0, and so plays each clip from its start.
curricula:
  random_starts: {term: level, up: 1, step: 1}

# The action corrects the clip's joint positions, so an untrained policy already follows them.
actions:
  joints:
    term: position_action
    about: zero
    offset: &target {term: motion_joint_pos, command: motion}
    scale: {".*": 0.3, ".*_(hip_pitch|knee|ankle_pitch)_joint": 0.4, "waist_.*|.*_(shoulder|elbow|wrist)_.*": 0.15}

observations:
  policy:
    target_pos: *target
    target_vel: &target_vel {term: motion_joint_vel, command: motion}
    anchor_velocity: &anchor_velocity {term: motion_anchor_vel, command: motion}
    anchor_pos: {term: noise, x: &anchor_pos {term: motion_anchor_pos, command: motion}, uniform: 0.05}
    anchor_orientation: {term: noise, x: &anchor_orientation {term: motion_anchor_orientation, command: motion}, uniform: 0.05}
    linvel: {term: noise, x: &linvel {term: linvel_local, bodies: pelvis}, uniform: 0.2}
    angvel: {term: noise, x: &angvel {term: angvel_local, bodies: pelvis}, uniform: 0.2}
    gravity: {term: noise, x: &gravity {term: projected_gravity, bodies: pelvis}, uniform: 0.05}
    joint_error: {term: noise, x: &joint_error {term: difference, a: *target, b: {term: joint_pos}}, uniform: 0.01}
    joint_vel: {term: noise, x: &joint_vel {term: joint_vel}, uniform: 0.5}
    action: {term: last_action}
  critic:
    target_pos: *target
    progress: {term: motion_progress, command: motion}
    anchor_velocity: *anchor_velocity
    anchor_pos: *anchor_pos
    anchor_orientation: *anchor_orientation
    body_offsets: {term: motion_body_offsets, command: motion}
    linvel: *linvel
    angvel: *angvel
    gravity: *gravity
    joint_error: *joint_error
    joint_vel: *joint_vel
    action: {term: last_action}

rewards:
  anchor_pos: {term: track_anchor_pos, command: motion, std: 0.3, weight: 0.5}
  anchor_orientation: {term: track_anchor_orientation, command: motion, std: 0.4, weight: 0.5}
  body_pos: {term: track_body_pos, command: motion, std: 0.15, weight: 1.5}
  body_orientation: {term: track_body_orientation, command: motion, std: 0.4, weight: 1}
  body_linvel: {term: track_body_linvel, command: motion, std: 1, weight: 1}
  body_angvel: {term: track_body_angvel, command: motion, std: 3.14, weight: 1}
  limits: {term: joint_limit_cost, soft: 0.98, weight: -2}
  action_rate: {term: action_rate_cost, weight: -0.02}

terminations:
  anchor_height: {term: motion_height_outside, command: motion, distance: 0.25}
  anchor_tilt: {term: motion_tilt_outside, command: motion, angle: 0.8}
  limb_height: {term: motion_height_outside, command: motion, bodies: ".*_(ankle_roll|wrist_yaw)_link", distance: 0.25}
  clip_end: {term: motion_end, command: motion}

events:
  root:
    term: reset_root
    body: pelvis
    pos: [[-0.05, -0.05, 0], [0.05, 0.05, 0.02]]
    euler: [[-0.1, -0.1, -0.2], [0.1, 0.1, 0.2]]
    linvel: [-0.2, 0.2]
    angvel: [-0.3, 0.3]
  joints: {term: reset_joints, pos: [-0.05, 0.05]}
  friction: {term: randomize_friction, geoms: ".*_foot._collision", set: [0.4, 1.2], shared: true, pairs: true}
  mass: {term: randomize_mass, bodies: torso_link, add: [-1.5, 3]}
  gains: {term: randomize_gains, actuators: ".*", kp: [0.85, 1.15], kv: [0.85, 1.15]}
  push:
    term: every
    seconds: [1, 3]
    event: {term: push, name: pelvis, velocity: [[-0.3, -0.3, 0], [0.3, 0.3, 0]]}

metrics:
  body_error: {term: episode_mean, x: {term: motion_body_error, command: motion}}
  finished: {term: motion_finished, command: motion}

overlays:
  reference: {term: draw_motion, command: motion}

train:
  ppo:
    steps: 6_000_000
    num_envs: 256
    rollout_steps: 24
    epochs: 4
    minibatches: 8
    hidden: [128, 128]
    activation: elu
    discount: 0.97
    gae_lambda: 0.9
    clip: 0.3
    learning_rate: 5e-4
    entropy: 0.001
    initial_std: 0.5
    normalize_returns: false
    clip_actions: false
