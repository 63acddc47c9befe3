extends: arm_lift
description: Pick up the cube and hold it at the goal, seeing it only through a camera on the wrist.

model:
  add_cameras:
    wrist: {body: hand, pos: [-0.09, 0, -0.02], lookat: [0, 0, -0.22], fovy: 90}

observations:
  # The group `policy` stays, for the teacher.
  student:
    wrist: {term: camera, name: wrist}
    joint_pos: {term: joint_pos, joints: "arm_.*|finger_.*", relative: true}
    joint_vel: {term: joint_vel, joints: "arm_.*|finger_.*"}
    goal: {term: command, name: goal}

train:
  distill:
    policy_group: student
    steps: 200_000
    num_envs: 64
    rollout_steps: 16
    activation: elu
    learning_rate: 0.002
