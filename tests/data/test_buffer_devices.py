"""A buffer whose rows are split over devices."""

import os
import subprocess
import sys
from pathlib import Path

# The number of devices is fixed once JAX starts, so this runs in a process of its own.
PROGRAM = """
import sys
import jax, numpy as np, pytest
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)  # compiles sooner
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from buffer_model import Model, assert_same, drawn
from mjxroll.data.buffer import Buffer
from mjxroll.errors import InputError

mesh = Mesh(np.array(jax.devices()), "env")
rows = NamedSharding(mesh, P("env"))
model, key = Model(2, 9), jax.random.key(0)
traj = model.play("..t...", ".x....")
buffer = Buffer.like(traj, 9, alpha=0.6, sharding=rows).add(jax.device_put(traj, rows))
for leaf in jax.tree.leaves(buffer):
    assert leaf.addressable_shards[0].data.shape[0] == 1
assert drawn(buffer.sample(key, 256, 2)) == model.windows(2)

buffer.save(sys.argv[1])
loaded = Buffer.load(sys.argv[1], sharding=rows)
assert_same(loaded, buffer)
assert loaded._ring.obs.sharding == rows

@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P("env"), out_specs=P("env"))
def each_device(buffer, traj):
    buffer = buffer.add(traj)
    batch, weight, index = buffer.sample_prioritized(key, 256, 2, full_windows=True)
    return buffer.update_priorities(index, weight), batch

_, batch = each_device(buffer, model.play("......", "...c.."))
assert drawn(batch) == model.windows(2, full=True)

with pytest.raises(InputError, match="3 envs cannot be split"):
    Buffer.like(Model(3, 9).play(".", ".", "."), 9, sharding=rows)
"""


def test_a_buffer_splits_over_devices_under_jit_and_shard_map(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM, tmp_path / "replay.npz"],
        cwd=Path(__file__).parents[1] / "helpers",
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
