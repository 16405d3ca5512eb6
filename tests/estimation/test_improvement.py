import pickle

import gymnasium as gym
import numpy as np
import pytest
from bandit_logs import contains_value, make_bandit_log, sample_actions
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.data.action_masks import ActionMasks
from mcx.estimation import improve_policy


def improve_rate(log, **options):
    return improve_policy(log, **{"return_range": (0, 1), "seed": 0} | options)


def sample_log(count, logger, means, seed=0, **columns):
    """One-step episodes; `logger` and `means` are [state, action]."""
    rng = np.random.default_rng(seed)
    states = rng.integers(len(logger), size=count)
    actions, probabilities = sample_actions(rng, np.array(logger)[states])
    rewards = rng.random(count) < np.array(means)[states, actions]
    return make_bandit_log(actions, rewards, probabilities, states, **columns)


def test_the_result_takes_the_best_logged_action_and_reports_it():
    logger, means = [[0.7, 0.3, 0], [0.5, 0.25, 0.25]], [[0.2, 0.6, 1], [0.7, 0.3, 0.3]]
    log = sample_log(5000, logger, means)
    result = improve_rate(log)
    frame = result.strategy.to_frame()
    assert frame.loc[[0, 1], [0, 1, 2]].to_numpy().tolist() == [[0, 1, 0], [1, 0, 0]]
    assert 0 < result.gain.low < (0.28 + 0.2) / 2 < result.gain.high
    assert (result.gain.episodes, result.reason, result.changed_states) == (1000, None, 2)
    assert "state 0: action 1 from probability 0.3 to 1" in str(result)
    assert str(improve_rate(log)) == str(pickle.loads(pickle.dumps(result))) == str(result)
    first, second = (mcx.estimate(log, t, return_range=(0, 1)) for t in (frame, result.strategy))
    assert first == second


def test_blackjack_gains_most_of_what_is_possible():
    env = mcx.envs.Blackjack()

    def logger(state, action):
        return 0.75 if action == int(state[0] < 17) else 0.25

    result = improve_rate(mcx.play(env, logger, episodes=100_000, seed=0), return_range=(-1, 1))
    value, logger_value, optimum = (
        mcx.exact_value(env, strategy) for strategy in (result.strategy, logger, mcx.solve(env))
    )
    assert value - logger_value > 0.8 * (optimum - logger_value)
    assert contains_value(result.gain, value - logger_value)
    assert contains_value(mcx.evaluate(env, result.strategy, episodes=10_000, seed=0), value)


@pytest.mark.parametrize("max_steps", [100, 10_000])
def test_undiscounted_cycles_do_not_stop_the_strategy_from_terminating(max_steps):
    env = gym.make("FrozenLake-v1", max_episode_steps=max_steps)
    logger = mcx.EpsilonGreedy(mcx.solve(env, gamma=0.99), 0.3)
    result = improve_rate(mcx.play(env, logger, episodes=10_000, seed=0))
    assert mcx.exact_value(env, logger) < 0.25
    assert mcx.exact_value(env, result.strategy) > 0.6


@pytest.mark.parametrize(("count", "message"), [(1, "held out"), (30, "held out"), (500, "95%")])
def test_without_evidence_the_logger_is_returned(count, message):
    result = improve_rate(sample_log(count, [[0.7, 0.3]], [[0.5, 0.5]]), behaviour=[[0.7, 0.3]])
    assert result.strategy.compute_probabilities([0], [0, 1])[0] == pytest.approx([0.7, 0.3])
    assert (result.gain.value, result.gain.low, result.gain.high) == (0, 0, 0)
    assert message in result.reason and "too little data" in str(result)


@pytest.mark.parametrize("behaviour", [None, [[0.5, 0.25, 0.25], [0.8, 0.15, 0.05], [0, 0, 1]]])
def test_rare_and_unlogged_states_follow_the_logger(behaviour):
    common = sample_log(2000, [[0.5, 0.25, 0.25]], [[0.1, 0.9, 0.1]])
    rare = make_bandit_log(np.zeros(2, int), [0, 0], 0.8, states=1)
    result = improve_rate(mcx.Episodes.concatenate([common, rare]), behaviour=behaviour)
    expected = [[0, 1, 0], *(behaviour[1:] if behaviour else ([0.8, 0.1, 0.1], [1 / 3] * 3))]
    assert result.strategy.compute_probabilities(range(3), range(3)) == pytest.approx(
        np.array(expected)
    )


def test_hidden_state_that_misleads_the_model():
    """Action 1 earns 0.2 now and loses 0.8 at the next state, whose label hides the action."""
    first, second = np.random.default_rng(0).integers(2, size=(2, 3000))
    steps = zip(first.tolist(), second.tolist(), strict=True)
    log = [[(0, a, 0.2 * a, 0.5), (1, b, 0.8 * (1 - a), 0.5)] for a, b in steps]
    assert improve_rate(log).strategy.probability(0, 0) == 1


def test_a_confounded_logger_does_not_reverse_the_ranking():
    """The logger favours action 1 for the users who have high rewards whatever the action."""
    rng = np.random.default_rng(0)
    hidden = rng.integers(2, size=20_000)
    actions, probabilities = sample_actions(rng, np.array([[0.9, 0.1], [0.1, 0.9]])[hidden])
    rewards = rng.random(20_000) < 0.3 + 0.5 * hidden - 0.2 * actions
    result = improve_rate(make_bandit_log(actions, rewards, probabilities))
    assert result.strategy.probability(0, 0) == 1
    assert contains_value(result.gain, 0.1)


def test_a_logger_that_no_strategy_can_match_is_recommended():
    rng = np.random.default_rng(0)
    hidden = rng.integers(2, size=5000)
    actions, probabilities = sample_actions(rng, np.array([[0.9, 0.1], [0.1, 0.9]])[hidden])
    result = improve_rate(make_bandit_log(actions, actions == hidden, probabilities))
    assert contains_value(result.gain, -0.4) and result.reason.startswith("Keep the logger")


def test_a_slightly_better_logger_with_hidden_inputs_is_recommended():
    reasons = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        hidden = 1 * (rng.random(2000) < 0.7)
        actions, probabilities = sample_actions(rng, np.array([[0.8, 0.2], [0.2, 0.8]])[hidden])
        rewards = rng.random(2000) < 0.3 + 0.3 * (actions == hidden)
        reasons.append(improve_rate(make_bandit_log(actions, rewards, probabilities)).reason)
    assert reasons.count(None) <= 2


def test_a_strategy_is_not_evaluated_on_its_own_log():
    means = np.random.default_rng(0).random((40, 3))
    log, fresh = (sample_log(4000, np.full((40, 3), 1 / 3), means, seed) for seed in (0, 1))
    strategy = pickle.loads(pickle.dumps(improve_rate(log).strategy))
    for own in log, log[::-1], log[:3500], mcx.Episodes.concatenate([log, fresh[:500]]):
        with pytest.raises(ValueError, match="learnt the target from episodes="):
            mcx.compare(own, {"new": strategy}, return_range=(0, 1))
    for other in fresh, fresh[:50], mcx.Episodes.concatenate([fresh] * 10):
        assert mcx.estimate(other, strategy, return_range=(0, 1)).value > means.mean()


def test_small_differences_under_rare_large_losses_are_found():
    """A rare loss raises the sample variance of the very actions that have low means."""
    means = 1 - np.random.default_rng(0).uniform(0, 0.04, (60, 10))
    gains = []
    for seed in range(5):
        log = sample_log(40_000, np.full((60, 10), 0.1), means, seed)
        policy = improve_rate(log).strategy.compute_probabilities(range(60), range(10))
        gains.append(np.sum(policy * means) / 60 - means.mean())
    assert np.mean(gains) > 0.005


def test_each_mask_gets_its_best_legal_action():
    rng = np.random.default_rng(0)
    legal = np.array([[1, 1, 1], [1, 1, 0]], bool)[rng.integers(2, size=4000)]
    actions, probabilities = sample_actions(rng, legal / legal.sum(axis=1, keepdims=True))
    masks = ActionMasks(range(3), legal)
    log = make_bandit_log(
        actions, rng.random(4000) < actions / 2, probabilities, action_masks=masks
    )
    result = improve_rate(log)
    queries = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 1]], bool)
    rows = result.strategy.compute_probabilities([0] * 3, [2, 1, 0], queries)
    assert rows.tolist() == np.eye(3).tolist()
    assert contains_value(result.gain, (0.5 + 0.25) / 2)
    assert result.strategy.to_frame()[1].to_dict() == {(0, (0, 1, 2)): 0, (0, (0, 1)): 1}


def test_whole_clusters_are_held_out():
    log = sample_log(2100, [[0.5, 0.5]], [[0.2, 0.8]], clusters=np.arange(2100) // 50)
    assert improve_rate(log).gain.episodes == 8 * 50


def test_a_nearly_optimal_logger_is_rarely_made_worse():
    gains, covered = [], []
    for seed in range(60):
        means = np.random.default_rng([1, seed]).uniform(0.3, 0.7, (10, 4))
        logger = 0.05 + 0.8 * np.eye(4)[means.argmax(axis=1)]
        result = improve_rate(sample_log(400, logger, means, seed))
        policy = result.strategy.compute_probabilities(range(10), range(4))
        gains.append(np.sum((policy - logger) * means) / 10)
        covered.append(contains_value(result.gain, gains[-1]))
    assert np.mean(np.less(gains, -0.01)) <= 0.05
    assert np.mean(gains) > 0 and np.mean(covered) >= 0.95


def test_mismatched_labels_are_refused():
    strategy = improve_rate(sample_log(100, [[0.5, 0.5]], [[0, 1]])).strategy
    with pytest.raises(ValueError, match="none of the states"):
        mcx.exact_value(mcx.envs.Blackjack(), strategy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"return_range": (0, 0.5)}, "outside return_range"),
        ({"confidence": 1}, "confidence"),
        ({"gamma": -1}, "gamma"),
        ({"behaviour": "guess"}, "behaviour"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        improve_rate(sample_log(20, [[0.5, 0.5]], [[0, 1]]), **options)


STEP = st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(-1, 1), st.floats(1e-200, 1))
EPISODE = st.builds(mcx.Episode, st.lists(STEP, min_size=1, max_size=4), st.booleans())


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(EPISODE, min_size=1, max_size=6),
    st.sampled_from([1, 60]),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from([None, "estimate"]),
)
def test_any_log_gives_a_valid_strategy(episodes, repeats, gamma, behaviour):
    result = improve_rate(
        episodes * repeats, return_range=(-4, 4), gamma=gamma, behaviour=behaviour
    )
    rows = result.strategy.compute_probabilities(range(4), range(3))
    assert rows.min() >= 0 and rows.sum(axis=1) == pytest.approx(1)
    assert -8 <= result.gain.low <= result.gain.high <= 8
