"""Task files and models as people really save them: the same result, or the cause by name."""

import os
import re
import struct
import subprocess
import sys
import unicodedata

import mujoco
import numpy as np
import pytest
from toys import KEY, SLIDER

import mjxroll as mr
from mjxroll.scene.loading.model_source import compile_model, load_model
from mjxroll.task.program import Program

NO_BREAK, MINUS = "\N{NO-BREAK SPACE}", "\N{MINUS SIGN}"

TASK = """\
model: models/slider.xml  # one joint
dt: 0.02
episode_seconds: 1
observations:
  policy:
    vel: {term: joint_vel}
    pos: {term: history, length: 20, x: {term: noise, std: 0.001, x: {term: joint_pos}}}
rewards:
  alive: {term: alive, weight: 0.5}
  both:
    term: product
    factors:
      - term: constant
        value: 1000
      - {term: action_cost}
    weight: -1.0
events:
  start: {term: reset_joints, pos: [0.8, 1.2]}
"""


@pytest.fixture
def write(tmp_path):
    folder = tmp_path / "tâches [à] faire"

    def write(name, content):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    write("models/slider.xml", SLIDER)
    return write


def meaning(path):
    task = mr.load_task(path)
    program = Program(task)
    arguments = [
        (node.path, {k: v for k, v in node.written.items() if isinstance(v, int | str)})
        for node in program.walk()
    ]
    return task.model, task.dt, task.episode_seconds, program.layout, program.values, arguments


def tabbed(text, spaces):
    return re.sub(r"(?m)^ +", lambda indent: indent[0].replace(" " * spaces, "\t"), text)


SAVED = {
    "bom": TASK.encode("utf-8-sig"),
    "utf-16": TASK.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TASK).encode("utf-16-be"),
    "utf-16, no mark": TASK.encode("utf-16-le"),
    "cp1252 comment": ("# café\n" + TASK).encode("cp1252"),
    "crlf": TASK.replace("\n", "\r\n"),
    "cr": TASK.replace("\n", "\r"),
    "markers": "---\n" + TASK.replace("\n", " \t\n\t\n") + "...",
    "tabs between": TASK.replace(": ", ":\t").replace(", ", ",\t").replace("  #", "\t#"),
    "tabs indent": tabbed(TASK, 2),
    "tabs indent, spaces align": tabbed(TASK, 2).replace("\t\t\t\tvalue", "\t\t\t  value"),
    "tabs after dashes": tabbed(TASK, 2).replace("- ", "-\t").replace("\n", "\r\n"),
    "no-break spaces": TASK.replace(" ", NO_BREAK),
    "exponents": TASK.replace("0.001", "1e-3").replace("0.02", "2E-2").replace("20", "2e1"),
    "bare points": TASK.replace("0.5", ".5").replace("-1.0", "-1.").replace("20", "20."),
    "signs": TASK.replace("0.5", "+0.5").replace("20", "+20").replace("-1.0", MINUS + "1"),
    "underscores": TASK.replace("1000", "1_000"),
    "quoted": TASK.replace("0.5", '"0.5"').replace("0.02", "'.02'").replace("20", '"20"'),
    "tight list": TASK.replace("0.8, 1.2", "0.8,1.2"),
    "backslash": TASK.replace("models/", "models\\"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_task_file_reads_like_a_clean_one(write, how):
    assert meaning(write("Saved.YML", SAVED[how])) == meaning(write("task.yaml", TASK))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TASK.replace("0.02", "0,02"), ":2: dt: .*decimals with a point"),
        (TASK.replace("0.5", "0,5"), ":9: '5' has no value.*decimals with a point"),
        (TASK.replace("1000", "1,000"), ":14: .*'1,000' is not valid"),
        (TASK.replace("0.8, 1.2", "0,8, 1,2"), ":18: 0,8 may be one number or two"),
        (TASK.replace("20", "2.5e0"), ":7: .*whole number"),
        (f"```yaml\n{TASK}```", ":1: backticks"),
        (TASK.replace("product", "PRODUCT"), ":11: .*Did you mean 'product'"),
        (tabbed(TASK, 4), ":6: .*how wide a tab is"),
        ("model: a.xml\ntrain:\n\t- a:\n\t\tb: 1", ":3: .*how wide a tab is"),
        (tabbed(TASK, 2).replace("0.5}", "0.5"), r":1\d: this is not valid YAML"),
        (TASK.replace("both", "côté").encode("cp1252"), ":10: .*Save the file as UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0", "Save it as UTF-8"),
    ],
    ids=lambda value: "" if len(value) > 60 else None,
)
def test_a_task_file_that_is_ambiguous_is_refused_with_the_cause(write, text, message):
    with pytest.raises(mr.InputError, match=message):
        meaning(write("task.yaml", text))


def test_a_name_that_looks_like_a_number_is_kept_or_refused(write):
    task = mr.load_task(write("a.yaml", TASK + "name: 007\nsettle_steps: 02\n"))
    assert (task.name, task.settle_steps) == ("007", 2)
    with pytest.raises(mr.InputError, match="looks like a number in quotes"):
        mr.load_task(write("a.yaml", TASK + "name: 1.10\n"))


def test_a_model_is_not_a_base_and_a_task_is_not_a_file(write):
    with pytest.raises(mr.InputError, match="Write `model: models/slider"):
        mr.load_task(write("a.yaml", "extends: models/slider.xml"))
    with pytest.raises(mr.InputError, match=r"Use Env\(task\)"):
        mr.make(mr.Task(SLIDER))


def test_odd_spaces_within_text_are_kept(write):
    text = f"{TASK}name: a{NO_BREAK}b\ndescription: 'c:\td,{NO_BREAK}e'"
    task = mr.load_task(write("task.yaml", text))
    assert (task.name, task.description) == (f"a{NO_BREAK}b", f"c:\td,{NO_BREAK}e")


def test_names_and_folders_may_hold_any_letters_and_the_working_folder_is_free(write, monkeypatch):
    decomposed = unicodedata.normalize("NFD", "épaule gauche (1)")
    write("模型/Bras à 1.XML", SLIDER.replace('"slide" ', f'"{decomposed}" ', 1).replace(
        'joint="slide"', f'joint="{decomposed}"'
    ))  # fmt: skip
    write("base/Base.YAML", "model: ../模型/Bras à 1.XML")
    seen = "observations: {côté: {θ: {term: joint_pos, joints: épaule gauche (1)}}}"
    path = write("ma tâche.yaml", f"extends: base\\Base.YAML\n{seen}")
    monkeypatch.chdir(path.parent / "models")
    task = mr.load_task("../ma tâche.yaml")
    monkeypatch.chdir(path.parents[1])
    assert task.name == "ma tâche" and mr.Env(task).observation_spec["côté"].shape == (1,)


CORNERS = [(0, 0, 0), (0.1, 0, 0), (0, 0.1, 0), (0, 0, 0.1)]
STL = struct.pack("<80xI", 4) + b"".join(
    struct.pack("<12x9f2x", *CORNERS[a], *CORNERS[b], *CORNERS[c])
    for a, b, c in [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]
)
MJCF = """<mujoco>
<asset><mesh name="m" file="{}"/></asset>
<worldbody><body name="pièce" pos="0.5 0 0"><joint/><geom type="mesh" mesh="m"/></body></worldbody>
</mujoco>"""
URDF = """<?xml version="1.0"?>
<robot name="bot">
  <link name="base"/>
  <link name="pièce">
    <visual><geometry><mesh filename="package://bot/meshes/show.dae"/></geometry></visual>
    <collision><geometry><mesh filename="{}"/></geometry></collision>
  </link>
  <joint name="hinge" type="revolute">
    <parent link="base"/><child link="pièce"/><limit lower="-1" upper="1" effort="3" velocity="1"/>
  </joint>
</robot>"""
PLAIN = MJCF.format("m.stl")


def including(name):
    return f'<mujoco><include file="{name}"/></mujoco>'


def compiled(write, files):
    """The first of `files`, once all are written."""
    paths = [write(name, content) for name, content in {**files, "m.stl": STL}.items()]
    return compile_model(load_model(paths[0]))


MODELS = {
    "upper case": {"A.XML": MJCF.format("mes pièces/M.STL"), "mes pièces/M.STL": STL},
    "backslashes": {"a/a.xml": MJCF.format("..\\b\\m.stl"), "b/m.stl": STL},
    "tabs, crlf, numbers": {
        "a.xml": PLAIN.replace("0.5 0 0", "+5E-1\t0. .0").replace("\n", "\r\n\t")
    },
    "include elsewhere": {
        "a.xml": including("où/B.XML"),
        "où/B.XML": MJCF.format("n.stl").encode("utf-8-sig"),
        "où/n.stl": STL,
    },
    "legacy comment": {"a.xml": b"<!-- \xa9 -->" + PLAIN.encode()},
    "include of one stem": {"a.mjcf": including("a.xml"), "a.xml": PLAIN},
    "include with a legacy comment": {
        "a.xml": including("b.xml"),
        "b.xml": b'<!-- \xa9 <include file="a.xml"/> -->' + PLAIN.encode(),
    },
    "urdf": {"urdf/BOT.URDF": URDF.format("../meshes/M.STL").encode("utf-16"), "meshes/M.STL": STL},
    "own package": {
        "bot/urdf/a.urdf": URDF.format("package://bot/meshes/m.stl"),
        "bot/meshes/m.stl": STL,
    },
    "package beside": {
        "bot/urdf/a.urdf": URDF.format("package://hand/meshes/m.stl"),
        "hand/meshes/m.stl": STL,
    },
    "renamed package": {
        "bot-main/urdf/a.urdf": URDF.format("package://bot/meshes/m.stl"),
        "bot-main/meshes/m.stl": STL,
    },
    "stripped package": {
        "a.urdf": URDF.format("package://gone/meshes/m.stl").replace(
            "<link", '<mujoco><compiler strippath="true"/></mujoco><link', 1
        )
    },
}


@pytest.mark.parametrize("how", MODELS)
def test_a_model_reads_like_a_clean_one(write, how):
    assert compiled(write, MODELS[how]).body("pièce").mass == pytest.approx(1 / 6)


def test_meshes_are_found_by_ros_paths_and_file_urls(write, monkeypatch):
    mesh = write("install/share/hand/meshes/n.stl", STL)
    ros, by_url = URDF.format("package://hand/meshes/n.stl"), URDF.format(mesh.as_uri())
    assert compiled(write, {"a.urdf": by_url}).nmesh == 1
    for variable, root in (
        ("ROS_PACKAGE_PATH", mesh.parents[2]),
        ("AMENT_PREFIX_PATH", mesh.parents[3]),
    ):
        with monkeypatch.context() as patch:
            patch.setenv(variable, f"nowhere{os.pathsep}{root}")
            assert compiled(write, {"a.urdf": ros}).nmesh == 1


WRONG_MODELS = {
    "line 3: .*'0,5 0 0'.*decimal point": {"a.xml": PLAIN.replace("0.5", "0,5")},
    "line 3: .*minus sign": {"a.xml": PLAIN.replace("0.5", MINUS + "0.5")},
    "line 3: .*'pos'.*no-break space": {"a.xml": PLAIN.replace("0.5 ", "0.5" + NO_BREAK)},
    "line 3: malformed.*no-break space": {"a.xml": PLAIN.replace("geom ", "geom" + NO_BREAK)},
    r"'m\.stl'\? Upper and lower case": {"a.xml": MJCF.format("M.STL")},
    "binary STL only": {"a.xml": MJCF.format("n.stl"), "n.stl": "solid n\n" * 20},
    "Convert the mesh to OBJ": {"a.urdf": URDF.format("n.dae"), "n.dae": "<COLLADA/>"},
    "ROS_PACKAGE_PATH": {"a.urdf": URDF.format("package://gone/meshes/m.stl")},
    "<xacro:leg>. Expand it": {"a.urdf": URDF.replace("<link", "<xacro:leg/><link", 1)},
    "xacro template": {"a.urdf.xacro": URDF},
    r"b\.xml .*not UTF-8": {"a.xml": including("b.xml"), "b.xml": PLAIN.encode("utf-16")},
    r"c\.xml .*not UTF-8": {"a.xml": including("c.xml"), "c.xml": PLAIN.encode("cp1252")},
    r"a\.xml is not UTF-8": {"a.xml": PLAIN.encode("cp1252")},
    "unknown encoding": {"a.xml": f'<?xml version="1.0" encoding="ANSI"?>{PLAIN}'.encode("cp1252")},
    "not a zip archive": {"a.MJZ": PLAIN},
}


@pytest.mark.parametrize("message", WRONG_MODELS)
def test_a_model_that_cannot_be_read_is_refused_with_the_cause(write, message):
    with pytest.raises(mr.InputError, match=message):
        compiled(write, WRONG_MODELS[message])


def test_a_urdf_has_no_actuators_until_the_task_adds_them(write):
    write("bot/meshes/m.stl", STL)
    urdf = write("bot/urdf/bot.urdf", URDF.format("package://bot/meshes/m.stl"))
    assert mr.make(urdf).action_size == 0
    with pytest.raises(mr.InputError, match="add_actuators"):
        mr.make(urdf, overrides=["actions.arm={term: position_action}"])
    servos = "model.add_actuators={'.*': {type: position, kp: 2, kv: 0.02}}"
    env = mr.make(urdf, overrides=[servos, "model.options.integrator=implicitfast"])
    data = mujoco.MjData(env.model)
    data.ctrl = 0.5
    mujoco.mj_step(env.model, data)
    state = env.step(env.reset(KEY), np.array([0.5]))
    assert state.qvel[0] == pytest.approx(data.qvel[0]) and data.qvel[0] > 0


IN_A_READ_ONLY_FOLDER = """
import ctypes, os
if os.getuid() == 0:  # give up every capability, or permissions would not bind us
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(header, (ctypes.c_uint32 * 6)()) == 0
assert not os.access(".", os.W_OK)

import jax, numpy as np
import mjxroll as mr

env = mr.make("task.yaml")
state = env.step(env.reset(jax.random.key(0)), np.ones(1))
print(state.reward_terms["own"])
try:
    mr.StartBank.from_states(state).save("starts.npz")
except mr.InputError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="drops Linux's capabilities")
def test_a_task_runs_in_a_read_only_folder(write):
    write("own.py", "import mjxroll\n@mjxroll.term\ndef own(s):\n    return 100")
    folder = write("task.yaml", TASK.replace("alive: {term: alive", "own: {term: own:own")).parent
    folder.chmod(0o555)
    try:
        command = [sys.executable, "-c", IN_A_READ_ONLY_FOLDER]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    finally:
        folder.chmod(0o755)
    assert not result.stderr
    reward, refusal = result.stdout.splitlines()
    assert float(reward) == pytest.approx(100 * 0.5 * 0.02) and "read-only" in refusal
    assert sorted(os.listdir(folder)) == ["models", "own.py", "task.yaml"]
