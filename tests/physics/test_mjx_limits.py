"""Large models on `mjx`: it keeps the deepest of thousands of contacts, and does not deadlock."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from option_rig import model_of, plan_of

from mjxroll import physics
from mjxroll.physics import data_fields
from mjxroll.physics.interface import Fault
from mjxroll.physics.mjx import contact_limit
from mjxroll.physics.mjx.integrators import integrate
from mjxroll.physics.mjx.library import mjx


def comb(teeth, options, extra=""):
    """A row of balls on one body, each 0.1 mm higher above the floor than the last."""
    balls = "".join(f'<geom pos="{i} 0 {i * 1e-4}" contype="1" mass=".01"/>' for i in range(teeth))
    parts = f"""
    <worldbody>
      <geom type="plane" size="0 0 1" conaffinity="1"/>
      <body pos="0 0 .05">
        <joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>{balls}
      </body>
    </worldbody>"""
    return model_of(parts + extra, options)


def test_only_a_model_that_needs_a_limit_and_has_none_gets_one():
    own = '<custom><numeric name="max_contact_points" data="9"/></custom>'
    assert contact_limit.choose(comb(2049, {"cone": "elliptic"})) == 128
    assert contact_limit.choose(comb(2048, {"cone": "elliptic"})) is None
    assert contact_limit.choose(comb(2049, {})) is None
    assert contact_limit.choose(comb(2049, {"cone": "elliptic"}, own)) is None


@pytest.mark.mjx
def test_a_limited_step_is_c_mujocos_or_an_overflow(monkeypatch):
    monkeypatch.setattr(contact_limit, "_MOST_UNLIMITED", 16)
    monkeypatch.setattr(contact_limit, "_LEAST_CONTACTS", 8)
    model = comb(20, {"cone": "elliptic"}, '<custom><numeric name="other" data="1 2 3"/></custom>')
    engine = physics.create("mjx", plan_of(model), None)
    state = {name: np.stack([x, x]) for name, x in data_fields.start_state(model).items()}
    state["qpos"][:, 1], state["qvel"][:, 0] = (-6.5e-4, -8.5e-4), 0.3
    step = jax.jit(jax.vmap(lambda state: engine.step(state, {}, jnp.array(True), 1)))
    stepped, _, fault, _ = step(state)
    assert fault.tolist() == [Fault.NONE, Fault.OVERFLOW]

    data = mujoco.MjData(model)
    data.qpos, data.qvel = state["qpos"][0], state["qvel"][0]
    mujoco.mj_step(model, data)
    assert data.ncon == 7
    np.testing.assert_allclose(stepped["qvel"][0], data.qvel, atol=1e-4)


@pytest.mark.mjx
@pytest.mark.parametrize("integrator", ["Euler", "implicitfast"])
def test_the_integrators_factorization_waits_for_the_solvers(integrator):
    # The deadlock is a race, so this checks the dependency that rules it out.
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><option integrator="{integrator}"/>'
        '<worldbody><body><joint damping="1"/><geom size="1"/></body></worldbody></mujoco>'
    )
    m, d = mjx.put_model(model), mjx.make_data(model)
    step = jax.jit(lambda qacc: integrate(model, m, mjx.forward(m, d).replace(qacc=qacc)).qvel)
    assert step(jnp.ones(1)) == 0 and np.isnan(step(jnp.full(1, jnp.nan)))
