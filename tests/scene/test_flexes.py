"""Scenes and pictures treat a flex as they treat a geom."""

import warnings

import jax
import mujoco
import numpy as np
import pytest
from episodes import step_episode
from render_helpers import usable

import mjxroll as mr
from mjxroll import terms as T

FLEX = """<flexcomp name="{}" type="grid" count="{}" spacing=".1 .1 .1" pos="{}" dim="{}"
  radius=".01" mass=".1" rgba="1 0 0 1"><edge equality="true"/>{}</flexcomp>"""
SHELF = f"""<mujoco><worldbody><geom name="shelf" type="box" size=".3 .3 .01" pos="0 0 .19"/>
  <body pos="1 0 .05"><freejoint/><geom name="ball" size=".05"/></body>
  {FLEX.format("towel", "4 4 1", "0 0 .22", 2, "")}</worldbody></mujoco>"""
ON_THE_SHELF, ON_THE_FLOOR = 0.21, 0.01


def resting_height(scene):
    model = scene.build()[0].compile()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 500)
    return data.flexvert_xpos[:, 2].mean()


@pytest.mark.parametrize(
    ("collisions", "height"),
    [
        ({"ball": "floor", "towel": ["shelf", "floor"]}, ON_THE_SHELF),
        ({"floor": ["ball", "towel"], "shelf": "tow.*"}, ON_THE_SHELF),
        ({"ball": "shelf", "towel": "floor"}, ON_THE_FLOOR),
        ({"floor": ".*"}, ON_THE_FLOOR),
    ],
)
def test_a_flex_collides_with_what_its_rules_say(collisions, height):
    with warnings.catch_warnings(action="error"):
        scene = mr.Scene(SHELF, floor=True, collisions=collisions)
        assert resting_height(scene) == pytest.approx(height, abs=0.002)


@pytest.mark.parametrize(
    "collisions",
    [
        {"ball": ["floor", "shelf"]},
        {"floor": "ball", "shelf": "ball"},
        {"shelf": "ball", "ball": "floor"},
    ],
)
def test_a_flex_that_no_rule_mentions_is_held_however_the_rules_are_written(collisions):
    with pytest.warns(UserWarning, match="no rule mentions the flex 'towel'"):
        height = resting_height(mr.Scene(SHELF, floor=True, collisions=collisions))
    assert height == pytest.approx(ON_THE_SHELF, abs=0.002)


def test_a_parts_flex_is_named_with_its_prefix_and_moves_with_it():
    parts = {"rack": mr.Part(SHELF, pos=(0, 0, 0.5))}
    scene = mr.Scene(parts=parts, collisions={"rack/towel": "rack/shelf"})
    assert resting_height(scene) == pytest.approx(0.5 + ON_THE_SHELF, abs=0.002)


def test_only_a_rule_with_itself_makes_a_listed_flex_collide_with_itself():
    def meets_itself(collisions):
        model = mr.Scene(SHELF, collisions=collisions).build()[0].compile()
        data = mujoco.MjData(model)
        data.qpos[7:10] = 0.27, 0.27, 0.005  # folds one corner over the opposite one
        mujoco.mj_forward(model, data)
        return bool((data.contact.flex == 0).all(axis=1).any())

    assert meets_itself({"towel": ["towel", "shelf"]})
    assert not meets_itself({"towel": "shelf", "shelf": "towel"})
    assert not meets_itself({})


def test_a_flex_takes_contact_attributes_by_its_name():
    geoms = {"towel": {"friction": 0.3, "priority": 2}, ".*": {"friction": 0.7}}
    model = mr.Scene(SHELF, geoms=geoms).build()[0].compile()
    assert (model.flex_friction[0, 0], model.flex_priority[0]) == (0.3, 2)
    with pytest.raises(mr.InputError, match=r"geoms\.towel\.size: 'towel' is a flex"):
        mr.Scene(SHELF, geoms={"towel": {"size": 1}}).build()


def test_a_term_is_told_that_a_flex_is_no_geom_and_feels_it_through_one():
    def env_of(term):
        return mr.Env(mr.Task(SHELF, dt=0.5, observations={"policy": {"t": term}}), "native")

    with pytest.raises(mr.InputError, match="'towel' is a flex"):
        env_of(T.touching("towel"))
    env = env_of(T.contact_force_world("shelf"))
    state = env.reset(jax.random.key(0))
    for _ in range(2):
        state = step_episode(env, state, np.zeros(0))
    np.testing.assert_allclose(state.obs["policy"], [0, 0, -0.981], atol=0.01)


def test_a_flex_that_starts_inside_a_geom_is_named():
    with pytest.warns(UserWarning, match="'towel' and 'world' by 8 mm"):
        mr.Env(mr.Task(SHELF.replace("0 0 .22", "0 0 .202")), "native")


STILL_LIFE = f"""<mujoco><worldbody><geom type="plane" size="2 2 1"/>
  <geom size=".05" pos="0 .1 .5"/><camera name="top" pos="0 0 2"/><body name="bone"/>
  {FLEX.format("cloth", "4 4 1", "0 0 .3", 2, "")}{FLEX.format("rope", "5 1 1", "0 .5 .2", 1, "")}
  {FLEX.format("jelly", "2 2 2", ".5 0 .2", 3, "")}</worldbody>
  <deformable><skin vertex="-.7 -.2 .1  -.3 -.2 .1  -.5 .2 .1" face="0 1 2" rgba="1 0 0 1">
    <bone body="bone" bindpos="0 0 0" bindquat="1 0 0 0" vertid="0 1 2" vertweight="1 1 1"/>
  </skin></deformable></mujoco>"""
# Points on the floor, the ball over the cloth, the cloth, the rope, the jelly and the skin.
POINTS = [
    [0, -0.6, 0], [0, 0.1, 0.55], [0, -0.1, 0.31], [0.05, 0.5, 0.21], [0.5, 0, 0.26], [-0.5, 0, 0.1]
]  # fmt: skip


@pytest.mark.parametrize("renderer", ["opengl", "rays"])
def test_flexes_and_skins_have_ids_depths_and_colours(renderer):
    usable(renderer)
    model = mujoco.MjModel.from_xml_string(STILL_LIFE)
    with mr.Renderer(model, width=256, height=256, renderer=renderer) as painter:
        seen = painter.calibration(model.qpos0, "top").project(np.array(POINTS))
        columns, rows = np.round(seen[:, :2]).astype(int).T
        ids, depths, colours = (
            painter.render(model.qpos0, "top", mode=mode)[rows, columns]
            for mode in ("segmentation", "depth", "rgb")
        )
    assert ids.tolist() == [0, 1, 2, 3, 4, 5]
    np.testing.assert_allclose(depths, seen[:, 2], atol=0.006)
    assert (colours[:, 0] > colours[:, 1] + 50.0).tolist() == [False] * 2 + [True] * 4


def test_one_flex_of_two_is_randomised_by_its_name():
    rope = FLEX.format("rope", "3 1 1", "0 1 .5", 1, "")
    model = SHELF.replace("</worldbody>", f"{rope}</worldbody>")
    events = {"grip": T.randomize("flex_friction", "rope", set=(0.25, 0.25), columns=[0])}
    state = mr.Env(mr.Task(model, events=events), "native").reset(jax.random.key(0))
    assert state.model["flex_friction"][:, 0].tolist() == [1, 0.25]
