"""A stored start keeps its variant, so that it is the same problem in any batch."""

import mujoco
import numpy as np
import pytest
from toys import KEY, run

import mjxroll as mr
from mjxroll import terms as T

SIZES = np.array([0.02, 0.05, 0.08])
CUBE = """<mujoco><worldbody><geom type="plane" size="0 0 1"/><body name="cube" pos="0 0 {0}">
<freejoint/><geom name="cube" type="box" size="{0} {0} {0}"/></body></worldbody></mujoco>"""


@mr.term
def size(s):
    return s.geoms("cube").size[0, 0]


@pytest.fixture(scope="module")
def env():
    scene = mr.Scene(variants=[CUBE.format(each) for each in SIZES])
    return mr.Env(mr.Task(scene, 0.02, 0.04, metrics={"size": size()}), "native")


@pytest.fixture(scope="module")
def bank(env, tmp_path_factory):
    path = tmp_path_factory.mktemp("starts") / "starts.npz"
    mr.StartBank.from_states(env.reset(KEY, 5)).save(path)
    return mr.StartBank.load(path)


def test_an_env_steps_as_the_model_of_its_starts_variant(env, bank):
    assert bank.variants.tolist() == [0, 1, 2, 0, 1]
    heavier = T.at_startup(T.randomize_mass("cube", scale=(1.0, 3.0)))
    env = env.replace(starts=bank, events={"mass": heavier})
    state, factors, seen = env.reset(KEY, 2, start_ids=[2, 0]), [], set()
    for _ in range(6):
        variants = bank.variants[state.start_id]
        assert (state.variant == variants).all()
        seen.update(enumerate(variants))
        masses, weights = state.model["body_mass"][:, 1], state.model["dof_invweight0"][:, 0]
        factors.append(masses / (8000 * SIZES[variants] ** 3))
        np.testing.assert_allclose(weights, 1 / masses, rtol=1e-5)
        state, traj = run(env, state, 2)
        for qpos, variant in zip(traj.next_qpos[:, -1], variants, strict=True):
            model = mujoco.MjModel.from_xml_string(CUBE.format(SIZES[variant]))
            data = mujoco.MjData(model)
            mujoco.mj_step(model, data, 20)
            np.testing.assert_allclose(qpos, data.qpos, atol=2e-4)
    assert len(seen) > 3
    # An env's startup sample lasts for its life, whichever variant it is applied to.
    np.testing.assert_allclose(factors, [factors[0]] * 6, rtol=1e-5)
    assert factors[0][0] != factors[0][1]


@pytest.mark.parametrize("starts", ["none", "with variants", "without variants"])
def test_an_evaluation_does_not_depend_on_the_number_of_envs(env, bank, starts):
    reordered = mr.StartBank(bank.fields["qpos"][::-1], variants=bank.variants[::-1])
    banks = {"with variants": reordered, "without variants": mr.StartBank(bank.fields["qpos"])}
    env = env.replace(starts=banks.get(starts))
    want = SIZES[reordered.variants if starts == "with variants" else np.arange(5) % 3]
    for count in (2, 5):
        found = mr.evaluate(env, mr.random_policy(env), KEY, 5, num_envs=count)
        np.testing.assert_allclose(found.metrics["size"], want, rtol=1e-6)


def test_starts_for_more_variants_than_the_scene_has_are_named(bank):
    with pytest.warns(UserWarning, match="variants up to 2, and the scene has 1"):
        mr.Env(mr.Task(CUBE.format(0.02), starts=bank), "native")
    with pytest.raises(mr.InputError, match="variants has 1 entries"):
        mr.StartBank(bank.fields["qpos"], variants=[0])
