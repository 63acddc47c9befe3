description: Push to the side that was shown in the first step only, 20 steps later.
model: |
  <mujoco>
    <option timestep="0.05" gravity="0 0 0"/>
    <worldbody><body><joint name="x" type="slide"/><geom size="0.1"/></body></worldbody>
    <actuator><motor joint="x" ctrlrange="-1 1"/></actuator>
  </mujoco>
episode_seconds: 1
scale_rewards_by_dt: false
finite_horizon: true

commands:
  side: {term: resample, x: {term: uniform, low: -1, high: 1}}

# Neither the position nor the last action is observed, since either could store the cue.
observations:
  policy:
    cue: {term: "cue_terms:at_the_start", x: {term: command, name: side}}
    progress: {term: episode_progress}

# The best return is 1, and chance gives 0.5.
rewards:
  answer: {term: "cue_terms:right_at_the_end", x: {term: command, name: side}}

train:
  video_seconds: 1
  ppo: {steps: 300_000, num_envs: 128, rollout_steps: 40, memory_size: 32, hidden: [32], learning_rate: 3e-3}
