"""A start with bodies deep inside each other is named, with a cure."""

import json
import warnings

import jax
import mujoco
import numpy as np
import pytest
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll import terms as T
from mjxroll.env.building.probe import probe


def turntable(overlap):
    """A URDF whose fixed base is two links; the plate's lower face is `overlap` inside one."""
    box = '<collision><geometry><box size=".2 .2 .1"/></geometry></collision>'
    return f"""<robot name="turntable"><link name="root"/>
      <link name="stand">{box}</link><link name="plate">{box}</link>
      <joint name="bolt" type="fixed"><parent link="root"/><child link="stand"/></joint>
      <joint name="spin" type="continuous"><parent link="stand"/><child link="plate"/>
        <origin xyz="0 0 {0.1 - overlap}"/><axis xyz="0 0 1"/></joint></robot>"""


def crate(height=0.1, geom="", rest=""):
    return f"""<mujoco><worldbody><geom type="plane" size="1 1 1"/><site name="shelf" pos="0 0 1"/>
      <body name="crate" pos="0 0 {height}"><freejoint/><geom type="box" size=".1 .1 .1" {geom}/>
      </body></worldbody>{rest}</mujoco>"""


def said(task):
    with warnings.catch_warnings(record=True, action="always") as caught:
        probe(task, "native")
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(("overlap", "shown"), [(0.02, "20 mm"), (2e-6, "0.002 mm")])
def test_the_exclude_in_the_warning_frees_a_jammed_joint(overlap, shown):
    def reached(**fields):
        servo = {"spin": {"type": "position", "kp": 1, "kv": 0.3}}
        env = mr.Env(mr.Task(mr.Scene(turntable(overlap), add_actuators=servo, **fields)), "native")
        data = mujoco.MjData(env.model)
        data.ctrl = 0.5
        mujoco.mj_step(env.model, data, 1000)
        return data.qpos[0]

    with pytest.warns(UserWarning, match=f"'stand' and 'plate' by {shown}") as caught:
        assert reached() < 0.25
    with warnings.catch_warnings(action="error"):
        cure = json.loads(str(caught[0].message).partition("`exclude`: ")[2])
        assert reached(exclude=cure) == pytest.approx(0.5, abs=0.01)


def test_check_names_the_links_of_a_bare_urdf(cli, tmp_path):
    (tmp_path / "table.urdf").write_text(turntable(0.02))
    code, out, _ = cli("check", "table.urdf")
    assert code == 0 and "'stand' and 'plate' by 20 mm" in out and '{"stand": ["plate"]}' in out
    assert json.loads(cli("check", "table.urdf", "--json")[1])["overlaps"] == [
        {"bodies": ["stand", "plate"], "depth": pytest.approx(0.02)}
    ]


def test_a_loose_body_in_the_floor_is_to_be_moved_and_not_excluded():
    warning = said(mr.Task(crate(0.06)))
    assert "'world' and 'crate' by 40 mm" in warning and "exclude" not in warning
    assert "by 40 mm" in said(mr.Task(mr.Scene(variants=[crate(0.1), crate(0.06)])))


@pytest.mark.parametrize(
    "model",
    [
        crate(0.098),
        crate(0.085, 'solimp=".01 .99 .02" priority="1"'),
        crate(0.06, 'contype="0" conaffinity="0"'),
        mr.Scene(crate(0.06), pose={"crate": [0, 0, 0.1]}),
        turntable(-0.001),
    ],
    ids=["resting", "soft", "visual", "posed", "clear"],
)
def test_a_sound_start_gets_no_warning(model):
    assert not said(mr.Task(model))


@pytest.mark.parametrize("name", ["cartpole", "quadruped", "arm_lift", "gym/Humanoid-v5"])
def test_built_in_tasks_get_no_warning(name):
    assert not said(mr.load_task(name))


@mr.term(when="reset")
def onto_the_shelf(s):
    return s.bodies("crate").set(xpos=s.sites("shelf").xpos)


@pytest.mark.parametrize(
    ("event", "overlaps"),
    [
        (T.reset_root("crate", pos=([0, 0, 0.05], [0, 0, 0.1])), False),
        (T.reset_root("crate", pos=([-1, -1, 0], [1, 1, 0])), True),
        (T.randomize("geom_size", "box", scale=(0.4, 0.5)), False),
        (onto_the_shelf(), False),
    ],
    ids=["lifted", "slid", "shrunk", "placed by kinematics"],
)
def test_an_overlap_is_judged_after_the_reset_events(event, overlaps):
    delayed = '<sensor><clock name="late" delay=".004" nsample="3"/></sensor>'
    task = mr.Task(
        crate(0.06, 'name="box"', delayed),
        events={"place": event},
        observations={"policy": {"late": T.sensor("late")}},
    )
    assert ("by 40 mm" in said(task)) == overlaps


def test_turning_a_jammed_joint_at_reset_does_not_hide_it_even_under_jit():
    task = mr.Task(turntable(0.02), events={"turn": T.reset_joints(pos=(-3.0, 3.0))})
    with pytest.warns(UserWarning, match="'stand' and 'plate' by 20 mm"):
        jax.eval_shape(lambda: mr.Env(task, "native").action_size)


def test_stored_starts_are_judged_in_place_of_the_models_own():
    starts = mr.StartBank(qpos=np.array([[0, 0, 0.1, 1, 0, 0, 0]]))
    assert not said(mr.Task(crate(0.06), starts=starts))


def test_exclude_overrides_a_pair_and_refuses_an_unknown_body():
    paired = crate(0.06, 'name="box"', '<contact><pair geom1="box" geom2="ground"/></contact>')
    paired = paired.replace('type="plane"', 'name="ground" type="plane"')
    assert not said(mr.Task(mr.Scene(paired, exclude={"crate": "world", "world": ["cr.*"]})))
    with pytest.raises(mr.InputError, match=r"exclude\.crate.*Did you mean 'world'"):
        mr.Scene(paired, exclude={"crate": "wold"}).build()
