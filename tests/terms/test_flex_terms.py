"""Terms read and reset flexes as C MuJoCo has them."""

import jax
import mujoco
import numpy as np
import pytest
from episodes import step_episode
from toys import KEY, forwarded, idle, watching

import mjxroll as mr
from mjxroll import terms as T

EDGES = '<edge equality="true"/><contact selfcollide="none"/>'
STRAIN = EDGES.replace("true", "strain")
ELASTIC = '<elasticity young="1e4" poisson=".2" {}/><contact selfcollide="none"/>'
SOLID, SHEET = ELASTIC.format(""), ELASTIC.format('thickness=".01" elastic2d="both"')


def flex(name, count, pos, inner=EDGES, more=""):
    dim = sum(n != "1" for n in count.split())
    return f"""<flexcomp name="{name}" type="grid" count="{count}" spacing=".1 .1 .1" pos="{pos}"
      dim="{dim}" radius=".01" mass=".1" {more}>{inner}</flexcomp>"""


def world(*parts):
    return f"<mujoco><worldbody>{''.join(parts)}</worldbody></mujoco>"


PINNED = EDGES + '<pin id="0"/>'
BENT_ROD = f"""<flexcomp name="rod" type="direct" dim="1" radius=".01" mass=".1"
  point="0 0 0 .1 0 0 .2 .05 0 .25 .15 .05" element="0 1 1 2 2 3">{SOLID}</flexcomp>"""
KINDS = {
    "cloth": f'<body name="frame" euler="20 30 40">{flex("cloth", "3 3 1", "0 0 1", SHEET)}</body>',
    "rope": flex("rope", "4 1 1", "0 1 0"),
    "rod": flex("rod", "4 1 1", "0 2 0", SOLID),
    "jelly": flex("jelly", "2 2 2", "0 3 0"),
    "cells": flex("cells", "4 3 3", "0 4 0", STRAIN, 'dof="trilinear" cellcount="2 1 1"'),
    "shell": flex("shell", "3 3 1", "0 5 0", SHEET, 'dof="trilinear"'),
    "flag": f"""<body name="pole" pos="0 6 0" euler="0 30 0"><freejoint/>
      <geom size=".01" pos="1 0 0"/>{flex("flag", "3 2 1", "0 0 .1", PINNED)}</body>""",
    "tail": f"""<body name="peg" mocap="true" pos="0 7 0">
      {flex("tail", "3 1 1", "0 0 0", PINNED)}</body>""",
    "beads": "",
}
BEADS = "".join(
    f'<body name="b{i}" pos="{i} 8 {i % 2}"><freejoint/><geom size=".01"/></body>' for i in range(3)
)
ZOO = world(*KINDS.values(), BEADS, flex("curtain", "3 2 1", "0 9 0", PINNED)).replace(
    "</mujoco>",
    """<deformable><flex name="beads" dim="1" body="b0 b1 b2" vertex="0 0 .1 0 0 .1 0 0 .1"
      element="0 1 1 2"><edge stiffness="1"/></flex></deformable></mujoco>""",
)


def vertices(model, data, name):
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_FLEX, name)
    return data.flexvert_xpos[model.flex_vertadr[index] :][: model.flex_vertnum[index]].copy()


def data_of(env, state, row):
    data = mujoco.MjData(env.model)
    data.qpos, data.qvel = state.qpos[row], state.qvel[row]
    data.mocap_pos, data.mocap_quat = state.sim["mocap_pos"][row], state.sim["mocap_quat"][row]
    mujoco.mj_forward(env.model, data)
    return data


@mr.term
def all_vertices(s):
    return s.flexes().vertex_xpos, s.flexes().vertex_linvel_world


def test_vertices_have_mujocos_positions_and_velocities():
    terms = {
        "all": all_vertices(),
        "few": T.flex_pos("cells", [-1, 5]),
        "one": T.flex_vel("flag", 0),
    }
    events = {name: T.perturb(name, (-0.2, 0.2)) for name in ("qpos", "qvel")}
    env = watching(ZOO, terms, events=events)
    state = jax.device_get(env.reset(KEY))
    seen, qpos = state.obs["seen"], np.array(state.qpos, float)
    now = forwarded(env.model, qpos)
    mujoco.mj_integratePos(env.model, qpos, np.array(state.qvel, float), 1e-6)
    later = forwarded(env.model, qpos)
    np.testing.assert_allclose(seen["all"][0], now.flexvert_xpos, atol=1e-5)
    np.testing.assert_allclose(
        seen["all"][1], (later.flexvert_xpos - now.flexvert_xpos) / 1e-6, atol=1e-4
    )
    np.testing.assert_allclose(seen["few"], vertices(env.model, now, "cells")[[-1, 5]], atol=1e-5)
    pinned = [vertices(env.model, data, "flag")[:1] for data in (now, later)]
    np.testing.assert_allclose(seen["one"], (pinned[1] - pinned[0]) / 1e-6, atol=1e-4)


def test_a_reset_moves_every_kind_of_flex_rigidly_and_adds_noise_where_it_is_not_pinned():
    shift, angles = [0.1, 0.2, 0.3], [0.5, -0.7, 2.0]
    bounds = {"pos": (shift, shift), "euler": (angles, angles), "noise": (0.0, 0.0)}
    events = {name: T.reset_flex(name, **bounds) for name in KINDS}
    events["curtain"] = T.reset_flex("curtain", noise=(0.0, 0.0))
    env = mr.Env(mr.Task(ZOO, events=events), "native")
    noisy = {f"events.{name}.noise": np.array([[0.0, 0.0], [0.01, 0.02]]) for name in events}
    state = jax.device_get(env.reset(KEY, 2, tune=noisy))
    model, turn, matrix = env.model, np.zeros(4), np.zeros(9)
    mujoco.mju_euler2Quat(turn, angles, "XYZ")
    mujoco.mju_quat2Mat(matrix, turn)
    rest, placed = forwarded(model, model.qpos0), data_of(env, state, 0)
    np.testing.assert_allclose(placed.qfrc_passive, 0, atol=2e-3)
    shaken = data_of(env, state, 1)
    for name in events:
        old, new = (vertices(model, data, name) for data in (rest, placed))
        moved = (old - old.mean(0)) @ matrix.reshape(3, 3).T + old.mean(0) + shift
        np.testing.assert_allclose(
            new, old if name == "curtain" else moved, atol=1e-5, err_msg=name
        )
        offsets = vertices(model, shaken, name) - new
        pins = int(name in ("flag", "tail", "curtain"))
        assert (abs(offsets[:pins]) < 1e-5).all() and offsets[pins:].std(axis=0).min() > 1e-4, name
        assert (abs(offsets[pins:] - 0.015) < 0.00501).all(), name


# The cloth lies on the table, and the block, which has the model's last geom, lies on both.
TABLE = '<geom name="table" type="plane" size="1 1 1"/>'
BLOCK = """<body name="block" pos=".1 0 .0395"><freejoint/>
  <geom name="top" size=".02" mass=".2"/><geom name="leg" size=".02" pos=".2 0 -.02" mass=".2"/>
  </body>"""
CLOTH = flex("cloth", "3 3 1", "0 0 .0099")


def forces_between(model, data):
    """`[geom or flex, geom or flex, 3]`: the force on the first from the second."""
    table, wrench = np.zeros((*[model.ngeom + model.nflex] * 2, 3)), np.zeros(6)
    for index, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, index, wrench)
        first, second = np.where(contact.geom >= 0, contact.geom, model.ngeom + contact.flex)
        table[second, first] += wrench[:3] @ contact.frame.reshape(3, 3)
    return table - table.swapaxes(0, 1)


def stepped_once(env):
    state = env.reset(KEY)
    forces = forces_between(env.model, forwarded(env.model, state.qpos))
    return step_episode(env, state, idle(env, state)), forces


@pytest.mark.parametrize("backend", ["native", pytest.param("warp", marks=pytest.mark.warp)])
def test_contacts_with_a_flex_are_mujocos(backend):
    terms = {
        "geoms": T.contact_force_world(["table", "top", "leg"], against="cloth"),
        "mixed": T.contact_force_world(bodies="block", against=["cloth", "table"]),
        "block": T.contact_force_world(bodies="block"),
        "touching": T.touching(["top", "leg"], against="cloth"),
        "load": T.flex_load("cloth"),
        "pos": T.flex_pos("cloth"),
        "vel": T.flex_vel("cloth"),
        "pressed": T.outside(T.flex_load("cloth", bodies="block"), high=0.1),
        "kicked": T.outside(T.flex_load("cloth", "leg"), high=0.1),
    }
    env = watching(world(TABLE, CLOTH, BLOCK), terms, backend, dt=0.002)
    state, forces = stepped_once(env)
    seen = state.obs["seen"]
    np.testing.assert_allclose(
        seen["pos"], forwarded(env.model, state.qpos).flexvert_xpos, atol=1e-6
    )
    np.testing.assert_allclose(seen["vel"].ravel(), state.qvel[:27], atol=1e-6)
    assert np.linalg.norm(forces[[0, 1, 2], [3, 3, 0]], axis=1).min() > 0.3
    np.testing.assert_allclose(seen["geoms"], forces[:3, 3], atol=0.01)
    for name in ("mixed", "block"):
        np.testing.assert_allclose(seen[name][0], forces[1:3].sum(axis=(0, 1)), atol=0.01)
    load = (np.linalg.norm(forces[3].sum(0)) + np.linalg.norm(forces[3], axis=1).sum()) / 2
    assert seen["load"] == pytest.approx(load, abs=0.01)
    assert [*seen["touching"], seen["pressed"], seen["kicked"]] == [True, False, True, False]


TWO = world(TABLE, CLOTH, BLOCK, flex("rope", "4 1 1", "0 .5 .009", PINNED))


def test_two_flexes_on_one_table_are_told_apart():
    terms = {name: T.contact_force_world("table", against=name) for name in ("cloth", "rope")}
    state, forces = stepped_once(watching(TWO, terms, dt=0.002))
    seen = state.obs["seen"]
    assert forces[0, 3:, 2].max() < -0.5
    np.testing.assert_allclose([seen["cloth"][0], seen["rope"][0]], forces[0, 3:], atol=1e-4)


@pytest.mark.warp
def test_warp_refuses_to_tell_two_flexes_apart():
    with pytest.raises(mr.InputError, match="cannot tell two flexes apart"):
        watching(TWO, {"load": T.flex_load("cloth")}, "warp")


@pytest.mark.parametrize(
    ("model", "term", "message"),
    [
        (TWO, T.flex_pos("clot"), "No flex matches 'clot'.*'cloth'"),
        (TWO, T.flex_vel("rope", [4]), "the flex has 4"),
        (TWO, T.reset_flex("rope", pos=(0.0, 1.0)), "pinned to 'world'"),
        (world(BENT_ROD), T.reset_flex("rod", euler=(0.0, 1.0)), "would twist it"),
        (TWO.replace(EDGES, PINNED, 1), T.flex_load("rope"), "cannot be told apart"),
        (
            TWO.replace('"leg"', '"leg" contype="0" conaffinity="0"'),
            T.flex_load("rope", "leg"),
            "always be 0",
        ),
        (
            world(flex("flat", "2 2 1", "0 0 0", more='dof="2d"')),
            T.reset_flex("flat", euler=(0.0, 1.0)),
            "joints of 'flat_0' limit",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(model, term, message):
    with pytest.raises(mr.InputError, match=message):
        watching(model, {"term": term})
