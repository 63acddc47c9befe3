"""What a step asks of Warp, counted in its traced program, and what the cheap stages give."""

import collections

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY, SLIDER, backend_problems, forwarded, operations, watching

import mjxroll as mr
from mjxroll import physics
from mjxroll import terms as T
from mjxroll.physics.warp import graph_modes

pytestmark = [
    pytest.mark.warp,
    pytest.mark.skipif(not physics.is_installed("warp"), reason="needs mujoco-mjx[warp]"),
]

EVERY_JOINT = """
<mujoco>
  <worldbody>
    <body name="fixed" pos="1 0 0"><geom size=".1"/></body>
    <body mocap="true" pos="2 0 0"><geom size=".1"/></body>
    <body pos="0 0 1"><freejoint/><geom size=".1" pos=".1 0 0"/><site name="a" pos="0 .1 0"/>
      <body pos=".3 0 0" euler="10 20 30"><geom size=".05"/>
        <body pos="0 .2 0"><joint type="slide" axis="1 1 0"/><joint type="ball" pos="0 0 .1"/>
          <geom type="capsule" size=".03 .1"/>
          <body pos=".1 .2 0"><joint axis="0 1 0"/><joint axis="1 0 0" pos="0 .1 0"/>
            <geom type="box" size=".03 .04 .05"/><site name="b" euler="0 30 0"/>
          </body>
        </body>
      </body>
      <body pos="-.3 0 0"><joint axis="0 0 1"/><geom size=".05" pos="0 .1 0"/></body>
    </body>
  </worldbody>
  <tendon><spatial><site site="a"/><site site="b"/></spatial></tendon>
</mujoco>
"""
TOP = {"policy": {"top": T.data_field("site_xpos"), "speed": T.data_field("cvel")}}
Call = collections.namedtuple("Call", "stage envs loops graph_mode equation")


def warp_calls(function, *arguments):
    from mujoco.mjx.warp import ffi

    equations = operations(function, *arguments)["ffi_call"]
    known = {
        made.name: (key[0].__name__[1:].removesuffix("_shim"), made.graph_mode.name.lower())
        for key, made in ffi._JAX_CALLABLE_VARIADIC_TUPLE_REGISTRY.items()
    }
    found = []
    for equation, loops in equations:
        stage, mode = known[equation.params["target_name"]]
        found.append(Call(stage, equation.outvars[0].aval.shape[0], loops, mode, equation))
    return found


def step_of(task, envs=64):
    env = mr.Env(task, "warp")
    return env, jax.eval_shape(lambda: env.reset(KEY, envs)), np.zeros((envs, env.action_size))


def test_the_cheap_stages_agree_with_c_mujoco():
    from mjxroll.physics.warp import kinematics

    env = watching(EVERY_JOINT, {name: T.data_field(name) for name in kinematics.FIELDS}, "warp")
    random, model = np.random.default_rng(0), env.model
    qpos, qvel = random.normal(size=model.nq), random.normal(size=model.nv)
    mujoco.mj_normalizeQuat(model, qpos)
    seen = env.set_state(env.reset(KEY), qpos, qvel).obs["seen"]
    data = forwarded(model, qpos, qvel)
    for name in kinematics.FIELDS:
        expected = getattr(data, name).ravel()
        np.testing.assert_allclose(seen[name].ravel(), expected, 1e-4, 1e-4, err_msg=name)


def test_a_control_step_is_its_substeps_and_the_cheap_stages_and_resets_take_one_tile():
    events = {"mass": T.randomize_mass("cart", scale=(0.5, 2))}
    env, *arguments = step_of(mr.Task(SLIDER, 0.02, 1.0, observations=TOP, events=events))
    assert [call[:3] for call in warp_calls(env.step, *arguments)] == [
        ("step", 64, ("scan",)),
        ("kinematics", 64, ()),
        ("com_pos", 64, ()),
        ("kinematics", 16, ("while",)),
        ("com_pos", 16, ("while",)),
    ]


def test_a_step_is_traced_for_the_whole_batch_only(monkeypatch):
    from mjxroll.physics.warp.backend import Warp

    sizes, real = [], Warp._step_all

    def counting(self, substeps, state, *arguments):
        sizes.append(len(state["qpos"]))
        return real(self, substeps, state, *arguments)

    monkeypatch.setattr(Warp, "_step_all", counting)
    env, *arguments = step_of(mr.Task(SLIDER), 2)
    jax.eval_shape(env.step, *arguments)
    assert sizes == [2]


def test_a_motor_model_passes_one_data_from_substep_to_substep():
    actions = {"drive": T.pd(T.position_action(), kp=20, kv=1)}
    env, *arguments = step_of(mr.Task(SLIDER, 0.02, actions=actions, observations=TOP))
    in_loop = [call for call in warp_calls(env.step, *arguments) if "scan" in call.loops]
    assert [call.stage for call in in_loop] == ["step"]
    filled = [
        equation.outvars[0].aval.size
        for equation, loops in operations(env.step, *arguments)["broadcast_in_dim"]
        if "scan" in loops and not equation.invars[0].aval.shape
    ]
    assert len(in_loop[0].equation.outvars) > 100 and len([x for x in filled if x >= 64]) < 10


@pytest.mark.parametrize(
    ("given", "in_python", "in_rollout"),
    [(None, "warp_staged", "warp"), ("WARP_STAGED_EX", "warp_staged_ex", "warp_staged_ex")],
)
def test_a_python_loop_on_a_gpu_captures_its_graph_once(given, in_python, in_rollout, monkeypatch):
    monkeypatch.setattr(graph_modes, "_has_graphs", lambda device: True)
    task = mr.Task(SLIDER, observations=TOP, backend_options={"warp": {"graph_mode": given}})
    env, state, action = step_of(task, 2)

    def rollout(state):
        return mr.rollout(env, state, mr.random_policy(env), KEY, 2)

    assert {call.graph_mode for call in warp_calls(env.step, state, action)} == {in_python}
    assert {call.graph_mode for call in warp_calls(rollout, state)} == {in_rollout}
    assert {call.graph_mode for call in warp_calls(env.reset, KEY)} == {in_rollout}


def test_graph_modes_have_warps_numbers_and_a_wrong_one_is_refused():
    import warp

    assert [mode.name.lower() for mode in sorted(warp.JaxCallableGraphMode)] == [*graph_modes.NAMES]
    with pytest.raises(mr.InputError, match=r"backend_options\.warp\.graph_mode.*warp_staged"):
        backend_problems(
            mr.Task(SLIDER, backend_options={"warp": {"graph_mode": "staged"}}), "warp"
        )
    numeric = '<custom><numeric name="warp_graph_mode" data="7"/></custom></mujoco>'
    task = mr.Task(SLIDER.replace("</mujoco>", numeric))
    assert "warp_graph_mode" in backend_problems(task, "warp")[0]


def test_naccdmax_reaches_warp_and_never_exceeds_the_contact_buffer():
    options = {"warp": {"nconmax": 10, "naccdmax": 25}}
    backend = mr.Env(mr.Task(SLIDER, backend_options=options), "warp")._setup.physics
    assert [backend._empty(envs, True)._impl.naccdmax for envs in (2, 3)] == [20, 25]
