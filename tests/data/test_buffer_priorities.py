"""Prioritised draws, their weights and their updates."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from buffer_model import LETTERS, Model, assert_frequencies, assert_same, drawn

from mjxroll.data.buffer import sum_tree
from mjxroll.data.buffer.buffer import Buffer

KEY = jax.random.key(0)
DRAWS = 4096
ALPHA = 0.5


def empty():
    return Model(2, 37), Buffer.like(Model(2, 37).play(".", "."), 37, alpha=ALPHA)


def half_full():
    model, buffer = empty()
    for _ in range(3):
        buffer = buffer.add(model.play("......", "..t.x."))
    return model, buffer


def draw(buffer, full=False, beta=0.4):
    batch, weight, index = buffer.sample_prioritized(KEY, DRAWS, 3, beta=beta, full_windows=full)
    return np.asarray(batch.action[:, 0]), np.asarray(weight), index


def with_priorities(buffer, priority_of):
    ids, _, index = draw(buffer)
    return buffer.update_priorities(index, priority_of(ids).astype(np.float32))


def assert_sums_are_exact(buffer):
    tree = buffer._priorities.tree
    for level, rebuilt in zip(tree, sum_tree.build(tree[0].reshape(2, -1)), strict=True):
        np.testing.assert_allclose(level, rebuilt, rtol=1e-6)
    assert np.count_nonzero(tree[0], axis=(1, 2)).tolist() == buffer.counts.tolist()


def test_priorities_neither_drift_nor_pick_empty_slots():
    model, buffer = half_full()

    def update(buffer, key):
        batch, _, index = buffer.sample_prioritized(key, 16)  # of 33, so duplicates are the rule
        priority = 10 ** jax.random.uniform(jax.random.fold_in(key, 1), (16,), minval=-2, maxval=2)
        return buffer.update_priorities(index, priority), (batch.action[:, 0], priority)

    buffer, (ids, priorities) = jax.lax.scan(update, buffer, jax.random.split(KEY, 10_000))
    expected = {window[0].action: 1.0 for window in model.windows(1)}
    assert set(np.unique(ids).tolist()) == set(expected)
    for row, values in zip(ids.tolist(), priorities.tolist(), strict=True):
        expected |= {
            number: value**ALPHA for number, value in sorted(zip(row, values, strict=True))
        }
    assert_sums_are_exact(buffer)
    assert_frequencies(buffer.sample_prioritized(KEY, 50_000)[0].action, expected)


def test_prioritised_windows_match_a_list_through_masks_ends_and_wraps(optimized):
    """It draws so much that running takes longer than optimising."""
    model, buffer = empty()
    rng = np.random.default_rng(0)
    for length in rng.choice([6, 6, 6, 6, 50], 40):
        buffer = buffer.add(model.play(*rng.choice(list("." * 8 + LETTERS), (2, length))))
        assert_sums_are_exact(buffer)
        for full in (False, True):
            batch, _, _ = buffer.sample_prioritized(KEY, DRAWS, 3, full_windows=full)
            assert drawn(batch) == model.windows(3, full)
        buffer = with_priorities(buffer, lambda ids: 1 + ids % 3)


@pytest.mark.parametrize("full", [False, True])
def test_a_window_is_drawn_by_the_priority_of_its_first_transition(full):
    model, buffer = half_full()
    ids, _, _ = draw(with_priorities(buffer, lambda ids: -ids), full)
    assert_frequencies(ids, {w[0].action: w[0].action ** ALPHA for w in model.windows(3, full)})


@pytest.mark.parametrize("beta", [0.0, 0.4, 1.0])
def test_importance_weights_are_probabilities_to_the_power_minus_beta(beta):
    ids, weight, _ = draw(with_priorities(half_full()[1], lambda ids: ids), beta=beta)
    expected = (ids**ALPHA) ** -beta
    np.testing.assert_allclose(weight, expected / expected.max(), rtol=1e-5)


def test_new_transitions_get_the_highest_priority_so_far():
    model, buffer = half_full()
    buffer = with_priorities(buffer, lambda ids: np.where(ids == 1, 9, 1))
    ids, _, _ = draw(buffer.add(model.play("..xxxx", "xxxxxx")))
    assert_frequencies(ids, dict.fromkeys(range(2, 34), 1) | {1: 3, 34: 3, 35: 3})


def test_a_priority_of_zero_still_leaves_every_transition_drawable():
    ids, weight, _ = draw(with_priorities(half_full()[1], np.zeros_like))
    assert_frequencies(ids, dict.fromkeys(range(1, 34), 1))
    np.testing.assert_allclose(weight, 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_priorities_that_are_not_finite_are_ignored(bad):
    _, buffer = half_full()
    assert_same(with_priorities(buffer, lambda ids: np.full(ids.shape, bad)), buffer)


@pytest.mark.parametrize("added", [0, 2**31 - 20, 2**32 - 20])
def test_a_late_update_reaches_only_transitions_that_are_still_stored(added):
    model, buffer = empty()
    start = jnp.asarray(np.array([[added, 0]] * 2, np.uint32))
    buffer = dataclasses.replace(buffer, _ring=buffer._ring._replace(added=start))
    for write in range(7):
        buffer = buffer.add(model.play("......", "xxxxxx"))
        if write == 2:
            _, _, index = draw(buffer)  # transitions 1 to 18, of which 1 to 6 will be overwritten
    ids, _, _ = draw(buffer.update_priorities(index, np.full(DRAWS, 16, np.float32)))
    assert_frequencies(ids, {number: 4 if number <= 18 else 1 for number in range(7, 43)})


def test_a_draw_from_an_empty_buffer_has_no_weight_and_updates_nothing():
    model, buffer = empty()
    ids, weight, index = draw(buffer)
    assert not ids.any()
    assert not weight.any()
    buffer = buffer.add(model.play("......", "......"))
    assert_same(buffer.update_priorities(index, np.full(DRAWS, 5, np.float32)), buffer)


def test_a_deep_tree_over_many_rows_draws_by_weight():
    weights = np.zeros((20, 5000), np.float32)
    places = {0: 1, 4999: 2, 5000 * 7 + 4096: 3, 5000 * 16 + 255: 4, 5000 * 20 - 1: 5}
    weights.flat[list(places)] = list(places.values())
    row, at, found = jax.jit(lambda w: sum_tree.sample(sum_tree.build(w), KEY, DRAWS))(weights)
    assert found.all()
    assert_frequencies(5000 * row + at, places)
