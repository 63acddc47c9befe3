"""A name that was written for another robot gets the way to replace it."""

import pytest
from learn_helpers import write_task

import mjxroll as mr

BASE = "extends: puck.yaml\nmetrics: {far: {term: joint_pos, joints: pelvis_tilt}}"


def test_the_error_gives_the_candidates_and_a_mapping_that_works(tmp_path):
    write_task(tmp_path)
    (tmp_path / "base.yaml").write_text(BASE)
    (own := tmp_path / "own.yaml").write_text("extends: base.yaml\n")
    with pytest.raises(mr.InputError, match=r"Choose from 'x', 'y'.*inherit") as error:
        mr.make(own)
    hint = str(error.value).split("`")[1]
    own.write_text("extends: base.yaml\n" + hint.replace("YOURS", "x"))
    assert mr.make(own).task.metrics["far"].arguments["joints"] == "x"


def test_a_typo_gets_only_its_correction(tmp_path):
    with pytest.raises(mr.InputError, match="'pukc'") as error:
        mr.make(write_task(tmp_path), overrides=["metrics.a={term: pos_world, bodies: pukc}"])
    assert str(error.value).endswith("Did you mean 'puck'?")
