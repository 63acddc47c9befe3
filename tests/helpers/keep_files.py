"""The recordings, buffer and start bank that are kept in tests/kept, and how they were made.

They stand for users' files, so they are never written again. After a format's version has gone up,
`python tests/helpers/keep_files.py VERSION` adds a set beside the old ones.
"""

import dataclasses
import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from buffer_model import Model
from PIL import Image
from render_helpers import table_env, table_run

from mjxroll import Buffer, Recording, StartBank, Trajectory


def kept(version):
    folder = Path(__file__).parents[1] / "kept"
    names = ("recording", "assets", "buffer", "starts")
    paths = {name: folder / f"{name}_format_{version}.npz" for name in names}
    return paths | {"expected": folder / f"expected_format_{version}.json"}


KEPT = kept(1)

ASSETS = """
<mujoco>
  <compiler passthrough="textures"/>
  <visual><global fovy="30"/><headlight ambient=".3 .2 .1"/></visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0 0 1" rgb2="1 1 1" width="16"/>
    <texture name="picture" type="2d" file="picture.png"/>
    <material name="picture" texture="picture" texrepeat="3 3"/>
    <mesh name="wedge" file="wedge.obj"/>
    <hfield name="hill" nrow="2" ncol="3" size=".5 .5 .4 .1" elevation="0 1 0 1 .3 0"/>
  </asset>
  <worldbody>
    <light pos="0 -2 3" dir="0 1 -1" diffuse="1 .7 .7"/>
    <camera name="follow" mode="targetbody" target="arm" pos="1 -3 2" fovy="40"/>
    <geom type="plane" size="2 2 .1" material="picture"/>
    <geom type="hfield" hfield="hill" pos="-1 0 0"/>
    <site name="anchor" pos="1 0 1.2" size=".08" rgba="1 1 0 1"/>
    <body name="arm" pos="0 0 .8" euler="10 20 30">
      <joint ref="25" pos=".1 0 0" axis="0 1 0"/>
      <geom name="wedge" type="mesh" mesh="wedge" material="picture" pos=".1 .2 0"/>
      <site name="hook" type="box" size=".05 .1 .05" pos="0 0 .3"/>
    </body>
  </worldbody>
  <tendon>
    <spatial width=".03" rgba="0 1 1 1"><site site="anchor"/><site site="hook"/></spatial>
  </tendon>
</mujoco>
"""
WEDGE = """v 0 0 0\nv .9 0 0\nv 0 .4 0\nv .1 .1 .6\nvt 0 0\nvt 1 0\nvt 0 1\nvt 1 1
f 1/1 3/3 2/2\nf 1/1 2/2 4/4\nf 1/1 4/4 3/3\nf 2/2 3/3 4/4\n"""


def model_with_assets(folder):
    """A model of meshes, textures and a height field, compiled from files in `folder`."""
    (folder / "model.xml").write_text(ASSETS)
    (folder / "wedge.obj").write_text(WEDGE)
    pixels = (np.arange(48) ** 2 * 37 % 256).astype(np.uint8).reshape(4, 4, 3)
    Image.fromarray(pixels).save(folder / "picture.png")
    return mujoco.MjModel.from_xml_path(str(folder / "model.xml"))


def still(model, scene=None, **fields):
    """A recording of one step, of a model that no env runs."""
    qpos, yes = (model.qpos0 + 0.2)[None, None], np.ones((1, 1), bool)
    scene = {name: value[None, None] for name, value in (scene or {}).items()}
    poses = {"qpos": qpos, "next_qpos": qpos, "scene": scene, "next_scene": scene}
    traj = Trajectory(qpos, qpos, yes * 1.0, qpos, ~yes, ~yes, yes, yes, **poses, **fields)
    task = SimpleNamespace(name="")
    env = SimpleNamespace(model=model, dt=0.1, backend="", task=task, instruction=lambda _: "")
    return Recording(env, traj)


def with_extras(traj):
    """Extras that follow from the action, in containers and dtypes that need care."""
    action = jnp.asarray(traj.action)
    keys = jax.vmap(jax.vmap(jax.random.key))(action)
    return traj.replace(extras={"a/b é": [action.astype(jnp.bfloat16), None], "key": (keys,)})


def buffer_history():
    """The model of the kept buffer, which has wrapped, and the trajectories that it was given."""
    model = Model(2, 37)
    return model, [model.play("......", ".tx.rc") for _ in range(8)]


def contents(item):
    """All that is public in a recording or a start bank, as JSON gives it back."""
    if isinstance(item, StartBank):
        found = {name: getattr(item, name) for name in ("ids", "task_ids", "instructions")}
        found |= item.fields
    else:
        names = [field.name for field in dataclasses.fields(item[0]) if field.name != "model"]
        episodes = [{n: getattr(e, n) for n in names} for e in item.episodes(settling=True)]
        found = {"describe": item.describe(), "episodes": episodes}
    return json.loads(json.dumps(found, default=np.ndarray.tolist))


def main(paths):
    traj = table_run()[1]
    extras, metrics = {"a/b": {"é": traj.reward * 2}}, {"x": traj.qpos[..., 0]}
    start_id = jnp.broadcast_to(jnp.array([[7], [3], [7]]), traj.reward.shape)
    env = table_env()
    env = SimpleNamespace(model=env.model, dt=env.dt, backend=env.backend, task=env.task)
    env.instruction = {7: "Roll left.", 3: "Roll right."}.get
    traj = traj.replace(extras=extras, metrics=metrics, start_id=start_id)
    recording = Recording(env, traj, metadata={"seed": 0})
    recording.save(paths["recording"])
    with tempfile.TemporaryDirectory() as folder:
        still(model_with_assets(Path(folder))).save(paths["assets"])

    pieces = [with_extras(piece) for piece in buffer_history()[1]]
    buffer = Buffer.like(pieces[0], 37, alpha=0.5)
    for piece in pieces:
        buffer = buffer.add(piece)
    batch, _, index = buffer.sample_prioritized(jax.random.key(0), 4096)
    buffer.update_priorities(index, batch.action[:, 0]).save(paths["buffer"])

    bank = StartBank(
        [[0.25], [-0.5]],
        qvel=[[1], [2]],
        act=np.zeros((2, 0)),
        ctrl=[[0.1], [0.2]],
        mocap_pos=[[[1, 2, 3]], [[4, 5, 6]]],
        mocap_quat=[[[1, 0, 0, 0]], [[0, 1, 0, 0]]],
        ids=[7, 3],
        task_ids=[0, 1],
        instructions=["left", "à droite"],
    )
    bank.save(paths["starts"])
    with paths["expected"].open("x") as file:
        json.dump({"recording": contents(recording), "starts": contents(bank)}, file)


if __name__ == "__main__":
    main(kept(int(sys.argv[1])))
