"""Rays that leave out the robot, against C MuJoCo's `mj_ray`."""

import jax
import mujoco
import numpy as np
import pytest
from toys import BACKENDS, KEY, forwarded

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.ops import rays as casts
from mjxroll.ops.height_fields import HeightField

HILL = " ".join(map(str, np.random.default_rng(0).random(35).round(2)))
ROBOT = """
<body name="base" pos="0 0 1">
  <freejoint/><geom size=".2" group="1"/>
  <body name="leg" pos="0 0 -.4"><joint/><geom size=".2" group="1"/>
    <body name="eye" pos=".1 0 .3"><geom size=".05" group="1"/></body>
  </body>
</body>"""
ROOM = f"""
<mujoco>
  <default><geom contype="0" conaffinity="0"/></default>
  <asset>
    <mesh name="wedge" vertex="0 0 0 1 0 0 0 1 0 0 0 1 1 1 .3"/>
    <hfield name="hill" nrow="5" ncol="7" size=".7 .6 .5 .2" elevation="{HILL}"/>
    <material name="glass" rgba="1 1 1 0"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="2.5 0 1"/>
    <geom type="sphere" size=".5" pos="1.5 0 1"/>
    <geom type="capsule" size=".3 .5" pos="-1.5 0 1" euler="30 40 0"/>
    <geom type="ellipsoid" size=".3 .5 .7" pos="0 1.5 1" euler="10 20 30"/>
    <geom type="cylinder" size=".4 .5" pos="0 -1.5 1" euler="60 20 0"/>
    <geom type="mesh" mesh="wedge" pos=".6 .6 1.5"/>
    <geom type="hfield" hfield="hill" pos="-1 -1 1.6" euler="20 0 30"/>
    <geom size=".3" pos="0 0 1.7" rgba="1 1 1 0"/><geom size=".3" pos=".5 0 1.7" material="glass"/>
    <body name="crate" pos="1 -1 .6" euler="10 0 20">
      <freejoint/><geom name="crate" type="box" size=".3 .4 .5"/>
    </body>
    {ROBOT}
  </worldbody>
</mujoco>"""


def compare(scene, backend, count, origins=0.0):
    rng = np.random.default_rng(1)
    ways, starts = rng.normal(size=(count, 3)), origins * rng.uniform(-1, 1, (count, 3))
    ways[:3] = -np.eye(3)
    rays = T.ray_distances("eye", origins=starts, directions=ways, exclude="base", max_distance=50)
    events = {"move": T.reset_root("base|crate", pos=(0, 0.2), euler=([0, 0, 0], [0, 0.3, 1]))}
    env = mr.Env(mr.Task(scene, observations={"policy": {"rays": rays}}, events=events), backend)
    state, seen = jax.device_get(env.reset(KEY, 2)), []
    for qpos, got in zip(state.qpos, state.obs["policy"], strict=True):
        data, geom = forwarded(env.model, qpos), np.zeros(1, np.int32)
        eye, groups = data.body("eye"), np.array([1, 0, 1, 1, 1, 1], np.uint8)
        axes, expected = eye.xmat.reshape(3, 3), []
        for start, way in zip(starts, ways, strict=True):
            ray = eye.xpos + axes @ start, axes @ way / np.linalg.norm(way)
            hit = mujoco.mj_ray(env.model, data, *ray, groups, True, -1, geom)
            expected.append(50 if hit < 0 else min(hit, 50))
            seen.append(geom[0])
        np.testing.assert_allclose(got, expected, atol=1e-3, rtol=1e-4)
    return {int(env.model.geom_type[geom]) for geom in seen if geom >= 0}


def test_rays_from_inside_and_outside_every_type_of_geom():
    assert compare(ROOM, "native", 3000, origins=2.0) == set(range(8))


@pytest.mark.parametrize("backend", [*BACKENDS, pytest.param("warp", marks=pytest.mark.warp)])
def test_rays_see_a_terrain_on_every_back_end(backend):
    terrain = mr.Terrain(["rough", "stairs"], levels=2, patch_size=4.0, border=1.0)
    room = ROOM.replace('<geom type="hfield"', '<geom rgba="0 0 0 0" type="hfield"')
    assert 1 in compare(mr.Scene(room, terrain=terrain), backend, 300)


def test_without_exclude_the_same_ray_meets_the_robot():
    rays = {"own": T.ray_distances("base"), "past": T.ray_distances("base", exclude="leg")}
    bare = f"""<mujoco><default><geom contype="0" conaffinity="0"/></default>
      <worldbody><geom type="plane" size="0 0 1"/>{ROBOT}</worldbody></mujoco>"""
    obs = mr.Env(mr.Task(bare, observations={"policy": rays})).reset(KEY).obs["policy"]
    np.testing.assert_allclose(obs, [0.2, 1.0], atol=1e-6)


def test_a_ray_at_a_height_field_has_the_slopes_gradient():
    ramp, size = HeightField(np.array([[0, 1.0], [0, 1.0]]), 2.0), np.ones(4)
    slope = jax.grad(lambda origin: casts.height_field(origin, np.array([0, 0, -1.0]), size, ramp))
    gradient = jax.jit(slope)(np.array([0.1, 0.2, 3]))
    np.testing.assert_allclose(gradient, [-0.5, 0, 1], atol=1e-3)


def test_too_many_triangles_are_refused():
    room = ROOM.replace('vertex="0 0 0 1 0 0 0 1 0 0 0 1 1 1 .3"', 'builtin="sphere" params="3"')
    rays = T.ray_distances("eye", directions=np.ones((5000, 3)), exclude="base")
    with pytest.raises(mr.InputError, match="limit is 2,000,000"):
        mr.Env(mr.Task(room, observations={"policy": {"rays": rays}}))
