extends: quadruped_rough
description: The quadruped_rough task, on Unitree's Go1 from MuJoCo Menagerie.

model:
  model: menagerie://unitree_go1/scene
  # MJX does not take the stock model's elliptic cones, and compiles slowly with all its contacts.
  options: {timestep: 0.005, cone: pyramidal, impratio: 1, iterations: 5, ls_iterations: 8}
  geoms:
    trunk_geom1: {name: trunk}
    FR_thigh_geom3: {name: FR_knee}
    FL_thigh_geom3: {name: FL_knee}
    RR_thigh_geom3: {name: RR_knee}
    RL_thigh_geom3: {name: RL_knee}
    "FR|FL|RR|RL|trunk|.*_knee": {condim: 3, margin: 0, solimp: [0.9, 0.95, 0.001]}
  collisions:
    floor: [FR, FL, RR, RL, trunk, ".*_knee"]
  joints:
    ".*": {damping: 0.6, frictionloss: 0}
  actuators:
    ".*": {kp: 35}
  pose: {trunk: [0, 0, 0.3195], ".*_thigh_joint": 0.8, ".*_calf_joint": -1.6}
