"""learner(episode, policy), one episode at a time and on batches."""

from functools import partial

import numpy as np
from baselines import plain_python
from benchmark_case import BenchmarkCase, make_labels, make_timed_call
lazy from baselines import numba_loops as loops

import mcx

GAMMA = 0.99
BATCH_STEPS = 2_000_000


def make_columns(
    length: int | None, states: int, actions: int, steps: int
) -> tuple[np.ndarray, ...]:
    """Return states, actions, rewards, lengths and probabilities; Blackjack's if no `length`."""
    if length is None:
        played = mcx.play(mcx.envs.Blackjack(), mcx.Uniform(), episodes=steps * 3 // 4, seed=0)
        codes = played.vocabulary.pair_state[played.pair_codes].astype(np.int64)
        return codes, np.array(played.actions), played.rewards, played.lengths, played.probabilities
    random = np.random.default_rng(0)
    return (
        random.integers(states, size=steps),
        random.integers(actions, size=steps),
        random.normal(size=steps),
        np.full(steps // length, length),
        np.full(steps, 1 / actions),
    )


def learn_episodes(episodes: list, learn, make_table) -> None:
    table = make_table()
    for episode in episodes:
        learn(episode, table)


def make_episode_case(length: int | None, states: int = 0, kind: str = "int") -> BenchmarkCase:
    if length is None:
        played = mcx.play(mcx.envs.Blackjack(), mcx.Uniform(), episodes=50_000, seed=0)
        episodes = [[((*s,), a, r) for s, a, r, _ in episode] for episode in played]
    else:
        s, a, r, _, _ = make_columns(length, states, 4, 200_000)
        steps = list(zip(make_labels(kind, s), a.tolist(), r.tolist(), strict=True))
        episodes = [steps[first : first + length] for first in range(0, len(steps), length)]

    steps = sum(map(len, episodes))
    mcx_call = make_timed_call(steps, learn_episodes, episodes, mcx.MonteCarlo(), mcx.Policy)
    baseline_call = make_timed_call(
        steps, learn_episodes, episodes, plain_python.learn, plain_python.create_table
    )
    return BenchmarkCase("step", mcx_call, "plain Python", baseline_call)


def make_off_policy_episode_case() -> BenchmarkCase:
    played = mcx.play(mcx.envs.FixedLength(20), mcx.Uniform(), episodes=5000, seed=0)
    episodes, target = [episode.steps for episode in played], [[0.9, 0.1]] * 20
    mcx_call = make_timed_call(
        played.steps, learn_episodes, episodes, mcx.OffPolicyPrediction(1, target), mcx.Policy
    )
    learn = partial(plain_python.learn_off_policy, target=target)
    baseline_call = make_timed_call(
        played.steps, learn_episodes, episodes, learn, plain_python.create_table
    )
    return BenchmarkCase("step", mcx_call, "plain Python", baseline_call)


def make_batch_case(
    name: str, length: int | None, states: int = 210, actions: int = 2, from_arrays: bool = False
) -> BenchmarkCase:
    """With `from_arrays`, the timed call also builds the `Episodes`."""
    s, a, r, lengths, b = make_columns(length, states, actions, max(BATCH_STEPS, 10 * states))
    shape = states, actions
    target = np.random.default_rng(1).dirichlet(np.full(actions, 20), states)
    if name == "weighted, greedy target":
        name, target = "weighted", np.eye(actions)[target.argmax(axis=1)]
    on_policy = partial(loops.monte_carlo, s, a, r, lengths, shape, GAMMA)
    predict = partial(loops.off_policy_prediction, s, a, r, b, lengths, target, GAMMA)
    one_step = partial(loops.temporal_difference, s, a, r, lengths, shape, GAMMA)
    learner, baseline = {
        "MonteCarlo": (mcx.MonteCarlo(GAMMA), partial(on_policy, 0.0, False)),
        "constant step size": (mcx.MonteCarlo(GAMMA, alpha=0.1), partial(on_policy, 0.1, False)),
        "prediction": (mcx.MonteCarloPrediction(GAMMA), partial(on_policy, 0.0, True)),
        "weighted": (mcx.OffPolicyPrediction(GAMMA, target), partial(predict, True)),
        "ordinary": (
            mcx.OffPolicyPrediction(GAMMA, target, sampling="ordinary"),
            partial(predict, False),
        ),
        "off-policy control": (
            mcx.OffPolicyMonteCarlo(GAMMA),
            partial(loops.off_policy_control, s, a, r, b, lengths, shape, GAMMA),
        ),
        "Retrace": (mcx.Retrace(GAMMA), partial(loops.retrace, s, a, r, lengths, shape, GAMMA)),
        "Sarsa": (mcx.Sarsa(GAMMA), partial(one_step, False)),
        "Q-learning": (mcx.QLearning(GAMMA), partial(one_step, True)),
    }[name]
    build = partial(
        mcx.Episodes.from_arrays, s, a, r, lengths, b if learner.is_off_policy else None
    )
    episodes = build()
    mcx_call = make_timed_call(
        len(s), lambda: learner(build() if from_arrays else episodes, mcx.Policy())
    )
    return BenchmarkCase("step", mcx_call, "Numba", make_timed_call(len(s), baseline))


def make_long_episode_case(sampling: str) -> BenchmarkCase:
    learner = mcx.OffPolicyPrediction(GAMMA, np.tile([0.9, 0.1], (100, 1)), sampling=sampling)

    def make_call(length: int):
        episodes = mcx.Episodes.from_arrays(*make_columns(length, 100, 2, BATCH_STEPS))
        return make_timed_call(episodes.steps, lambda: learner(episodes, mcx.Policy()))

    return BenchmarkCase("step", make_call(100_000), "100-step episodes", make_call(100))


LEARNERS = (
    "MonteCarlo",
    "constant step size",
    "prediction",
    "weighted",
    "weighted, greedy target",
    "ordinary",
    "off-policy control",
    "Retrace",
    "Sarsa",
    "Q-learning",
)
CASES = {
    "one episode: Blackjack": partial(make_episode_case, None),
    "one episode: 1 step, 16 states": partial(make_episode_case, 1, 16),
    **{
        f"one episode: 100 steps, 1,000 {kind} states": partial(make_episode_case, 100, 1000, kind)
        for kind in ("int", "tuple", "text")
    },
    "one episode: 100,000 steps, 1,000,000 states": partial(make_episode_case, 100_000, 10**6),
    "one episode: weighted sampling, 20 steps": make_off_policy_episode_case,
    **{f"batch: {name}, Blackjack": partial(make_batch_case, name, None) for name in LEARNERS},
    **{
        f"batch: {name}, 100 steps": partial(make_batch_case, name, 100, 500, 4)
        for name in LEARNERS
    },
    "batch: weighted, 20 steps": partial(make_batch_case, "weighted", 20, 20, 2),
    "batch: MonteCarlo, 1,000,000 states": partial(make_batch_case, "MonteCarlo", 100, 10**6, 4),
    "batch: Retrace, 100 actions": partial(make_batch_case, "Retrace", 20, 100, 100),
    **{
        f"batch: {sampling}, 100,000 steps": partial(make_long_episode_case, sampling)
        for sampling in ("weighted", "ordinary", "discounting_aware_weighted", "per_decision")
    },
    **{
        f"from_arrays and one pass: {name}, {label}": partial(make_batch_case, name, *shape, True)
        for name in ("MonteCarlo", "prediction", "weighted", "Retrace")
        for label, shape in (("Blackjack", (None, 210, 2)), ("100 steps", (100, 500, 4)))
    },
}
