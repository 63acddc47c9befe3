description: Pick up the cube and hold it at the goal.
model: package://mjxroll/models/arm.xml
dt: 0.04
episode_seconds: 4

# The cube is dropped onto the floor, and the episode begins once it lies still.
settle_steps: 12
settle_until: {term: held, steps: 2, x: {term: at_rest, joints: cube, speed: 0.05}}

actions:
  hand:
    term: task_space
    site: grip
    joints: "arm_.*"
    scale: 0.06
    orientation: [0, 1, 0, 0]  # pointing down
    clip_action: true
  gripper: {term: ctrl, actuators: gripper, normalized: true, clip_action: true}

commands:
  goal: {term: resample, x: {term: uniform, low: [0.3, -0.15, 0.12], high: [0.45, 0.15, 0.3]}}

observations:
  policy:
    joint_pos: {term: joint_pos, relative: true}
    joint_vel: {term: joint_vel}
    hand: &hand {term: pos_world, sites: grip}
    cube: &cube {term: pos_world, bodies: cube}
    cube_quat: {term: quat_world, bodies: cube}
    to_cube: {term: difference, a: *cube, b: *hand}
    to_goal: {term: difference, a: &goal {term: command, name: goal}, b: *cube}
    pads: &pads {term: touching, geoms: "pad_.*", against: cube}
    action: {term: last_action}

rewards:
  reach: {term: reach, site: grip, body: cube, std: 0.1, weight: 1}
  grasp: {term: product, factors: [*pads], weight: 1}
  bring: {term: product, factors: [*pads, {term: bring, body: cube, command: goal, std: 0.25}], weight: 4}
  place: {term: bring, body: cube, command: goal, std: 0.05, weight: 2}
  action_rate: {term: action_rate_cost, weight: -0.02}

terminations:
  out_of_reach: {term: outside, x: {term: distance, a: *cube}, high: 0.8}

events:
  cube:
    term: reset_root
    body: cube
    pos: [[-0.08, -0.12, 0.02], [0.08, 0.12, 0.06]]
    euler: [[0, 0, -0.5], [0, 0, 0.5]]
  arm: {term: reset_joints, joints: "arm_.*", pos: [-0.1, 0.1]}

metrics:
  success: {term: at_goal, body: cube, command: goal, distance: 0.05}

overlays:
  goal: {term: draw_point, x: *goal, radius: 0.025}

train:
  ppo:
    steps: 1_500_000
    num_envs: 256
    rollout_steps: 24
    epochs: 5
    minibatches: 6
    hidden: [128, 128]
    discount: 0.95
    entropy: 0.005
  accelerator:
    ppo: {steps: 20_000_000, num_envs: 2048, minibatches: 8, hidden: [256, 256, 128]}
