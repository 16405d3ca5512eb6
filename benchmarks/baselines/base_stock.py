"""An exhaustive search for the best capped base-stock rule, on common random numbers."""

import itertools

import numpy as np
from numba import njit

WARMUP_STEPS = 1000


@njit
def simulate_mean_cost(demands, lead_time, penalty, level, cap):
    """Return the cost per step of a lost-sales system with a holding cost of 1."""
    pipeline = np.zeros(lead_time - 1, np.int64)  # a ring buffer of the outstanding orders
    oldest = stock = position = total_cost = 0
    for step, demand in enumerate(demands):
        order = max(0, min(level - position, cap))
        sales = min(stock, demand)
        if step >= WARMUP_STEPS:
            total_cost += stock - sales + penalty * (demand - sales)
        stock += pipeline[oldest] - sales
        position += order - sales
        pipeline[oldest] = order
        oldest = oldest + 1 if oldest + 1 < len(pipeline) else 0
    return total_cost / (len(demands) - WARMUP_STEPS)


def search_grid(demands, lead_time, penalty, bounds, screening_steps=100_000, finalist_count=30):
    """Return the best (level, cap) within the inclusive `bounds`.

    Every pair is simulated for `screening_steps`, and the best `finalist_count` on all `demands`.
    """

    def sort_by_cost(pairs, demands):
        return sorted(pairs, key=lambda p: simulate_mean_cost(demands, lead_time, penalty, *p))

    pairs = itertools.product(*(range(low, high + 1) for low, high in bounds))
    finalists = sort_by_cost(pairs, demands[:screening_steps])[:finalist_count]
    return sort_by_cost(finalists, demands)[0]
