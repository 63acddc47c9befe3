# As resolved for this run.
version: 1
model: ../puck.xml
starts: ../starts.npz
episode_seconds: 0.3
settle_steps: 1
actions:
  push:
    term: ctrl
    offset: {term: 'kept_terms:place'}
commands:
  goal:
    term: resample
    x:
      term: uniform
      low: [-1, -1, 0]
      high: [1, 1, 0]
    seconds: [0.1, 0.2]
observations:
  policy:
    pos:
      term: history
      length: 2
      x:
        term: noise
        std: 0.01
        x: {term: joint_pos}
    goal: {term: command, name: goal}
  critic:
    vel: {term: joint_vel}
rewards:
  near: {term: 'kept_terms:near', weight: 2}
  rate: {term: action_rate_cost, weight: -0.01}
terminations:
  far: {term: joint_outside, joints: x, limit: 0.6}
events:
  mass:
    term: randomize_mass
    bodies: puck
    scale: [0.5, 2]
curricula:
  skill:
    term: level
    up: {term: ended_by, name: time_out}
metrics:
  speed:
    term: episode_max
    x: {term: joint_vel}
overlays:
  goal:
    term: draw_point
    x: {term: command, name: goal}
name: puck
train:
  learner: sac
  seed: 0
  stop_at: null
  checkpoint_seconds: 60.0
  eval_episodes: 0
  video_seconds: 0.0
  tensorboard: false
  sac:
    steps: 64
    num_envs: 2
    discount: 0.99
    learning_rate: 0.03
    schedule: constant
    max_grad_norm: 100.0
    hidden: [4]
    critic_hidden: null
    activation: relu
    policy_group: policy
    critic_group: null
    normalize_observations: true
    normalize_returns: true
    stagger: true
    rounds: 8
    gradient_steps: 1
    batch_size: 8
    buffer_size: 48
    warmup_steps: 16
    n_step: 1
    priority_alpha: 0.6
    priority_beta: 0.4
    target_rate: 0.01
    initial_temperature: 0.1
    target_entropy: -1.0
