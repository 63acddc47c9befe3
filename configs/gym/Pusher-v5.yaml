description: Push a cylinder to its goal, as Gymnasium's seven-joint arm.
model: package://gymnasium/envs/mujoco/assets/pusher_v5.xml
dt: 0.05
episode_seconds: 5
scale_rewards_by_dt: false

observations:
  policy:
    qpos: {term: joint_pos, joints: r_.*}
    qvel: {term: joint_vel, joints: r_.*}
    hand: {term: pos_before_substep, body: tips_arm}
    object: {term: pos_before_substep, body: object}
    goal: {term: pos_world, bodies: goal}

rewards:
  distance:
    term: distance
    a: {term: pos_before_substep, body: object}
    b: {term: pos_world, bodies: goal}
    weight: -1
  near:
    term: distance
    a: {term: pos_before_substep, body: object}
    b: {term: pos_before_substep, body: tips_arm}
    weight: -0.5
  control: {term: action_cost, weight: -0.1}

events:
  arm: {term: reset_joints, joints: r_.*, vel: [-0.005, 0.005]}
  object:
    term: reset_in_ring
    joints: [obj_slidey, obj_slidex]
    pos: [[-0.3, -0.2], [0, 0.2]]
    distance: [0.17, .inf]

train:
  ppo: {steps: 2_000_000, num_envs: 128, epochs: 8, discount: 0.98, initial_std: 0.3}
