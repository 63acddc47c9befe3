description: Pick up the object and hold it at the goal.

model:
  model: menagerie://franka_emika_panda/scene
  parts:
    object:
      free: true
      pos: [0.5, 0, 0.027]
      variants:
        - {type: box, size: [0.02, 0.02, 0.02], mass: 0.06, rgba: [0.85, 0.2, 0.15, 1]}
        - {type: box, size: [0.035, 0.016, 0.014], mass: 0.12, rgba: [0.95, 0.6, 0.1, 1]}
        - {type: sphere, size: 0.024, mass: 0.05, rgba: [0.9, 0.85, 0.2, 1]}
        - {type: capsule, size: [0.017, 0.025], euler: [0, 1.5708, 0], mass: 0.08, rgba: [0.2, 0.7, 0.3, 1]}
        - {mesh: package://mjxroll/models/nut.obj, mass: 0.2, rgba: [0.75, 0.78, 0.8, 1]}
        - {mesh: package://mjxroll/models/cup.obj, mass: 0.1, rgba: [0.7, 0.3, 0.8, 1]}
  options: {timestep: 0.005, iterations: 8, ls_iterations: 8}
  add_sites:
    grip: {body: hand, pos: [0, 0, 0.1034], group: 4}
  add_cameras:
    front: {pos: [1.25, 0, 0.55], lookat: [0.45, 0, 0.17]}
    wrist: {body: hand, pos: [0.06, 0, 0.03], xyaxes: [0, 1, 0, 0.97, 0, 0.26], fovy: 80}
  geoms:
    left_finger_geom3: {name: left_pad}
    right_finger_geom3: {name: right_pad}
  meshes:
    "hand_c|finger_0": {maxhullvert: 24}
  collisions:
    "floor|object": [object, ".*_pad", ".*_finger_geom2", "hand_geom.*"]
  actuators:
    actuator8: {kp: 1000, kv: 60}  # the stock gripper squeezes with 1 N, and the real one with 70
  pose: {joint2: 0.1, joint4: -2.25, joint6: 2.35, joint7: 0.785}
variant_order: random
dt: 0.04
episode_seconds: 4

actions:
  hand:
    term: task_space
    site: grip
    joints: "joint."
    about: target
    scale: 0.025
    rotation_scale: [0.02, 0.02, 0.1]
    workspace: [[0.25, -0.35, 0.01], [0.75, 0.35, 0.5]]
    max_lead: 0.06
    max_rotation_lead: 0.3
    clip_action: true
  gripper: {term: gripper, actuators: actuator8}

commands:
  goal: {term: resample, x: {term: uniform, low: [0.4, -0.15, 0.12], high: [0.6, 0.15, 0.3]}}

observations:
  policy:
    joint_pos: {term: joint_pos, joints: ".*joint.", relative: true}
    joint_vel: {term: joint_vel, joints: ".*joint."}
    hand: &hand {term: pos_world, sites: grip}
    hand_rotation: {term: rotation_6d, x: {term: quat_world, sites: grip}}
    object: &object {term: pos_world, bodies: object}
    object_rotation: {term: rotation_6d, x: {term: quat_in_frame, x: {term: quat_world, bodies: object}, site: grip}}
    object_size: {term: model_field, field: geom_size, start: -1}
    to_object: {term: difference, a: *object, b: *hand}
    to_goal: {term: difference, a: &goal {term: command, name: goal}, b: *object}
    pads: &pads {term: touching, geoms: ".*_pad", against: object}
    action: {term: last_action}

rewards:
  reach: {term: reach, site: grip, body: object, std: 0.1, weight: 1}
  grasp: {term: product, factors: [*pads], weight: 1}
  bring: {term: product, factors: [*pads, {term: bring, body: object, command: goal, std: 0.25}], weight: 4}
  place: {term: bring, body: object, command: goal, std: 0.05, weight: 2}
  action_rate: {term: action_rate_cost, weight: -0.02}

terminations:
  out_of_reach: {term: outside, x: {term: distance, a: *object}, high: 0.9}

events:
  object:
    term: reset_root
    body: object
    pos: [[-0.08, -0.12, 0], [0.08, 0.12, 0]]
    euler: [[0, 0, -3.14], [0, 0, 3.14]]
  arm: {term: reset_joints, joints: "joint.", pos: [-0.1, 0.1]}

metrics:
  success: {term: at_goal, body: object, command: goal, distance: 0.05}

overlays:
  goal: {term: draw_point, x: *goal, radius: 0.015}

train:
  ppo:
    steps: 7_000_000
    num_envs: 256
    rollout_steps: 24
    epochs: 5
    minibatches: 6
    hidden: [128, 128]
    discount: 0.95
    entropy: 0.005
  accelerator:
    ppo: {steps: 40_000_000, num_envs: 2048, minibatches: 8, hidden: [256, 256, 128]}
