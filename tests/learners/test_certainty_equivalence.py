"""CertaintyEquivalence called by hand, against the empirical MDP solved by dense algebra."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.learners.certainty_equivalence import CertaintyEquivalence

STATE_COUNT, ACTION_COUNT = 12, 2


def sample_episodes(seed, count=60):
    """Episodes with continuous rewards, in which a pair has many distinct next states."""
    rng = np.random.default_rng(seed)
    return [
        [
            (int(rng.integers(STATE_COUNT)), int(rng.integers(ACTION_COUNT)), rng.normal())
            for _ in range(rng.integers(1, 15))
        ]
        for _ in range(count)
    ]


def solve_empirical_mdp(episodes, gamma):
    counts = np.zeros((STATE_COUNT, ACTION_COUNT, STATE_COUNT + 1))
    rewards = np.zeros((STATE_COUNT, ACTION_COUNT))
    for episode in episodes:
        next_states = [step[0] for step in episode[1:]] + [STATE_COUNT]
        for (state, action, reward), next_state in zip(episode, next_states, strict=True):
            counts[state, action, next_state] += 1
            rewards[state, action] += reward
    visits, q = counts.sum(axis=2), np.zeros(rewards.shape)
    for _ in range(400):
        values = np.append(np.where(visits > 0, q, -np.inf).max(axis=1), 0)
        q = (rewards + gamma * counts @ values) / np.maximum(visits, 1)
    return q


def learn_episodes(episodes, policy=None, gamma=0.9):
    policy = mcx.Policy() if policy is None else policy
    for episode in episodes:
        CertaintyEquivalence(gamma)(episode, policy)
    return policy


def get_values(policy):
    return policy.values(range(STATE_COUNT), range(ACTION_COUNT))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([0, 0.5, 0.9]))
def test_values_solve_the_empirical_mdp(seed, gamma):
    episodes, batched = sample_episodes(seed), mcx.Policy()
    CertaintyEquivalence(gamma)(mcx.Episodes(episodes), batched)
    expected = pytest.approx(solve_empirical_mdp(episodes, gamma), abs=1e-8)
    assert get_values(batched) == expected
    assert get_values(learn_episodes(episodes, gamma=gamma)) == expected
    assert batched.to_frame().visits.sum() == sum(map(len, episodes))


def test_merge_pools_the_counts():
    episodes = sample_episodes(0)
    merged = learn_episodes(episodes[:20]).merge(learn_episodes(episodes[20:]))
    assert get_values(merged) == pytest.approx(solve_empirical_mdp(episodes, 0.9), abs=1e-8)


@pytest.mark.parametrize("method", ["checkpoint", "pickle", "copy"])
def test_learning_continues_with_the_same_bits_after_a_round_trip(method, tmp_path):
    episodes = sample_episodes(1)
    policy = learn_episodes(episodes[:30])
    if method == "checkpoint":
        policy.save(tmp_path / "policy.mcx")
        policy = mcx.Policy.load(tmp_path / "policy.mcx")
    else:
        policy = pickle.loads(pickle.dumps(policy)) if method == "pickle" else copy.copy(policy)
    resumed = learn_episodes(episodes[30:], policy)
    assert resumed.to_frame().equals(learn_episodes(episodes).to_frame())


def test_a_checkpoint_drops_untried_pairs_and_keeps_the_counts(tmp_path):
    policy = mcx.train("Taxi-v4", episodes=5, gamma=0.9, seed=0).policy
    policy.save(tmp_path / "policy.mcx")
    loaded, more = mcx.Policy.load(tmp_path / "policy.mcx"), [(1, 0, 1.0)]
    frames = (learn_episodes([more], table).to_frame() for table in (policy, loaded))
    first, second = (frame.set_index(["state", "action"]).sort_index() for frame in frames)
    assert first.visits.equals(second.visits)
    assert first.value.tolist() == pytest.approx(second.value.tolist())


def test_a_truncated_episode_continues_from_its_final_state():
    episode = mcx.Episode([("s", "a", 1)], terminated=False, final_state="s")
    assert learn_episodes([episode], gamma=0.5).value("s", "a") == pytest.approx(2)


def test_an_unknown_final_state_does_not_attract_the_policy():
    ends, wanders = [("s", "end", -5)], mcx.Episode([("s", "wander", -1)], False, "unknown")
    assert learn_episodes([ends, wanders]).best_action("s") == "end"


def test_a_tie_at_gamma_1_goes_to_the_action_that_terminates():
    policy = learn_episodes([[("s", "wait", 0), ("s", "go", 0), ("t", "go", 1)]], gamma=1)
    assert (policy.best_action("s"), policy.best_value("s")) == ("go", 1)


def test_memory_follows_distinct_transitions_not_rewards():
    policy, rng, sizes = mcx.Policy(), np.random.default_rng(0), []
    tracemalloc.start()
    for _ in range(5):
        learn_episodes([[(0, 0, reward) for reward in rng.random(20_000).tolist()]], policy)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[0] < 20_000


def test_a_large_model_is_planned_on_some_calls_also_after_a_load(tmp_path):
    policy, learner = mcx.Policy(), CertaintyEquivalence(0.9)
    learner(mcx.Episodes([[(state, 0, 0.0)] for state in range(10_000)]), policy)
    policy.save(tmp_path / "policy.mcx")
    histories = []
    for table in policy, mcx.Policy.load(tmp_path / "policy.mcx"):
        histories.append([learner([(0, 0, 1.0)], table) or table.value(0, 0) for _ in range(24)])
    is_current = np.isclose(histories[0], [count / (count + 1) for count in range(1, 25)])
    assert histories[0] == histories[1]
    assert 2 <= is_current.sum() <= 12
