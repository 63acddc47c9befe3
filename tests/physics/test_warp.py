"""The `warp` back end, against `native`. Its kernels are slow to build, so one model serves all."""

import dataclasses
import importlib.util
import json

import jax
import mujoco
import numpy as np
import pytest
import quick_warp
from toys import (
    KEY,
    SLIDER,
    assert_same,
    backend_problems,
    box,
    envs,
    forwarded,
    idle,
    run,
    watching,
)

import mjxroll as mr
from mjxroll import physics
from mjxroll import terms as T
from mjxroll.cli.tasks import check_command
from mjxroll.physics.warp import buffer_sizes


def needs_warp(test):
    missing = pytest.mark.skipif(not physics.is_installed("warp"), reason="needs mujoco-mjx[warp]")
    return pytest.mark.warp(missing(test))


SEEN = {
    "force": T.contact_force_world(geoms="box"),
    "from_floor": T.contact_force_world(bodies="box", against="floor"),
    "corner": T.pos_world(sites="corner"),
    "mass": T.model_field("body_mass", start=2),
    "weights": T.model_field("body_invweight0"),
    **{name: T.data_field(name) for name in ("cvel", "geom_xpos", "geom_xmat", "qfrc_constraint")},
}
EVENTS = {
    "mass": T.randomize_mass("box", scale=(0.5, 1.5)),
    "floor": T.randomize("geom_pos", "floor", add=(-0.003, 0.0)),
    "toss": T.reset_root("box", euler=(-0.02, 0.02), linvel=(-0.2, 0.2)),
}
STEPS = 22
# The first env keeps the model's 2 kg.
SCALES = {"events.mass.scale": [(1.0, 1.0), *[(0.5, 1.5)] * 3]}


@pytest.fixture(scope="module")
def quick_to_compile():
    """A module's fixtures run before `quick_kernels` does."""
    quick_warp.prepare()


@pytest.fixture(scope="module")
def env(quick_to_compile):
    model = box(height=0.101)
    return watching(model, SEEN, "warp", dt=0.01, episode_seconds=STEPS * 0.01, events=EVENTS)


@pytest.fixture(scope="module")
def landed(env):
    """The last state and the trajectory, a little into the second episode."""
    return run(env, env.reset(KEY, 4, tune=SCALES), STEPS + 2)


@pytest.fixture(scope="module")
def cramped(quick_to_compile):
    """Has room for the four contacts of a resting box in every second env."""
    return mr.Env(mr.Task(box(height=0.099), backend_options={"warp": {"nconmax": 2}}), "warp")


@needs_warp
def test_boxes_of_random_mass_land_and_restart_as_on_native(env, landed):
    native = env.replace(backend="native")
    ours, taken = landed
    theirs, expected = run(native, native.reset(KEY, 4, tune=SCALES), STEPS + 2)
    assert jax.tree.flatten(jax.tree.map(jax.typeof, ours)) == jax.tree.flatten(
        jax.tree.map(jax.typeof, theirs)
    )
    assert taken.valid.all() and taken.truncated[:, STEPS - 1].all()
    np.testing.assert_allclose(taken.qpos, expected.qpos, atol=1e-4)
    for name, seen in taken.obs["seen"].items():
        atol = 0.05 if name in ("force", "from_floor", "qfrc_constraint") else 1e-3
        np.testing.assert_allclose(seen, expected.obs["seen"][name], 1e-3, atol, err_msg=name)
    masses = taken.obs["seen"]["mass"][1:, [0, STEPS]]
    assert len(np.unique(masses)) == 6 and not taken.obs["seen"]["force"][:, STEPS].any()


@needs_warp
def test_a_resting_box_of_2_kg_presses_with_its_weight(landed):
    force = landed[1].obs["seen"]["force"][0, STEPS - 1, 0]
    np.testing.assert_allclose(force, [0, 0, 19.62], atol=0.05)


@needs_warp
def test_an_env_that_blows_up_leaves_the_others_alone_and_prints_nothing(env, landed, capfd):
    start = landed[0]
    expected = run(env, start, 1)[0]
    state = run(env, dataclasses.replace(start, qvel=start.qvel.at[1].set(1e9)), 1)[0]
    assert state.divergences["instability"].tolist() == [0, 1, 0, 0]
    assert_same(envs(state.qpos, [0, 2, 3]), envs(expected.qpos, [0, 2, 3]), atol=1e-6)
    assert capfd.readouterr() == ("", "")


@needs_warp
def test_nested_vmaps_share_one_contact_buffer_whose_overflow_is_a_divergence(cramped, capfd):
    def twice(state):
        return jax.lax.scan(lambda s, _: (cramped.step(s, np.zeros(0)), None), state, length=2)[0]

    nested, start = jax.jit(jax.vmap(jax.vmap(twice))), cramped.reset(KEY, 4)

    def from_heights(*heights):
        qpos = np.array(start.qpos)
        qpos[:, 2] = heights
        state = jax.device_get(dataclasses.replace(start, qpos=qpos))
        return jax.device_get(nested(jax.tree.map(lambda x: x.reshape(2, 2, *x.shape[1:]), state)))

    heights = 0.099, 0.098, 5.0, 6.0
    fits = from_heights(*heights)
    assert not fits.divergences["overflow"].any()
    for height, qpos in zip(heights, fits.qpos.reshape(4, 7), strict=True):
        data = forwarded(cramped.model, [0, 0, height, 1, 0, 0, 0])
        mujoco.mj_step(cramped.model, data, 2)
        np.testing.assert_allclose(qpos, data.qpos, atol=1e-6)
    assert from_heights(0.099, 0.099, 0.099, 5.0).divergences["overflow"].all()
    assert capfd.readouterr() == ("", "")


@needs_warp
def test_one_env_alone_has_only_its_own_room(cramped):
    state = cramped.reset(KEY)
    state = cramped.step(state, idle(cramped, state))
    assert state.divergences["overflow"] == 1 and not state.valid


@needs_warp
def test_gradients_and_float64_are_refused(cramped):
    state = cramped.reset(KEY)

    def height(qvel):
        moving = dataclasses.replace(state, qvel=qvel)
        return cramped.step(moving, idle(cramped, state)).qpos[2]

    with pytest.raises(mr.InputError, match="backend='mjx'"):
        jax.grad(height)(state.qvel)
    with jax.enable_x64(True), pytest.raises(mr.InputError, match="jax_enable_x64 off"):
        mr.Env(mr.Task(SLIDER), "warp")


@needs_warp
def test_all_that_warp_cannot_run_is_named_with_a_remedy():
    task = mr.Task(
        mujoco.MjModel.from_xml_string(box(options='solver="PGS" integrator="implicit"')),
        observations={"policy": {"force": SEEN["force"]}},
        events={"ratio": T.randomize("opt.impratio", scale=(1.0, 2.0))},
    )
    with pytest.raises(mr.InputError) as error:
        mr.Env(task, "warp")
    for part in ("solver: newton", "integrator: implicitfast", "compiled MjModel", "opt.impratio"):
        assert part in str(error.value)


@needs_warp
def test_warp_takes_the_options_of_mjx_unless_it_has_its_own():
    options = {"mjx": {"solver": "newton"}}
    task = mr.Task(box(options='solver="PGS"'), backend_options=options)
    assert backend_problems(task, "warp") == []
    own = task.replace(backend_options={**options, "warp": {"solver": "pgs"}})
    assert "PGS" in backend_problems(own, "warp")[0]


@pytest.mark.parametrize("value", [0, -3, 2.5, "many", 10**9])
def test_a_bad_limit_is_refused_by_its_path(value):
    with pytest.raises(mr.InputError, match=r"backend_options\.warp\.njmax"):
        backend_problems(mr.Task(SLIDER, backend_options={"warp": {"njmax": value}}), "warp")


def test_limits_come_from_the_model_and_more_contacts_bring_more_rows():
    def model(contacts):
        numeric = f'<custom><numeric name="warp_nconmax" data="{contacts}"/></custom></mujoco>'
        return mujoco.MjModel.from_xml_string(box().replace("</mujoco>", numeric))

    contacts, rows = buffer_sizes.choose(model(500))
    assert contacts == 500 and rows >= 4 * 500
    assert "warp_nconmax" in buffer_sizes.problems(model(-1))[0]


def test_with_constraints_off_only_the_discrete_integrator_has_rows():
    model = mujoco.MjModel.from_xml_string(box())
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    assert buffer_sizes.choose(model)[1] == 0
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_DISCRETE
    assert buffer_sizes.choose(model)[1] > 0


def test_without_the_extra_env_and_check_say_how_to_get_it(monkeypatch, capsys):
    real = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "warp" else real(name, *rest),
    )
    with pytest.raises(mr.InputError, match=r"pip install 'mujoco-mjx\[warp\]'"):
        mr.Env(mr.Task(SLIDER), "warp")
    check_command("cartpole")
    assert "warp: not installed; pip install 'mujoco-mjx[warp]'" in capsys.readouterr().out
    check_command("cartpole", as_json=True)
    assert json.loads(capsys.readouterr().out)["backends"]["warp"]["installed"] is False
