"""A truncated episode bootstraps only from the actions that are legal in its final state."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import mcx

LEARNERS = [
    mcx.MonteCarlo(),
    mcx.MonteCarlo(alpha=1),
    mcx.OffPolicyMonteCarlo(),
    mcx.Retrace(1, alpha=1),
    mcx.Sarsa(alpha=1),
    mcx.QLearning(alpha=1),
]
FINAL_VALUES = {"low": -3.0, "middle": 2.0, "high": 10.0}

for_each_learner = pytest.mark.parametrize("learner", LEARNERS, ids=repr)
for_each_form = pytest.mark.parametrize("as_batch", [False, True])


def make_policy():
    return mcx.Policy.from_table(["end"], list(FINAL_VALUES), [list(FINAL_VALUES.values())])


def make_truncated_episode(state, legal_actions=None):
    steps = [(state, "low", 1.0, 1.0)]
    return mcx.Episode(steps, False, "end", final_legal_actions=legal_actions)


def make_masked_episode(action, legal_actions):
    masks = mcx.ActionMasks(FINAL_VALUES, [[label in legal_actions for label in FINAL_VALUES]])
    return mcx.Episode([("end", action, FINAL_VALUES[action], 1.0)], action_masks=masks)


def learn_episodes(learner, episodes, policy, as_batch):
    for data in [mcx.Episodes(episodes)] if as_batch else episodes:
        learner(data, policy)


@for_each_form
@for_each_learner
def test_each_episode_bootstraps_from_its_own_legal_actions(learner, as_batch):
    rng = np.random.default_rng(0)
    labels = [*FINAL_VALUES, "unlearnt"]
    subsets = [rng.choice(labels, rng.integers(1, 4)).tolist() for _ in range(30)] + [None]
    episodes = [make_truncated_episode(index, subset) for index, subset in enumerate(subsets)]
    for episode in episodes[::2]:
        episode.steps.insert(0, ("start", "low", 0.0, 1.0))
    policy = make_policy()
    learn_episodes(learner, episodes, policy, as_batch)
    for index, subset in enumerate(subsets):
        values = [FINAL_VALUES[action] for action in subset or labels if action in FINAL_VALUES]
        assert policy.value(index, "low") == 1 + max(values, default=0)


@for_each_form
@for_each_learner
def test_a_missing_final_mask_is_the_only_mask_of_the_state(learner, as_batch):
    episodes = [make_masked_episode("middle", ["low", "middle"]), make_truncated_episode("start")]
    policy = make_policy()
    learner(episodes[0], policy)
    learn_episodes(learner, episodes[1:], policy, as_batch)
    assert policy.value("start", "low") == 3


@for_each_form
@for_each_learner
@pytest.mark.parametrize("second_action", ["low", "high"])
def test_a_missing_final_mask_is_rejected_if_the_masks_vary(learner, as_batch, second_action):
    visits = [
        make_masked_episode("low", ["low"]),
        make_masked_episode(second_action, ["low", "high"]),
    ]
    policy = mcx.Policy()
    with pytest.raises(ValueError, match=r"final state 'end' varies.*final_legal_actions"):
        learn_episodes(learner, [*visits, make_truncated_episode("start")], policy, as_batch)
    assert policy.visits("start", "low") == 0
    learn_episodes(learner, [*visits, make_truncated_episode("start", ["low"])], policy, as_batch)
    assert policy.value("start", "low") == -2


def test_a_call_that_raises_records_no_mask():
    learner, policy = mcx.MonteCarlo(), make_policy()
    invalid = make_masked_episode("low", ["low"])
    invalid.steps[0] = "end", "low", np.nan
    with pytest.raises(ValueError, match="reward"):
        learner(invalid, policy)
    learner(make_truncated_episode("start"), policy)
    assert policy.value("start", "low") == 11


@pytest.mark.parametrize("truncation", ["terminal", "skip"])
def test_other_truncation_modes_need_no_final_mask(truncation):
    episodes = [make_masked_episode(action, [action]) for action in FINAL_VALUES]
    episodes += [make_truncated_episode("start"), make_truncated_episode("start", ["high"])]
    policy = mcx.Policy()
    mcx.MonteCarlo(truncation=truncation)(mcx.Episodes(episodes), policy)
    assert policy.value("start", "low") == (truncation == "terminal")


def test_a_batch_keeps_the_final_legal_actions():
    first = mcx.Episodes([make_truncated_episode(0, ["low"]), make_truncated_episode(1, ["high"])])
    second = mcx.Episodes([make_truncated_episode(2)])
    assert second.final_legal_actions is None
    batch = pickle.loads(pickle.dumps(mcx.Episodes.concatenate([first, second])))[::-1]
    assert [episode.final_legal_actions for episode in batch] == [None, {"high"}, {"low"}]


@pytest.mark.parametrize("actions", [[], "low", 3, [["low"]]])
def test_invalid_final_legal_actions(actions):
    with pytest.raises((TypeError, ValueError), match=r"final_legal_actions must be.*got"):
        make_truncated_episode(0, actions)
    with pytest.raises((TypeError, ValueError), match="episode 1: final_legal_actions"):
        mcx.Episodes.from_arrays([0, 0], [0, 0], [0, 0], [1, 1], final_legal_actions=[[0], actions])


# An episode has one step, from state 0 or 1. Action 1 pays 10, and is legal only if the episode
# starts in state 1. Action 0 leads from state 0 to state 1, and pays 2 in state 1.
def reset_gate(rng, memory):
    memory[0] = rng.integers(2)
    return memory[0]


def step_gate(state, action, rng, memory):
    return 1, (10.0 if action else 2.0) * state, state == 1


def is_gate_legal(state, action, memory):
    return action <= memory[0]


class GateEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, final_mask=(1, 0)):
        self.final_mask = final_mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {"action_mask": [1, self.state]}

    def step(self, action):
        _, reward, terminated = step_gate(self.state, action, None, None)
        return 1, reward, terminated, not terminated, {"action_mask": self.final_mask}


@pytest.fixture(scope="module", params=["native", "stepped", "parallel"])
def gate_arguments(request):
    if request.param == "native":
        pytest.importorskip("numba")
        simulator = mcx.envs.Simulator(
            reset_gate,
            step_gate,
            states=2,
            actions=2,
            is_legal=is_gate_legal,
            memory=np.zeros(1, int),
        )
        return {"env": TimeLimit(simulator, 1), "seed": 0}
    if request.param == "parallel":
        pytest.importorskip("joblib")
    return {"env": GateEnv(), "seed": 0, "n_jobs": 1 if request.param == "parallel" else None}


@for_each_learner
@pytest.mark.parametrize("options", [{"epsilon": 0.5}, {"behaviour": mcx.Uniform()}, {}], ids=str)
def test_training_bootstraps_from_the_final_mask(gate_arguments, learner, options):
    policy = mcx.Policy.from_table([1], [0, 1], [[2, 10]])
    mcx.train(learner=learner, policy=policy, episodes=300, **gate_arguments, **options)
    assert policy.value(0, 0) == pytest.approx(2)
    assert policy.value(1, 1) == pytest.approx(10)


def test_play_records_the_final_mask(gate_arguments):
    episodes = mcx.play(strategy=mcx.Uniform(), episodes=100, **gate_arguments)
    expected = [None if terminated else {0} for terminated in episodes.terminated]
    assert episodes.final_legal_actions.tolist() == expected


def test_an_empty_mask_after_the_last_step_is_not_an_error():
    episodes = mcx.play(GateEnv(final_mask=(0, 0)), mcx.Uniform(), episodes=20, seed=0)
    assert episodes.final_legal_actions is None
    assert not episodes.terminated.all()
