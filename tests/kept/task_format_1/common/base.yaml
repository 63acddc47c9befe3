# A file with no `version` has format 1.
name: not inherited
model: ../models/arm.xml
dt: 2e-2
episode_seconds: 10

observations:
  policy:
    pos: {term: joint_pos, relative: true}
    vel: {term: noise, std: .5, x: {term: joint_vel}}
    unwanted: {term: last_action}

rewards:
  alive: {term: alive, weight: +2}
  effort: {term: action_cost, weight: -1}

events:
  start: {term: reset_joints, pos: [-0.1, 0.1], vel: [0, 1]}
