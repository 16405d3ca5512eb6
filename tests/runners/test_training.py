"""train, play and evaluate against the exact solver, and against the learners called by hand."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
from scipy.stats import chisquare

import mcx
from mcx._core.common import list_instruction_sets, use_instruction_set
from mcx.common.importance_sampling import SAMPLINGS
from mcx.envs import Blackjack, FixedLength, InfiniteVariance, TabularEnv

BLACKJACK_OPTIMUM = -0.043113
BLACKJACK_METHODS = [
    ({"learner": mcx.MonteCarlo(), "exploring_starts": True}, 0.0012),
    ({"learner": mcx.MonteCarlo(), "epsilon": 0.1}, 0.004),
    ({"learner": mcx.OffPolicyMonteCarlo(), "behaviour": mcx.Uniform()}, 0.0015),
]
TARGET = np.tile([0.6, 0.3, 0.1], (6, 1))


def make_random_env(seed, termination_probability=0.25):
    generator = np.random.default_rng(seed)
    moves = generator.dirichlet(np.ones(5), (6, 3)) * (1 - termination_probability)
    transitions = np.concatenate([moves, np.full((6, 3, 1), termination_probability)], axis=2)
    rewards = generator.normal(size=(6, 3, 6))
    return TabularEnv.from_arrays(transitions, rewards, [0.5, 0.5, 0, 0, 0, 0], [5])


def compute_exact_values(seed, probabilities, gamma):
    """Q of `make_random_env(seed)`, by dense algebra that shares nothing with mcx."""
    generator = np.random.default_rng(seed)
    moves = generator.dirichlet(np.ones(5), (6, 3))[:5] * 0.75
    rewards = generator.normal(size=(6, 3, 6))[:5]
    mean = (moves * rewards[..., :5]).sum(axis=2) + 0.25 * rewards[..., 5]
    chain = np.einsum("sa,sat->st", probabilities[:5], moves)
    v = np.linalg.solve(np.eye(5) - gamma * chain, (probabilities[:5] * mean).sum(axis=1))
    return mean + gamma * moves @ v, v


def hide_table(env):
    return gymnasium.Wrapper(env)


@pytest.mark.parametrize(("arguments", "max_regret"), BLACKJACK_METHODS)
def test_blackjack_is_learnt_as_well_as_one_game_at_a_time(arguments, max_regret):
    runs = [mcx.train(Blackjack(), episodes=500_000, seed=s, **arguments) for s in range(20)]
    values = [mcx.exact_value(Blackjack(), run.policy) for run in runs]
    assert BLACKJACK_OPTIMUM - np.mean(values) <= max_regret
    assert runs[0].native and len(runs[0].policy.states()) == 210


@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("FrozenLake-v1", 0.542026),
        ("FrozenLake8x8-v1", 0.414640),
        ("CliffWalking-v1", -12.247898),
        ("CliffWalkingSlippery-v1", -46.352672),
        ("Taxi-v4", 6.327464),
    ],
)
def test_the_default_is_optimal(name, optimum):
    policy = mcx.train(name, episodes=100_000, gamma=0.99, seed=0).policy
    value = mcx.exact_value(gymnasium.make(name).unwrapped, policy, 0.99)
    assert value == pytest.approx(optimum, rel=0.01)


@pytest.mark.parametrize("wrap", [lambda env: env, hide_table])
def test_the_default_finds_a_reward_that_random_play_never_would(wrap):
    lock = {
        s: {a: [(1, (s + 1) % 30, s == 29 and a == s % 3, a != s % 3 or s == 29)] for a in range(3)}
        for s in range(30)
    }
    env = TabularEnv(lock, 0)
    assert mcx.exact_value(
        env, mcx.train(wrap(env), episodes=2000, seed=0).policy
    ) == pytest.approx(1)
    assert mcx.train(env, episodes=2000, epsilon=0.4, seed=0).policy.best_value(0) == 0


@pytest.mark.parametrize("max_steps", [None, 3])
@pytest.mark.parametrize("exploring_starts", [False, True])
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_off_policy_prediction_converges(sampling, exploring_starts, max_steps):
    learner = mcx.OffPolicyPrediction(0.8, TARGET, np.tile([0.5, 0.3, 0.2], (6, 1)), sampling)
    arguments = {"exploring_starts": exploring_starts, "max_steps": max_steps}
    run = mcx.train(make_random_env(1), learner, episodes=1_000_000, seed=0, **arguments)
    q, v = compute_exact_values(1, TARGET, 0.8)
    assert run.policy.values(range(5), range(3)) == pytest.approx(q, abs=0.025)
    assert [learner.value(s) for s in range(5)] == pytest.approx(v, abs=0.015)


@pytest.mark.parametrize(("wrap", "episodes"), [(lambda env: env, 10**6), (hide_table, 5000)])
def test_first_visit_values_lie_within_their_standard_errors(wrap, episodes):
    learner = mcx.MonteCarloPrediction(0.9)
    run = mcx.train(wrap(make_random_env(2)), learner, episodes=episodes, behaviour=TARGET, seed=0)
    frame = run.policy.to_frame()
    z = (
        frame.value - compute_exact_values(2, TARGET, 0.9)[0][frame.state, frame.action]
    ) / frame.standard_error
    assert len(z) == 15 and np.abs(z).max() < 4 and z.std() > 0.3
    assert frame.visits.max() <= run.episodes == episodes


@pytest.mark.parametrize("wrap", [lambda env: env, hide_table])
@pytest.mark.parametrize("improve_every", [1, 60, 20_000])
def test_epsilon_greedy_play_has_the_stated_probabilities(wrap, improve_every):
    bandit = TabularEnv({0: {a: [(1, 0, a % 2 == 0, True)] for a in range(3)}}, 0)
    policy = mcx.Policy.from_table([0], range(3), [[1, 0, 1]])
    arguments = {"episodes": 20_000, "improve_every": improve_every, "checkpoints": []}
    mcx.train(wrap(bandit), mcx.MonteCarlo(), policy, epsilon=0.3, seed=1, **arguments)
    visits = [policy.visits(0, action) for action in range(3)]
    assert chisquare(visits, np.array([0.45, 0.1, 0.45]) * 20_000).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(10))
def test_alias_tables_give_each_outcome_its_probability(seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.full(3 + 4 * seed, 0.7)) * 0.99
    probabilities += 0.01 / len(probabilities)
    env = TabularEnv({0: {0: [(p, 0, k, True) for k, p in enumerate(probabilities)]}}, 0)
    drawn = mcx.play(env, mcx.Uniform(), episodes=200_000, seed=seed).rewards.astype(int)
    assert chisquare(np.bincount(drawn), probabilities * 200_000).pvalue > 1e-3


@pytest.mark.parametrize("exploring_starts", [False, True])
@pytest.mark.parametrize("improve_every", [5, 100, 1000, 200_000])  # each way of drawing a step
def test_first_steps_have_the_stated_probabilities(exploring_starts, improve_every):
    start = np.random.default_rng(0).dirichlet(np.full(40, 5.0))
    table = {s: {a: [(1, s, float(a == s % 3), True)] for a in range(3)} for s in range(40)}
    best = np.eye(3)[np.arange(40) % 3]
    policy = mcx.Policy.from_table(range(40), range(3), best)
    arguments = {"improve_every": improve_every, "exploring_starts": exploring_starts, "seed": 0}
    env = TabularEnv(table, dict(enumerate(start)))
    mcx.train(env, mcx.MonteCarlo(), policy, episodes=200_000, epsilon=0.3, **arguments)
    expected = (
        np.full((40, 3), 1 / 120) if exploring_starts else start[:, None] * (0.1 + 0.7 * best)
    )
    visits = [policy.visits(s, a) for s in range(40) for a in range(3)]
    assert chisquare(visits, expected.ravel() * 200_000).pvalue > 1e-3


@pytest.mark.parametrize("learner", [mcx.MonteCarlo(0.9, alpha=0.3), mcx.Retrace(0.9, alpha=0.3)])
@pytest.mark.parametrize("seed", range(5))
def test_greedy_play_follows_each_value_update(learner, seed):
    """In a deterministic task, the engine must match the book's loop exactly."""
    generator = np.random.default_rng(seed)
    moves, rewards = generator.integers(1, 5, (30, 12)), generator.normal(size=(30, 12))
    table = {
        s: {a: [(1, min(s + moves[s, a], 29), rewards[s, a], s > 24)] for a in range(12)}
        for s in range(30)
    }
    values = generator.normal(2, size=(30, 12))
    native, reference = (mcx.Policy.from_table(range(30), range(12), values) for _ in range(2))
    mcx.train(TabularEnv(table, 0), learner, native, episodes=400, epsilon=0, improve_every=1)
    for _ in range(400):
        state, terminated, episode = 0, False, []
        while not terminated:
            action = reference.best_action(state)
            _, next_state, reward, terminated = table[state][action][0]
            episode.append((state, action, reward))
            state = int(next_state)
        learner(episode, reference)
    assert native.to_frame().equals(reference.to_frame())


def test_long_episodes_are_not_dropped_from_short_runs():
    env, left = InfiniteVariance(), mcx.Deterministic({0: 0})
    lengths = np.array([mcx.play(env, left, episodes=100, seed=s).lengths for s in range(1500)])
    assert lengths.mean() == pytest.approx(10, abs=0.1)
    assert np.abs(lengths.mean(axis=0) - 10).max() < 1.1  # in no position either


@pytest.mark.parametrize(
    "arguments",
    [
        *(arguments | {"env": Blackjack()} for arguments, _ in BLACKJACK_METHODS),
        {"env": "FrozenLake-v1", "learner": mcx.MonteCarlo(0.99), "max_steps": 12},
        {"env": "FrozenLake-v1", "epsilon": mcx.Linear(1, 0.1)},
        {"env": Blackjack(decks=2), "learner": mcx.MonteCarloPrediction()},
    ],
)
def test_one_seed_gives_the_same_bits_on_any_threads_and_instructions(arguments):
    def compute_outcome(threads, **more):
        run = mcx.train(
            episodes=600_000, seed=5, threads=threads, checkpoints=[], **arguments, **more
        )
        return run.policy._export()[1].tobytes(), run.steps, run.history.tobytes()

    expected = compute_outcome(1)
    assert compute_outcome(2) == compute_outcome(5, callback=lambda run: None) == expected
    for name in list_instruction_sets():  # ends with the default
        use_instruction_set(name)
        assert compute_outcome(1) == expected


def test_play_and_evaluate_do_not_depend_on_threads():
    arguments = {"env": "FrozenLake-v1", "strategy": mcx.Uniform(), "episodes": 100_000, "seed": 1}
    assert mcx.evaluate(**arguments, threads=1) == mcx.evaluate(**arguments, threads=3)
    one, three = (mcx.play(**arguments, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.pair_codes, three.pair_codes) and one.states == three.states


def test_a_seed_sequence_can_be_used_twice():
    seed = np.random.SeedSequence(7)
    first, second = (mcx.train("FrozenLake-v1", episodes=100, seed=seed).steps for _ in range(2))
    assert first == second != mcx.train("FrozenLake-v1", episodes=100, seed=8).steps


@pytest.mark.parametrize("wrap", [lambda env: env, hide_table])
@pytest.mark.parametrize("limit", [1, 2, 7, 50])
def test_max_steps_truncates_at_exactly_that_step(wrap, limit):
    env = make_random_env(3, termination_probability=0.05)
    episodes = mcx.play(wrap(env), TARGET, episodes=1500, max_steps=limit, seed=0)
    assert episodes.lengths.max() == limit and set(episodes.lengths[~episodes.terminated]) == {
        limit
    }
    assert 1 - episodes.terminated.mean() == pytest.approx(0.95**limit, abs=0.04)
    assert all((e.final_state is None) == e.terminated for e in episodes)
    assert np.array_equal(episodes.probabilities, TARGET[0][episodes.actions])


@pytest.mark.parametrize(("truncation", "value"), [("bootstrap", 2), ("terminal", 1), ("skip", 0)])
@pytest.mark.parametrize("episodes", [2000, 200_000])
def test_truncation_in_training(truncation, value, episodes):
    endless = TabularEnv({0: {0: [(1, 0, 1, False)]}}, 0)
    learner = mcx.MonteCarlo(0.5, truncation=truncation)
    run = mcx.train(endless, learner, episodes=episodes, max_steps=1, seed=0)
    assert run.policy.value(0, 0) == pytest.approx(value, abs=0.05) and run.truncated == episodes


def test_a_non_terminating_episode_is_truncated_at_the_default_limit():
    left = mcx.Deterministic(lambda state: 3)
    score = mcx.evaluate("CliffWalking-v1", left, episodes=60, seed=0)
    assert (score.value, score.truncated_share) == (-100_000, 1)
    assert "truncated episodes: 100.0%" in repr(
        mcx.train("CliffWalking-v1", behaviour=left, episodes=2)
    )


def test_acyclic_episodes_are_not_truncated():
    assert mcx.play(FixedLength(100_001), mcx.Uniform(), episodes=1).terminated.all()


def test_a_mapping_need_only_cover_the_states_that_it_reaches():
    path = mcx.Deterministic({36: 0, 35: 2} | dict.fromkeys(range(24, 35), 1))
    assert mcx.evaluate("CliffWalking-v1", path, episodes=3).value == -13
    assert mcx.exact_value("CliffWalking-v1", path) == pytest.approx(-13)
    with pytest.raises(ValueError, match="no action for state 24"):
        mcx.evaluate("CliffWalking-v1", mcx.Deterministic({36: 0}), episodes=3)


def test_the_interval_of_evaluate_covers():
    truth = compute_exact_values(4, TARGET, 0.9)[1][:2].mean()
    env = make_random_env(4)
    scores = [mcx.evaluate(env, TARGET, episodes=300, gamma=0.9, seed=s) for s in range(600)]
    assert np.mean([s.low <= truth <= s.high for s in scores]) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("wrap", [lambda env: env, hide_table])
def test_callbacks_see_each_checkpoint_and_may_stop_the_run(wrap):
    seen = []

    def record_visits(run):
        seen.append((run.episodes, run.policy.visits(0, 0) + run.policy.visits(0, 1)))
        return run.episodes == 50

    run = mcx.train(
        wrap(FixedLength(3)), episodes=99, checkpoints=[50, 1, 70], callback=record_visits
    )
    assert seen == [(1, 1), (50, 50)] and run.history.steps.tolist() == [3, 150]


def test_play_follows_a_change_that_a_callback_makes():
    def prefer_the_worse_action(run):
        run.policy.update(0, 0, -9)

    arguments = {"epsilon": 0, "checkpoints": [100], "callback": prefer_the_worse_action}
    policy = mcx.Policy.from_table([0], range(2), [[1, 0]])
    run = mcx.train(FixedLength(1), mcx.MonteCarlo(), policy, episodes=200, **arguments)
    assert run.history.mean_return.tolist() == [1, 0]


def test_training_continues_in_a_policy_with_other_states():
    policy = mcx.Policy()
    policy.update("elsewhere", "jump", 7)
    mcx.train(
        make_random_env(1), mcx.MonteCarlo(0.8), policy, episodes=10**6, behaviour=TARGET, seed=0
    )
    assert policy.values(range(5), range(3)) == pytest.approx(
        compute_exact_values(1, TARGET, 0.8)[0], abs=0.03
    )
    assert policy.actions("elsewhere") == {"jump": 7}


def test_a_schedule_and_a_step_size_function_stay_native():
    arguments = {"episodes": 5000, "epsilon": lambda done: 1 - done, "seed": 0}
    given, built_in = (
        mcx.train("FrozenLake-v1", mcx.MonteCarlo(alpha=alpha), **arguments)
        for alpha in (lambda n: 8 / (n + 7), mcx.Forgetting(8))
    )
    assert given.native and given.policy.to_frame().equals(built_in.policy.to_frame())


def test_a_learner_with_its_own_call_is_called():
    class Counting(mcx.MonteCarlo):
        calls = 0

        def __call__(self, episode, policy):
            self.calls += 1
            super().__call__(episode, policy)

    run = mcx.train(Blackjack(), Counting(), episodes=30)
    assert (run.learner.calls, run.native) == (30, False)


def test_the_summary_explains_a_run_that_learnt_little():
    run = mcx.train("Taxi-v4", mcx.OffPolicyMonteCarlo(), episodes=50, epsilon=1, seed=0)
    assert run.usable_steps == run.policy.to_frame().visits.sum() < run.steps / 10
    assert f"pairs never visited: {run.unvisited:,}" in repr(run) and run.unvisited > 500


def test_memory_does_not_grow_with_the_episodes():
    peaks = []
    for episodes in (20_000_000, 100_000_000):
        tracemalloc.start()
        mcx.train(Blackjack(), mcx.MonteCarlo(), episodes=episodes, seed=0, checkpoints=[])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_learning_curves_read_each_run_at_each_checkpoint():
    learner = mcx.OffPolicyPrediction(1, [[1, 0]], mcx.Uniform(), first_visit=True)
    curves = mcx.learning_curves(
        InfiniteVariance(), learner, lambda run: run.learner.value(0), at=[1, 500], runs=200, seed=0
    )
    assert curves.shape == (200, 2) and set(curves[:, 0]) == {0, 1} and set(curves[:, 1]) == {1}
    assert learner.value(0) == 0


def test_train_many_gives_each_setting_the_same_seeds():
    settings = {"one": {"epsilon": 0.5}, "same": {"epsilon": 0.5}, "other": {"epsilon": 1}}
    runs = mcx.train_many("FrozenLake-v1", settings, runs=3, seed=0, episodes=500)
    steps = {name: [run.steps for run in found] for name, found in runs.items()}
    assert steps["one"] == steps["same"] != steps["other"] and len(set(steps["one"])) == 3


def test_a_step_size_sees_episodes_in_an_unbiased_order():
    """The rare long episode pays 1. If it tended to be first or last, values would be biased."""
    table = {s: {0: [(1, min(s + 1, 99), 0, s == 99)]} for s in range(100)}
    env = TabularEnv(table | {0: {0: [(0.9, 0, 0, True), (0.1, 1, 1, False)]}}, 0)
    runs = (mcx.train(env, mcx.MonteCarlo(alpha=0.5), episodes=5000, seed=s) for s in range(1000))
    assert np.mean([run.policy.value(0, 0) for run in runs]) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("first_visit", [False, True])
@pytest.mark.parametrize("on_policy", [False, True])
def test_exploring_starts_leave_state_values_those_of_the_strategy(on_policy, first_visit):
    learner, behaviour = mcx.OffPolicyPrediction(0.8, TARGET, first_visit=first_visit), None
    if on_policy:
        learner, behaviour = mcx.MonteCarloPrediction(0.8, first_visit), TARGET
    arguments = {"behaviour": behaviour, "exploring_starts": True, "seed": 0}
    run = mcx.train(make_random_env(1), learner, episodes=1_000_000, **arguments)
    q, v = compute_exact_values(1, TARGET, 0.8)
    assert run.policy.values(range(5), range(3)) == pytest.approx(q, abs=0.025)
    assert [learner.value(s) for s in range(5)] == pytest.approx(v, abs=0.015)


def test_greedy_play_cannot_cover_a_fixed_target():
    with pytest.raises(ValueError, match="epsilon must stay above 0"):
        mcx.train(make_random_env(1), mcx.OffPolicyPrediction(1, TARGET), episodes=9, epsilon=0)


def test_exploration_continues_when_truncated_episodes_are_skipped():
    run = mcx.train("Taxi-v4", mcx.Retrace(truncation="skip"), episodes=30_000, seed=0)
    assert mcx.exact_value("Taxi-v4", run.policy, 0.99) == pytest.approx(6.327, rel=0.02)


@pytest.mark.parametrize("checkpoints", [None, []])
def test_a_fixed_behaviour_bootstraps_from_fresh_values(checkpoints):
    env = TabularEnv({0: {0: [(0.9, 0, 1, False), (0.1, 0, 1, True)]}}, 0)
    arguments = {"behaviour": mcx.Uniform(), "max_steps": 10, "checkpoints": checkpoints, "seed": 0}
    run = mcx.train(env, mcx.MonteCarloPrediction(), episodes=10**6, **arguments)
    assert run.learner.value(0) == pytest.approx(10, abs=0.05)


@pytest.mark.parametrize("wrap", [lambda env: env, hide_table])
def test_a_callback_may_change_a_setting_but_not_a_strategy(wrap):
    def make_arguments(name, value):
        return {"episodes": 1000, "seed": 0, "callback": lambda r: setattr(r.learner, name, value)}

    run = mcx.train(wrap(FixedLength(5)), mcx.MonteCarlo(alpha=1), **make_arguments("gamma", 0))
    assert run.policy.actions(0) == {0: 1, 1: 0}
    with pytest.raises(RuntimeError, match="cannot replace"):
        mcx.train(
            wrap(FixedLength(5)), mcx.OffPolicyMonteCarlo(), **make_arguments("behaviour", TARGET)
        )


@pytest.mark.parametrize("wrap", [lambda env: env, hide_table])
def test_a_run_stopped_within_a_round_keeps_its_episodes(wrap):
    arguments = {"improve_every": 100, "checkpoints": [90], "callback": lambda run: True}
    run = mcx.train(wrap(FixedLength(1)), mcx.MonteCarlo(), episodes=200, **arguments)
    assert run.policy.visits(0, 0) + run.policy.visits(0, 1) == run.episodes == 90


def test_a_policy_with_the_wrong_labels_is_not_scored_as_random_play():
    for score in mcx.exact_value, lambda *both: mcx.evaluate(*both, episodes=9):
        with pytest.raises(ValueError, match="knows none of the states of the environment"):
            score("Blackjack-v1", mcx.solve(Blackjack()))
