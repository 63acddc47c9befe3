"""What a buffer keeps and draws. Tests share shapes where they can, to share compiled code."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from buffer_model import LETTERS, Model, assert_frequencies, assert_same, drawn
from hypothesis import given, settings
from hypothesis import strategies as st

from mjxroll.data.buffer import sampling
from mjxroll.data.buffer.buffer import Buffer
from mjxroll.support.memory import nbytes
from mjxroll.trajectory import Trajectory

KEY = jax.random.key(0)
DRAWS = 2048  # enough to see every window of these small buffers


def empty(capacity=17, alpha=None):
    model = Model(2, capacity)
    return model, Buffer.like(Model(2, capacity).play(".", "."), capacity, alpha=alpha)


def assert_draws_as(model, buffer, length=4):
    assert buffer.counts.tolist() == model.counts()
    assert drawn(buffer.sample(KEY, DRAWS, length)) == model.windows(length)
    full = buffer.sample(KEY, DRAWS, length, full_windows=True)
    assert drawn(full) == model.windows(length, full=True)


def test_windows_cross_neither_the_cursor_nor_an_episodes_end():
    model, buffer = empty()
    episodes = "......t..c........b" * 3
    for start in range(0, 55, 5):  # over three wraps
        buffer = buffer.add(model.play(".....", episodes[start : start + 5]))
        assert_draws_as(model, buffer)


def writes(lengths):
    def write(length):
        script = st.lists(st.sampled_from("." * 6 + LETTERS), min_size=length, max_size=length)
        return st.tuples(script, script, st.sampled_from([True, True, True, False]))

    return st.lists(st.sampled_from(lengths).flatmap(write), min_size=1, max_size=10)


@pytest.mark.parametrize(
    ("capacity", "lengths", "window"), [(2, [1, 5], 1), (17, [1, 5, 8, 40], 4)]
)
@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(data=st.data())
def test_any_masks_ends_and_write_lengths_match_a_list(capacity, lengths, window, data):
    model, buffer = empty(capacity)
    for *scripts, keep in data.draw(writes(lengths)):
        traj = model.play(*scripts, keep=keep)
        if keep:
            buffer = buffer.add(traj)
            assert_draws_as(model, buffer, window)
    assert buffer.total_added() == sum(len(run) for runs in model.runs for run in runs)


def test_eight_writes_of_one_step_equal_one_write_of_eight():
    model, buffer = empty()
    traj = model.play("........", ".t.x..r.")
    whole = buffer.add(traj)
    for time in range(8):
        buffer = buffer.add(jax.tree.map(lambda leaf, t=time: leaf[:, t : t + 1], traj))
    assert_same(buffer, whole)


def test_every_transition_of_short_episodes_is_drawn_padded_and_masked():
    model, buffer = empty()
    buffer = buffer.add(model.play("t.c.....", "xxxxxxxx")).add(model.play("...tx", "xxxxx"))
    lengths = {w[0].action: sum(s.valid for s in w) for w in drawn(buffer.sample(KEY, DRAWS, 4))}
    assert [lengths[number] for number in sorted(lengths)] == [1, 2, 1, 4, 4, 4, 4, 4, 4, 3, 2, 1]
    assert_draws_as(model, buffer)


def test_a_window_stops_at_a_manual_reset_a_gap_and_a_rollout_that_was_not_added():
    model, buffer = empty()
    buffer = buffer.add(model.play("..r..", "..x.."))
    model.play(".", ".", keep=False)
    buffer = buffer.add(model.play("..xxx", "..xxx"))
    assert not buffer.sample(KEY, DRAWS, 4, full_windows=True).valid.any()
    assert_draws_as(model, buffer)


def test_a_write_longer_than_the_capacity_keeps_its_newest_steps():
    model, buffer = empty()
    buffer = buffer.add(model.play("." * 40, "x" * 40))
    assert np.unique(buffer.sample(KEY, DRAWS, 4).action[:, 0]).tolist() == list(range(25, 41))


def test_invalid_steps_take_no_room_and_an_empty_buffer_gives_only_zeros():
    model, buffer = empty()
    traj = model.play("xxxxx", "xxxxx")
    after = buffer.add(traj).add(jax.tree.map(lambda leaf: leaf[:, :0], traj))
    assert_same(after, buffer)
    for full in (False, True):
        batch = after.sample(KEY, DRAWS, 4, full_windows=full)
        assert not any(np.any(leaf) for leaf in jax.tree.leaves(batch))


@pytest.mark.parametrize("full", [False, True])
def test_draws_are_uniform_whatever_each_row_holds(full):
    model, buffer = empty()
    buffer = buffer.add(model.play("......t." * 5, "x" * 35 + "....."))
    starts = buffer.sample(KEY, DRAWS, 4, full_windows=full).action[:, 0]
    assert_frequencies(starts, {window[0].action: 1 for window in model.windows(4, full)})


def test_rare_full_windows_are_all_found_and_drawn_uniformly():
    model, buffer = empty(400)
    buffer = buffer.add(model.play("t" * 150 + "....t", "...c" + "c" * 151))
    batch = buffer.sample(KEY, DRAWS, 4, full_windows=True)
    assert batch.valid.all()
    assert_frequencies(batch.action[:, 0], {w[0].action: 1 for w in model.windows(4, full=True)})


@pytest.mark.parametrize("n", [1, 3, 10**7, 2**31 - 1])
def test_the_uniform_integer_is_exact_for_any_size(n):
    high, low = np.asarray(jax.random.bits(KEY, (2, 500), jnp.uint32)).tolist()
    exact = [((h << 32) + lo) * n >> 64 for h, lo in zip(high, low, strict=True)]
    assert jax.jit(sampling.uniform_integers, static_argnums=2)(KEY, n, 500).tolist() == exact


@pytest.mark.parametrize("limit", [2**31, 2**32])
def test_totals_keep_rising_and_sampling_stays_right_past_32_bits(limit):
    model, buffer = empty()
    added = np.array([[limit - 7, 0]] * 2, np.uint32)
    buffer = dataclasses.replace(buffer, _ring=buffer._ring._replace(added=jnp.asarray(added)))
    for write in range(1, 6):
        buffer = buffer.add(model.play(".....", "..t.."))
        assert buffer.total_added() == 2 * (limit - 7) + 10 * write
        assert_draws_as(model, buffer)


def test_any_pytree_of_observations_and_extras_keeps_its_dtypes():
    frames = np.arange(4 * 6, dtype=np.uint8).reshape(1, 4, 2, 3)
    seen = {"camera": frames, "arm": (frames[..., 0].astype(jnp.bfloat16), frames[..., 0, 0] > 6)}
    traj = Trajectory(
        obs=jax.tree.map(lambda leaf: leaf[:, :-1], seen),
        action={"grip": np.ones((1, 3), np.int8)},
        reward=np.ones((1, 3), np.float32),
        next_obs=jax.tree.map(lambda leaf: leaf[:, 1:], seen),
        terminated=np.zeros((1, 3), bool),
        truncated=np.zeros((1, 3), bool),
        valid=np.ones((1, 3), bool),
        first=np.zeros((1, 3), bool),
        extras={"key": jax.random.split(KEY, (1, 3)), "none": None},
    )
    assert_same(Buffer.like(traj, 4).add(traj).sample(KEY, 1, 3, full_windows=True), traj)


def test_fields_for_replay_are_neither_stored_nor_required():
    model, buffer = empty()
    traj = model.play(".....", ".....")
    rich = traj.replace(qpos=np.zeros((2, 5, 9)), reward_terms={"alive": traj.reward})
    assert_same(Buffer.like(rich, 17).add(rich), buffer.add(traj))


@pytest.mark.parametrize("alpha", [None, 0.6])
def test_a_donated_add_is_in_place(alpha):
    model, buffer = empty(100_000, alpha)
    traj = model.play("..t..", ".x...")
    add = jax.jit(Buffer.add, donate_argnums=0).lower(buffer, traj).compile()
    # Less than a byte a slot, so no array of slots is copied on the way.
    assert add.memory_analysis().temp_size_in_bytes < 100_000
    before = buffer._ring.obs.unsafe_buffer_pointer()
    after = add(buffer, traj)
    assert after._ring.obs.unsafe_buffer_pointer() == before
    assert buffer._ring.obs.is_deleted()
    assert after.counts.tolist() == [5, 4]


def test_an_add_without_donation_leaves_the_old_buffer_as_it_was():
    model, buffer = empty()
    assert buffer.add(model.play(".....", ".....")).size == 10
    assert_same(buffer, empty()[1])


def test_a_buffer_is_a_scan_carry():
    model, buffer = empty()
    pieces = [model.play("..t..", ".x...") for _ in range(5)]

    def step(buffer, traj):
        buffer = buffer.add(traj)
        return buffer, buffer.sample(jax.random.PRNGKey(0), 4).valid

    buffer, valid = jax.lax.scan(step, buffer, jax.tree.map(lambda *x: np.stack(x), *pieces))
    assert valid.all()
    assert_draws_as(model, buffer)


@pytest.mark.parametrize("x64", [False, True])
def test_everything_lowers_for_accelerators_with_no_host_call_or_change_of_type(x64):
    def cycle(buffer, traj, key):
        buffer = buffer.add(traj)
        batch, weight, index = buffer.sample_prioritized(key, 8, 3, full_windows=True)
        uniform = buffer.sample(key, 8, 3, full_windows=True)
        return buffer.update_priorities(index, weight), batch, uniform

    with jax.enable_x64(x64):
        model, buffer = empty(alpha=0.6)
        traced = jax.jit(cycle).trace(buffer, model.play("..", ".."), KEY)
        assert "callback" not in traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    chex.assert_trees_all_equal_shapes_and_dtypes(traced.out_info[0], buffer)


@pytest.mark.parametrize("alpha", [None, 0.6])
def test_the_size_in_bytes_is_known_before_allocating(alpha):
    model, buffer = empty(alpha=alpha)
    shapes = jax.eval_shape(lambda traj: traj, model.play(".", "."))
    actual = sum(leaf.nbytes for leaf in jax.tree.leaves(buffer))
    assert Buffer.bytes_needed(shapes, 17, alpha=alpha) == buffer.nbytes == actual
    assert f"nbytes={actual:_}" in repr(buffer)


def test_each_observation_is_stored_once():
    model, buffer = empty(400)
    script = ("xxxxx" + "." * 99 + "c") * 6
    for start in range(0, 620, 155):
        buffer = buffer.add(model.play(*[script[start : start + 155]] * 2))
    obs_and_next_obs = 2 * np.float32().nbytes
    assert nbytes(buffer._ring.obs) / int(buffer.size) / obs_and_next_obs < 0.51
