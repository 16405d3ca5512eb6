"""Threads, callbacks that re-enter, and Ctrl-C."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

import gymnasium
import numpy as np
import pytest
from interruption import interrupt_call

import mcx

THREADS = 4
UNREACHABLE_COUNT = 10**15


@pytest.fixture
def run_concurrently():
    """Runs functions at once, with thread switches as frequent as they can be."""

    def run(*jobs):
        start = threading.Barrier(len(jobs))
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda job: (start.wait(), job()), jobs))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield run
    sys.setswitchinterval(interval)


def make_chain_env(steps):
    """Return a chain with one action and a reward of 1 per step."""
    return mcx.envs.TabularEnv(
        {s: {0: [(1.0, min(s + 1, steps - 1), 1.0, s + 1 == steps)]} for s in range(steps)},
        [1.0] + [0.0] * (steps - 1),
    )


def grow_policy(policy, size=3000):
    """Add enough states to reallocate every buffer of the policy."""
    for state in range(size):
        policy.update(("new", state), 0, state)


def has_grown(policy, size=3000):
    return all(policy.value(("new", state), 0) == state for state in range(size))


@pytest.mark.parametrize("batch", [1, 50], ids=["episodes", "batches"])
@pytest.mark.parametrize(
    "learner",
    [
        mcx.MonteCarloPrediction(),
        mcx.MonteCarlo(alpha=lambda visits: 1 / visits),
        mcx.OffPolicyMonteCarlo(behaviour=lambda state, action: 1.0),
        mcx.OffPolicyPrediction(1.0, mcx.Uniform(1), mcx.Uniform(1), "ordinary"),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_threads_that_learn_into_one_policy_get_the_right_sums(learner, batch, run_concurrently):
    policy, episode_count = mcx.Policy(), 500

    def learn(thread):
        episodes = [[("shared", 0, 0), ((thread, k), 0, thread + k)] for k in range(episode_count)]
        for first in range(0, episode_count, batch):
            selected = episodes[first : first + batch]
            learner(selected[0] if batch == 1 else mcx.Episodes(selected), policy)

    run_concurrently(*(partial(learn, thread) for thread in range(THREADS)))
    assert policy.visits("shared", 0) == THREADS * episode_count == len(policy) - 1
    assert policy.value("shared", 0) == pytest.approx((THREADS - 1) / 2 + (episode_count - 1) / 2)
    assert all(
        policy.value((t, k), 0) == t + k for t in range(THREADS) for k in range(episode_count)
    )


def test_runs_may_share_a_policy_that_is_meanwhile_grown_merged_and_saved(
    run_concurrently, tmp_path
):
    env, policy, other = make_chain_env(3), mcx.Policy(), mcx.Policy()
    mcx.train(env, mcx.MonteCarlo(), other, episodes=10)

    def train():
        for _ in range(5):
            mcx.train(env, mcx.MonteCarloPrediction(), policy, episodes=100_000, threads=2)

    def copy_policy():
        for _ in range(10):
            policy.save(tmp_path / "policy")
            for copy in (mcx.Policy.load(tmp_path / "policy"), pickle.loads(pickle.dumps(policy))):
                assert copy.visits(0, 0) == copy.visits(2, 0)  # never half of an episode

    run_concurrently(
        train,
        train,
        copy_policy,
        copy_policy,
        lambda: grow_policy(policy, 300),
        lambda: [policy.merge(other) for _ in range(20)],
    )
    assert [policy.visits(state, 0) for state in range(3)] == [1_000_200] * 3
    assert [policy.value(state, 0) for state in range(3)] == [3, 2, 1]
    assert has_grown(policy, 300)


def test_policies_may_merge_each_other_at_once(run_concurrently):
    first, second = (mcx.Policy.from_table([0], [0], [[1.0]]) for _ in range(2))
    run_concurrently(
        lambda: [first.merge(second) for _ in range(200)],
        lambda: [second.merge(first) for _ in range(200)],
    )
    assert first.value(0, 0) == second.value(0, 0) == 1


def test_settings_may_change_while_another_thread_learns(run_concurrently):
    learner, policy = mcx.MonteCarlo(), mcx.Policy()
    episodes = mcx.Episodes([[("s", 0, 2)]] * 200)

    def modify():
        for _ in range(300):
            learner.alpha = lambda visits: 1 / visits  # frees the function before it
            learner.alpha = None

    run_concurrently(modify, lambda: [learner(episodes, policy) for _ in range(300)])
    assert (policy.value("s", 0), policy.visits("s", 0)) == (2, 60_000)


def test_runs_concurrently_on_one_environment_do_not_disturb_each_other(run_concurrently):
    env, estimates = mcx.envs.Blackjack(decks=1), []

    def evaluate_once():
        estimates.append(mcx.evaluate(env, mcx.Uniform(), episodes=50_000, seed=0))

    run_concurrently(*[evaluate_once] * THREADS)
    evaluate_once()
    assert estimates == estimates[-1:] * (THREADS + 1)


class Label:
    """A state whose hashing and comparing run a callback."""

    def __init__(self, name, callback=lambda: None):
        self.name, self.callback = name, callback

    def __hash__(self):
        self.callback()
        return 0

    def __eq__(self, other):
        self.callback()
        return isinstance(other, Label) and self.name == other.name


def make_callback(call_index, action):
    """Return a callback that runs `action` only on call `call_index`."""
    calls = count()

    def callback(*_):
        if next(calls) == call_index:
            action()
        return 1.0

    return callback


REENTRANT_CALLS = {
    "reads": lambda learner, policy: (policy.value(Label("old"), 0), policy.states()),
    "grows": lambda learner, policy: grow_policy(policy, 100),
    "learns": lambda learner, policy: learner([("inner", 0, 5)], policy),
    "merges": lambda learner, policy: policy.merge(mcx.Policy.from_table([7], [0], [[1]])),
    "trains": lambda learner, policy: mcx.train(make_chain_env(3), policy=policy, episodes=2),
    "changes a setting": lambda learner, policy: setattr(learner, "truncation", "skip"),
}
LEARNER_FACTORIES = {
    "behaviour": lambda callback: mcx.OffPolicyMonteCarlo(behaviour=callback),
    "target": lambda callback: mcx.OffPolicyPrediction(1.0, callback, mcx.Uniform(1)),
    "alpha": lambda callback: mcx.MonteCarlo(alpha=callback),
    "label": lambda callback: mcx.MonteCarloPrediction(),
}


@pytest.mark.parametrize("pack", [list, lambda steps: mcx.Episodes([steps])], ids=["one", "batch"])
@pytest.mark.parametrize("reentrant_call", REENTRANT_CALLS)
@pytest.mark.parametrize("parameter", LEARNER_FACTORIES)
def test_a_callback_that_re_enters_is_served_or_refused_and_leaves_the_policy_valid(
    parameter, reentrant_call, pack
):
    def run_attempt(call_index):
        policy = mcx.Policy()
        policy.update(Label("old"), 0, -1)
        callback = make_callback(
            call_index, lambda: REENTRANT_CALLS[reentrant_call](learner, policy)
        )
        learner = LEARNER_FACTORIES[parameter](callback)
        states = [Label(name, callback) if parameter == "label" else Label(name) for name in "abc"]
        expected = [3, 2, 1]
        try:
            learner(pack([(state, 0, 1) for state in states]), policy)
        except RuntimeError as error:
            assert "in the middle of an update" in str(error)
            expected = [0, 0, 0]
        for state in states:
            state.callback = lambda: None
        assert [policy.value(Label(name), 0) for name in "abc"] == expected
        policy.update(Label("later"), 0, 9)
        assert (policy.value(Label("old"), 0), policy.value(Label("later"), 0)) == (-1, 9)

    for call_index in range(60 if parameter == "label" else 3):
        run_attempt(call_index)


def test_a_label_that_empties_the_episode_leaves_the_policy_valid():
    policy, episode = mcx.Policy(), []
    episode += [[Label(k, episode.clear), 0, 1] for k in range(200)]
    with suppress(RuntimeError):
        mcx.MonteCarlo()(episode, policy)
    assert policy.value(Label(0), 0) == len(policy) in (0, 200)


def test_a_step_size_that_writes_during_a_run_is_refused():
    policy = mcx.Policy()
    with pytest.raises(RuntimeError, match="in the middle of an update"):
        mcx.train(
            make_chain_env(3),
            mcx.MonteCarlo(alpha=lambda n: grow_policy(policy)),
            policy,
            episodes=10,
        )
    grow_policy(policy)
    assert has_grown(policy)


def wrap_env(env):
    return gymnasium.wrappers.TransformReward(env, float)


@pytest.mark.parametrize(("wrap", "episodes"), [(lambda env: env, 400_000), (wrap_env, 400)])
def test_the_callback_of_a_run_may_grow_the_policy_and_train_it(wrap, episodes):
    def modify(run):
        grow_policy(run.policy)
        mcx.train(make_chain_env(3), run.learner, run.policy, episodes=5)

    run = mcx.train(
        wrap(make_chain_env(3)),
        mcx.MonteCarloPrediction(),
        episodes=episodes,
        checkpoints=[episodes // 2],
        callback=modify,
        threads=2,
    )
    assert [run.policy.visits(state, 0) for state in range(3)] == [episodes + 10] * 3
    assert [run.policy.state_value(state) for state in range(3)] == [3, 2, 1]
    assert has_grown(run.policy)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "make",
    [mcx.envs.Blackjack, lambda: mcx.envs.Blackjack(decks=1), lambda: wrap_env(make_chain_env(3))],
    ids=["table", "simulator", "stepped"],
)
def test_ctrl_c_stops_training_and_leaves_a_usable_policy(make, threads):
    env, learner = make(), mcx.MonteCarlo()
    run = interrupt_call(
        lambda start_timer: mcx.train(
            env,
            learner,
            episodes=UNREACHABLE_COUNT,
            threads=threads,
            checkpoints=[10],
            callback=lambda run: start_timer(),
        )
    ).run
    assert 10 <= run.episodes < UNREACHABLE_COUNT
    assert np.isfinite([run.policy.best_value(state) for state in run.policy.states()]).all()
    assert mcx.train(env, learner, run.policy, episodes=10).episodes == 10


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_an_evaluation_of_episodes_that_never_end(threads):
    env = mcx.envs.TabularEnv({0: {0: [(1.0, 0, 0.0, False)]}}, [1.0])
    evaluate = partial(mcx.evaluate, env, mcx.Uniform(), threads=threads)
    evaluate(episodes=1)  # so that the interrupt does not land in an import
    interrupt_call(lambda start_timer: (start_timer(), evaluate(episodes=UNREACHABLE_COUNT)))


def test_ctrl_c_stops_evaluate_many():
    env = mcx.envs.TabularEnv({0: {0: [(1.0, 0, 0.0, False)]}}, [1.0])
    evaluate = partial(mcx.evaluate_many, env, {"a": mcx.Uniform(), "b": mcx.Uniform()}, threads=2)
    evaluate(episodes=1)
    interrupt_call(lambda start_timer: (start_timer(), evaluate(episodes=UNREACHABLE_COUNT)))


def run_script(source):
    command = [sys.executable, "-W", "ignore", "-c", source]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_training_continues_after_the_main_thread_ends():
    result = run_script("""
import threading, mcx

def train():
    threading.main_thread().join()
    print(mcx.train(mcx.envs.Blackjack(), mcx.MonteCarlo(), episodes=10**6, threads=2).episodes)

threading.Thread(target=train).start()
""")
    assert result.stdout.split() == ["1000000"], result.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_an_update_does_not_deadlock():
    result = run_script("""
import os, signal, threading, mcx

policy, is_locked, is_done = mcx.Policy(), threading.Event(), threading.Event()

def hold_lock(visits):
    is_locked.set()
    is_done.wait()
    return 1.0

threading.Thread(target=mcx.MonteCarlo(alpha=hold_lock), args=([(0, 0, 1.0)], policy)).start()
is_locked.wait()
if (pid := os.fork()) == 0:
    signal.alarm(60)
    try:
        os._exit(policy.value(0, 0) not in (0, 1))
    except RuntimeError:
        os._exit(0)
print(os.waitpid(pid, 0)[1])
is_done.set()
""")
    assert result.stdout.split() == ["0"], result.stderr
