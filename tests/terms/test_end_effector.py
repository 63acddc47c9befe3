"""End-effector control, on a redundant arm with no gravity compensation, and on the real Panda."""

import jax
import mujoco
import numpy as np
import pytest
from episodes import step_episode, without_resets
from menagerie_helpers import needs_menagerie
from scipy.spatial.transform import Rotation
from toys import KEY, watching

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.terms.helpers import arms

HOME = [0, 0.4, 0, 1.3, 0, 1.1, 0]
LINKS = "".join(
    f'<body name="link{i}" pos="0 0 .13"><joint name="j{i}" axis="0 {i % 2} {1 - i % 2}"/>'
    '<geom pos=".01 .02 .05" size=".04 .05" type="capsule"/>'
    for i in range(7)
)
ARM = f"""<mujoco><option integrator="implicitfast" timestep=".004"/>
  <default><joint armature=".1" damping="1"/><geom contype="0" conaffinity="0"/></default>
  <worldbody>{LINKS}<site name="tool" pos="0 0 .1"/>{"</body>" * 7}</worldbody></mujoco>"""
SERVO = {"type": "position", "kp": 300, "kv": 20}


def arm(actuator=SERVO, **fields):
    pose = {f"j{i}": angle for i, angle in enumerate(HOME)}
    return mr.Scene(ARM, add_actuators={".*": actuator}, pose=pose, **fields)


def driven(scene, action, site="tool", **fields):
    terms = {"pos": T.pos_world(sites=site), "quat": T.quat_world(sites=site)}
    return without_resets(watching(scene, terms, actions={"hand": action}, dt=0.02, **fields))


def poses(env, *actions):
    """Each env's first pose, and its pose at the end of its `[time, entry]` actions."""
    end = start = env.reset(KEY, len(actions))
    for action in np.stack(actions, axis=1):
        end = env.step(end, action)
    return *jax.tree.map(lambda x: np.array(x)[:, 0], (start.obs["seen"], end.obs["seen"])), end


def neutral(env):
    return np.concatenate([claim.neutral for claim in env._setup.claims.values()])


def then_rest(*actions, steps=150):
    return np.pad(np.array(actions, float), ((0, steps - len(actions)), (0, 0)))


def rotation(quat):
    return Rotation.from_quat(quat, scalar_first=True)


def turned(first, last):
    return (rotation(last["quat"]) * rotation(first["quat"]).inv()).as_rotvec()


def steering(**options):
    return T.task_space("tool", about="target", scale=0.02, rotation_scale=0.1, **options)


@pytest.mark.parametrize(
    ("actuator", "controller"),
    [
        (SERVO, lambda x: x),
        ({**SERVO, "gear": 2, "kp": 75, "kv": 5}, lambda x: T.delay(T.noise(x, 1e-5), 1)),
        ({"type": "motor"}, lambda x: T.pd(x, 150, 10)),
        ({"type": "motor"}, lambda x: T.operational_space(T.delay_substeps(x, 2))),
    ],
    ids=["servos", "geared and late", "pd", "operational space"],
)
def test_a_remembered_target_is_held_against_gravity_and_reached(actuator, controller):
    env = driven(arm(actuator, bodies={"link4": {"gravcomp": 1}}), controller(steering()))
    moves = [then_rest(*[np.eye(6)[axis]] * 5) for axis in (1, 5)]
    first, last, _ = poses(env, then_rest(np.zeros(6)), *moves)
    want = np.array([[0, 0, 0], [0, 0.1, 0], [0, 0, 0]])
    np.testing.assert_allclose(last["pos"] - first["pos"], want, atol=2e-3)
    np.testing.assert_allclose(turned(first, last), [[0, 0, 0], [0, 0, 0], [0, 0, 0.5]], atol=5e-3)


@needs_menagerie
def test_the_stock_panda_holds_still_and_moves_as_far_as_it_is_told():
    site = {"tool": {"body": "hand", "pos": [0, 0, 0.1034]}}
    scene = mr.Scene("menagerie://franka_emika_panda/panda", add_sites=site)
    hand = T.task_space("tool", "joint.", about="target", scale=0.1, rotation_scale=0.1)
    moves = [then_rest(np.append(way, [0, 0, 0]), steps=400) for way in np.eye(4, 3)]
    first, last, _ = poses(driven(scene, hand), *moves)
    np.testing.assert_allclose(last["pos"] - first["pos"], 0.1 * np.eye(4, 3), atol=1e-3)


def test_the_released_mode_warns_of_sag_unless_gravity_is_compensated():
    with pytest.warns(UserWarning, match="actions.hand: gravity loads the joints .*about="):
        env = driven(arm(), T.task_space("tool"))
    first, last, state = poses(env, then_rest(np.zeros(3)))
    assert first["pos"][0, 2] - last["pos"][0, 2] > 0.1 and not state.carries
    with np.testing.assert_no_warnings():
        driven(arm(bodies={"link.": {"gravcomp": 1}}), T.task_space("tool"))
        driven(arm(options={"gravity": [0, 0, 0]}), T.task_space("tool"))


def test_deltas_in_the_tools_frame():
    moves = [then_rest(*[np.eye(6)[axis]] * 3) for axis in (2, 3)]
    first, last, _ = poses(driven(arm(), steering(frame="tool")), *moves)
    x, _, z = rotation(first["quat"][0]).apply(np.eye(3))
    np.testing.assert_allclose(last["pos"][0] - first["pos"][0], 0.06 * z, atol=1e-3)
    np.testing.assert_allclose(turned(first, last)[1], 0.3 * x, atol=5e-3)


@pytest.mark.parametrize("boxed", [False, True])
def test_absolute_poses_are_reached_and_the_neutral_one_is_the_start(boxed):
    down, box = np.array([0.0, 0, 1, 0]), np.array([[0.1, -0.3, 0.1], [0.6, 0.3, 0.7]])
    options = {"workspace": box.tolist(), "orientation": down.tolist()} if boxed else {}
    env = driven(arm(), T.task_space("tool", about="world", rotation_scale=2.0, **options))
    pos, turn = np.array([0.35, 0.15, 0.3]), np.array([0.1, -0.2, 0.3])
    aim = Rotation.from_rotvec(turn) * rotation(down)
    if boxed:
        action = np.append(2 * (pos - box[0]) / (box[1] - box[0]) - 1, turn / 2)
    else:
        action = np.append(pos, aim.as_rotvec() / 2)
    first, last, _ = poses(env, *(np.tile(a, (150, 1)) for a in (action, neutral(env))))
    np.testing.assert_allclose(last["pos"], [pos, first["pos"][1]], atol=1e-3)
    want = {"quat": np.array([aim.as_quat(scalar_first=True), first["quat"][1]])}
    np.testing.assert_allclose(turned(want, last), 0, atol=5e-3)


def test_an_absolute_rotation_about_one_axis_has_a_neutral_value():
    hand = T.task_space("tool", about="world", rotation_scale=[0, 0, 1], orientation=[0, 0, 1, 0])
    assert neutral(driven(arm(), hand))[3:] == pytest.approx([0, 0, 0], abs=1e-6)


def test_a_remembered_target_mirrors():
    actions = {"hand": T.task_space("grip", "arm_.*", about="target")}
    mirror = mr.Mirror(mr.Env(mr.Task("package://mjxroll/models/arm.xml", actions=actions)))
    np.testing.assert_allclose(mirror.action(np.array([1.0, 2, 3])), [1, -2, 3])


def test_a_blocked_target_does_not_run_ahead_or_leave_its_workspace():
    box = [[-1, -0.05, -1], [1, 1, 1]]
    hand = T.task_space("tool", about="target", scale=1.0, max_lead=0.08, workspace=box)
    first, last, _ = poses(driven(arm(), hand), then_rest([0, 1, 0]), then_rest([0, -1, 0]))
    want = [[0, 0.08, 0], [0, -0.05, 0]]
    np.testing.assert_allclose(last["pos"] - first["pos"], want, atol=1e-3)


def test_set_state_moves_the_target_with_the_arm_and_the_posture_returns_around_it():
    env = driven(arm(), steering())
    twisted = np.add(HOME, [0.5, 0, -0.6, 0, 0.3, 0, 0])
    state = env.step(env.reset(KEY), np.ones(6))
    state = start = env.set_state(state, qpos=twisted, qvel=np.zeros(7))
    for _ in range(150):
        state = env.step(state, np.zeros(6))
    np.testing.assert_allclose(state.obs["seen"]["pos"], start.obs["seen"]["pos"], atol=1e-3)
    assert np.linalg.norm(state.qpos - np.array(HOME)) < 0.5 * np.linalg.norm(twisted - HOME)


def test_the_mass_matrix_and_the_gravity_load_are_mujocos():
    @mr.term
    def dynamics(s):
        joints = s.joints("j[1-5]")
        return {"mass": arms.mass_matrix(s, joints), "load": arms.gravity_load(s, joints)}

    env = watching(arm(bodies={"link5": {"gravcomp": 0.5}}), {"arm": dynamics()})
    qpos = np.linspace(-1, 1, 7)
    seen = env.set_state(env.reset(KEY), qpos=qpos).obs["seen"]["arm"]
    data, mass = mujoco.MjData(env.model), np.zeros((7, 7))
    data.qpos = qpos
    mujoco.mj_forward(env.model, data)
    for row, unit in zip(mass, np.eye(7), strict=True):
        mujoco.mj_mulM(env.model, data, row, unit)
    np.testing.assert_allclose(seen["mass"], mass[1:6, 1:6], atol=1e-5)
    np.testing.assert_allclose(seen["load"], (data.qfrc_bias - data.qfrc_gravcomp)[1:6], atol=1e-4)


def test_operational_space_control_is_the_same_spring_along_every_axis():
    env = driven(arm({"type": "motor"}), T.operational_space(steering(), kp=100.0))
    first, last, _ = poses(env, *(then_rest(way, steps=10) for way in np.eye(3, 6)))
    arrived = 1 - (1 + 10 * 0.2) * np.exp(-10 * 0.2)  # critically damped, at 10 rad/s for 0.2 s
    np.testing.assert_allclose((last["pos"] - first["pos"]) / 0.02, arrived * np.eye(3), atol=0.04)


FINGERS = """<mujoco><worldbody>
  <body><joint name="left" type="slide"/><geom size=".01"/></body>
  <body pos="1 0 0"><joint name="right" type="slide"/><geom size=".01"/></body></worldbody>
  <actuator><position name="left" joint="left" ctrlrange="0 .04"/>
  <position name="right" joint="right" ctrlrange="{}"/></actuator>
  <keyframe><key ctrl="0.03 {}"/></keyframe></mujoco>"""
MIRRORED = FINGERS.format("-.04 0", -0.03)


@pytest.mark.parametrize(
    ("model", "options", "side", "middle"),
    [
        (FINGERS.format("0 .04", 0.03), {}, 1, 0.015),
        (MIRRORED, {"open": {"left": 0.04, "right": -0.04}, "closed": 0}, -1, 0.015),
        (MIRRORED, {"open": [0.04, -0.04], "closed": 0, "binary": True}, -1, 0),
    ],
)
def test_one_entry_drives_every_actuator_of_a_gripper(model, options, side, middle):
    env = mr.Env(mr.Task(model, actions={"fingers": T.gripper(".*", **options)}))
    ctrl = step_episode(env, env.reset(KEY, 3), np.array([[-1], [-0.25], [3]])).sim["ctrl"]
    np.testing.assert_allclose(ctrl, np.outer([0, middle, 0.04], [1, side]), atol=1e-7)
    assert neutral(env) == pytest.approx([0.5])


@pytest.mark.parametrize(
    ("model", "action", "message"),
    [
        (MIRRORED, T.gripper(".*"), "do not share one ctrlrange"),
        (MIRRORED, T.gripper(".*", open={"left": 1}, closed=0), "Give both"),
        (arm(), T.task_space("tool", about="target", orientation=[0] * 4), "all zeros"),
        (arm({"type": "motor"}), T.operational_space(steering(), kp=-1), "kp is -1"),
        (arm(), steering(max_lead=-1), "max_lead is -1"),
        (arm(), steering(workspace=[[0, 0, 1], [1, 1, 0]]), "lower corner first"),
        (arm(), T.task_space("tool", about="world", scale=0.3), "scale does not apply"),
        (arm(), T.task_space("tool", about="world", scale=0.05), "scale does not apply"),
        (arm(), T.task_space("tool", about="world", frame="tool"), "Leave frame out"),
        (arm(), T.task_space("tool", about="world", clip_action=True), "need a workspace"),
        (arm({"type": "motor"}), T.operational_space(T.task_space("tool")), "has no pose"),
        (arm({"type": "motor"}), T.operational_space(T.noise(steering(), 0.1)), "has no pose"),
    ],
)
def test_what_cannot_work_is_refused(model, action, message):
    with pytest.raises(mr.InputError, match=message):
        mr.Env(mr.Task(model, actions={"hand": action}))
