"""Every integrator, solver option and flag on `mjx` and `warp`: as C MuJoCo, or named in a message.

Compiling is slow, so each case sets many options, and C MuJoCo shows that none hides another.
With MJXROLL_EACH_OPTION=1, every option also gets a case of its own.
"""

import json
import os
import warnings

import jax
import mujoco
import numpy as np
import pytest
from option_rig import (
    CONSTRAINED,
    HULLS,
    SERVOS_AND_BOX,
    TETHERS,
    TRANSMISSIONS,
    model_of,
    plan_of,
    stepped,
)
from toys import KEY, box, run

import mjxroll as mr
from mjxroll import physics
from mjxroll.cli.tasks import check_command
from mjxroll.physics import differences

TOLERANCE = 5e-4
BACKENDS = ["mjx", "warp"] if physics.is_installed("warp") else ["mjx"]
SMOOTH = SERVOS_AND_BOX + TRANSMISSIONS
RIG = SMOOTH + CONSTRAINED
SMALL_RIG = SERVOS_AND_BOX + CONSTRAINED
CLOCK = "<sensor><clock/></sensor>"

# fmt: off
CASES = {
    "implicitfast": (SMOOTH, {
        "integrator": "implicitfast", "timestep": 0.004, "gravity": [1, 2, -5],
        "magnetic": [1, 0, 2], "jacobian": "sparse", "invdiscrete": True,
    }),
    "euler in a fluid": (SERVOS_AND_BOX, {
        "integrator": "euler", "damper": False, "clampctrl": False, "gravity": False,
        "density": 10, "viscosity": 0.1, "wind": [5, 0, 0],
        "actuatorgroupdisable": [1], "jacobian": "auto",
    }),
    "rk4": (SMALL_RIG, {
        "integrator": "rk4", "spring": False, "contact": False, "equality": False, "limit": False,
        "frictionloss": False,
    }),
    "no constraints": (SMALL_RIG + CLOCK, {
        "constraint": False, "actuation": False, "eulerdamp": False, "sensor": False,
    }),
    "elliptic": (CONSTRAINED, {
        "cone": "elliptic", "impratio": 10, "fricmix": "geometric", "solmix": "series",
        "filterparent": False, "solver": "newton", "iterations": 6, "ls_iterations": 8,
        "warmstart": False, "island": False, "midphase": False, "autoreset": False,
        "noslip_iterations": 10, "noslip_tolerance": 1e-8,
    }),
    "pyramidal": (CONSTRAINED, {
        "cone": "pyramidal", "fricmix": "min", "solmix": "average", "refsafe": False,
        "solver": "cg", "jacobian": "dense", "tolerance": 1e-10, "ls_tolerance": 1e-3,
        "ccd_iterations": 50, "ccd_tolerance": 1e-7, "sdf_initpoints": 10, "sdf_iterations": 2,
        "sleep_tolerance": 1e-2, "o_margin": 0.01, "o_solref": [0.1, 1],
        "o_solimp": [0.5, 0.6, 0.01, 0.5, 2], "o_friction": [0.1] * 5,
    }),
    "implicitfast in a fluid": (SERVOS_AND_BOX, {"integrator": "implicitfast", "density": 10}),
    "discrete": (SMALL_RIG, {"integrator": "discrete", "fricmix": "max"}),
}
# These leave a converged step as it is, or act only with a flag or a geom that is refused.
NO_EFFECT = {
    "solver", "jacobian", "iterations", "ls_iterations", "tolerance", "ls_tolerance", "warmstart",
    "noslip_tolerance", "island", "midphase", "autoreset", "invdiscrete", "ccd_iterations",
    "ccd_tolerance", "sdf_initpoints", "sdf_iterations", "sleep_tolerance", "o_margin", "o_solref",
    "o_solimp", "o_friction",
}
DEFAULTS = [
    ("integrator", "euler"), ("cone", "pyramidal"), ("fricmix", "max"), ("solmix", "average"),
]
# What is refused or warned of, and the word that the message must have.
NAMED_BY_BOTH = {
    ("integrator", "implicit"): "implicit integrator", ("solver", "pgs"): "PGS",
    ("iterations", 2): "iterations = 2", ("ls_iterations", 1): "ls_iterations = 1",
    ("nativeccd", False): "nativeccd", ("multiccd", False): "multiccd",
    **{
        (flag, True): f"flag {flag}"
        for flag in (
            "override", "energy", "fwdinv", "sleep", "diagexact", "ipc", "speculative",
            "primalnoslip",
        )
    },
}
NAMED = {
    "mjx": NAMED_BY_BOTH | {
        ("integrator", "discrete"): "discrete", ("noslip_iterations", 10): "noslip",
        ("actuatorgroupdisable", (1,)): "group is disabled",
    },
    "warp": NAMED_BY_BOTH | {("midphase", False): "midphase", ("autoreset", False): "autoreset"},
}
# fmt: on
if os.environ.get("MJXROLL_EACH_OPTION"):
    CASES |= {
        f"{name} = {value}": (SMALL_RIG + CLOCK, {name: value})
        for _, options in CASES.values()
        for name, value in options.items()
    }


def runnable(backend, options):
    """Without what the back end names in a message."""
    return {
        name: value
        for name, value in options.items()
        if (name, tuple(value) if isinstance(value, list) else value) not in NAMED[backend]
    }


def messages(backend, model):
    found = {"mjx": differences.on_mjx, "warp": differences.on_warp}[backend](model)
    return " ".join([*physics.problems(backend, plan_of(model)), *found])


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_option_that_mujoco_has_is_in_the_sweep(backend):
    def words(enum):
        return {key.partition("_")[2].lower() for key in enum.__members__ if "_" in key}

    settings = [*NAMED[backend], *(x for _, options in CASES.values() for x in options.items())]
    names = {name for name in dir(mujoco.MjOption) if not name.startswith("_")}
    names -= {"disableflags", "enableflags", "disableactuator"}
    names |= words(mujoco.mjtDisableBit) | words(mujoco.mjtEnableBit) | {"actuatorgroupdisable"}
    assert names == {name for name, _ in settings}
    enums = {name.removeprefix("mjt").lower(): enum for name, enum in vars(mujoco).items()}
    for name in names.intersection(enums, dir(mujoco.MjOption)):
        assert words(enums[name]) == {value for key, value in settings if key == name}


@pytest.mark.parametrize("case", [name for name in CASES if " = " not in name])
def test_no_option_hides_another_in_c_mujoco(case):
    parts, options = CASES[case]
    result = stepped("mj_step", model_of(parts, options))
    for name, value in options.items():
        without = stepped("mj_step", model_of(parts, {k: options[k] for k in options if k != name}))
        change = np.abs(result - without).max()
        if name in NO_EFFECT or (name, value) in DEFAULTS:
            assert change < TOLERANCE, name
        else:
            assert change > 4 * TOLERANCE, name


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        (backend, case)
        for backend in BACKENDS
        for case, (_, options) in CASES.items()
        if any(x not in DEFAULTS for x in runnable(backend, options).items())
        and (backend, case) != ("mjx", "implicitfast in a fluid")  # refused
    ],
)
def test_what_runs_without_a_message_steps_as_c_mujoco_does(backend, case):
    parts, options = CASES[case]
    if (backend, case) == ("mjx", "implicitfast"):
        parts += TETHERS
    model = model_of(parts, runnable(backend, options))
    assert not messages(backend, model)
    expected = stepped("mj_step", model)
    # In float32, rounding decides where MJX's `cg` stops, and that alone is about the tolerance.
    is_exact = backend == "mjx" and options.get("solver") == "cg"
    with jax.enable_x64(is_exact):
        found = stepped(backend, model)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 if is_exact else TOLERANCE)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_other_option_is_named(backend):
    assert not messages(backend, model_of(RIG + HULLS, {}))
    for (name, value), word in NAMED[backend].items():
        assert word in messages(backend, model_of(RIG + HULLS, {name: value})), name
    if backend == "mjx":
        assert "fluid" in messages(backend, model_of(*CASES["implicitfast in a fluid"]))
    assert "20 or more" in messages(backend, model_of(RIG, {"solver": "cg", "iterations": 6}))


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_option_that_cannot_matter_to_a_model_is_not_warned_of(backend):
    options = {"iterations": 1, "noslip_iterations": 5, "nativeccd": False, "multiccd": False}
    assert not messages(backend, model_of(SMOOTH, options))
    assert not messages(backend, model_of(RIG + HULLS, options | {"constraint": False}))
    assert not messages(backend, model_of(CONSTRAINED, {"nativeccd": False, "multiccd": False}))


def test_warp_names_the_free_bodies_that_its_implicitfast_gets_wrong():
    options = {"integrator": "implicitfast"}
    tendons, actuators = differences.on_warp(model_of(SMOOTH + TETHERS, options))
    assert "'cable'" in tendons and "'between'" in tendons and "'winch'" in actuators
    assert not list(differences.on_warp(model_of(SMOOTH + TETHERS, {})))
    options |= dict.fromkeys(("actuation", "spring", "damper"), False)
    (message,) = differences.on_warp(model_of(SMOOTH + TETHERS, options))
    assert "gyroscopic" in message and "'box'" in message and "'hammer'" in message


def test_a_difference_is_a_warning_and_shows_in_check(tmp_path, capsys):
    (tmp_path / "box.xml").write_text(box(options='noslip_iterations="3"'))
    (file := tmp_path / "task.yaml").write_text("model: box.xml\n")
    with pytest.warns(UserWarning, match="no noslip solver"):
        mr.make(file, "mjx")
    check_command(str(file), as_json=True)
    verdicts = json.loads(capsys.readouterr().out)["backends"]
    assert verdicts["mjx"]["runs"] and "noslip" in verdicts["mjx"]["warnings"][0]
    assert not verdicts["native"]["warnings"]


@pytest.mark.mjx
def test_a_tumbling_box_gains_no_energy_on_mjx():
    xml = """
    <mujoco>
      <option timestep="0.01" gravity="0 0 0" integrator="implicitfast"/>
      <worldbody><body><freejoint/><geom type="box" size=".02 .1 .2"/></body></worldbody>
      <keyframe><key qvel="0 0 0 10 25 10"/></keyframe>
    </mujoco>"""
    spins = []
    for backend in ("mjx", "native"):
        with warnings.catch_warnings(action="error", category=UserWarning):
            env = mr.Env(mr.Task(xml, dt=0.5), backend)
        spins.append(run(env, env.reset(KEY, 1), 4)[0].qvel[0, 3:])
    np.testing.assert_allclose(*spins, atol=0.01)
    inertia = env.model.body_inertia[1]
    assert inertia @ spins[0] ** 2 < inertia @ np.array([10, 25, 10]) ** 2
