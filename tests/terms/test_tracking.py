"""The terms of motion tracking, against C MuJoCo and a NumPy model of their formulas."""

import pickle

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from menagerie_helpers import needs_menagerie
from motion_helpers import MODEL, ROBOT, dance, same_poses
from scipy.spatial.transform import Rotation
from toys import KEY, SLIDER, forwarded, run

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.task.clips import frames
from mjxroll.task.program import Program

BODIES = ["foot", "base", "shin"]
REWARDS = ["anchor_pos", "anchor_orientation", "body_pos", "body_orientation", "body_linvel"]
REWARDS += ["body_angvel"]

# With no forces, its parts glide and spin about one axis for ever, so physics replays a clip.
TOP = """
<mujoco>
  <option timestep="0.02" gravity="0 0 0"><flag constraint="disable" contact="disable"/></option>
  <default><geom contype="0" conaffinity="0" size="0.1"/></default>
  <worldbody>
    <body name="base"><freejoint/><geom/>
      <body name="rotor" pos="0 0 0.3"><joint name="spin"/><geom/></body>
    </body>
  </worldbody>
  <actuator><motor joint="spin"/></actuator>
</mujoco>
"""


def gliding(steps, speed):
    time = np.arange(steps + 1)[:, None] * 0.02
    turn = Rotation.from_rotvec(time * [0, 0, 3]).as_quat(scalar_first=True)
    return mr.Clip(np.hstack([time * [speed, 0, speed], turn, -5 * time]), 50)


def task(model, command, **fields):
    defaults = {
        "rewards": {name: getattr(T, f"track_{name}")("m") for name in REWARDS},
        "terminations": {"end": T.motion_end("m")},
        "metrics": {"error": T.motion_body_error("m"), "finished": T.motion_finished("m")},
        "scale_rewards_by_dt": False,
    }
    return mr.Task(model, 0.02, commands={"m": command}, **{**defaults, **fields})


@pytest.mark.parametrize("backend", ["native", "mjx", "warp"])
def test_an_exact_replay_has_no_error_and_is_truncated_at_the_last_frame(backend):
    clips = [gliding(6, 1.0), gliding(3, -2.0)]
    endings = {"end": T.motion_end("m"), "off": T.motion_height_outside("m", distance=1e-3)}
    env = mr.Env(task(TOP, T.motion(clips, "base", "rotor"), terminations=endings), backend)
    state = env.reset(KEY, 16)
    motion = jax.device_get(state.commands["m"])
    assert set(motion.clip) == {0, 1} and len(set(motion.frame)) > 3
    _, traj = run(env, state, 8)
    assert traj.valid.all() and not traj.terminated.any() and traj.metrics["error"].max() < 1e-5
    np.testing.assert_allclose(traj.reward, len(REWARDS), atol=1e-4)
    np.testing.assert_array_equal(traj.metrics["finished"], traj.truncated)
    ends = traj.truncated.argmax(axis=1)
    np.testing.assert_array_equal(ends, motion.last_frame - motion.frame)
    last = np.array([clip.qpos[-1] for clip in clips])[motion.clip]
    same_poses(traj.next_qpos[np.arange(16), ends], last, 1e-4)


def test_a_terrain_and_stored_starts_are_refused():
    clip = gliding(6, 1.0)
    command, terrain = T.motion(clip, "base", "rotor"), mr.Terrain(["stairs"], 1, 4.0, border=0)
    with pytest.raises(mr.InputError, match="do not follow a terrain"):
        mr.Env(task(mr.Scene(TOP, terrain=terrain), command))
    with pytest.raises(mr.InputError, match="`starts` out"):
        mr.Env(task(TOP, command, starts=mr.StartBank(qpos=clip.qpos)))


def bodies_at(qpos, qvel):
    """Returns the positions, rotations and velocities of the head, and then of `BODIES`."""
    data, ids = forwarded(MODEL, qpos, qvel), [MODEL.body(x).id for x in ("head", *BODIES)]
    velocities = np.zeros((len(ids), 6))
    for body, row in zip(ids, velocities, strict=True):
        mujoco.mj_objectVelocity(MODEL, data, mujoco.mjtObj.mjOBJ_XBODY, body, row, 0)
    return data.xpos[ids], Rotation.from_quat(data.xquat[ids], scalar_first=True), velocities


def test_terms_follow_their_formulas_after_a_start_with_noise_on_top():
    clip = mr.Clip(dance(), 50)
    names = ["joint_pos", "joint_vel", "anchor_pos", "anchor_orientation", "anchor_vel"]
    names += ["body_offsets", "progress", "height_outside", "body_error"]
    seen = {name: getattr(T, f"motion_{name}")("m") for name in names}
    seen["foot_off"] = T.motion_height_outside("m", "foot", distance=0.1)
    seen["tilt_off"] = T.motion_tilt_outside("m", angle=0.4)
    seen |= {f"track_{name}": getattr(T, f"track_{name}")("m") for name in REWARDS}
    noise = T.reset_root("base", pos=(-0.4, 0.4), euler=([-0.5, -0.5, -3], [0.5, 0.5, 3]))
    fields = {"observations": {"seen": seen}, "keep_as_dict": "seen", "events": {"noise": noise}}
    env = mr.Env(task(ROBOT, T.motion(clip, "head", BODIES), **fields))
    state = jax.device_get(env.reset(KEY, 12))
    table = frames.fit([clip], MODEL, 0.02, range(4), [1])
    assert all(
        len(set(state.obs["seen"][x])) == 2 for x in ("height_outside", "foot_off", "tilt_off")
    )

    for i, frame in enumerate(state.commands["m"].frame):
        start, qpos, qvel = table.qpos[frame - 1], table.qpos[frame], table.qvel[frame]
        np.testing.assert_allclose(state.qpos[i, 7:], start[7:], atol=1e-6)
        assert 0.01 < np.abs(state.qpos[i, :3] - start[:3]).max() <= 0.4
        (pos, rot, vel), (goal, aim, speed) = (
            bodies_at(state.qpos[i], state.qvel[i]),
            bodies_at(qpos, qvel),
        )
        forward = (rot[0] * aim[0].inv()).apply([1, 0, 0])
        yaw = Rotation.from_euler("z", np.arctan2(forward[1], forward[0]))
        offsets = (np.r_[pos[0, :2], goal[0, 2]] + yaw.apply(goal - goal[0]) - pos)[1:]
        ups = [x[0].inv().apply([0, 0, 1]) for x in (rot, aim)]
        errors = {
            "anchor_pos": (goal[:1] - pos[:1]) / 0.3,
            "anchor_orientation": (aim * rot.inv()).as_rotvec()[:1] / 0.4,
            "body_pos": offsets / 0.3,
            "body_orientation": (yaw * aim * rot.inv()).as_rotvec()[1:] / 0.4,
            "body_linvel": (speed - vel)[1:, 3:],
            "body_angvel": (speed - vel)[1:, :3] / 3.14,
        }
        wanted = {f"track_{k}": np.exp(-np.mean(np.sum(v**2, axis=1))) for k, v in errors.items()}
        wanted |= {
            "joint_pos": qpos[7:],
            "joint_vel": qvel[6:],
            "anchor_pos": rot[0].inv().apply(goal[0] - pos[0]),
            "anchor_orientation": (rot[0].inv() * aim[0]).as_matrix().T[:2].ravel(),
            "anchor_vel": aim[0].inv().apply([speed[0, 3:], speed[0, :3]]).ravel(),
            "body_offsets": rot[0].inv().apply(offsets),
            "progress": frame / 50,
            "height_outside": abs(goal[0, 2] - pos[0, 2]) > 0.25,
            "foot_off": abs(goal[1, 2] - pos[1, 2]) > 0.1,
            "tilt_off": np.arccos(ups[0] @ ups[1]) > 0.4,
            "body_error": np.linalg.norm(offsets, axis=1).mean(),
        }
        for name, values in state.obs["seen"].items():
            np.testing.assert_allclose(values[i], wanted[name], atol=2e-5, err_msg=name)


@mr.term
def stumbles(s):
    motion = s.commands["m"]
    return (motion.clip == 1) & (motion.frame == 60)


def slide(steps):
    return mr.Clip(np.linspace(0, 1, steps + 1)[:, None], 50)


def test_starts_gather_before_failures_and_evaluations_play_whole_clips():
    share = T.curriculum("inside")
    command = T.motion([slide(100), slide(100)], "cart", "cart", random_start_share=share)
    env = mr.Env(
        task(
            SLIDER,
            command,
            rewards={},
            observations={"policy": {"cart": T.joint_pos()}},
            terminations={"end": T.motion_end("m"), "stumble": stumbles()},
            curricula={"inside": T.level(up=1, step=1)},
            recorders={"start": where()},
        )
    )

    def still(obs, key):
        return jnp.zeros((len(obs["policy"]), 1))

    def counts(uniform_share):
        """Returns the fraction of the later starts in each half second of the two clips."""
        state = env.reset(KEY, 32, tune={"commands.m.uniform_share": uniform_share})
        traj = jax.device_get(mr.rollout(env, state, still, KEY, 1200)[1])
        starts = traj.extras["start"][:, 600:][traj.first[:, 600:]]
        return np.bincount(starts // 25, minlength=8) / len(starts)

    np.testing.assert_allclose(counts(1.0), 1 / 8, atol=0.05)
    weighted = counts(0.3)
    assert weighted[5] > 0.3 and weighted.min() > 0.3 / 8  # frame 35 of the second clip

    result = mr.evaluate(env, still, KEY, 12, num_envs=4)
    assert set(result.lengths) == {60, 100}
    np.testing.assert_array_equal(result.metrics["finished"], result.lengths == 100)


@mr.term
def where(s):
    return 100 * s.commands["m"].clip + s.commands["m"].frame - 1


def test_the_state_is_as_small_for_a_long_clip_and_survives_a_pickle():
    envs = [mr.Env(task(SLIDER, T.motion(slide(n), "cart", "cart"))) for n in (3000, 6000)]
    short, long = (jax.eval_shape(lambda env=env: env.reset(KEY, 2)) for env in envs)
    assert jax.tree.flatten(short) == jax.tree.flatten(long)
    copy = pickle.loads(pickle.dumps(envs[0]))
    assert jax.tree.flatten(jax.eval_shape(lambda: copy.reset(KEY, 2))) == jax.tree.flatten(short)


@pytest.mark.parametrize(
    ("changes", "fields", "message"),
    [
        ({"clip": dance()}, {}, r"commands\.m\.clip: A ndarray .* Give a Clip"),
        ({"clip": slide(3)}, {}, r"commands\.m: Clip 0: The clip has 1 columns"),
        ({"clip": mr.Clip(dance(), 5000)}, {}, "less than one step"),
        ({"uniform_share": 1.5}, {}, "uniform_share is 1.5"),
        ({}, {"rewards": {"r": T.track_body_pos("m", "thigh")}}, "does not track 'thigh'"),
    ],
)
def test_what_does_not_fit_is_refused(changes, fields, message):
    arguments = {"clip": mr.Clip(dance(), 50), "anchor": "head", "bodies": BODIES, **changes}
    with pytest.raises(mr.InputError, match=message):
        mr.Env(task(ROBOT, T.motion(**arguments), **fields))


@needs_menagerie
def test_the_g1_clip_keeps_its_feet_planted_and_its_joints_in_range():
    g1 = mr.load_task("g1_tracking")
    model, (clip,) = g1.model.build()[0].compile(), Program(g1).commands["motion"].written["clip"]
    assert list(clip.joints)[1:] == [model.joint(i).name for i in range(1, model.njnt)]
    feet = [model.site(name).id for name in ("left_foot", "right_foot")]
    data, soles = mujoco.MjData(model), []
    for data.qpos[:] in clip.qpos[::8]:
        mujoco.mj_kinematics(model, data)
        soles.append(data.site_xpos[feet])
    soles = np.array(soles)
    assert np.ptp(soles, axis=0).max() < 1e-3 and np.abs(soles[..., 2]).max() < 3e-3
    low, high = model.jnt_range[1:].T
    assert ((low < clip.qpos[:, 7:]) & (clip.qpos[:, 7:] < high)).all()
    assert np.ptp(clip.qpos[:, 2]) > 0.1
