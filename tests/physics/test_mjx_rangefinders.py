"""MJX's rangefinders pass through cylinders, which `mjx` warns of."""

import warnings

import jax
import mujoco
import numpy as np
import pytest
from mujoco import mjx
from toys import forwarded, watching

from mjxroll import terms as T


def scene(obstacle='type="cylinder"', own='type="sphere"'):
    return f"""<mujoco><default><geom size=".1 .1" contype="0"/></default>
    <asset><material name="unused"/></asset><worldbody>
      <geom name="post" {obstacle}/>
      <body name="drone" pos="0 0 1"><joint type="slide"/><geom {own}/></body>
    </worldbody></mujoco>"""


def test_mjx_still_misses_a_cylinder_that_c_mujoco_hits():
    model = mujoco.MjModel.from_xml_string(scene())
    data, origin, down = forwarded(model, 0), np.array([0, 0, 0.5]), np.array([0, 0, -1.0])
    assert mujoco.mj_ray(model, data, origin, down, None, 1, 1, None) == pytest.approx(0.4)
    cast = jax.jit(lambda m, d: mjx.ray(m, d, origin, down, bodyexclude=1)[0])
    assert cast(mjx.put_model(model), mjx.put_data(model, data)) == -1


def test_a_cylinder_that_a_ray_can_hit_is_named():
    with pytest.warns(UserWarning, match="pass through cylinders, here the geom 'post'.*exclude"):
        watching(scene(), {"down": T.ray_distances("drone")}, "mjx")


@pytest.mark.parametrize(
    ("model", "exclude"),
    [
        (scene(), "drone"),
        (scene(obstacle='type="cylinder" rgba="1 1 1 0"'), None),
        (scene(obstacle='type="capsule"', own='type="cylinder"'), None),
    ],
    ids=["cast by mjxroll", "invisible", "the ray's own body"],
)
def test_other_cylinders_get_no_warning(model, exclude):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        watching(model, {"down": T.ray_distances("drone", exclude=exclude)}, "mjx")
    assert [str(each.message) for each in caught] == []
