model: puck.xml
starts: starts.npz
episode_seconds: 0.3
settle_steps: 1
actions:
  push: {term: ctrl, offset: {term: "kept_terms:place"}}
commands:
  goal: {term: resample, x: {term: uniform, low: [-1, -1, 0], high: [1, 1, 0]}, seconds: [0.1, 0.2]}
observations:
  policy:
    pos: {term: history, length: 2, x: {term: noise, std: 0.01, x: {term: joint_pos}}}
    goal: {term: command, name: goal}
  critic:
    vel: {term: joint_vel}
rewards:
  near: {term: "kept_terms:near", weight: 2}
  rate: {term: action_rate_cost, weight: -0.01}
terminations:
  far: {term: joint_outside, joints: x, limit: 0.6}
events:
  mass: {term: randomize_mass, bodies: puck, scale: [0.5, 2]}
curricula:
  skill: {term: level, up: {term: ended_by, name: time_out}}
metrics:
  speed: {term: episode_max, x: {term: joint_vel}}
overlays:
  goal: {term: draw_point, x: {term: command, name: goal}}
train:
  eval_episodes: 0
  video_seconds: 0
  tensorboard: false
  ppo: {steps: 64, num_envs: 2, rollout_steps: 8, epochs: 1, minibatches: 2, hidden: [4],
        learning_rate: 0.03}
  sac: {steps: 64, num_envs: 2, rounds: 8, gradient_steps: 1, batch_size: 8, buffer_size: 48,
        warmup_steps: 16, hidden: [4], learning_rate: 0.03, priority_alpha: 0.6,
        normalize_returns: true}
