"""A controller of format 1 still runs; as other tools save it, and damaged at random."""

import json

import numpy as np
import onnx
import pytest
from controller_helpers import RUN

import mjxroll as mr
from mjxroll.controller import runtime

KEPT = RUN.parents[1] / "controller_format_1.onnx"


def test_the_kept_controller_matches_its_run():
    report, _ = mr.sim2sim(KEPT, commands={"goal": [0, 0.5, 0]})
    assert report["max_target_error"] < 1e-5 and report["seconds"] == 0.3


def test_a_file_that_another_tool_has_saved_again_reads_the_same(tmp_path):
    model, path = onnx.shape_inference.infer_shapes(onnx.load(KEPT)), tmp_path / "mön robot.ONNX"
    model.metadata_props.add(key="author", value="someone")
    model.metadata_props.reverse()
    path.write_bytes(model.SerializeToString())
    assert runtime.open_controller(path)[1] == runtime.open_controller(KEPT)[1]


def test_damage_is_refused_or_leaves_the_metadata_whole(tmp_path):
    whole, path, rng = KEPT.read_bytes(), tmp_path / "c.onnx", np.random.default_rng(0)
    expected, refused = runtime.open_controller(KEPT)[1], 0
    for trial in range(150):
        data = bytearray(whole[: rng.integers(len(whole))] if trial % 3 == 0 else whole)
        for place in rng.integers(len(data), size=trial % 3):
            data[place] ^= 1 << rng.integers(8)
        path.write_bytes(data)
        try:
            assert runtime.open_controller(path)[1] == expected
        except mr.InputError as error:
            refused += str(path) in str(error)
    assert 75 < refused < 150


def test_a_newer_or_a_huge_file_is_refused(tmp_path):
    model, path = onnx.load(KEPT), tmp_path / "c.onnx"
    text = json.dumps(runtime.open_controller(KEPT)[1] | {"version": 2})
    onnx.helper.set_model_props(
        model, {"mjxroll": text, "mjxroll_checksum": runtime.checksum(text)}
    )
    path.write_bytes(model.SerializeToString())
    with pytest.raises(mr.InputError, match=r"(?i)upgrade"):
        mr.sim2sim(path)
    with path.open("wb") as file:
        file.truncate(2**31 + 1)  # a hole, which takes no room
    with pytest.raises(mr.InputError, match="over 2 GB"):
        mr.sim2sim(path)
