"""The list of what MJX cannot run, against what MJX itself refuses."""

import re

import mujoco
import numpy as np
import pytest

from mjxroll.physics.mjx.library import mjx
from mjxroll.physics.mjx.supported import dense_meshes, problems
from mjxroll.scene.loading.model_source import compile_model, load_model
from mjxroll.scene.scene import Scene

ROCK = '<asset><mesh name="rock" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>'
FLEX = '<flexcomp name="rope" type="grid" dim="1" count="3 1 1"><edge equality="true"/></flexcomp>'


def xml(extra="", foot="", ground='type="plane"', joint=""):
    return f"""<mujoco><worldbody><geom name="ground" size="1 1 1" {ground}/>
      <body name="leg"><joint name="knee" {joint}/><geom name="foot" size="1 1 1" {foot}/>
      <site name="eye"/></body></worldbody>{extra}</mujoco>"""


def build(text):
    return compile_model(load_model(text))


def sensor(element):
    return xml(f"<sensor><{element} name='probe'/></sensor>")


def actuator(element):
    return xml(f"<actuator><{element} name='drive'/></actuator>")


REFUSED = {
    "PGS.*solver: newton": xml('<option solver="PGS"/>'),
    "no implicit integrator": xml('<option integrator="implicit"/>'),
    "fluid drag": xml('<option integrator="implicitfast" density="1"/>'),
    "energy: false": xml('<option><flag energy="enable"/></option>'),
    "cylinder with box.*'foot'.*'ground'": xml(foot='type="cylinder"', ground='type="box"'),
    "margin: 0` on the geom 'foot'": xml(ROCK, 'type="mesh" mesh="rock" margin="0.1"'),
    "'foot'.*cone: pyramidal": xml('<option cone="elliptic"/>', 'condim="1" priority="1"'),
    "jointlimitpos sensor.*'probe'": sensor("jointlimitpos joint='knee'").replace(
        'name="knee"', 'name="knee" range="0 1"'
    ),
    "by site, body or subtree.*'probe'": sensor("contact body1='leg'"),
    "netforce.*'probe'": sensor("contact geom1='foot' reduce='netforce'"),
    "body transmission.*'drive'": actuator("adhesion body='leg' ctrlrange='0 1'"),
    "user dyntype.*'drive'": actuator("general joint='knee' dyntype='user'"),
    "flex 'rope'": xml(f"<worldbody>{FLEX}</worldbody>", ground='contype="0"'),
    "plasticity.*'knee'": xml(joint='stiffness="1" springyield="1"'),
}
NOT_REFUSED_UP_FRONT = {
    "no discrete integrator": xml('<option integrator="discrete"/>'),
    "at least one joint": "<mujoco/>",
    "damping of the actuator 'drive'": actuator("motor joint='knee' damping='1'"),
    "delay of the actuator 'drive'": actuator("motor joint='knee' delay='0.01' nsample='9'"),
    "polynomial damping of the joint 'knee'": xml(joint='damping="1 2"'),
    "adhesion of the geom 'foot'": xml(foot='adhesion="1"'),
    "ellipsoid fluid.*'foot'": xml('<option density="1"/>', 'fluidshape="ellipsoid"'),
    "ray distance.*'probe'": sensor("rangefinder site='eye' data='dist normal'"),
    "'drive', whose group is disabled": actuator("motor joint='knee' group='2'").replace(
        "</mujoco>", '<option actuatorgroupdisable="2"/></mujoco>'
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_mjx_refuses_is_named(message):
    model = build(REFUSED[message])
    assert re.search(message, "\n".join(problems(model)))
    with pytest.raises(NotImplementedError):
        mjx.make_data(mjx.put_model(model, impl="jax"), impl="jax")


@pytest.mark.parametrize("message", NOT_REFUSED_UP_FRONT)
def test_what_mjx_ignores_or_meets_late_is_named(message):
    (problem,) = problems(build(NOT_REFUSED_UP_FRONT[message]))
    assert re.search(message, problem)


@pytest.mark.parametrize(
    "text",
    [
        xml('<option cone="elliptic"/>', 'condim="1"'),
        xml(foot='type="cylinder" contype="0" conaffinity="0"', ground='type="box"'),
        sensor("contact geom1='foot' geom2='ground'"),
        sensor("rangefinder site='eye'"),
    ],
    ids=["floor-has-friction", "never-collide", "contact", "ray"],
)
def test_near_misses_are_accepted(text):
    model = build(text)
    assert problems(model) == []
    assert mjx.make_data(mjx.put_model(model, impl="jax"), impl="jax").qpos.shape == (1,)


def test_every_problem_is_listed_and_the_remedies_work():
    text = xml('<option solver="PGS" cone="elliptic"/>', 'type="cylinder"', 'type="box"')
    text = text.replace("<geom ", '<geom condim="1" ')
    assert len(problems(build(text))) == 3
    scene = Scene(text, options={"solver": "newton", "cone": "pyramidal"}, collisions={})
    assert problems(compile_model(scene.build()[0])) == []


def test_a_dense_collision_mesh_is_named_until_it_is_thinned():
    points = np.random.default_rng(0).normal(size=(500, 3))
    spec = mujoco.MjSpec.from_string(xml(ROCK, 'type="mesh" mesh="rock"'))
    spec.mesh("rock").uservert = (points / np.linalg.norm(points, axis=1, keepdims=True)).ravel()
    (warning,) = dense_meshes(spec.compile())
    assert re.search("'rock'.*'foot'.*500 vertices.*maxhullvert", warning)
    for remedy in ({"meshes": {"rock": {"maxhullvert": 200}}}, {"collisions": {}}):
        assert dense_meshes(Scene(spec, **remedy).build()[0].compile()) == []
