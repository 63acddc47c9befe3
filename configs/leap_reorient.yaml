description: Turn a cube to one goal orientation after another, in MuJoCo Menagerie's LEAP hand.

model:
  model: menagerie://leap_hand/scene_right
  parts:
    cube: {model: package://mjxroll/models/cube.xml, prefix: "", pos: [0.005, 0.04, 0.195]}
  # The palm slopes by 20 degrees towards the fingers. On a level one, they barely reach the cube.
  bodies:
    palm: {quat: [0, 0.985, 0, -0.174]}
  # The solver usually stops after 3 iterations. With a limit of 5, a pinch can shoot the cube away.
  options:
    {timestep: 0.01, cone: pyramidal, impratio: 1, iterations: 20, ls_iterations: 10, tolerance: 1e-4}
  geoms:
    "cube|.*_collision.*|.*_tip": {solref: [0.02, 1], solimp: [0.95, 0.99, 0.001, 0.5, 2]}
  meshes:
    ".*tip": {maxhullvert: 32}
  joints:
    "(if|mf|rf|th)_.*": {damping: 0.1, armature: 0.0015, frictionloss: 0}
  # The cube touches all of the hand. The fingers touch one another with their tips and outer motors.
  collisions:
    cube: [floor, ".*_collision.*", ".*_tip"]
    &outer ".*_tip|.._md_collision_5|th_(px|ds)_collision_1": *outer
  actuators:
    ".*": {forcerange: [-0.6, 0.6]}
  # From afar, so that the cube and the goal are seen from the same angle.
  add_cameras:
    front: {pos: [-0.9, 0.11, 1.1], lookat: [0, 0.11, 0.18], fovy: 15}
  pose:
    {"(if|mf|rf)_mcp": 0.3, "(if|mf|rf)_(pip|dip)": 0.7, th_cmc: 0.6, "th_(axl|mcp)": 0.8, th_ipl: 0.3}
dt: 0.05
episode_seconds: 20

actions:
  fingers: {term: smooth, share: 0.5, x: {term: position_action, scale: 1.0, clip_action: true}}

commands:
  goal:
    term: resample
    x: {term: uniform_orientation}
    when:
      term: inside
      high: 0.1
      x: &error
        term: angle_between
        a: &goal {term: command, name: goal}
        b: &cube {term: quat_world, bodies: cube}

observations:
  policy:
    joint_pos: {term: joint_pos, relative: true}
    targets: {term: data_field, field: ctrl}
    cube_pos: {term: pos_world, bodies: cube}
    cube_quat: {term: modulo_cube, x: *cube}
    cube_linvel: {term: linvel_world, bodies: cube}
    cube_angvel: {term: angvel_world, bodies: cube}
    to_goal: {term: rotation_between, a: *goal, b: *cube}

# Nothing is paid for staying near a goal, which would teach the hand not to reach it.
rewards:
  turn: {term: progress_reward, error: *error, command: goal, weight: 1}
  align:
    term: progress_reward
    error: {term: scale, by: -1, x: {term: tolerance, x: *error, margin: 0.8, shape: long_tail}}
    command: goal
    weight: 2
  goal: {term: one_off, x: &reached {term: reached, command: goal}, weight: 3}
  dropped: {term: termination_cost, weight: -1}
  action_rate: {term: action_rate_cost, weight: -0.001}

terminations:
  dropped: {term: height_outside, body: cube, low: 0.1}

events:
  cube:
    term: reset_root
    body: cube
    pos: [-0.005, 0.005]
    euler: [-3.1416, 3.1416]
  fingers: {term: reset_joints, pos: [-0.1, 0.1]}
  marker: {term: at_observation, event: {term: move_mocap, body: goal, quat: *goal}}

metrics:
  goals: {term: episode_sum, x: *reached}
  orientation_error: {term: episode_mean, x: *error}

train:
  ppo:
    steps: 13_000_000
    num_envs: 512
    rollout_steps: 32
    epochs: 4
    minibatches: 8
    hidden: [256, 128]
    activation: elu
    learning_rate: 6e-4
    discount: 0.97
    gae_lambda: 0.85
  accelerator:
    ppo: {steps: 200_000_000, num_envs: 8192, hidden: [512, 256, 128], learning_rate: 5e-4}
