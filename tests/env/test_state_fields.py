"""A per-env field is declared in one place, `State`, whose order of fields never changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import mjxroll as mr
from mjxroll.env.field_rules import per_env

TESTS = Path(__file__).parents[1]
RELEASED_ORDER = [
    "obs", "final_obs", "reward", "terminated", "truncated", "valid", "diverged", "qpos", "qvel",
    "action", "commands", "curricula", "this_episode", "last_episode", "waiting", "start_id",
    "model", "sim", "carries", "_data", "_overlays", "_numbers", "_clock", "_reward_parts",
    "_counts", "_settle_left", "_fresh", "_bad_start",
]  # fmt: skip
LAST_FIELD = "    _bad_start: jax.Array = per_env()\n"
NEW_FIELDS = """\
    _substeps_run: jax.Array = per_env(_zero, world="substeps_run", per_substep=True)
    _episode_steps: jax.Array = per_env(_zero, world="episode_steps", per_episode=True)
    _life_steps: jax.Array = per_env(_zero, world="life_steps")
    _label: jax.Array = per_env(lambda setup: jnp.float32(7))
"""


def test_the_released_fields_keep_their_names_and_their_order_in_the_pytree():
    state = mr.State(**dict.fromkeys(RELEASED_ORDER, 0))
    assert [path[0].name for path, _ in jax.tree.leaves_with_path(state)] == RELEASED_ORDER


def test_one_line_in_state_adds_a_field_to_resets_steps_substeps_and_pickles(tmp_path):
    package = shutil.copytree(Path(mr.__file__).parent, tmp_path / "mjxroll")
    source = package / "env" / "state.py"
    before, after = source.read_text("utf-8").split(LAST_FIELD)
    source.write_text(before + LAST_FIELD + NEW_FIELDS + after, "utf-8")
    script, released = TESTS / "env" / "with_new_fields.py", "kept/pickles_0_1/state.pickle"
    result = subprocess.run(
        [sys.executable, script, TESTS / released],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def test_a_field_that_no_world_holds_cannot_take_a_worlds_options():
    with pytest.raises(AssertionError, match="need a `world` attribute"):
        per_env(per_episode=True)
