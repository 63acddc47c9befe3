"""Exported controllers, against an env that steps as usual and against the manual's plain loop."""

import json
import re
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from controller_helpers import ARM, RUN, export, lively_policy, onnxruntime
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.controller import origin
from mjxroll.controller.program import Controller
from mjxroll.training.checkpoints import checkpoints

pytestmark = pytest.mark.filterwarnings("ignore:The policy reads")
JOINTS = ["shoulder", "elbow", "wrist"]
act = jax.jit(mr.Policy.__call__)


@mr.term
def phase(s, carry, period: float = 0.3, random: bool = False):
    start = jax.random.uniform(s.key) if random else 0.0
    cycles = start if carry is None else (carry + s.dt / period) % 1
    return jnp.sin(2 * jnp.pi * cycles)[None], cycles


@mr.term
def goal(s, carry):
    carry = jax.random.uniform(s.key, (2,)) if carry is None else carry
    return carry, carry


@mr.term
def shaky(s, carry, x):
    bias = jax.random.normal(s.key, x.shape) if carry is None else carry
    return x + s.noise * (bias + jax.random.normal(s.key, x.shape)), bias


@mr.term
def all_in_one(s):
    return jnp.concatenate([s.sites("tip").linvel_local[0], s.action, jnp.cos(s.data.time)[None]])


def arm_task(is_realistic, random_phase=False):
    """With a real robot's noise and latency, or as a controller should see it."""

    def late(x):
        return T.delay(T.noise(x, 0.1), (1, 3)) if is_realistic else x

    reach = T.task_space("tip", ["elbow", "shoulder"], about="target", scale=0.02)
    speeds = T.joint_vel(["elbow", "shoulder"])
    observations = {
        "angles": T.history(late(T.joint_pos(JOINTS[::-1], relative=True)), 3),
        "speeds": T.scale(shaky(speeds) if is_realistic else speeds, 0.1),
        "to_ball": T.difference(T.pos_world("ball"), T.pos_world(sites="tip")),
        "tip": T.rate(T.pos_world(sites="tip")),
        "earlier": T.delay(T.joint_pos(JOINTS[::-1]), 5 if is_realistic else 3),
        "older_action": T.delay(T.last_action(), 1),
        "mixed": all_in_one(),
        "targets": T.data_field("ctrl"),
        "goal": T.command("goal"),
        "phase": T.command("phase"),
    }
    return mr.Task(
        ARM,
        dt=0.02,
        actions={"arm": T.smooth(late(reach), 0.4)},
        commands={"goal": goal(), "phase": phase(random=random_phase), "unseen": T.velocity()},
        observations={"policy": observations},
        terminations={"far": T.joint_outside("shoulder", limit=5.0)},
        events={"start": T.reset_joints(JOINTS, pos=(-0.1, 0.1))},
    )


def test_a_controller_gives_the_targets_of_an_env_without_noise_and_latency(monkeypatch, tmp_path):
    env = mr.Env(arm_task(False))
    policy = lively_policy(env, network="gru", memory_size=4)
    with pytest.warns(UserWarning, match="The policy reads 'pos_world', which a robot's own"):
        session, metadata = export(monkeypatch, tmp_path / "c.onnx", mr.Env(arm_task(True)), policy)
    assert {entry["name"]: entry["names"] for entry in metadata["inputs"]} == {
        "angles": JOINTS[::-1], "speeds": ["elbow", "shoulder"], "pos_world": ["ball"],
        "tip": ["tip"], "goal": None, "qvel": ["wrist"],
    }  # fmt: skip
    assert metadata["clocks"] == ["commands.phase"]
    assert [(x["name"], x["held"]) for x in metadata["motors"]] == [
        ("shoulder", None), ("elbow", None), ("wrist", pytest.approx(0.1)),
    ]  # fmt: skip

    data, seen = mujoco.MjData(env.model), []
    for seed in (0, 1):  # the second episode shows that the starting memory forgets the first
        state, carry = env.reset(jax.random.key(seed)), policy.initial_carry
        memory = metadata["initial_memory"]
        for _ in range(25):
            data.qpos[:], qvel = state.qpos, np.asarray(state.qvel)
            mujoco.mj_kinematics(env.model, data)
            given = {
                "angles": data.qpos[2::-1], "speeds": qvel[1::-1], "qvel": qvel[2:3],
                "pos_world": data.qpos[None, 3:6], "tip": data.site_xpos, "memory": memory,
                "goal": state.commands["goal"],
            }  # fmt: skip
            targets, own, memory = session.run(None, {k: np.float32(v) for k, v in given.items()})
            action, _, carry = act(policy, state.obs, None, carry)
            state = env.step(state, action)
            wrist, shoulder, elbow = state.sim["ctrl"]
            np.testing.assert_allclose(own, action, atol=1e-4)
            wanted = [shoulder / 2, np.clip(elbow, 0.3, 0.9), wrist]
            np.testing.assert_allclose(targets, wanted, atol=1e-4)
            seen.append([*targets[:2], elbow])
    assert np.ptp(seen, axis=0).min() > 0.1 and any(one[1] != one[2] for one in seen)


def test_sim2sim_finds_a_controller_that_differs_from_its_task(monkeypatch, tmp_path):
    def task(scale):
        servo = T.pd(T.position_action(JOINTS, scale=scale), 10.0, 0.5)
        return mr.Task(
            mr.Scene(ARM, actuators={".*": {"type": "motor"}}),
            dt=0.02,
            actions={"arm": servo},
            commands={"phase": phase(random=True), "goal": goal()},
            observations={
                "policy": {
                    "down": T.history(T.projected_gravity(sites="tip"), 2),
                    "turn": T.angvel_local("lower"),
                    "contact": T.contact_time(T.touching(geoms="ball")),
                    "mass": T.model_field("body_mass"),
                    "phase": T.command("phase"),
                    "goal": T.command("goal"),
                }
            },
            metrics={"goal": T.sum_squares(T.command("goal"))},
            terminations={"late": T.outside(T.data_field("time"), high=0.49)},
            events={"mass": T.randomize_mass("hand", scale=(2.0, 3.0))},
        )

    env, path = mr.Env(task(0.5)), tmp_path / "c.onnx"
    with pytest.warns(UserWarning, match="commands.phase starts at random and then advances"):
        session, metadata = export(monkeypatch, path, env, lively_policy(env))
    assert metadata["unsensed"] == ["mass"]
    flat = session.get_modelmeta().custom_metadata_map
    assert [flat[key] for key in ("joint_names", "joint_stiffness", "joint_damping")] == [
        "shoulder,elbow,wrist", "10,10,10", "0.8,0.8,0.8",
    ]  # fmt: skip
    assert (flat["default_joint_pos"], flat["action_scale"]) == ("-0.2,0.6,0.1", "0.5,0.5,0.5")

    # The joints are in another order there, and the timestep does not divide `dt`.
    ball = re.search(r'<body name="ball".*</body>', ARM)[0]
    other = ARM.replace(ball, "").replace("<worldbody>", f"<worldbody>{ball}")
    other = re.sub("<keyframe>.*</keyframe>", "", other).replace("0.005", "0.003")
    report, episode = mr.sim2sim(path, other, env=env, seed=3, commands={"goal": [1, 2]})
    assert report["max_target_error"] < 1e-5
    assert (report["seconds"], report["ended_by"]) == (0.5, ["late"])
    assert (report["metrics"], report["from_mjxroll"]) == ({"goal": 5}, ["contact", "mass"])
    np.testing.assert_allclose(episode.qpos[0], [1, 1, 0.03, 1, 0, 0, 0, -0.2, 0.6, 0.1], atol=1e-6)
    assert np.ptp(episode.qpos[:, 7:], axis=0).min() > 0.01

    assert mr.sim2sim(path, env=mr.Env(task(0.51)), seconds=0.2)[0]["max_target_error"] > 1e-3
    with pytest.raises(mr.InputError, match=r"The other model: It has no hinge 'elbow'"):
        mr.sim2sim(path, ARM.replace('"elbow"', '"knee"'), env=env)


def test_the_manuals_loop_moves_a_quadruped_as_the_env_does(monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "controllers.md").read_text("utf-8")
    program, names = re.search(r"```python\n(.*?)```", page, re.S)[1], {"__name__": "walk"}
    assert len(program.splitlines()) < 40 and not re.search(r"import.*(jax|mjxroll)", program)
    exec(program, names)
    task = mr.load_task("quadruped")
    commands = {"velocity": T.constant([0.5, 0.0, 0.0])}
    task = task.replace(actions={"legs": T.position_action(scale=0.15)})  # within the effort limits
    env = mr.Env(task.replace(events={}, rewards={}, terminations={}, commands=commands, noise=0))
    policy = lively_policy(env)
    export(monkeypatch, tmp_path / "c.onnx", env, policy)
    scene = Path(mr.__file__).parent / "models" / "quadruped.xml"
    qpos = names["walk"](tmp_path / "c.onnx", str(scene), seconds=0.2)
    state = start = env.reset(jax.random.key(0))
    for _ in range(10):
        state = env.step(state, act(policy, state.obs))
    assert np.abs(state.qpos - start.qpos).max() > 0.1
    np.testing.assert_allclose(qpos, state.qpos, atol=1e-3)


def test_images_go_in_as_bytes(monkeypatch, tmp_path):
    scene = mr.Scene(ARM, add_cameras={"eye": {"pos": [0.4, -1, 1], "lookat": [0.4, 0, 1]}})
    frames = T.history(T.camera("eye", 8, 8), 2)
    env = mr.Env(mr.Task(scene, dt=0.02, observations={"policy": {"frames": frames}}))
    policy = lively_policy(env, conv_channels=(2,))
    session, metadata = export(monkeypatch, tmp_path / "c.onnx", env, policy)
    assert metadata["unsensed"] == []
    images = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    memory = np.float32(metadata["initial_memory"])
    for image in images:
        _, action, memory = session.run(None, {"frames": image, "memory": memory})
    np.testing.assert_allclose(action, act(policy, {"frames": images}), atol=1e-4)


def test_the_commands_take_a_first_release_run_to_a_checked_film(cli, tmp_path, monkeypatch):
    shutil.copytree(RUN.parent, "kept")
    tunable = checkpoints.tunable
    tuned = {"observations.policy.pos.x.std[0]": np.array([0.1, 0.2])}
    monkeypatch.setattr(checkpoints, "tunable", lambda path: tunable(path) | tuned)
    export = ["export", "kept/ppo", "--controller", "--out", "c.onnx"]
    assert "--set observations.policy.pos.x.std=VALUE" in cli(*export)[2]
    code, said, errors = cli(*export, "--set", "observations.policy.pos.x.std=0.3")
    assert (code, said) == (
        0,
        "Wrote c.onnx: pos [2], place [2], goal [3] to 2 targets, every 0.05 s.\n",
    ), errors
    assert "already exists" in cli(*export)[2]

    Path("kept").rename("moved")
    assert "which is not there. Give its folder with --run" in cli("sim2sim", "c.onnx")[2]
    check = ["sim2sim", "c.onnx", "--run", "moved/ppo"]
    code, said, errors = cli(*check, "--json", "--out", "c.jsonl", "--command", "goal=0,0.5,0")
    assert code == 0, errors
    report = json.loads(said)
    assert report["max_target_error"] < 1e-5 and report["seconds"] == 0.3
    assert len(Path(report["out"]).read_text().splitlines()) >= 7
    for more, message in [
        (
            ["--command", "gaol=1"],
            "no command 'gaol' to hold, as an input that is one array. Did you mean 'goal'?",
        ),
        (["--command", "goal=1,nan,2"], "Give 3 finite numbers"),
        (["--command", "goal"], "such as velocity=0.5,0,0"),
        (["--seconds", "1e9"], "the limit is 1,000,000"),
        (["--run", "moved/sac"], "is not the policy that c.onnx was exported from"),
        (["--model", "none.xml"], "none.xml"),
    ]:
        code, _, errors = cli(*check, *more)
        assert code == 2 and message in errors

    Path("cut.onnx").write_bytes(Path("c.onnx").read_bytes()[:200])
    mr.export_onnx("policy.onnx", "moved/ppo")
    assert "cut.onnx is damaged" in cli("sim2sim", "cut.onnx")[2]
    assert "holds a policy alone" in cli("sim2sim", "policy.onnx")[2]
    assert "--set is for --controller" in cli("export", "moved/ppo", "--set", "dt=1")[2]
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    assert "pip install jax2onnx" in cli("export", "moved/ppo", "--controller")[2]


def test_a_number_that_the_learner_tuned_is_the_one_inside(monkeypatch, tmp_path):
    tuned = {"actions.push.scale": [0.25]}
    monkeypatch.setattr(origin, "tuned_in_training", lambda run: tuned)
    task = mr.Run(RUN).env().task.replace(actions={"push": T.ctrl(scale=1.0)})
    metadata = mr.export_controller(tmp_path / "c.onnx", RUN, env=mr.Env(task))
    given = {"pos": [0.3, -0.2], "goal": [1, 0, 0], "memory": metadata["initial_memory"]}
    session = onnxruntime.InferenceSession(tmp_path / "c.onnx")
    targets, action, _ = session.run(None, {k: np.float32(v) for k, v in given.items()})
    np.testing.assert_allclose(targets, 0.25 * action, rtol=1e-5)


@mr.term
def own_action(s, what: str):
    extra = {
        "force": lambda: s.joints("elbow").qfrc_actuator,
        "chance": lambda: jax.random.normal(s.key),
        "sort": lambda: jax.pure_callback(np.sort, s.action, s.action, vmap_method="sequential"),
    }
    if what == "push":
        return s.bodies("ball").set(xfrc_applied=s.take_action(6)) | mr.Patch(ctrl=0)
    return s.take_action(3) + extra[what]()


@mr.term
def wave(s):
    return s.actuators("wrist").set(ctrl=jnp.sin(s.data.time))


OTHER_POSE = ARM.replace("-0.2 0.6", "-0.2 0.7")
MOTORS = mr.Scene(ARM, actuators={".*": {"type": "motor"}})


@pytest.mark.parametrize(
    ("model", "action", "message"),
    [
        (ARM, own_action("force"), "actions.a: own_action reads 'qfrc_actuator'"),
        (ARM, own_action("chance"), "actions.a: own_action samples random numbers"),
        (ARM, own_action("push"), "actions.a sets xfrc_applied"),
        (ARM, own_action("sort"), "Cannot convert the controller to ONNX: .*pure_callback"),
        (ARM, T.position_action(scale=T.curriculum("level")), "--set actions.a.scale=VALUE"),
        (ARM, T.position_action("elbow"), "events.wave drives an actuator"),
        (MOTORS, T.operational_space(T.task_space("tip", about="target")), "on every physics"),
        (MOTORS, T.pd(T.position_action(), T.ramp(1.0, 2.0, 9), 1.0), "computes its gains"),
        (mr.Scene(variants=[ARM, OTHER_POSE]), T.position_action(), "for variant 1 differs"),
        (
            mr.Scene(variants=[ARM, ARM.replace('kp="5"', 'kp="6"')]),
            T.ctrl(),
            "differ in actuator_",
        ),
    ],
)
def test_what_a_controller_cannot_do_is_refused_by_name(
    model, action, message, monkeypatch, tmp_path
):
    observations = {"policy": {"angles": T.joint_pos()}}
    others = {"events": {"wave": wave()}, "curricula": {"level": T.constant()}}
    env = mr.Env(mr.Task(model, actions={"a": action}, observations=observations, **others))
    with pytest.raises(mr.InputError, match=message):
        export(monkeypatch, tmp_path / "c.onnx", env, lively_policy(env))
    assert not list(tmp_path.iterdir())


def test_a_wrong_conversion_is_not_written(monkeypatch, tmp_path):
    right = Controller.__call__

    def differs_when_converted(self, given):
        targets, *rest = right(self, given)
        return targets + 0.01, *rest

    monkeypatch.setattr(Controller, "__call__", differs_when_converted)
    with pytest.raises(mr.InputError, match="The ONNX model's targets differs from JAX's"):
        mr.export_controller(tmp_path / "c.onnx", RUN)
    assert not list(tmp_path.iterdir())


@mr.term
def training_clock(s):
    return jnp.sin(s.total_steps * s.dt)


@mr.term
def effort_error(s):
    return s.joints(JOINTS).qfrc_actuator - s.action


def test_terms_that_may_not_do_what_was_meant_are_named(monkeypatch, tmp_path):
    observations = {"clock": training_clock(), "error": effort_error(), "ramp": T.ramp(0.0, 1.0, 9)}
    observations["gap"] = T.difference(T.joint_pos("elbow"), T.joint_pos("wrist"))
    env = mr.Env(mr.Task(ARM, observations={"policy": observations}))
    with pytest.warns(UserWarning) as caught:
        _, metadata = export(monkeypatch, tmp_path / "c.onnx", env, lively_policy(env))
    assert [str(one.message).split(",")[0] for one in caught if one.category is UserWarning] == [
        "observations.policy.clock reads s.total_steps",
        "observations.policy.error is an input as a whole",
    ]
    assert [(entry["name"], entry["names"]) for entry in metadata["inputs"]] == [
        ("error", None),
        ("observations.policy.gap.a", ["elbow"]),
        ("observations.policy.gap.b", ["wrist"]),
    ]


def test_a_passive_joint_that_mimics_another_is_no_input(monkeypatch, tmp_path):
    mimic = (
        '<equality><joint joint1="wrist" joint2="elbow" polycoef="0.1 -0.5 0.3 0 0"/></equality>'
    )
    model = re.sub(r'<position name="wrist".*?>|<keyframe>.*</keyframe>', "", ARM)
    task = mr.Task(
        model.replace("<actuator>", mimic + "<actuator>"),
        observations={"policy": {"tip": all_in_one()}},
    )
    env = mr.Env(task)
    policy = lively_policy(env)
    session, metadata = export(monkeypatch, tmp_path / "c.onnx", env, policy)
    assert [entry["names"] for entry in metadata["inputs"]] == 2 * [["shoulder", "elbow"]]
    given = {"qpos": [0.2, 0.6], "qvel": [0.3, -1], "memory": metadata["initial_memory"]}
    _, action, _ = session.run(None, {k: np.float32(v) for k, v in given.items()})
    data, velocity = mujoco.MjData(env.model), np.empty(6)
    data.qpos[:3], data.qvel[:3] = [0.2, 0.6, 0.1 - 0.3 + 0.108], [0.3, -1, 0.5 - 0.36]
    mujoco.mj_forward(env.model, data)
    mujoco.mj_objectVelocity(env.model, data, mujoco.mjtObj.mjOBJ_SITE, 0, velocity, 1)
    np.testing.assert_allclose(action, act(policy, np.array([*velocity[3:], 0, 0, 1])), atol=1e-5)
