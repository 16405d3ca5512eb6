"""The advantages that `BranchSampler` samples for a fixed network, against hand values."""

import numpy as np
import pytest
from network_tasks import (
    DIVIDEND,
    JOB_DURATION,
    LAST_DAY,
    make_firm,
    make_jobs,
    make_recall,
    make_sale,
    make_target,
)

from mcx._core.network import SAMPLE_COLUMNS, BranchSampler, Network, RecordSimulator

ACTIONS_COLUMN, ADVANTAGES_COLUMN, STATE_COLUMN = SAMPLE_COLUMNS


def sample_branches(env, gamma=1.0, time_limit=None, horizon=1000, tick_count=300, last_bias=0):
    """Return the samples of a constant network, which by default takes the first legal action."""
    network = Network([len(env.simulator.layout.field_types), len(env.simulator.actions)])
    network.parameters[-1] = last_bias
    simulator = RecordSimulator(env.simulator)
    sampler = BranchSampler(simulator, network, 2, time_limit, time_limit or 10**5, gamma, 0, None)
    sampler.horizon = horizon
    samples = sampler.sample(tick_count, list)
    assert len(samples) > 100
    return samples


def sample_differences(env, **arguments):
    """Return the fields of the samples, and the advantage of action 1 over action 0."""
    samples = sample_branches(env, **arguments)
    first, second = samples[:, ADVANTAGES_COLUMN:][:, :2].T
    return samples[:, STATE_COLUMN:].T, (first - second) * (2 * samples[:, ACTIONS_COLUMN] - 1)


@pytest.mark.parametrize("gamma", [1.0, 0.7])
def test_a_rollout_ends_at_the_time_limit(gamma):
    (clocks, _), differences = sample_differences(make_firm(), gamma=gamma, time_limit=6)
    expected = [DIVIDEND * sum(gamma**k for k in range(1, 6 - int(clock))) - 1 for clock in clocks]
    assert set(clocks) == set(range(6))
    assert differences == pytest.approx(expected)


def test_rewards_fade_over_the_second_half_of_the_horizon():
    _, differences = sample_differences(make_firm(), horizon=8)
    horizons = range(8, 12)  # each group draws its own
    weights = [sum(min(1, 2 - 2 * t / horizon) for t in range(1, horizon)) for horizon in horizons]
    assert weights[0] == 4 + 0.75 + 0.5 + 0.25
    assert np.unique(differences.round(9)) == pytest.approx(DIVIDEND * np.array(weights) - 1)


def test_branches_share_their_random_numbers():
    (payments,), differences = sample_differences(make_jobs())
    assert differences == pytest.approx(payments)


def test_the_average_reward_charges_the_reward_rate_for_the_duration():
    (payments,), differences = sample_differences(
        make_jobs(), gamma=None, tick_count=2000, last_bias=1
    )
    rates = (payments - differences)[-1000:] / (JOB_DURATION - 1)
    assert rates == pytest.approx(0.5 / JOB_DURATION, abs=0.01)  # every job is accepted


def test_branches_that_differ_only_in_memory_are_not_merged():
    (stages, cues), differences = sample_differences(make_recall())
    assert differences == pytest.approx((stages == 0) * np.sign(cues - 0.5))


def test_a_state_with_one_legal_action_is_not_sampled():
    (days, prices), differences = sample_differences(make_sale())
    assert set(days) == set(range(LAST_DAY))
    assert np.mean(prices - differences) == pytest.approx(0.5, abs=0.02)  # the last day's price


def test_a_sample_has_distinct_actions_and_centred_returns():
    samples = sample_branches(make_target(), tick_count=20)
    actions = samples[:, ACTIONS_COLUMN:ADVANTAGES_COLUMN]
    returns = -np.abs(actions + 0.5 - 10 * samples[:, STATE_COLUMN:])
    assert set(actions.ravel()) == set(range(10))
    assert np.diff(np.sort(actions)).all()
    expected = returns - returns.mean(axis=1, keepdims=True)
    assert samples[:, ADVANTAGES_COLUMN:STATE_COLUMN] == pytest.approx(expected)
