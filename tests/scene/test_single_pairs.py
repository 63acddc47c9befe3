"""`add_collisions`, `exclude` and the warning of an untouchable part, by MuJoCo's own contacts."""

import itertools

import jax
import mujoco
import numpy as np
import pytest
from episodes import step_episode
from menagerie_helpers import needs_menagerie

import mjxroll as mr

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# Every geom overlaps every other, so the contacts are exactly the pairs that may collide.
ARM = """<mujoco><default><geom size="1" {}/></default><worldbody><geom name="floor" type="plane"
  size="1 1 1"/><body name="upper"><joint/><geom name="a" friction=".3" margin=".01" gap=".002"/>
    <geom name="b"/>
    <body name="lower"><joint/><geom name="c" friction=".6" condim="4" solref=".05 1" margin=".02"/>
      <body name="hand"><joint/><geom name="d"/></body>
  </body></body></worldbody><contact>{}</contact></mujoco>"""
PLAIN = ARM.format("", "")
PAIRED = ARM.format('contype="0" conaffinity="0"', '<pair geom1="d" geom2="floor"/>')
BALL = mr.Part({"size": 0.1}, free=True)


def contacts(scene):
    model = scene.build()[0].compile()
    mujoco.mj_fwdPosition(model, data := mujoco.MjData(model))
    return {frozenset(model.geom(i).name for i in x.geom): x for x in data.contact}


def pairs(text):
    return {frozenset(pair.split("-")) for pair in text.split()}


@pytest.mark.parametrize("seed", range(8))
def test_only_the_named_pairs_change_among_random_masks_and_explicit_pairs(seed):
    random, names = np.random.default_rng(seed), [f"g{i}" for i in range(12)]
    every = random.permutation(list(itertools.combinations(names, 2))).tolist()
    bodies = "".join(
        f'<body><freejoint/><geom name="{name}" size="1" contype="{a}" conaffinity="{b}"/></body>'
        for name, (a, b) in zip(names, random.integers(0, 8, (12, 2)), strict=True)
    )
    explicit = "".join(f'<pair geom1="{a}" geom2="{b}"/>' for a, b in every[::7])
    xml = f"<mujoco><worldbody>{bodies}</worldbody><contact>{explicit}</contact></mujoco>"
    added, excluded = dict(every[:20]), {b: a for a, b in every[14:40]}
    expected = {*contacts(mr.Scene(xml)), *map(frozenset, added.items())}
    expected -= set(map(frozenset, excluded.items()))
    assert contacts(mr.Scene(xml, add_collisions=added, exclude=excluded)).keys() == expected


@pytest.mark.parametrize(
    ("model", "fields", "gained", "lost"),
    [
        (PLAIN, {"exclude": {"a": "d"}}, "", "a-d"),
        (PLAIN, {"exclude": {"upper": ["d", "floor"]}}, "", "a-d b-d a-floor b-floor"),
        (PLAIN, {"exclude": {"floor": ["lower", "a"]}}, "", "c-floor a-floor"),
        (PAIRED, {"exclude": {"world": "hand"}}, "", "d-floor"),
        (PAIRED, {"geoms": {"d": {"name": "e"}}, "exclude": {"e": "floor"}}, "", "d-floor"),
        (PAIRED, {"add_collisions": {"a": ["floor", "d"]}}, "a-floor a-d", ""),
        (PLAIN, {"add_collisions": {"a": "c", "c": "a"}}, "a-c", ""),
        (PLAIN, {"add_collisions": {"[a-d]": "[a-d]"}}, "", ""),
        (PLAIN, {"collisions": {"floor": "[cd]"}, "add_collisions": {"[ab]": "d|floor"}}, "", ""),
    ],
)
def test_contacts_gained_and_lost(model, fields, gained, lost):
    before, after = contacts(mr.Scene(model)).keys(), contacts(mr.Scene(model, **fields)).keys()
    assert (after - before, before - after) == (pairs(gained), pairs(lost))


def test_a_parent_and_child_collide_as_they_would_without_the_filter():
    (pair,) = pairs("a-c")
    ours = contacts(mr.Scene(PLAIN, add_collisions={"a": "c"}))[pair]
    theirs = contacts(mr.Scene(PLAIN, options={"filterparent": False}))[pair]
    for name in ("dim", "friction", "solref", "solimp", "includemargin"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"add_collisions": {"a": "b"}}, "add_collisions.a: No joint moves"),
        ({"add_collisions": {"[ab]": "c"}}, "parent and child.*exact names"),
        ({"add_collisions": {"a": "flor"}}, "Did you mean 'floor'"),
        ({"exclude": {"a": "hnd"}}, "exclude.a: No body or geom matches 'hnd'. Did you mean 'hand"),
    ],
)
def test_a_pair_that_cannot_be_is_refused(fields, message):
    with pytest.raises(mr.InputError, match=message):
        mr.Scene(PLAIN, **fields).build()


def test_more_exclusions_than_the_masks_hold_are_refused():
    parts = {f"p{i}": mr.Part({"size": 1}, free=True) for i in range(70)}
    scene = mr.Scene(parts=parts, exclude={f"p{i}": f"g{i}" for i in range(35)}, geoms={
        f"p{i + 35}": {"name": f"g{i}"} for i in range(35)
    })  # fmt: skip
    with pytest.raises(mr.InputError, match="exclude: These pairs do not fit the 31 bits"):
        scene.build()


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (PAIRED, {"parts": {"x": BALL}}, r'parts.x can touch nothing,.*\{"x": \["floor"\]\}'),
        (PAIRED, {"add_geoms": {"x": {"size": 1}}}, r'add_geoms.x can touch nothing,.*\["d"\]'),
        (PAIRED, {"parts": {"x": BALL, "y": BALL}}, r'cannot touch the robot.*\["d"\]'),
        (PLAIN, {"parts": {"x": BALL}, "collisions": {"floor": "d"}}, "parts.x can touch nothing"),
    ],
)
def test_what_can_touch_nothing_is_warned_of(model, fields, message):
    with pytest.warns(UserWarning, match=message):
        mr.Scene(model, **fields).build()


@pytest.mark.parametrize(
    "scene",
    [
        mr.Scene(parts={"x": BALL}),
        mr.Scene(PLAIN, parts={"x": BALL}, collisions={}),
        mr.Scene(PAIRED, parts={"x": BALL, "y": BALL}, add_collisions={"x|y": "a"}),
        mr.Scene(PAIRED, add_geoms={"marker": {"size": 1, "contype": 0, "conaffinity": 0}}),
        mr.Scene(
            PAIRED,
            add_geoms={"tool": {"size": 1, "body": "hand"}},
            add_collisions={"tool": "floor"},
        ),
        mr.Scene(parts={"table": mr.Part({"size": 1})}, floor=True),
    ],
)
def test_what_is_meant_is_not_warned_of(scene):
    scene.build()


def test_a_ball_rests_on_an_added_pair_and_another_falls_through_an_excluded_one():
    scene = mr.Scene(
        parts={
            "held": mr.Part({"size": 0.1, "contype": 0, "conaffinity": 0}, free=True),
            "lost": mr.Part({"size": 0.1}, pos=(1, 0, 0), free=True),
        },
        floor=True,
        add_geoms={"wall": {"size": 0.1, "pos": [5, 0, 0]}},
        add_collisions={"held": "floor"},
        exclude={"lost": "floor"},
        pose={"held": [0, 0, 0.1], "lost": [1, 0, 0.1]},
    )
    env = mr.Env(mr.Task(scene, dt=0.2))
    held, lost = step_episode(env, env.reset(jax.random.key(0)), np.zeros(0)).qpos[np.array([2, 9])]
    assert held == pytest.approx(0.1, abs=2e-3) and lost == pytest.approx(-0.098, abs=2e-3)


@needs_menagerie
def test_a_box_in_the_g1s_scene_is_warned_of_until_it_is_given_pairs():
    box = {"box": mr.Part({"type": "box", "size": [0.1] * 3}, pos=(0, 0, 0.09), free=True)}
    with pytest.warns(UserWarning, match="parts.box cannot touch the robot"):
        before = contacts(mr.Scene("menagerie://unitree_g1/scene_mjx", parts=box)).keys()
    rule = {"box": "left_.*_collision"}
    after = contacts(mr.Scene("menagerie://unitree_g1/scene_mjx", parts=box, add_collisions=rule))
    gained = {name for pair in after.keys() - before for name in pair - {"box"}}
    assert before <= after.keys() and {x for x in before if "box" in x} == pairs("box-floor")
    assert "left_shin_collision" in gained and all(name.startswith("left_") for name in gained)
