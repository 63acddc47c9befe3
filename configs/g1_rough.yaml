extends: g1
description: The g1 task over slopes, low steps and rubble, with a height scan. Start it from a g1 run.

model:
  terrain:
    kinds:
      flat: {share: 0.5}
      rough: {height: [0.01, 0.05]}
      slope: {gradient: [0.03, 0.2]}
      slope_down: {gradient: [0.03, 0.2]}
      stairs: {height: [0.01, 0.05], depth: 0.4, share: 2}
      stairs_down: {height: [0.01, 0.05], depth: 0.4, share: 2}
      waves: {height: [0.02, 0.1], share: 0.5}
      obstacles: {height: [0.01, 0.05]}
    levels: 5

curricula:
  terrain: {term: terrain_level, body: pelvis, error: 0.35, distance: 1.5, start: 1}

observations:
  policy:
    scan: {term: noise, x: &scan {term: height_scan, body: pelvis, size: [0.8, 0.6]}, uniform: 0.02}
  critic:
    scan: *scan

terminations:
  off_terrain: {term: off_terrain, body: pelvis}

train:
  ppo:
    steps: 5_000_000
    learning_rate: 5e-4
