"""Both back ends, against plain C MuJoCo."""

import subprocess
import sys
import threading

import jax
import mujoco
import numpy as np
import pytest
from toys import ARM, BACKENDS, KEY, SLIDER, assert_same, box, envs, forwarded, idle, run, watching

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.physics import data_fields
from mjxroll.physics.native import backend as native

SHAKEN = {"shake": T.reset_joints(pos=(-0.3, 0.3), vel=(-1.0, 1.0))}
READ = [
    name
    for name in (*data_fields.KINEMATIC, *data_fields.FORCES)
    if name not in (*data_fields.SENSORS, "contact_force") and not name.startswith(("ten_", "cam_"))
]


@pytest.fixture(scope="module", params=BACKENDS)
def arm(request):
    terms = {name: T.data_field(name) for name in (*READ, "sensordata")}
    # No episode ends by itself here, so a step needs no restart compiled into it.
    return watching(ARM, terms, request.param, dt=0.02, events=SHAKEN)._for_one_episode()


def test_steps_and_every_readable_field_match_a_plain_mj_step_loop(arm):
    state = arm.reset(KEY, 3)
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 3, 3)).astype(np.float32)
    datas = [forwarded(arm.model, state.qpos[i], state.qvel[i]) for i in range(3)]
    for action in actions:
        state = arm.step(state, action)
        seen = jax.device_get(state.obs["seen"])
        for i, data in enumerate(datas):
            data.ctrl[:] = action[i]
            mujoco.mj_step(arm.model, data, 4)
            np.testing.assert_allclose(state.qpos[i], data.qpos, atol=1e-4)
            np.testing.assert_allclose(state.qvel[i], data.qvel, atol=1e-3)
            now = forwarded(arm.model, data.qpos, data.qvel)
            mujoco.mj_subtreeVel(arm.model, now)
            for name in READ:
                expected = getattr(now if name in data_fields.KINEMATIC else data, name)
                np.testing.assert_allclose(
                    seen[name][i].ravel(), expected.ravel(), rtol=2e-3, atol=2e-3, err_msg=name
                )
            sensors = [*now.sensor("elbow").data, *data.sensor("shake").data]
            np.testing.assert_allclose(seen["sensordata"][i], sensors, rtol=2e-3, atol=2e-3)


def test_forces_read_zero_at_an_episodes_start(arm):
    stepped = arm.step(arm.reset(KEY, 3), np.ones((3, 3)))
    seen = arm.reset_where(stepped, np.array([True, False, False])).obs["seen"]
    for name in ("qacc", "actuator_force", "cacc"):
        assert not np.any(seen[name][0]) and np.any(seen[name][1])


@pytest.mark.mjx
def test_a_task_has_one_state_structure_on_both_back_ends():
    def shapes(backend):
        env = mr.make("quadruped", backend)
        return jax.eval_shape(lambda: env.reset(KEY, 2))

    ours, theirs = shapes("native"), shapes("mjx")
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    assert jax.tree.leaves(ours) == jax.tree.leaves(theirs)


def test_any_nesting_of_vmap_makes_one_call_and_gives_the_same_result(monkeypatch):
    sizes, real = [], native.Native._step_on_host

    def counting(self, *arguments):
        sizes.append(len(arguments[-1]["state"]))
        real(self, *arguments)

    monkeypatch.setattr(native.Native, "_step_on_host", counting)
    env = mr.Env(mr.Task(ARM, 0.02, 0.02, events=SHAKEN))
    state, action = env.reset(KEY, 6), jax.random.uniform(KEY, (6, 3))
    flat = jax.device_get(jax.jit(env.step)(state, action))
    folded = jax.tree.map(lambda x: x.reshape(2, 3, *x.shape[1:]), (state, action))
    nested = jax.device_get(jax.jit(jax.vmap(jax.vmap(env.step)))(*folded))
    alone = jax.device_get(jax.jit(env.step)(envs(state, 4), action[4]))
    assert sizes == [6, 6, 1]
    assert_same(jax.tree.map(lambda x: x.reshape(6, *x.shape[2:]), nested), flat, atol=1e-6)
    assert_same(alone, envs(flat, 4), atol=1e-6)


def test_only_the_envs_that_changed_are_refreshed(monkeypatch):
    refreshed, real = [], native._forward
    monkeypatch.setattr(native, "_forward", lambda b, ids: (refreshed.append(ids), real(b, ids)))
    env = watching(ARM, {"tip": T.pos_world(sites="tip")}, terminations={"end": T.time_out(1.0)})
    state = env.reset(KEY, 3, tune={"terminations.end.seconds": [1.0, 0.015, 1.0]})
    jax.block_until_ready(state)
    refreshed.clear()
    run(env, state, 4)
    assert [ids.tolist() for ids in refreshed] == [[1]]


def test_native_computes_in_float64_when_jax_does():
    with jax.enable_x64():
        env = mr.Env(mr.Task(ARM, 0.02, events=SHAKEN))
        state = env.reset(KEY)
        data = forwarded(env.model, state.qpos, state.qvel)
        state, _ = run(env, state, 50)
    mujoco.mj_step(env.model, data, 200)
    assert state.qpos.dtype == np.float64
    np.testing.assert_allclose(np.asarray(state.qpos), data.qpos, rtol=0, atol=1e-12)


def test_an_airborne_env_does_not_feel_its_neighbours_contact():
    terms = {"force": T.contact_force_world(geoms="box"), "wrench": T.data_field("cfrc_ext")}
    env = watching(box(), terms, dt=0.01).replace(threads=1)
    state = env.reset(KEY, 2)
    state = env.set_state(state, qpos=state.qpos.at[1, 2].set(5.0))
    seen = run(env, state, 20)[0].obs["seen"]
    assert seen["force"][0, 0, 2] > 19 and seen["wrench"][0].any()
    assert not seen["force"][1].any() and not seen["wrench"][1].any()


def test_two_threads_can_step_one_env():
    env = mr.Env(mr.Task(ARM, 0.02, events=SHAKEN))
    starts = [env.reset(jax.random.key(seed), 4) for seed in range(2)]
    expected, got = [run(env, start, 40)[0] for start in starts], {}
    workers = [
        threading.Thread(target=lambda i=i: got.update({i: run(env, starts[i], 40)[0]}))
        for i in range(2)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert_same([got[0], got[1]], expected)


def test_native_refuses_gradients_and_names_mjx():
    env = mr.Env(mr.Task(SLIDER))
    state = env.reset(KEY)
    with pytest.raises(mr.InputError, match="backend='mjx'"):
        jax.grad(lambda action: env.step(state, action).qpos[0])(idle(env, state))


def test_importing_and_building_is_silent_and_loads_neither_mjx_nor_opengl(tmp_path):
    program = f"""
import os, sys, jax, mujoco
before = dict(jax.config.values), dict(os.environ), set(sys.modules)
import mjxroll as mr
mr.Env(mr.Task({SLIDER!r}))
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert {{k: v for k, v in os.environ.items() if "TPU" not in k}}.items() <= before[1].items()
loaded = set(sys.modules) - before[2]
assert not [name for name in loaded if "OpenGL" in name or name.startswith("mujoco.mjx")]
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert not list(tmp_path.iterdir())
