"""Every float model field, on every back end: as a model compiled with that value, or refused.

A field that a new MuJoCo adds fails the first test until `field_cases.py` classifies it.
"""

import copy
import functools
import warnings

import field_cases as cases
import jax
import mujoco
import numpy as np
import pytest
from field_cases import compiled, edited
from toys import KEY, idle, watching

import mjxroll as mr
from mjxroll import physics
from mjxroll import terms as T
from mjxroll.physics import model_fields
from mjxroll.render.posed_model import PosedModel

NEEDS_WARP = pytest.mark.skipif(not physics.is_installed("warp"), reason="needs mujoco-mjx[warp]")
OTHERS = [
    pytest.param("mjx", marks=pytest.mark.mjx),
    pytest.param("warp", marks=[pytest.mark.warp, NEEDS_WARP]),
]
pytestmark = pytest.mark.filterwarnings("ignore:(flex .dough|Bodies overlap)")
SUBSTEPS = 6
ROBOT = cases.robot("native")
INERT = [case for group in cases.INERT.values() for case in group]
SIMULATED = [*cases.ON_THE_ROBOT, *cases.ON_THE_CLOTH, *cases.WHEN_OVERRIDDEN]
ACCEPTED = [*SIMULATED, *cases.IN_PICTURES, *cases.IN_PICTURES_OF_CLOTH, *INERT]
POSES = ("site_xpos", "cam_xpos", "cam_xmat")


def test_every_float_field_is_classified():
    accepted = {case.field for case in ACCEPTED}
    assert sorted([*accepted, *cases.REFUSED]) == cases.FLOAT_FIELDS


def test_a_refused_field_is_named_on_every_back_end():
    """The probe refuses these, before a back end is chosen."""
    model = edited(ROBOT, None).compile()
    for field in cases.REFUSED:
        with pytest.raises(mr.InputError, match=f"events.e: .*'{field}' cannot differ"):
            mr.Env(mr.Task(model, events={"e": T.randomize(field, scale=(1, 2))}))


@pytest.mark.parametrize("backend", OTHERS)
def test_a_back_end_names_each_field_that_it_cannot_vary(backend):
    fields = cases.REFUSED_ON[backend]
    for xml, in_cloth in ((cases.robot(backend), False), (cases.CLOTH, True)):
        chosen = [field for field in fields if field.startswith("flex_") == in_cloth]
        events = {f"e{i}": T.randomize(field, scale=(1, 2)) for i, field in enumerate(chosen)}
        with pytest.raises(mr.InputError) as refusal, warnings.catch_warnings(action="ignore"):
            watching(xml, {"t": T.data_field("time")}, backend, events=events)
        assert [field for field in chosen if f"own '{field}'" not in str(refusal.value)] == []


def stepped_by_c_mujoco(model, history):
    """What the env shows after one step from the model's keyframe."""
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.history[:] = history  # An env's start fills it, and that has its own tests.
    data.ctrl *= 2
    mujoco.mj_step(model, data, SUBSTEPS)
    forces = data.sensordata.copy()
    mujoco.mj_forward(model, data)
    is_force = np.repeat(model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC, model.sensor_dim)
    sensors = np.where(is_force, forces, data.sensordata)
    return np.concatenate([data.qvel, sensors, *(getattr(data, x).ravel() for x in POSES)])


@mr.term
def scaled_controls(s):
    """An action of 1 doubles the start's controls, so that a delay shows."""
    return mr.Patch(ctrl=(1 + s.take_action(1)) * s.mj_model.key_ctrl[0])


@mr.term
def readings(s):
    sensors = [s.data.sensordata] if s.mj_model.nsensor else []
    poses = [getattr(s.data, name).ravel() for name in POSES]
    return jax.numpy.concatenate([s.qvel, *sensors, *poses])


def batch_of(xml, chosen, backend):
    """An env and its first state, in which env `i + 1` has case `i` alone, and env 0 has none."""
    events = {f"e{i}": T.at_startup(case.event(is_on=False)) for i, case in enumerate(chosen)}
    tune = {
        f"events.e{i}.event.{case.how}": [
            case.bounds(env == i + 1) for env in range(len(chosen) + 1)
        ]
        for i, case in enumerate(chosen)
    }
    env = env_of(xml, backend, events=events)
    return env, env.reset(KEY, len(chosen) + 1, tune=tune)


def env_of(model, backend, **fields):
    timestep = 0.002 if model is cases.CLOTH else 0.004
    actions = {"a": scaled_controls()}
    return watching(
        model, {"all": readings()}, backend, dt=SUBSTEPS * timestep, actions=actions, **fields
    )


def assert_as_compiled(xml, chosen, env, state):
    """Each case changes the result, and its env is where C MuJoCo takes the edited model."""
    history = np.asarray(state.sim.get("history", np.zeros((len(chosen) + 1, 0))))
    env = env._for_one_episode()  # No episode ends here, and a restart is slow to compile.
    seen = np.asarray(env.step(state, idle(env, state) + 1).obs["seen"]["all"])
    wanted = np.stack(
        [
            stepped_by_c_mujoco(compiled(xml, case), history[i])
            for i, case in enumerate([None, *chosen])
        ]
    )
    size = 1 + abs(wanted[0])
    effects = (abs(wanted - wanted[0]) / size).max(axis=1)
    errors = (abs(seen - wanted) / size).max(axis=1)
    found = [] if errors[0] < 2e-4 else [f"the nominal model is off by {errors[0]:.2g}"]
    for case, effect, error in zip(chosen, effects[1:], errors[1:], strict=True):
        is_shown = effect < 1e-5 if case in INERT else effect > 2e-3
        if not (is_shown and error < 2e-4 + 0.01 * effect):
            found.append(f"{case}: the effect is {effect:.2g}, and the error {error:.2g}")
    assert not found, "\n".join(found)


@pytest.mark.parametrize("backend", ["native", *OTHERS])
def test_each_env_of_the_robot_moves_as_a_model_compiled_with_its_value(backend):
    xml = cases.robot(backend)
    chosen = [
        case
        for case in (*cases.ON_THE_ROBOT, *INERT)
        if case.field not in cases.REFUSED_ON[backend] and not case.field.startswith("flex_")
    ]
    if backend == "mjx":  # It has no ellipsoid fluid model, so the fin's size does nothing.
        chosen = [case for case in chosen if case.names != "fin"]
    # In float32, MJX's solver stops early enough to hide the smaller effects.
    with jax.enable_x64(backend == "mjx"):
        assert_as_compiled(xml, chosen, *batch_of(xml, chosen, backend))


@pytest.mark.parametrize(
    ("xml", "chosen"),
    [
        (cases.CLOTH, [*cases.ON_THE_CLOTH, *(x for x in INERT if x.field.startswith("flex_"))]),
        (cases.OVERRIDDEN, cases.WHEN_OVERRIDDEN),
    ],
    ids=["flexes", "overrides"],
)
def test_fields_that_only_native_varies_are_as_compiled(xml, chosen):
    assert_as_compiled(xml, chosen, *batch_of(xml, chosen, "native"))


def test_variants_move_as_the_models_that_they_were_compiled_from():
    chosen = cases.ON_THE_ROBOT
    scene = mr.Scene(variants=[edited(ROBOT, case) for case in (None, *chosen)])
    env = env_of(scene, "native")
    assert_as_compiled(ROBOT, chosen, env, env.reset(KEY, len(chosen) + 1))


# What a recompiled model changes besides the field itself, and what reads it.
UNREAD = {
    "dof_length": "only sleeping, which is refused",
    "actuator_length0": "nothing",
    "cam_fovy": "only cameras with no sensor size, for which it is not derived",
}


def test_a_field_alone_brings_all_that_the_compiler_derives_from_it():
    """The sweeps vary all fields in one task, where one's constants can cover for another's."""
    stale = []
    for xml, chosen in ((ROBOT, cases.ON_THE_ROBOT), (cases.CLOTH, cases.ON_THE_CLOTH)):
        first = compiled(xml, None)
        arrays = [
            x for x in dir(first) if x[0] != "_" and isinstance(getattr(first, x), np.ndarray)
        ]
        for case in chosen:
            other = compiled(xml, case)
            table = np.stack([model_fields.nominal(m, case.field) for m in (first, other)])
            changed = model_fields.changes({case.field: table}, {})
            followed = {case.field, *UNREAD, *model_fields.constants_of(first, changed, POSES)}
            if model_fields.full_inertia_bodies(first, changed):
                followed |= {x for x in arrays if x.startswith(("M_", "map", "dof_"))} | {
                    "body_simple"
                }
            stepping = copy.copy(first)
            model_fields.drop_shortcuts(stepping, changed)
            if stepping.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_MIDPHASE:
                followed.add("bvh_aabb")
            followed |= {x for x in arrays if "sameframe" in x and not getattr(stepping, x).any()}
            stale += [
                f"{case}: {name}"
                for name in sorted(set(arrays) - followed)
                if not name.startswith("light_")  # only pictures have lights
                and not same(getattr(first, name), getattr(other, name))
            ]
    assert not stale, "\n".join(stale)


def same(a, b):
    return a.shape == b.shape and np.allclose(a, b, 1e-9, 1e-12)


NOT_DRAWN = ("camdist", "modelrbound")


def drawn(stage, qpos, scene):
    """All that a renderer is given, through each of the model's cameras or else a free one."""
    stage.pose(qpos, scene)
    camera, numbers = mujoco.MjvCamera(), [stage.model.mat_metallic, stage.model.mat_roughness]
    for index in range(max(stage.model.ncam, 1)):
        if stage.model.ncam:
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, index
        visuals = stage.visuals(camera, geoms=True, decor=True, overlays=False)
        for shape in visuals.geoms[: visuals.ngeom]:
            # MuJoCo leaves a flex's other members unset.
            names = (
                ["rgba"] if shape.type == mujoco.mjtGeom.mjGEOM_FLEX else float_members(type(shape))
            )
            numbers += [np.array(getattr(shape, name)) for name in names]
        for item in (*visuals.lights[: visuals.nlight], *visuals.camera):
            numbers += [np.array(getattr(item, name)) for name in float_members(type(item))]
        numbers.append(visuals.flextexcoord[: 6 * sum(visuals.flexfaceused[:1])])
    return np.concatenate([np.ravel(x) for x in numbers])


@functools.cache
def float_members(kind):
    members = [name for name in dir(kind) if name[0] != "_" and name not in NOT_DRAWN]
    return [name for name in members if np.asarray(getattr(kind(), name)).dtype.kind == "f"]


@pytest.mark.parametrize("of_cloth", [False, True], ids=["robot", "cloth"])
def test_each_env_is_drawn_as_a_model_compiled_with_its_value(of_cloth):
    xml, chosen = cases.CLOTH, cases.IN_PICTURES_OF_CLOTH
    if not of_cloth:
        moves = [case for case in cases.ON_THE_ROBOT if model_fields.is_visible(case.field)]
        xml, chosen = ROBOT, [*cases.IN_PICTURES, *moves]
    env, state = batch_of(xml, chosen, "native")
    scenes, qpos = jax.device_get((state.scene, state.qpos[0]))
    stage = PosedModel(env.model)  # one for all envs, as in a film
    plain = drawn(stage, qpos, {})
    for i, case in enumerate(chosen, start=1):
        model = copy.copy(compiled(xml, case))
        model.stat = env.model.stat  # All envs share the clipping planes and the size of decor.
        wanted = drawn(PosedModel(model), qpos, {})
        got = drawn(stage, qpos, {name: value[i] for name, value in scenes.items()})
        np.testing.assert_allclose(got, wanted, atol=1e-5, err_msg=str(case))
        if case not in cases.ON_THE_ROBOT:
            assert abs(wanted - plain).max() > 1e-3, case
