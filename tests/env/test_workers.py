"""Tasks and envs are pickled, copied and sent to other processes."""

import copy
import importlib.util
import pickle
import subprocess
import sys

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from toys import KEY, SLIDER, assert_same, at_step, counter_task

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.taskfile.config import built_in_tasks


def pickled(value):
    return pickle.loads(pickle.dumps(value))


CLONES = pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, pickled])
TETRAHEDRON = b"v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
MESH = """<mujoco><asset><mesh name="m" file="{}"/></asset>
<worldbody><body name="b"><joint/><geom type="mesh" mesh="m"/></body></worldbody></mujoco>"""


def assert_same_model(one, other):
    for name in dir(one):
        is_path = name.endswith("_pathadr") or name == "_sizes"  # an archive renames its files
        if isinstance(getattr(one, name), np.ndarray) and not is_path:
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name)
    assert one.opt == other.opt and one.names == other.names


def script(folder, text):
    """What a Python program prints. It must end by itself, and without an error."""
    (folder / "main.py").write_text(text)
    done = subprocess.run(
        [sys.executable, folder / "main.py"], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_built_in_term_and_task_pickles():
    factories = [x for x in vars(T).values() if isinstance(x, mr.TermFactory)]
    assert len(factories) > 50 and all(pickled(x) is x for x in [*factories, at_step])
    for name in built_in_tasks():
        task = mr.load_task(name)
        assert repr(pickled(task)) == repr(copy.deepcopy(task)) == repr(task)


def _plain(s, gain: float = 2.0):
    return gain


def test_a_term_that_was_not_made_by_decorating_keeps_its_options():
    term = pickled(mr.term(ends="truncation")(_plain)(weight=3.0))
    assert (term.factory.function, term.factory._traits.ends) == (_plain, "truncation")
    assert (term.arguments, term.weight) == ({"gain": 2.0}, 3.0)


@CLONES
@pytest.mark.filterwarnings("ignore:Attaching a child without asset")
def test_a_spec_keeps_every_digit_its_assets_and_its_pixels(clone, tmp_path):
    (tmp_path / "child").mkdir()
    (tmp_path / "child/far.obj").write_bytes(TETRAHEDRON)
    keyed = MESH.replace("</mujoco>", '<keyframe><key qpos=".3"/></keyframe></mujoco>')
    (tmp_path / "child/m.xml").write_text(keyed.format("far.obj"))
    spec = mujoco.MjSpec.from_string(MESH.format("held.obj"), assets={"held.obj": TETRAHEDRON})
    spec.option.timestep, spec.body("b").pos = 1 / 300, [np.pi, 1e-13, 0]
    child = mujoco.MjSpec.from_file(str(tmp_path / "child/m.xml"))
    spec.attach(child, prefix="child/", frame=spec.worldbody.add_frame())
    kind = mujoco.mjtTexture.mjTEXTURE_2D
    spec.add_texture(name="t", type=kind, width=2, height=2, nchannel=3).data = bytes(range(12))
    assert_same_model(clone(mr.Task(spec)).model.compile(), spec.compile())


@CLONES
def test_specs_in_a_scene_and_compiled_models_are_copied(clone, tmp_path):
    specs = {}
    for name, size in (("small", b".1"), ("large", b".2")):  # two meshes of one file name
        (folder := tmp_path / name).mkdir()
        (folder / "near.obj").write_bytes(TETRAHEDRON.replace(b".1", size))
        (folder / "m.xml").write_text(MESH.format("near.obj"))
        specs[name] = from_file = mujoco.MjSpec.from_file(str(folder / "m.xml"))
    parts = {name: mr.Part(variants=[spec, spec.copy()]) for name, spec in specs.items()}
    scene = mr.Scene(mujoco.MjSpec.from_string(SLIDER), parts=parts)
    for one, other in zip(clone(mr.Task(scene)).model.build(), scene.build(), strict=True):
        assert_same_model(one.compile(), other.compile())
    model = from_file.compile()
    assert_same_model(clone(mr.Task(model)).model, model)


def test_a_pickled_spec_keeps_the_bodies_that_compiling_will_fuse():
    xml = SLIDER.replace("<site", '<body name="tool"><geom size=".1"/></body><site')
    spec = mujoco.MjSpec.from_string(xml)
    spec.compiler.fusestatic = True
    again = pickled(mr.Task(spec)).model
    assert [body.name for body in again.bodies] == ["world", "cart", "tool"]
    assert again.compile().nbody == 2


def test_a_pickled_env_keeps_its_arguments_and_steps_alike():
    env = mr.Env(counter_task(), "native", False, 1, devices=jax.devices()[:1])
    again = pickled(env)
    assert (again.auto_reset, again.threads, again.devices) == (False, 1, env.devices)
    state = env.reset(KEY, 2)
    assert_same(again.step(state, np.ones((2, 1))), env.step(state, np.ones((2, 1))))


def test_an_env_whose_model_file_has_changed_says_so(tmp_path):
    (tmp_path / "m.xml").write_text(SLIDER)
    sent = pickle.dumps(mr.make(tmp_path / "m.xml"))
    (tmp_path / "m.xml").write_text(SLIDER.replace('mass="1"', 'mass="2"'))
    with pytest.warns(UserWarning, match="a different model.*body_mass"):
        pickle.loads(sent)


@pytest.fixture(scope="module")
def cartpole():
    return mr.make("cartpole", auto_reset=False)


@CLONES
@pytest.mark.parametrize("envs", [None, 2])
def test_a_copy_of_a_gymnasium_env_goes_on_from_the_same_step(clone, envs, cartpole):
    options = {"render_mode": "rgb_array", "width": 8, "height": 8, "renderer": "rays"}
    env = mr.GymVectorEnv(cartpole, envs, **options) if envs else mr.GymEnv(cartpole, **options)
    env.reset(seed=1)
    action = np.ones(env.action_space.shape)
    env.step(action)
    picture, other = env.render(), clone(env)
    np.testing.assert_array_equal(other.render(), picture)
    ahead = other.step(action)[0], other.reset()[0]
    assert (env.state.steps == 1).all()
    np.testing.assert_array_equal(ahead, (env.step(action)[0], env.reset()[0]))


def test_a_vector_env_renders_each_of_two_cameras_for_each_env():
    cameras = '<camera name="a" pos="0 0 1"/><camera name="b" pos="0 0 3"/><light pos="0 0 2"/>'
    task = mr.Task(SLIDER.replace("<worldbody>", "<worldbody>" + cameras))
    size = {"width": 16, "height": 12, "renderer": "rays"}
    envs = mr.GymVectorEnv(task, 3, render_mode="rgb_array", camera=["a", "b"], **size)
    envs.reset(seed=0)
    frames = envs.render()
    assert len(frames) == 3
    with mr.Renderer(envs.inner_env, **size) as renderer:
        for name in "ab":
            pictures = [frame[name] for frame in frames]
            np.testing.assert_array_equal(pictures, renderer.render(envs.state, name))


SENDER = """
import multiprocessing, pathlib, pickle, subprocess, sys
import cloudpickle, jax, mjxroll as mr

@mr.term(persistent=lambda arguments: False)
def three(s, gain: float = 1.0):
    return 3 * gain

def observe(*envs):
    return [env.reset(jax.random.key(0)).obs["policy"].tolist() for env in envs]

if __name__ == "__main__":
    here = pathlib.Path(__file__).parent
    mine = {"observations.policy.mine": three(2.0)}
    envs = [mr.make(here / name / "task.yaml", overrides=mine) for name in "ab"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(observe, envs[::-1]), flush=True)
    load = "import pickle, sys; f, env = pickle.load(sys.stdin.buffer); print(f(env))"
    sent = cloudpickle.dumps((observe, envs[1]))
    subprocess.run([sys.executable, "-c", load], input=sent, check=True)
"""


@pytest.mark.skipif(not importlib.util.find_spec("cloudpickle"), reason="needs cloudpickle")
def test_a_worker_finds_terms_in_the_main_script_and_beside_task_files(tmp_path):
    for name, value in (("a", 1.0), ("b", 2.0)):  # two modules of one name
        (folder := tmp_path / name).mkdir()
        (folder / "m.xml").write_text(SLIDER)
        (folder / "own.py").write_text(f"import mjxroll\n@mjxroll.term\ndef x(s): return {value}")
        (folder / "task.yaml").write_text(
            "model: m.xml\nobservations: {policy: {x: {term: own:x}}}"
        )
    assert script(tmp_path, SENDER).splitlines() == ["[[2.0, 6.0], [1.0, 6.0]]", "[[2.0, 6.0]]"]


ASYNC = """
import gymnasium, mjxroll as mr

if __name__ == "__main__":
    for context in ("fork", "spawn"):
        envs = gymnasium.make_vec("mjxroll/cartpole-v0", 1, "async", {"context": context})
        try:
            envs.reset(seed=3)
            print(envs.step([[1.0]])[0][0].tolist())
        except mr.InputError as error:
            print(error)
        envs.close(terminate=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_gymnasiums_async_mode_works_when_spawned_and_explains_a_fork(tmp_path, cartpole):
    forked, spawned = script(tmp_path, ASYNC).splitlines()
    assert "forked" in forked and "{'context': 'spawn'}" in forked
    env = gymnasium.make("mjxroll/cartpole-v0", task=cartpole)
    env.reset(seed=3)
    assert spawned == str(env.step(np.ones(1, np.float32))[0].tolist())
