"""Action masks are a column of the steps, which every strategy and learner honours."""

import pickle

import gymnasium
import numpy as np
import pytest

import mcx
from mcx.data.action_masks import ActionMasks

MASKED_ENV = mcx.envs.TabularEnv(
    {
        "home": {"walk": [(1, "shop", -1, False)]},
        "shop": {"buy": [(1, "done", -5, True)], "walk": [(1, "home", -1, False)]},
        "done": {},
    },
    "home",
)
TARGETS = [(mcx.solve(MASKED_ENV), -6), (mcx.Uniform(), -8)]


@pytest.mark.parametrize(("target", "value"), TARGETS)
@pytest.mark.parametrize("backend", ["natively", "through step", "on workers"])
def test_the_target_of_training(backend, target, value):
    if backend == "on workers":
        pytest.importorskip("joblib")
    env = MASKED_ENV if backend == "natively" else gymnasium.Wrapper(MASKED_ENV)
    n_jobs = 1 if backend == "on workers" else None
    run = mcx.train(env, mcx.OffPolicyPrediction(1, target), episodes=3000, seed=0, n_jobs=n_jobs)
    assert run.learner.value("home") == pytest.approx(value, abs=0.3)


@pytest.mark.parametrize(("target", "value"), TARGETS)
@pytest.mark.parametrize("env", [MASKED_ENV, gymnasium.Wrapper(MASKED_ENV)])
def test_the_target_on_played_episodes(env, target, value):
    played = pickle.loads(pickle.dumps(mcx.play(env, mcx.Uniform(), episodes=3000, seed=0)))
    log = mcx.Episodes.concatenate([played[:1000], mcx.Episodes(played[1000:])])
    result = mcx.estimate(log, target, return_range=(-100, 0))
    assert result.reliable and result.value == pytest.approx(value, abs=0.3)
    for updates in [log], log:
        learner, policy = mcx.OffPolicyPrediction(1, target), mcx.Policy()
        for update in updates:
            learner(update, policy)
        assert learner.value("home") == pytest.approx(value, abs=0.3)


class RandomMaskEnv(gymnasium.Env):
    """One state, in which action 1 pays 1 and is legal in half of the episodes."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {"action_mask": np.array([1, self.np_random.integers(2)], np.int8)}

    def step(self, action):
        return 0, float(action), True, False, {}


@pytest.mark.parametrize("seed", range(3))
def test_mask_that_varies_between_visits(seed):
    log = mcx.play(RandomMaskEnv(), mcx.Uniform(), episodes=2000, seed=seed)
    result = mcx.estimate(log, mcx.Uniform(), return_range=(0, 1))
    assert result.value == pytest.approx(0.25, abs=0.04)
    greedy = mcx.Policy.from_table([0], [0, 1], [[0, 1]])
    for target, value in (mcx.Uniform(), 0.25), (greedy, 0.5):
        learner = mcx.OffPolicyPrediction(1, target)
        learner(log, mcx.Policy())
        assert learner.value(0) == pytest.approx(value, abs=0.04)


@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize("learner", [mcx.Retrace(1, alpha=1), mcx.OffPolicyMonteCarlo()], ids=repr)
def test_greedy_maximum_is_over_legal_actions(learner, as_batch):
    policy = mcx.Policy()
    policy.update("t", "high", 10)
    policy.update("t", "unlisted", 20)
    masks = ActionMasks(["low", "high"], [[1, 1], [1, 0]])
    episode = mcx.Episode([("s", "low", 0, 0.5), ("t", "low", 2, 1)], action_masks=masks)
    learner(mcx.Episodes([episode]) if as_batch else episode, policy)
    assert policy.value("s", "low") == 2


def test_concatenation_takes_the_union_of_actions():
    first = mcx.Episode([("s", "a", 0)], action_masks=ActionMasks("ab", [[1, 0]]))
    second = mcx.Episode([("s", "c", 0)], action_masks=ActionMasks("cb", [[1, 1]]))
    episodes = [first, second, [("s", "d", 0)]]
    expected = ActionMasks("abcd", [[1, 0, 0, 0], [0, 1, 1, 0], [1, 1, 1, 1]])
    assert mcx.Episodes(episodes).action_masks == expected
    assert mcx.Episodes.concatenate(mcx.Episodes([e]) for e in episodes).action_masks == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ab", [[1, 0], [0, 0]]), "row 1.*allows none"),
        (("ab", [[1, 0, 1]]), r"shape \(1, 3\)"),
        (("aa", [[1, 0]]), "distinct"),
        (("ab", [[1, 0]], [0, 1]), "indices"),
    ],
)
def test_invalid_masks(arguments, message):
    with pytest.raises(ValueError, match=message):
        ActionMasks(*arguments)


def test_masks_must_match_the_episode_length():
    episode = mcx.Episode([("s", "a", 0)] * 2, action_masks=ActionMasks("ab", [[1, 0]]))
    with pytest.raises(ValueError, match="2 rows, got 1"):
        mcx.Retrace()(episode, mcx.Policy())
    with pytest.raises(ValueError, match="2 rows, got 1"):
        mcx.Episodes([episode])
