"""The JAX constants against C MuJoCo's."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjxroll.physics.mjx.added_mass import added_mass
from mjxroll.physics.mjx.constants import constants
from mjxroll.physics.mjx.library import mjx
from mjxroll.scene.loading.model_source import compile_model, load_model

pytestmark = pytest.mark.mjx

BODIES = """
<worldbody>
  <geom type="plane" size="0 0 1" contype="0"/>
  <site name="anchor" pos="0.3 0 2"/>
  <body pos="0 0 1" euler="10 20 30">
    <joint name="root" type="free"/>
    <geom type="box" size="0.1 0.2 0.15" pos="0.02 0 0.01"/>
    <body pos="0.3 0 0" euler="0 40 0">
      <joint name="ball" type="ball" pos="0 0.05 0" armature="0.01"/>
      <geom type="capsule" size="0.04 0.1" pos="0.1 0 0"/>
      <body pos="0.2 0.1 0">
        <joint name="hinge" axis="0 1 1" pos="0 0 0.1" ref="20"/>
        <joint name="slide" type="slide" axis="1 1 0" ref="0.1" armature="0.2"/>
        <geom type="cylinder" size="0.05 0.08" euler="30 0 0"/>
        <body pos="0 0 0.2">
          <geom type="ellipsoid" size="0.03 0.06 0.04"/>
          <site name="tip" pos="0.1 0 0"/>
        </body>
      </body>
    </body>
    <body pos="-0.3 0 0"><joint name="tail"/><geom size="0.05" pos="0.1 0 0"/></body>
  </body>
  <body pos="2 0 1"><joint name="wheel"/><geom size="0.1"/></body>
  <body pos="3 0 1"><joint type="slide" armature="0.5"/><geom size="0.1"/></body>
  <body pos="4 0 1"><joint type="slide" axis="1 2 0"/><geom size="0.1"/></body>
  <body pos="5 0 1" mocap="true"><geom size="0.1"/></body>
</worldbody>
<default><geom contype="0" conaffinity="0"/></default>
<actuator>
  <motor joint="hinge" gear="3"/>
  <motor joint="ball" gear="1 2 3"/>
  <motor joint="root" gear="1 0 2 0 3 0"/>
  <motor joint="wheel" gear="0"/>
</actuator>
"""
TENDONS = """
<tendon>
  <spatial name="rope" armature="0.3"><site site="anchor"/><site site="tip"/></spatial>
  <fixed armature="0.01"><joint joint="hinge" coef="2"/><joint joint="tail" coef="-1"/></fixed>
</tendon>
<actuator>
  <motor tendon="rope" gear="2"/>
  <motor site="tip" gear="1 0 0 0 1 0"/>
  <motor jointinparent="root" gear="0 0 0 1 0 0"/>
</actuator>
"""
SCALED = ("body_mass", "body_inertia", "body_ipos", "body_pos", "jnt_pos", "site_pos")
SCALED += ("dof_armature", "tendon_armature", "actuator_gear")


def build(xml):
    return compile_model(load_model(f"<mujoco>{xml}</mujoco>"))


def assert_matches(derived, model, names=None):
    for name in names or derived:
        assert derived[name].shape == getattr(model, name).shape, name
        np.testing.assert_allclose(derived[name], getattr(model, name), 2e-4, 1e-6, err_msg=name)


@pytest.mark.filterwarnings("ignore:.*armature")
@pytest.mark.parametrize("xml", [BODIES, BODIES + TENDONS], ids=["joints", "tendons"])
def test_each_env_matches_mj_setconst(xml):
    model, random = build(xml), np.random.default_rng(0)
    envs = [copy.copy(model) for _ in range(3)]
    for env in envs[1:]:
        for name in SCALED:
            getattr(env, name)[:] *= random.uniform(0.5, 3, getattr(env, name).shape)
        mujoco.mj_setConst(env, mujoco.MjData(env))
    m = mjx.put_model(model, impl="jax")
    fields = {name: jnp.array([getattr(env, name) for env in envs]) for name in SCALED}

    derived = jax.jit(jax.vmap(lambda own: constants(m.tree_replace(own))))(fields)

    for i, env in enumerate(envs):
        assert_matches({name: value[i] for name, value in derived.items()}, env)


def test_bounds_match_a_recompiled_model():
    spec = mujoco.MjSpec.from_string(f"<mujoco>{BODIES}</mujoco>")
    spec.add_mesh(name="rock", uservert=[0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3])
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname="rock")
    m = mjx.put_model(spec.compile(), impl="jax")
    for geom in spec.geoms:
        geom.size *= [2.0, 0.5, 3.0]
    resized = spec.compile()

    derived = jax.jit(constants)(m.replace(geom_size=jnp.array(resized.geom_size)))

    assert_matches(derived, resized, ["geom_rbound", "geom_aabb"])


def test_added_mass_runs_in_float32_after_float64_in_one_process():
    sphere = [2 / 3 * np.pi] * 3 + [0] * 3  # half of the displaced mass, and no inertia
    for dtype in (np.float64, np.float32):
        with jax.enable_x64(dtype == np.float64):
            found = jax.jit(jax.vmap(added_mass))(np.ones((1, 3), dtype))
        assert found.dtype == dtype
        np.testing.assert_allclose(np.asarray(found)[0], sphere, atol=1e-3)


def test_gradients_are_finite_and_right():
    m = mjx.put_model(build(BODIES), impl="jax")
    inputs = {name: getattr(m, name) for name in ("body_mass", "actuator_gear", "geom_size")}

    @jax.jit
    @jax.value_and_grad
    def total(own):
        derived = constants(m.tree_replace(own))
        return sum(jnp.sum(value) for name, value in derived.items() if name != "geom_aabb")

    gradient = total(inputs)[1]
    assert all(np.isfinite(value).all() for value in gradient.values())
    more, less = (
        total({**inputs, "body_mass": m.body_mass.at[2].add(step)})[0] for step in (0.05, -0.05)
    )
    assert float(gradient["body_mass"][2]) == pytest.approx(float(more - less) / 0.1, rel=0.02)
