"""Rows are one kind only if they are equal, to the last bit."""

import numpy as np
import pytest

from covey.linalg import repeats
from covey.linalg.repeats import LEAST_ROWS, repeats_in


def assert_same_kinds(found, columns):
    rows = np.column_stack(columns)
    np.testing.assert_array_equal(rows[found.chosen][found.places], rows)
    assert len(found.chosen) == len(np.unique(rows, axis=0))


@pytest.mark.parametrize("rows", [LEAST_ROWS, 5001, 40_000])
def test_kinds_are_numpys_unique_rows(rows):
    rng = np.random.default_rng(1)
    strided = rng.choice([-1.0, 1.0, 0.1], (rows, 2))
    columns = [*strided.T, rng.integers(-2, 2, rows, np.int8), rng.random(rows) < 0.5]
    assert_same_kinds(repeats_in(columns, rows), columns)


def test_swapped_values_and_flipped_signs_are_told_apart():
    columns = list(np.random.default_rng(2).choice([-1.0, 1.0], (10, 8000)))
    assert_same_kinds(repeats_in(columns, 8000), columns)


@pytest.mark.parametrize("value", [0.0, 1.0, 1e300, -0.1])
def test_neighbouring_numbers_are_told_apart(value):
    column = np.resize([value, *np.nextafter(value, [-np.inf, np.inf])], 300)
    assert_same_kinds(repeats_in([column], 300), [column])


def test_a_negative_zero_changes_no_row():
    column = np.resize([0.0, -0.0, 1.0], 300)
    found = repeats_in([column], 300)
    np.testing.assert_array_equal(column[found.chosen][found.places], column)
    assert found.sums(column).sum() == 100


def test_rows_that_share_a_hash_are_not_merged(monkeypatch):
    columns = [np.ones(300), np.resize([1.0, 2.0], 300)]
    assert repeats_in(columns, 300) is not None
    monkeypatch.setattr(repeats, "_MIXER", np.uint64(0))
    assert repeats_in(columns, 300) is None


def test_one_collision_among_many_rows_is_found():
    def mixed(value):
        product = value * int(repeats._MIXER) % 2**64
        return product ^ product >> 32

    first, second = np.ones((2, 6000), dtype=np.uint64)
    first[4321], second[4321] = 2, mixed(1) ^ mixed(2) ^ 1
    assert not repeats._numbered([first, second], 6000, 6000).any()
    assert repeats_in([first, second], 6000) is None


@pytest.mark.parametrize(
    ("rows", "kinds", "is_worth_it"),
    [
        (LEAST_ROWS - 1, 2, False),
        (1000, 800, False),
        (50_000, 50_000, False),
        (50_000, 25_000, True),
    ],
)
def test_few_repeats_are_left_alone(rows, kinds, is_worth_it):
    assert (repeats_in([np.arange(rows) % kinds], rows) is not None) == is_worth_it


def test_with_no_columns_all_rows_are_one_kind():
    assert repeats_in([], 300).sums().tolist() == [300]


def test_means_lose_nothing_to_a_far_origin():
    found, noise = repeats_in([np.arange(30_000) % 2], 30_000), np.arange(30_000) % 5 / 4
    assert (found.means(1e15 + noise) - 1e15).tolist() == [0.5, 0.5]
