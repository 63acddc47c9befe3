extends: quadruped
description: Walk at the commanded velocity over slopes, stairs and rubble, with a height scan.

model:
  terrain:
    kinds:
      flat: {share: 0.5}
      rough: {height: [0.02, 0.1]}
      slope: {gradient: [0.05, 0.35]}
      slope_down: {gradient: [0.05, 0.35], share: 0.5}
      stairs: {height: [0.02, 0.1], share: 3}
      stairs_down: {height: [0.02, 0.1], share: 2}
      waves: {height: [0.04, 0.2], share: 0.5}
      obstacles: {height: [0.02, 0.1]}
    levels: 5

curricula:
  terrain: {term: terrain_level, body: trunk, error: 0.4, distance: 1.5}

observations:
  policy:
    scan: {term: noise, x: &scan {term: height_scan, body: trunk, size: [1.0, 0.6]}, uniform: 0.02}
  critic:
    scan: *scan

rewards:
  # The trunk must pitch and rise with the ground.
  tilt: {weight: -2}
  bounce: {weight: -0.5}
  clearance: {target: 0.11}
  fall: {weight: -6}

terminations:
  off_terrain: {term: off_terrain, body: trunk}

train:
  ppo:
    steps: 5_000_000
    learning_rate: 7e-4
    symmetric: true
    activation: elu
    discount: 0.975
    gae_lambda: 0.9
  sac: {steps: 1_500_000}
  accelerator:
    ppo: {steps: 100_000_000, num_envs: 4096, hidden: [512, 256, 128]}
