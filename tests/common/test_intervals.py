import math

import pytest
from scipy import stats

from mcx.common.intervals import StandardError, Term, compute_interval

UNBOUNDED = -math.inf, math.inf


def test_without_rare_outcomes_the_interval_is_students():
    interval = compute_interval([Term(1, 3, UNBOUNDED, (3, 3))], StandardError(0.5, 9), 0.9, 0.1)
    assert interval == pytest.approx(stats.t.interval(0.9, 9, 3, 0.5))


def test_equal_outcomes_give_the_rule_of_three():
    interval = compute_interval([Term(1, 0, (0, 1), (0, 1))], StandardError(0, 999), 0.95, 1e-3)
    assert interval == pytest.approx((0, 0.003), rel=0.002)


def test_a_difference_subtracts_the_ranges_and_adds_the_biases():
    terms = [Term(1, 5, UNBOUNDED, (4, 7), 0.25), Term(-1, 2, UNBOUNDED, (0, 6), 0.5)]
    # At this confidence the unseen count is 1. A difference of outcomes lies in [-2, 7].
    interval = compute_interval(terms, StandardError(0, 9), 1 - 1 / math.e, 0.1)
    assert interval == pytest.approx((3 - 0.5 - 0.75, 3 + 0.4 + 0.75))


@pytest.mark.parametrize("error", [StandardError(math.nan, 9), StandardError(1, 0)])
def test_an_undefined_error_gives_the_whole_range(error):
    terms = [Term(1, 5, (4, 7), (4, 7)), Term(-1, 2, (0, 6), (0, 6))]
    assert compute_interval(terms, error, 0.95, 0.1) == (-2, 7)
