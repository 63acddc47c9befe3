"""A LeRobot dataset's `fps` must be that of its timestamps."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mjxroll as mr
from mjxroll.data.demos import from_lerobot

pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

BY_LEROBOT = Path(__file__).parent / "by_lerobot"


@pytest.mark.parametrize(("version", "fps"), [("v2.1", 10), ("v3.0", 21)])
def test_another_fps_is_refused_with_both_rates(tmp_path, version, fps):
    file = shutil.copytree(BY_LEROBOT / version, tmp_path / "data") / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"fps": fps}))
    with pytest.raises(mr.InputError, match=rf"info\.json is {fps}, .* are 0\.05 s apart"):
        mr.Buffer.from_demos(file.parents[1])


def test_timestamps_may_jitter_and_start_anywhere(tmp_path):
    root = shutil.copytree(BY_LEROBOT / "v3.0", tmp_path / "data")
    table = parquet.ParquetFile(file := root / "data/chunk-000/file-000.parquet").read()
    times = table["timestamp"].to_numpy() + 7 * table["episode_index"].to_numpy()
    times[1] += 0.02
    table = table.drop_columns("timestamp").append_column("timestamp", pyarrow.array(times))
    parquet.write_table(table, file)
    assert np.isclose(from_lerobot.read(root).dt, 0.05)
