"""A subclass of `Learner` needs only `__init__` and `__call__`."""

import pickle

import gymnasium
import pytest

import mcx
from mcx.envs import TabularEnv

BANDIT = TabularEnv({0: {a: [(1, 0, a - 5, True)] for a in range(3)}}, 0)


class LastReward(mcx.Learner):
    """It does not call `Learner.__init__`."""

    def __init__(self, scale):
        self.scale, self.episode_count = scale, 0

    def __call__(self, episode, policy):
        self.episode_count += 1
        for state, action, reward, _ in episode:
            policy.update(state, action, self.scale * reward)


class DeclaredLastReward(LastReward):
    def __init__(self, scale):
        mcx.Learner.__init__(self, gamma=0.5, scale=scale)
        self.episode_count = 0


@pytest.mark.parametrize("learner_type", [LastReward, DeclaredLastReward])
@pytest.mark.parametrize("arguments", [{}, {"n_jobs": 1}, {"behaviour": mcx.Uniform()}])
def test_train_calls_it_with_each_episode(learner_type, arguments):
    if "n_jobs" in arguments:
        pytest.importorskip("joblib")
    run = mcx.train(BANDIT, learner_type(2), episodes=100, seed=0, **arguments)
    assert run.policy.actions(0) == {0: -10, 1: -8, 2: -6}
    assert (run.learner.episode_count, run.native) == (100, False)
    assert pickle.loads(pickle.dumps(run)).learner.scale == 2


def test_it_may_train_on_a_task_that_never_terminates():
    endless = gymnasium.wrappers.TimeLimit(TabularEnv({0: {0: [(1, 0, 1, False)]}}, 0), 3)
    assert mcx.train(endless, LastReward(2), episodes=200).policy.value(0, 0) == 2


def test_declared_parameters_are_shown_and_validated():
    learner = DeclaredLastReward(2)
    assert repr(learner) == "DeclaredLastReward(gamma=0.5, scale=2)"
    with pytest.raises(ValueError, match="gamma"):
        learner.gamma = 2


def test_a_subclass_without_a_call_names_what_is_missing():
    with pytest.raises(NotImplementedError, match="must define __call__"):
        mcx.train(BANDIT, type("Empty", (mcx.Learner,), {})(), episodes=1)
