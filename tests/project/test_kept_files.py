"""Files of each format version open whole: every value is compared, and then they are used."""

import json

import jax
import numpy as np
from buffer_model import assert_frequencies, assert_same, drawn
from keep_files import KEPT, buffer_history, contents, model_with_assets, still, with_extras
from render_helpers import SMALL, TABLE, coloured

import mjxroll as mr

KEY = jax.random.key(0)
EXPECTED = json.loads(KEPT["expected"].read_text())


def within(found, expected):
    """`found`, less any keys that a later version has added."""
    if isinstance(expected, dict):
        return {key: within(found[key], part) for key, part in expected.items()}
    if isinstance(expected, list) and len(found) == len(expected):
        return list(map(within, found, expected))
    return found


def test_a_recording_has_its_values_and_plays():
    recording = mr.Recording.load(KEPT["recording"])
    assert within(contents(recording), EXPECTED["recording"]) == EXPECTED["recording"]
    best = recording.best()
    assert (len(recording), best.env, best.length, best.instruction) == (9, 1, 4, "Roll right.")
    frames = mr.Renderer(recording, overlays=True, **SMALL).render(best, "front")
    assert all(coloured(frame, channel).any() for frame in frames for channel in range(3))
    assert (frames[0] != frames[-1]).any()


def test_a_recordings_meshes_and_textures_look_as_their_source_does(tmp_path):
    recordings = mr.Recording.load(KEPT["assets"]), still(model_with_assets(tmp_path))
    found, expected = (mr.Renderer(r, **SMALL).render(r[0]).astype(int) for r in recordings)
    assert expected.std() > 20 and (np.abs(found - expected) > 3).mean() < 0.002


def test_a_buffer_has_its_transitions_and_priorities_and_goes_on():
    model, _ = buffer_history()
    buffer = mr.Buffer.load(KEPT["buffer"])
    assert (buffer.num_envs, buffer.capacity, buffer.alpha) == (2, 37, 0.5)
    assert (buffer.total_added(), buffer.counts.tolist()) == (88, model.counts())
    batch = buffer.sample_prioritized(KEY, 16384, 3)[0]
    assert drawn(batch) == model.windows(3)
    starts = jax.tree.map(lambda leaf: leaf[:, :1], batch)
    assert_same(starts.extras, with_extras(starts).extras)
    ids = [window[0].action for window in model.windows(1)]
    assert_frequencies(starts.action, {number: number**0.5 for number in ids})

    buffer = buffer.add(with_extras(model.play("......", "......")))
    assert drawn(buffer.sample(KEY, 4096, 3)) == model.windows(3)


def test_a_start_bank_has_its_values_and_starts_episodes():
    bank = mr.StartBank.load(KEPT["starts"])
    assert contents(bank) == EXPECTED["starts"]
    env = mr.Env(mr.Task(TABLE, starts=bank))
    state = env.reset(KEY, 2, start_ids=[3, 7])
    assert (state.qpos.tolist(), state.qvel.tolist()) == ([[-0.5], [0.25]], [[2], [1]])
    assert env.instruction(3) == "à droite"
