"""What the speed rests on, as counts; and that each shortcut gives what the long way does."""

import collections
import itertools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, SLIDER, assert_same, box, forwarded, operations

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.ops.tiles import batch_of, tiled, update_where
from mjxroll.physics import substep_model
from mjxroll.physics.native import backend as native
from mjxroll.physics.native.pool import without_profiler

# The lid has mass and touches nothing, and comes before the geom that does.
LIDDED = box(height=0.11).replace(
    '<geom name="box"',
    '<geom size="0.05" pos="0.05 0 0.1" mass="1" contype="0" conaffinity="0"/><geom name="box"',
).replace("</worldbody>", '</worldbody><sensor><gyro site="corner"/></sensor>')  # fmt: skip


@mr.term(per_substep=True)
def each_substep(s, x):
    return x.sum()


@pytest.mark.parametrize(
    ("name", "calls", "most_bytes", "most_leaves", "most_lines"),
    [("gym/HalfCheetah-v5", 1, 500, 41, 1000), ("quadruped", 2, 3200, 60, 6200)],
)
def test_a_tasks_state_and_program_stay_small(name, calls, most_bytes, most_leaves, most_lines):
    env = mr.make(name, "native")
    state = jax.eval_shape(lambda: env.reset(KEY, 8))
    leaves = jax.tree.leaves(state)
    program = jax.jit(env.step).lower(state, np.zeros((8, env.action_size))).as_text()
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) / 8 <= most_bytes
    assert len(leaves) <= most_leaves
    assert program.count("python_cpu_callback") == calls
    assert program.count("\n") <= most_lines


def test_a_step_in_which_nothing_ends_or_is_pushed_calls_the_host_once(monkeypatch):
    calls, real = [], native.host_call

    def counting(fill, *others):
        return real(lambda *arrays: calls.append(fill(*arrays)), *others)

    monkeypatch.setattr(native, "host_call", counting)
    env = mr.make("quadruped", "native")
    state = jax.block_until_ready(env.reset(KEY, 4))
    calls.clear()
    assert not env.step(state, np.zeros((4, 12))).done.any()
    assert len(calls) == 1


@pytest.mark.parametrize("backend", ["native", pytest.param("mjx", marks=pytest.mark.mjx)])
def test_substeps_drop_unused_geoms_and_sensors_and_move_as_the_whole_model_does(backend):
    events = {"grip": T.randomize_friction("box|floor", set=(0.1, 0.5))}
    observations = {"policy": {"force": T.contact_force_world("box")}}
    env = mr.Env(mr.Task(LIDDED, 0.1, observations=observations, events=events), backend)
    kept = env._setup.physics._lean
    assert (env.model.ngeom, kept.geoms.tolist(), kept.own_sensordata) == (4, [0, 3], 0)

    state = env.set_state(env.reset(KEY, 2), qvel=np.array([1.0, 0, 0, 0, 0, 0]))
    state, stepped = jax.device_get((state, env.step(state, np.zeros((2, 0)))))
    for i in range(2):
        env.model.geom_friction[:] = state.model["geom_friction"][i]
        data = mujoco.MjData(env.model)
        data.qvel[0] = 1
        mujoco.mj_step(env.model, data, 50)
        np.testing.assert_allclose(stepped.qvel[i, :3], data.qvel[:3], atol=1e-2)
    assert abs(stepped.qvel[0, 0] - stepped.qvel[1, 0]) > 0.03
    assert (stepped.obs["policy"][:, 2] > 10).all()


@pytest.mark.parametrize("compiler", ['inertiafromgeom="true"', 'fusestatic="true"'])
def test_the_stepping_model_keeps_every_body_and_mass(compiler):
    imu = '<body name="imu"><geom size="0.01"/></body><site name="corner"'
    xml = LIDDED.replace("<worldbody>", f"<compiler {compiler}/><worldbody>")
    xml = xml.replace('<site name="corner"', imu)
    xml = xml.replace("<gyro", '<framepos objtype="body" objname="imu"/><gyro')
    env = mr.Env(mr.Task(xml, observations={"policy": {"x": T.touching("box")}}), "native")
    np.testing.assert_allclose(env._setup.physics._lean.model.body_mass, env.model.body_mass)


def test_geoms_stay_where_a_task_could_make_them_matter():
    events = {"size": T.randomize_size("box", scale=(0.9, 1.1))}
    task = mr.Task(LIDDED, observations={"policy": {"x": T.touching("box")}}, events=events)
    assert substep_model.stepping_model(mr.Env(task)._setup.physics._plan, False).model.ngeom == 4


@batch_of(22)
def test_tiles_run_for_the_active_envs_only_and_can_be_differentiated():
    tiles = []

    def square(x):
        def seen(x):
            tiles.append(x.size)
            return x

        return jax.pure_callback(seen, x, x, vmap_method="expand_dims") ** 2

    x, counted = np.arange(22.0), jax.jit(jax.vmap(tiled(square, 4)))
    for active, count in ((x % 4 == 1, 2), (x >= 0, 6), (x < 0, 0)):
        tiles.clear()
        found = np.asarray(counted(active, x))
        np.testing.assert_array_equal(found[active], x[active] ** 2)
        assert tiles == [4] * count
    squares = jax.vmap(tiled(jnp.square, 4))
    nested = jax.jit(jax.vmap(squares))(np.ones((2, 22), bool), np.stack([x, -x]))
    np.testing.assert_array_equal(nested[1], x**2)
    gradient = jax.jit(jax.grad(lambda x: squares(x >= 0, x).sum()))
    np.testing.assert_array_equal(gradient(x), 2 * x)


@pytest.mark.parametrize(("envs", "ended", "calls"), [
    (8, 0, []), (8, 1, [8]), (100, 0, []), (100, 16, [16]), (100, 17, [16, 16]), (4096, 9, [256]),
    (100, 100, [16] * 7),
])  # fmt: skip
def test_an_update_runs_on_as_few_envs_as_it_can_on_any_device(envs, ended, calls, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    sizes = []

    def seen(x):
        sizes.append(x.size)
        return x

    def one(mask, x, y, shared):
        def update():
            return {
                "x": jax.pure_callback(seen, x, x, vmap_method="expand_dims") * y + shared,
                "y": y,
            }

        return update_where(mask, update, {"x": x, "y": y})

    x, mask = np.arange(float(envs)), np.random.default_rng(0).permutation(envs) < ended
    with batch_of(envs):
        found = jax.jit(jax.vmap(one, (0, 0, 0, None)))(mask, x, x + 1, 0.5)
    np.testing.assert_allclose(found["x"], np.where(mask, x * (x + 1) + 0.5, x), rtol=1e-6)
    np.testing.assert_array_equal(found["y"], x + 1)
    assert sizes == calls


def test_an_update_in_tiles_has_the_gradient_of_the_masked_update():
    @batch_of(64)
    def total(x):
        return jax.vmap(lambda x: update_where(x > 50, lambda: x**2, x))(x).sum()

    x = np.arange(64.0)
    np.testing.assert_array_equal(jax.jit(jax.grad(total))(x), np.where(x > 50, 2 * x, 1))


def test_resets_pushes_and_settling_in_tiles_equal_those_of_small_batches():
    events = {
        "mass": T.randomize_mass("cart", scale=(0.5, 2)),
        "start": T.reset_joints(pos=(-1, 1)),
        "push": T.every(T.reset_joints(vel=(-1, 1)), seconds=(0.02, 0.1)),
    }
    seen = {"top": T.history(T.noise(T.data_field("site_xpos"), 0.1), 2)}
    task = mr.Task(SLIDER, 0.02, 0.06, observations={"policy": seen}, events=events, settle_steps=1)
    env = mr.Env(task, "native")

    def run(first, count):
        state = env.reset(KEY, count, first_index=first, total_envs=96, stagger=True)
        return mr.rollout(env, state, full_force, KEY, 9)

    def full_force(obs, key):
        return jnp.ones((len(obs["policy"]), 1))

    whole = run(0, 96)
    assert whole[1].done.sum(axis=0).max() > 16  # more than one tile
    assert_same(
        whole, jax.tree.map(lambda *x: np.concatenate(x), run(0, 48), run(48, 48)), atol=1e-6
    )


@pytest.mark.mjx
def test_on_an_accelerator_new_masses_are_factorised_for_one_tile_of_envs(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    task = mr.Task(SLIDER, 0.02, 1.0, events={"mass": T.randomize_mass("cart", scale=(0.5, 2))})

    def factorised(env):
        state = jax.eval_shape(lambda: env.reset(KEY, 4096))
        found = operations(env.step, state, np.zeros((4096, 1)))
        return collections.Counter(x.invars[0].aval.shape[0] for x, _ in found["cholesky"])

    with_masses, without = (factorised(mr.Env(x, "mjx")) for x in (task, task.replace(events={})))
    assert with_masses - without == {256: 1}


@pytest.mark.parametrize(("observed", "refreshes"), [(False, 1), (True, 4)])
def test_substeps_refresh_kinematics_only_if_a_term_reads_them_there(
    observed, refreshes, monkeypatch
):
    calls, real = [], native._forward
    monkeypatch.setattr(native, "_forward", lambda *given: calls.append(real(*given)))
    lowest = T.pos_world(sites="corner") if observed else T.data_field("qpos", 2, 3)
    seen = {"corner": T.pos_world(sites="corner"), "down": T.touching("box")}
    metrics = {"each": each_substep(lowest)}
    env = mr.Env(mr.Task(box(), 0.008, observations={"policy": seen}, metrics=metrics), "native")
    state = jax.block_until_ready(env.reset(KEY, 2))
    calls.clear()
    state = env.step(state, np.zeros((2, 0)))
    expected = forwarded(env.model, state.qpos[0]).site("corner").xpos
    np.testing.assert_allclose(state.obs["policy"][0, :3], expected, atol=1e-6)
    assert len(calls) == refreshes


def test_mujocos_profiler_is_stopped_only_during_a_step_and_never_in_place_of_the_users():
    model = mujoco.MjModel.from_xml_string(SLIDER)

    def seconds():
        data = mujoco.MjData(model)
        mujoco.mj_step(model, data, 10)
        timed.append(data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration)

    timed, ticks = [], itertools.count()
    without_profiler(seconds)
    seconds()
    mujoco.set_mjcb_time(lambda: next(ticks))
    try:
        without_profiler(seconds)
    finally:
        mujoco.set_mjcb_time(None)
    assert timed[0] == 0 and timed[1] > 0 and timed[2] >= 10


def test_native_physics_runs_beside_a_learner_on_an_accelerator(monkeypatch):
    """There, the arrays are copied to the host and back."""
    task = mr.Task(box(), 0.01, 0.03, observations={"policy": {"x": T.touching("box")}})

    def rollout():
        env = mr.Env(task.replace(events={"mass": T.randomize_mass("box", scale=(1, 2))}), "native")
        state = env.reset(KEY, 64, stagger=True)
        return env, state, mr.rollout(env, state, mr.random_policy(env), KEY, 4)

    expected = rollout()[2]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    env, state, found = rollout()
    assert_same(found, expected)
    calls = operations(env.step, state, np.zeros((64, 0)))
    assert len(calls["pure_callback"]) == 2 and not calls["buffer_callback"]


@pytest.mark.mjx
def test_mjx_in_tiles_agrees_with_native_through_resets_with_new_masses():
    events = {"mass": T.randomize_mass("cart", scale=(0.5, 2)), "x": T.reset_joints(pos=(-1, 1))}
    observations = {"policy": {"top": T.data_field("site_xpos")}}
    task, found = mr.Task(SLIDER, 0.02, 0.2, observations=observations, events=events), []
    for backend in ("native", "mjx"):
        env = mr.Env(task, backend)
        state = env.reset(KEY, 1100, stagger=True)
        found.append(mr.rollout(env, state, mr.random_policy(env), KEY, 4))
    assert 0 < found[0][1].truncated.mean() < 0.2
    assert_same(*found, atol=1e-4)


WITH_EACH_CACHE_HOME = """
import contextlib, os, sys, jax, mjxroll.cli
homes, sys.argv[1:] = sys.argv[1:], ["list"]
for home in homes:
    os.environ["XDG_CACHE_HOME"] = home
    with contextlib.suppress(SystemExit):
        mjxroll.cli.main()
    print(jax.config.jax_compilation_cache_dir, file=sys.stderr)
"""


def test_the_command_keeps_compiled_programs_unless_it_has_no_place(tmp_path):
    (tmp_path / "file").touch()
    command = [sys.executable, "-c", WITH_EACH_CACHE_HOME, tmp_path / "file", tmp_path]
    variables = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "true"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert done.stderr.splitlines()[-2:] == ["None", str(tmp_path / "mjxroll")]
