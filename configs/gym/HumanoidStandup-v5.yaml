extends: gym/Humanoid-v5
description: Get up from lying on the back, as Gymnasium's humanoid.
model: package://gymnasium/envs/mujoco/assets/humanoidstandup.xml

rewards:
  forward: null
  height:  # divided by the model's timestep
    term: data_field
    field: qpos
    start: 2
    stop: 3
    weight: 333.3333333333333
  healthy: {weight: 1}

terminations:
  height: null

train:
  ppo: {steps: 5_000_000, num_envs: 128, epochs: 5, discount: 0.99, initial_std: 0.5}
