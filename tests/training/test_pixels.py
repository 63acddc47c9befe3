"""Learning from images: the encoder, learner=PPO, distillation, resuming and exports."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learn_helpers import assert_same
from toys import KEY

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.learn.encoder import Encoder
from mjxroll.learn.inputs import ObservationGroup

# Only the camera shows where the target is, and the reward is for an action that matches it.
POINT = """<mujoco><option gravity="0 0 0" timestep="0.1"/><worldbody>
  <camera name="top" pos="0 0 3"/>
  <body><joint name="x" type="slide" axis="1 0 0"/><geom size=".3" rgba="1 0 0 1"/></body>
  <body pos="0 0 9"><joint name="idle" damping="1000"/><geom size=".3"/></body>
</worldbody><actuator><motor joint="idle" ctrlrange="-1 1"/></actuator></mujoco>"""
QUIET = {"progress": False, "eval_episodes": 0, "video_seconds": 0}


@mr.term
def matches(s):
    return -jnp.abs(s.action[0].clip(-1, 1) - s.qpos[0])


@pytest.fixture(scope="module")
def env():
    seen = {"eye": T.history(T.camera("top", 18, 10), 2), "idle": T.joint_pos("idle")}
    task = mr.Task(
        POINT,
        episode_seconds=0.2,
        scale_rewards_by_dt=False,
        observations={"policy": seen, "critic": {"x": T.joint_pos("x")}},
        rewards={"matches": matches()},
        events={"x": T.reset_joints("x", pos=(-1, 1))},
    )
    return mr.Env(task)


def error(env, policy):
    state = env.reset(jax.random.key(7), 32)
    action = jax.jit(mr.Policy.__call__)(policy, state.obs, None, policy.initial_carry)[0]
    return np.abs(action[:, 0] - state.qpos[:, 0]).mean()  # it is 0.5 for a blind policy


PPO = mr.PPO(
    steps=10_240, num_envs=32, rollout_steps=8, minibatches=2, discount=0, conv_channels=(8, 8)
)


@pytest.fixture(scope="module")
def trained(env, tmp_path_factory):
    """A run's folder, and its policy after each update."""
    folder, policies = tmp_path_factory.mktemp("pixels") / "run", []
    options = QUIET | {"video_seconds": 0.2, "callback": lambda _, policy: policies.append(policy)}
    mr.train(env, folder, learner=PPO, **options)
    return folder, policies


@pytest.fixture(scope="module")
def run(trained):
    return trained[0]


def test_ppo_learns_from_pictures_with_a_critic_that_sees_state(env, run):
    assert error(env, mr.load_policy(run)) < 0.15
    assert (run / "video.mp4").stat().st_size


def test_a_run_with_images_resumes_exactly(env, trained, tmp_path):
    def stop(row, policy):
        if row["update"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mr.train(env, tmp_path / "run", learner=PPO, callback=stop, **QUIET)
    options = QUIET | {"resume": True, "callback": lambda row, _: row["update"] == 6}
    mr.train(env, tmp_path / "run", learner=PPO, **options)
    assert_same(mr.load_policy(tmp_path / "run"), trained[1][5])


def test_a_run_cannot_start_from_one_whose_images_had_another_shape(env, run, tmp_path):
    seen = {"eye": T.history(T.camera("top", 10, 18), 2), "idle": T.joint_pos("idle")}
    turned = env.replace(observations={**env.task.observations, "policy": seen})
    with pytest.raises(mr.InputError, match=r"the images was .*\[2, 10, 18, 3\]"):
        mr.train(turned, tmp_path / "run", learner=PPO, init=run, **QUIET)


@pytest.fixture(scope="module")
def student(env, run):
    sizes = {"steps": 2560, "num_envs": 32, "rollout_steps": 4, "minibatches": 2, "memory_size": 8}
    learner = mr.Distill(teacher=run, network="gru", hidden=(32,), **sizes)
    mr.train(env, run.with_name("student"), learner=learner, **QUIET)
    return run.with_name("student")


def test_a_recurrent_student_learns_from_pictures(env, student):
    assert error(env, mr.load_policy(student)) < 0.2


@pytest.mark.parametrize("which", ["run", "student"])
def test_onnxruntime_takes_the_raw_pixels(env, which, request, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    folder, obs = request.getfixturevalue(which), env.reset(KEY, 32).obs["policy"]
    metadata, policy = mr.export_onnx(tmp_path / "p.onnx", folder), mr.load_policy(folder)
    assert metadata["observations"][0]["shape"] == [2, 10, 18, 3]
    parts = [np.reshape(obs[each["name"]], (32, -1)) for each in metadata["observations"]]
    inputs = {"obs": np.hstack(parts).astype(np.float32)}
    if which == "student":
        inputs["carry"] = np.zeros((32, 8), np.float32)
    action = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(["action"], inputs)[0]
    wanted = jax.jit(mr.Policy.__call__)(policy, obs, None, policy.initial_carry)[0]
    np.testing.assert_allclose(action, wanted, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 24, 3), (2, 13, 10, 3), (9, 21), (3, 12, 12)])
def test_the_encoder_is_a_stack_of_convolutions(shape):
    encoder = Encoder(ObservationGroup("eye", ((2,), shape), ((1, "float"),)), (5, 6))
    x = np.random.default_rng(0).normal(size=(4, 3 + np.prod(shape))).astype(np.float32)
    weights = jax.jit(encoder.init)(KEY, x)["params"]

    @jax.jit
    def by_convolution(weights):
        channels = 3 if shape[-1] == 3 else 1
        size = shape[-3:-1] if channels == 3 else shape[-2:]
        y = x[:, 2:-1].reshape(4, -1, *size, channels)
        frames = y.shape[1]
        y = y.transpose(0, 2, 3, 1, 4).reshape(4, *size, -1)
        first, second = (weights[f"image_1_conv_{i}"]["kernel"] for i in range(2))
        first = first.reshape(frames, 4, 4, channels, 5).transpose(1, 2, 0, 3, 4)
        second = second.reshape(2, 2, 2, 2, 5, 6).transpose(1, 2, 0, 3, 4, 5)
        for kernel, stride, margin in (first, 4, 0), (second, 2, 1):
            pads = [(margin, margin + -n % stride) for n in y.shape[1:3]]
            kernel, layout = kernel.reshape(4, 4, y.shape[-1], -1), ("NHWC", "HWIO", "NHWC")
            y = nn.relu(
                jax.lax.conv_general_dilated(y, kernel, (stride,) * 2, pads, None, None, layout)
            )
        y = jnp.tanh(
            nn.standardize(y.reshape(4, -1) @ weights["image_1_dense"]["kernel"], epsilon=1e-6)
        )
        return jnp.hstack([x[:, :2], y, x[:, -1:]])

    found = jax.jit(encoder.apply)({"params": weights}, x)
    np.testing.assert_allclose(found, by_convolution(weights), atol=1e-4)


def test_a_small_change_of_a_still_background_is_a_small_input(env):
    obs = env.reset(KEY, 32).obs["policy"]
    policy = jax.jit(lambda: mr.Policy.create(env, KEY, hidden=(), conv_channels=(2,)))()
    inputs = jax.jit(mr.Policy._inputs)
    assert 0 < np.abs(inputs(policy, obs)).max() <= 2  # with no statistics yet
    policy = jax.jit(mr.Policy.update_normalizer)(policy, obs)
    darker = {**obs, "eye": np.float32(obs["eye"]) - 2}
    assert 0.01 < np.abs(np.subtract(inputs(policy, darker), inputs(policy, obs))).max() < 0.1


class Own(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs, name="only")(x)


@pytest.mark.parametrize(("channels", "inputs"), [((8,), 128 + 1), ((), 2 * 10 * 18 * 3 + 1)])
def test_a_network_of_ones_own_gets_the_features_or_else_the_pixels(env, channels, inputs):
    policy = jax.eval_shape(lambda: mr.Policy.create(env, KEY, network=Own, conv_channels=channels))
    kernels = {jax.tree_util.keystr(k): v for k, v in jax.tree.leaves_with_path(policy.params)}
    assert [v.shape for k, v in kernels.items() if "'only']['kernel" in k] == [(inputs, 1)]


def test_what_does_not_take_images_says_so(env):
    with pytest.raises(mr.InputError, match=r"SAC does not learn from images.*'eye'. Use PPO"):
        mr.SAC().init(env, KEY)
    with pytest.raises(mr.InputError, match="the image 'eye', which cannot be mirrored"):
        mr.Policy.create(
            mr.make("cartpole", overrides=["observations.policy.eye={term: camera, name: front}"]),
            KEY,
            symmetric=True,
        )
