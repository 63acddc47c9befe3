description: A driven ball on a small terrain. PPO's policy is recurrent, and it compiles in seconds.
dt: 0.02
episode_seconds: 2

model:
  model: |
    <mujoco>
      <option timestep="0.01"/>
      <worldbody>
        <light pos="0 0 3"/>
        <geom name="floor" type="plane" size="5 5 1"/>
        <body name="ball" pos="0 0 0.11"><freejoint name="root"/><geom size="0.1"/></body>
      </worldbody>
      <actuator>
        <motor joint="root" gear="10 0 0 0 0 0" ctrlrange="-1 1"/>
        <motor joint="root" gear="0 10 0 0 0 0" ctrlrange="-1 1"/>
      </actuator>
    </mujoco>
  terrain: {kinds: {rough: {}, stairs: {}}, levels: 2, patch_size: 4}

commands:
  velocity: {term: velocity}

observations:
  policy:
    scan: {term: noise, uniform: 0.01, x: {term: height_scan, body: ball, size: [0.2, 0.2]}}
    command: {term: command, name: velocity}

rewards:
  linvel: {term: track_linvel, body: ball, command: velocity}

terminations:
  off_terrain: {term: off_terrain, body: ball}

metrics:
  linvel_error: {term: episode_mean, x: {term: linvel_error, body: ball, command: velocity}}

curricula:
  terrain: {term: terrain_level, body: ball, error: 0.8, distance: 0.2}

train:
  checkpoint_seconds: 0.3
  video_seconds: 1
  ppo: {steps: 409_600, num_envs: 32, rollout_steps: 32, hidden: [16], network: gru, memory_size: 16}
  sac:
    {steps: 204_800, num_envs: 16, rounds: 16, gradient_steps: 1, batch_size: 64, buffer_size: 50_000,
     hidden: [32], priority_alpha: 0.6}
