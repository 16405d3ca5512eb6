import gymnasium as gym
import numpy as np
import pytest
from log_samples import list_episodes

import mcx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return pytest.importorskip("minari")


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1"])
def test_minari_dataset_matches_played_steps(minari, name):
    env, rng = gym.make(name, max_episode_steps=2), np.random.default_rng(0)
    buffers, expected = [], []
    for seed in range(10):
        states, steps, terminated, truncated = [env.reset(seed=seed)[0]], [], False, False
        while not (terminated or truncated):
            action = int(rng.integers(2))
            state, reward, terminated, truncated, _ = env.step(action)
            steps.append((states[-1], action, reward, rng.uniform(0.1, 1)))
            states.append(state)
        _, actions, rewards, probabilities = map(list, zip(*steps, strict=True))
        earlier_flags = [False] * (len(steps) - 1)
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                observations=tuple(map(list, np.array(states).T)) if "jack" in name else states,
                actions=actions,
                rewards=rewards,
                terminations=[*earlier_flags, terminated],
                truncations=[*earlier_flags, truncated],
                infos={"probability": [0.0, *probabilities]},
            )
        )
        expected.append((steps, terminated, None if terminated else state))
    dataset = minari.create_dataset_from_buffers(
        "test/log-v0", buffers, env=env, data_format="arrow"
    )
    assert list_episodes(mcx.read_episodes(dataset)) == expected
    with pytest.raises(ValueError, match="probability='propensity' is missing"):
        mcx.read_episodes(dataset, probability="propensity")
    with pytest.raises(ValueError, match="cluster='user' does not apply"):
        mcx.read_episodes(dataset, cluster="user")


def test_missing_final_observation_raises(minari):
    buffer = minari.data_collector.EpisodeBuffer(
        observations=[0, 1],
        actions=[2, 1],
        rewards=[0.0, 1.0],
        terminations=[False, True],
        truncations=[False, False],
    )
    dataset = minari.create_dataset_from_buffers(
        "test/log-v0", [buffer], env=gym.make("FrozenLake-v1"), data_format="arrow"
    )
    with pytest.raises(ValueError, match="episode 0 has 2 observations for 2 actions; expected 3"):
        mcx.read_episodes(dataset)


def test_action_masks_are_read_from_the_infos(minari):
    masks = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]], np.int8)
    buffer = minari.data_collector.EpisodeBuffer(
        observations=[0, 1, 2],
        actions=[0, 2],
        rewards=[0.0, 1.0],
        terminations=[False, False],
        truncations=[False, True],
        infos={"action_mask": list(masks)},
    )
    dataset = minari.create_dataset_from_buffers(
        "test/masks-v0", [buffer], env=gym.make("FrozenLake-v1"), data_format="arrow"
    )
    log = mcx.read_episodes(dataset)
    assert np.array_equal(log.action_masks.table[log.action_masks.indices], masks[:2])
    assert log.final_legal_actions.tolist() == [{3}]
    assert mcx.read_episodes(dataset, action_mask=False).action_masks is None
    with pytest.raises(ValueError, match="action_mask='legal' is missing"):
        mcx.read_episodes(dataset, action_mask="legal")
