"""`train` with `RolloutPolicyIteration`, on tasks whose best policy is known."""

import copy
import math
import pickle
import threading
import time
from functools import cache, partial

import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit
from interruption import interrupt_call
from network_tasks import (
    BEST_JOB_THRESHOLD,
    LAST_DAY,
    TARGET_ACTION_COUNT,
    compute_job_rate,
    compute_sale_policy_value,
    compute_sale_value,
    list_parameters,
    make_firm,
    make_jobs,
    make_recall,
    make_sale,
    make_target,
    reset_target,
    sell_above_half,
    step_target,
)

import mcx
from mcx._core.common import list_instruction_sets, use_instruction_set
from mcx.common.limits import MAX_ROLLOUT_MEMORY_BYTES

STEP_COUNT = 500_000
UNREACHABLE_COUNT = 10**13
MAX_INTERRUPT_SECONDS = 4
GRID = (np.arange(1000) + 0.5) / 1000

train = partial(mcx.train, seed=0, threads=1)


@cache
def train_sale():
    return train(make_sale(), total_steps=STEP_COUNT)


def list_firm_actions(policy, step_count=10):
    return mcx.play(make_firm(), policy, episodes=1, max_steps=step_count).actions


def fail_on_callback(run):
    pytest.fail("the run began")


def test_the_default_learner_finds_the_best_stopping_rule():
    run = train_sale()
    assert (type(run.policy), type(run.learner)) == (mcx.NetworkPolicy, mcx.RolloutPolicyIteration)
    assert (run.native, run.stop_reason, run.gamma, run.gain) == (True, "budget", 1, None)
    value = compute_sale_policy_value(run.policy)
    assert value == pytest.approx(compute_sale_value(), abs=0.003)
    assert run.evaluation.value == pytest.approx(value, abs=0.01)


def test_a_network_has_no_regret_bound():
    run = train_sale()
    assert run.compute_regret_bound() == math.inf
    assert "no regret bound" in run.doubts[0]
    assert "no regret bound" in repr(run)


@pytest.mark.parametrize(
    "arguments", [{"gamma": 0.6}, {"learner": mcx.RolloutPolicyIteration(gamma=0.6)}]
)
def test_gamma_discounts_the_objective(arguments):
    run = train(make_sale(), total_steps=STEP_COUNT, **arguments)
    value = compute_sale_policy_value(run.policy, 0.6)
    assert run.gamma == 0.6
    assert value == pytest.approx(compute_sale_value(gamma=0.6), abs=0.003)
    assert run.evaluation.value == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize(("gamma", "expected"), [(0, 0), (0.6, 0), (0.8, 1)])
def test_gamma_decides_whether_a_dividend_without_end_is_worth_its_cost(gamma, expected):
    run = train(make_firm(), total_steps=STEP_COUNT, gamma=gamma)
    assert list_firm_actions(run.policy) == [expected] * 10


def test_gamma_discounts_the_return_within_the_time_limit():
    run = train(TimeLimit(make_firm(), 10), total_steps=STEP_COUNT, gamma=0.9)
    actions = list_firm_actions(run.policy)
    assert (actions[:6], actions[7:]) == ([1] * 6, [0] * 3)  # step 6 is nearly a tie


def test_a_discounted_task_without_end_is_evaluated():
    run = train(make_jobs(), total_steps=STEP_COUNT, gamma=0.9)
    assert run.evaluation.value == pytest.approx(0.5 / (1 - 0.9), abs=0.4)


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_the_policy_stops_investing_before_the_time_limit(is_wrapped):
    env = TimeLimit(make_firm(), 10) if is_wrapped else make_firm()
    run = train(env, total_steps=STEP_COUNT, max_steps=None if is_wrapped else 10)
    assert list_firm_actions(run.policy) == [1] * 7 + [0] * 3
    assert run.evaluation.value == pytest.approx(19.8)


def test_the_average_reward_charges_for_durations():
    run = train(make_jobs(), total_steps=STEP_COUNT, objective="average")
    accepted = run.policy.best_actions(GRID)
    assert np.mean(accepted != (GRID > BEST_JOB_THRESHOLD)) < 0.04
    assert run.evaluation.value == pytest.approx(compute_job_rate(BEST_JOB_THRESHOLD), abs=0.004)


def test_the_total_reward_ignores_durations():
    run = train(TimeLimit(make_jobs(), 5), total_steps=STEP_COUNT)
    assert run.policy.best_actions(GRID).mean() > 0.95


def test_the_average_reward_continues_after_a_terminal_step():
    """Waiting earns nothing, and a sale brings the next price too, so selling is always best."""
    run = train(make_sale(), total_steps=STEP_COUNT, objective="average")
    assert run.evaluation.value == pytest.approx(0.5, abs=0.01)


def test_rollouts_copy_and_compare_the_memory():
    run = train(make_recall(), total_steps=STEP_COUNT)
    actions = run.policy.best_actions([(0, cue) for cue in GRID])
    assert np.mean(actions == (GRID > 0.5)) > 0.97
    assert len(run.policy.to_arrays()["offsets"]) == 2


def test_a_reward_is_learnt_long_after_its_action():
    def step(state, action, rng):
        clock, cue, is_correct = state
        is_correct = int(action == (cue > 0.5)) if clock == 0 else is_correct
        return (clock + 1, cue, is_correct), is_correct * (clock == 700), clock == 700

    env = mcx.envs.Simulator(
        lambda rng: (0, rng.random(), 0),
        step,
        actions=2,
        is_legal=lambda state, action: action == 0 or state[0] == 0,
    )
    actions = train(env, total_steps=10**7).policy.best_actions([(0, cue, 0) for cue in GRID])
    assert np.mean(actions == (GRID > 0.5)) > 0.95


def test_a_single_action_leaves_nothing_to_learn():
    env = mcx.envs.Simulator(reset_target, step_target, actions=1, memory=np.ones(3))
    run = train(env, total_steps=10_000, baseline=mcx.Uniform())
    assert run.evaluation.value == pytest.approx(-4.525, abs=0.6)
    assert run.gain.value == 0


@pytest.mark.parametrize(
    ("reward_scale", "state_offset", "state_scale"),
    [(1.0, 0.0, 1.0), (1e-30, 1e6, 1.0), (1e90, 0.0, 1e-200), (1.0, -1e200, 1e200)],
)
def test_learning_does_not_depend_on_the_units(reward_scale, state_offset, state_scale):
    run = train(make_target(reward_scale, state_offset, state_scale), total_steps=300_000)
    actions = run.policy.best_actions(state_offset + state_scale * GRID)
    assert np.abs(actions + 0.5 - TARGET_ACTION_COUNT * GRID).mean() < 0.4  # the optimum is 0.25


@pytest.mark.parametrize("hidden_sizes", [(), (5,), (33, 7, 40)])
def test_hidden_sizes_shape_the_network(hidden_sizes):
    run = train(make_sale(), mcx.RolloutPolicyIteration(hidden_sizes), total_steps=200_000)
    assert run.policy.hidden_sizes == hidden_sizes
    assert compute_sale_policy_value(run.policy) > compute_sale_value(0.5)


def test_a_policy_uses_the_masks_of_its_simulator_until_it_is_saved(tmp_path):
    policy, states = train_sale().policy, [(LAST_DAY, price) for price in GRID - 1]
    for each in policy, pickle.loads(pickle.dumps(policy)):
        assert set(each.best_actions(states)) == {"sell"}
    policy.save(tmp_path / "sale.mcx")
    loaded = mcx.Policy.load(tmp_path / "sale.mcx")
    with pytest.raises(ValueError, match="pass mask="):
        loaded.best_action(states[0])
    assert loaded.best_action(states[0], [False, True]) == "sell"
    evaluate = partial(mcx.evaluate, make_sale(), episodes=2000, seed=0)
    assert evaluate(loaded) == evaluate(policy)


def test_play_takes_the_best_actions():
    policy = train_sale().policy
    episodes = mcx.play(make_sale(), policy, episodes=500, seed=0)
    assert episodes.actions == policy.best_actions(episodes.states).tolist()


@pytest.mark.parametrize("make_env", [make_jobs, make_recall])
def test_a_network_for_other_fields_or_actions_is_refused(make_env):
    policy = train_sale().policy
    with pytest.raises(ValueError, match="does not fit"):
        mcx.evaluate(make_env(), policy, episodes=2)
    with pytest.raises(ValueError, match="does not fit"):
        train(make_env(), policy=policy, total_steps=1000)
    assert policy.needs_mask


@pytest.mark.parametrize(
    ("make_env", "objective"), [(make_sale, "total"), (make_recall, "average")]
)
def test_a_run_does_not_depend_on_threads_or_callbacks(make_env, objective):
    def compute_outcome(**arguments):
        run = train(make_env(), total_steps=2_500_000, objective=objective, **arguments)
        return list_parameters(run.policy), run.steps, run.evaluation, run.history.tolist()

    assert compute_outcome() == compute_outcome(threads=3, callback=lambda run: None)


def test_a_run_depends_on_the_seed_but_not_on_the_instruction_set():
    def train_parameters(seed=0):
        return list_parameters(train(make_target(), total_steps=30_000, seed=seed).policy)

    expected = train_parameters()
    for name in list_instruction_sets():  # ends with the default
        use_instruction_set(name)
        assert train_parameters() == expected
    assert train_parameters(1) != expected


@pytest.mark.parametrize("objective", ["total", "average"])
@pytest.mark.parametrize("baseline", [None, mcx.Uniform()])
@pytest.mark.parametrize("step_count", [1, 2, 100, 3000, 50_000])
def test_a_budget_in_steps_gives_a_usable_policy(step_count, baseline, objective):
    run = train(make_sale(), total_steps=step_count, baseline=baseline, objective=objective)
    assert run.steps == pytest.approx(step_count, abs=200)
    assert np.isfinite(list_parameters(run.policy)).all()
    assert run.policy.best_action((LAST_DAY, 0.1)) == "sell"


@pytest.mark.parametrize("objective", ["total", "average"])
def test_a_run_in_which_no_episode_ended_can_be_printed(objective):
    run = train(make_sale(), total_steps=1, objective=objective)
    assert f"{run.steps:,} steps" in repr(run)


@pytest.mark.parametrize("episode_count", [1000, 20_000])
def test_a_budget_in_episodes_is_spent(episode_count):
    run = train(make_sale(), episodes=episode_count)
    assert run.episodes == episode_count
    assert run.evaluation.low < run.evaluation.high < 1


@pytest.mark.parametrize("episode_count", [1, 10, 100])
def test_a_tiny_budget_in_episodes_is_not_exceeded(episode_count):
    assert train(make_sale(), episodes=episode_count).episodes == episode_count


def test_the_first_budget_that_is_reached_ends_the_run():
    assert train(make_sale(), episodes=10**9, total_steps=20_000).steps < 20_200
    assert train(make_sale(), episodes=2000, total_steps=10**9).episodes == 2000


def test_episodes_that_always_terminate_are_not_reported_as_truncated():
    assert train(make_sale(), total_steps=1000).truncated == 0


def test_a_task_without_end_is_told_of_the_average_objective():
    assert 'objective="average"' in repr(train(make_jobs(), total_steps=STEP_COUNT))


def test_the_history_ends_at_the_value_of_the_policy():
    run = train_sale()
    history = run.history
    assert len(history) > 50 and (np.diff(history.steps) > 0).all()
    assert (history.episodes[-1], history.steps[-1]) == (run.episodes, run.steps)
    assert history.mean_return[-1] == pytest.approx(compute_sale_value(), abs=0.03)


def test_a_callback_sees_the_current_policy_and_can_end_the_run():
    values = []

    def record_value(run):
        values.append(compute_sale_policy_value(run.policy))
        return run.steps >= STEP_COUNT // 4

    run = train(make_sale(), total_steps=STEP_COUNT, callback=record_value)
    assert (run.stop_reason, run.evaluation) == ("callback", None)
    assert run.steps == pytest.approx(STEP_COUNT // 4, rel=0.05)
    assert values[0] < values[-1] == compute_sale_policy_value(run.policy)


def test_a_callback_is_called_early_even_if_all_rewards_are_equal():
    run = train(make_target(0.0), total_steps=100_000, callback=lambda run: True)
    assert run.steps < 10_000


def test_an_exception_in_a_callback_reaches_the_caller_and_ends_the_threads():
    def raise_later(run):
        if run.steps > 10**6:
            raise LookupError("from the callback")

    with pytest.raises(LookupError, match="from the callback"):
        train(make_sale(), total_steps=10**7, threads=2, callback=raise_later)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("mcx")]


def test_the_progress_bar_reaches_the_budget(capsys):
    train(make_sale(), total_steps=50_000, progress=True)
    assert "50.0k" in capsys.readouterr().err.split("\r")[-1].split("/")[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_leaves_a_run_that_can_be_continued(threads):
    call = partial(train, make_sale(), total_steps=UNREACHABLE_COUNT, threads=threads)
    run = interrupt_call(lambda start_timer: (start_timer(), call())).run
    assert run.stop_reason == "interrupt" and run.steps > 0
    train(make_sale(), policy=run.policy, total_steps=STEP_COUNT)
    assert compute_sale_policy_value(run.policy) > compute_sale_value() - 0.01


def measure_interrupt_delay(threads):
    """Return the seconds until Ctrl-C ends a batch of a billion steps."""
    arguments = {"episodes": 100, "max_steps": 2**25, "threads": threads}
    call = partial(mcx.evaluate, make_jobs(), mcx.Uniform(), **arguments)
    start_time = time.monotonic()
    interrupt_call(lambda start_timer: (start_timer(), call()))
    return time.monotonic() - start_time


def test_ctrl_c_stops_a_long_episode():
    assert measure_interrupt_delay(1) < MAX_INTERRUPT_SECONDS


def test_ctrl_c_stops_a_long_episode_on_any_thread():
    for _ in range(6):  # the calling thread may or may not get the long task
        assert measure_interrupt_delay(2) < MAX_INTERRUPT_SECONDS


def test_a_saved_network_is_improved_in_place(tmp_path):
    train(make_sale(), mcx.RolloutPolicyIteration([9]), total_steps=1).policy.save(
        tmp_path / "sale.mcx"
    )
    policy = mcx.Policy.load(tmp_path / "sale.mcx")
    assert compute_sale_policy_value(policy) < compute_sale_value() - 0.03
    run = train(make_sale(), policy=policy, total_steps=STEP_COUNT)
    assert run.policy is policy and policy.hidden_sizes == (9,)
    assert compute_sale_policy_value(policy) > compute_sale_value() - 0.005
    assert policy.best_action((LAST_DAY, 0.0)) == "sell"


@pytest.mark.parametrize("step_count", [1, 300, 3000, 30_000])
def test_a_short_continuation_does_not_spoil_a_good_network(step_count):
    for seed in range(10):
        policy = copy.copy(train_sale().policy)
        train(make_sale(), policy=policy, total_steps=step_count, seed=seed)
        assert compute_sale_policy_value(policy) > compute_sale_value() - 0.01


def test_the_gain_is_the_paired_difference_from_the_baseline():
    run = train(make_sale(), total_steps=STEP_COUNT, baseline=mcx.Deterministic(sell_above_half))
    expected = compute_sale_policy_value(run.policy) - compute_sale_value(0.5)
    assert run.gain.value == pytest.approx(expected, abs=0.01)
    assert 0 < run.gain.low < run.gain.high < run.gain.low + 0.02
    assert "gain over the baseline" in repr(run) and "not beaten" not in repr(run)
    assert pickle.loads(pickle.dumps(run)).gain == run.gain


def test_the_gain_of_the_average_reward():
    run = train(make_jobs(), total_steps=STEP_COUNT, objective="average", baseline=mcx.Uniform([1]))
    expected = compute_job_rate(BEST_JOB_THRESHOLD) - compute_job_rate(0)
    assert run.gain.value == pytest.approx(expected, abs=0.005)


def test_a_run_begins_by_imitating_the_baseline():
    def sell_low(state):
        return "sell" if state[1] < 0.3 or state[0] == LAST_DAY else "wait"

    baseline = mcx.Deterministic(partial(sell_low))
    run = train(
        make_sale(),
        total_steps=STEP_COUNT,
        baseline=baseline,
        checkpoints=[1],
        callback=lambda run: True,
    )
    states = [(day, price) for day in range(LAST_DAY) for price in GRID]
    assert np.mean(run.policy.best_actions(states) == list(map(sell_low, states))) > 0.95


def test_a_baseline_that_is_not_beaten_is_a_doubt():
    best = mcx.Deterministic(lambda firm: int(firm.clock < 7))
    run = train(TimeLimit(make_firm(), 10), total_steps=50_000, baseline=best)
    assert run.gain.value == pytest.approx(run.evaluation.value - 19.8)
    assert any("baseline was not beaten" in doubt for doubt in run.doubts)


def test_a_network_as_the_baseline_is_unchanged():
    baseline = train_sale().policy
    expected = list_parameters(baseline)
    run = train(make_sale(), total_steps=100_000, baseline=baseline)
    assert abs(run.gain.value) < 0.02
    assert list_parameters(baseline) == expected


def test_train_many_gives_each_run_its_own_network():
    (runs,) = mcx.train_many(make_sale(), {"a": {}}, runs=2, total_steps=5000, seed=0).values()
    assert list_parameters(runs[0].policy) != list_parameters(runs[1].policy)


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"tolerance": 0.1}, ValueError, "tolerance=0.1"),
        ({"epsilon": 0}, ValueError, "epsilon=0"),
        ({"behaviour": mcx.Uniform()}, ValueError, "behaviour="),
        ({"exploring_starts": True}, ValueError, "exploring_starts=True"),
        ({"improve_every": 5}, ValueError, "improve_every=5"),
        ({"return_range": (0, 1)}, ValueError, "return_range="),
        ({"time_dependent": True, "max_steps": 5}, ValueError, "time_dependent=True"),
        ({"total_steps": None}, ValueError, "needs a budget"),
        ({"total_steps": 0}, ValueError, "total_steps"),
        ({"gamma": 1.5}, ValueError, "gamma"),
        ({"gamma": 0.5, "objective": "average"}, ValueError, "gamma"),
        ({"gamma": 0.5, "learner": mcx.RolloutPolicyIteration(gamma=0.9)}, ValueError, "gamma=0.5"),
        ({"episodes": 5, "objective": "average"}, ValueError, "episodes=5"),
        ({"objective": "best"}, ValueError, "objective"),
        ({"threads": 0}, ValueError, "threads"),
        ({"learner": mcx.MonteCarlo()}, ValueError, "states="),
        ({"learner": mcx.CertaintyEquivalence()}, ValueError, "states="),
        ({"learner": mcx.RolloutPolicyIteration}, TypeError, "instance"),
        ({"policy": mcx.Policy()}, TypeError, "pass it as baseline="),
        ({"baseline": sell_above_half}, TypeError, "Deterministic"),
        ({"baseline": 3}, TypeError, "strategy"),
        ({"baseline": mcx.Uniform(["hold"])}, ValueError, "hold"),
    ],
)
def test_an_invalid_argument_is_refused_before_the_run(arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        train(make_sale(), **{"total_steps": 1000, "callback": fail_on_callback} | arguments)


@pytest.mark.parametrize(
    "make_env",
    [lambda: "FrozenLake-v1", mcx.envs.Blackjack, lambda: RecordEpisodeStatistics(make_firm())],
)
def test_rollouts_need_a_simulator(make_env):
    with pytest.raises(ValueError, match=r"must be an mcx\.envs\.Simulator"):
        train(make_env(), mcx.RolloutPolicyIteration(), total_steps=1000)


def test_memory_that_is_too_large_to_copy_is_refused():
    memory = np.ones(MAX_ROLLOUT_MEMORY_BYTES // 8 + 1)
    env = mcx.envs.Simulator(reset_target, step_target, actions=2, memory=memory)
    with pytest.raises(ValueError, match=r"memory\.nbytes"):
        train(env, total_steps=1000)


@pytest.mark.parametrize(
    "hidden_sizes", [32, "32", None, (0,), (8, -1), (1.5,), (True,), (10**6,), (4,) * 16], ids=repr
)
def test_invalid_hidden_sizes_are_refused(hidden_sizes):
    with pytest.raises((TypeError, ValueError), match="hidden_sizes"):
        mcx.RolloutPolicyIteration(hidden_sizes)


@pytest.mark.parametrize("gamma", [-0.1, 1.1, math.nan, "1"])
def test_an_invalid_gamma_is_refused(gamma):
    with pytest.raises((TypeError, ValueError), match="gamma"):
        mcx.RolloutPolicyIteration(gamma=gamma)


def test_the_learner_refuses_a_given_episode():
    with pytest.raises(TypeError, match="pass it to train"):
        mcx.RolloutPolicyIteration()([(0, 0, 1.0)], mcx.Policy())
