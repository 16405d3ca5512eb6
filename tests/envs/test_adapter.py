"""The time limit of a Gymnasium environment, and whether its table may replace step()."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import blackjack, frozen_lake
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformReward
from scipy import stats

import mcx
from mcx.envs import FixedLength
from mcx.envs.adapter import resolve_env

TOY_TEXT_ENVS = [
    ("FrozenLake-v1", {}),
    ("FrozenLake8x8-v1", {"success_rate": 0.8, "reward_schedule": (5, -3, -1)}),
    ("CliffWalking-v1", {"max_episode_steps": 30}),
    ("CliffWalkingSlippery-v1", {"max_episode_steps": 100}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
    ("Blackjack-v1", {}),
    ("Blackjack-v1", {"sab": False}),
    ("Blackjack-v1", {"sab": False, "natural": True}),
]


def compute_optimal_value(env):
    return mcx.exact_value(env, mcx.solve(env, 0.99))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: gym.make_vec("FrozenLake-v1", 2), "vector"),
        ("FrozenPond-v1", "FrozenPond"),
        (42, "not int"),
        (lambda: None, "not NoneType"),
    ],
)
def test_invalid_env_is_refused(env, message):
    with pytest.raises((ValueError, TypeError), match=message):
        resolve_env(env)


def test_smallest_time_limit_applies():
    assert resolve_env(TimeLimit(gym.make("FrozenLake-v1"), 500)).max_steps == 100
    assert (
        resolve_env(TimeLimit(RecordEpisodeStatistics(gym.make("FrozenLake-v1")), 7)).max_steps == 7
    )
    assert resolve_env(gym.make("FrozenLake-v1").unwrapped).max_steps is None
    assert resolve_env(TimeLimit(FixedLength(), 5)).model is not None


def patch_method(env, name, get_layer=lambda env: env.unwrapped):
    setattr(get_layer(env), name, lambda *arguments: None)
    return env


class Lake(FrozenLakeEnv):
    pass


class Doubled(FixedLength):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


@pytest.mark.parametrize(
    "make",
    [
        Lake,
        Doubled,
        lambda: gym.make("Taxi-v4", fickle_passenger=True),
        lambda: gym.make("FrozenLake-v1", render_mode="human"),
        lambda: gym.make("FrozenLake-v1", render_mode="ansi_list"),
        lambda: TransformReward(gym.make("FrozenLake-v1"), abs),
        lambda: TimeLimit(gym.Wrapper(FixedLength()), 5),
        lambda: type("Lenient", (TimeLimit,), {})(FrozenLakeEnv(), 5),
        lambda: patch_method(gym.make("FrozenLake-v1"), "step"),
        lambda: patch_method(gym.make("FrozenLake-v1"), "reset", lambda env: env),
        lambda: patch_method(gym.make("Blackjack-v1"), "_get_obs"),
        lambda: patch_method(FixedLength(), "reset"),
    ],
)
def test_modified_env_falls_back_to_step(make):
    assert resolve_env(make).model is None
    with pytest.raises(ValueError, match="needs a table"):
        mcx.solve(make)


def test_subclass_with_only_constructor_keeps_table():
    class Short(FixedLength):
        def __init__(self):
            super().__init__(2)

    assert resolve_env(Short).model is not None


def test_annotated_subclass_keeps_table():
    # In a new process, because reading a class's annotations changes its __dict__.
    script = """
import mcx
from mcx.envs.adapter import resolve_env

class Annotated(mcx.envs.Blackjack):
    name: str = "annotated"

assert resolve_env(Annotated()).model is not None
assert resolve_env(Annotated(decks=1)).simulator is not None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_adapters_of_one_id_share_model_but_not_env():
    first, second = resolve_env("Taxi-v4"), resolve_env("Taxi-v4")
    assert first.model is second.model
    assert first.env is not second.env


def test_cache_is_invalidated_by_registry_and_maps(monkeypatch):
    assert resolve_env("FrozenLake-v1").max_steps == 100
    spec = gym.registry["FrozenLake-v1"]
    monkeypatch.setattr(spec, "max_episode_steps", 9)
    assert resolve_env("FrozenLake-v1").max_steps == 9
    monkeypatch.setitem(spec.kwargs, "is_slippery", False)
    assert compute_optimal_value("FrozenLake-v1") == 1
    monkeypatch.setitem(frozen_lake.MAPS, "4x4", ["SHG"])
    assert compute_optimal_value("FrozenLake-v1") == 0
    monkeypatch.setitem(spec.kwargs, "map_name", None)
    assert resolve_env("FrozenLake-v1").model is not resolve_env("FrozenLake-v1").model


@pytest.mark.parametrize(
    ("name", "owner", "attribute"),
    [("FrozenLake-v1", FrozenLakeEnv, "step"), ("Blackjack-v1", blackjack, "draw_card")],
)
def test_patched_code_disables_table(monkeypatch, name, owner, attribute):
    assert resolve_env(name).model is not None
    monkeypatch.setattr(owner, attribute, lambda *arguments: None)
    assert resolve_env(name).model is None


def test_table_is_read_from_instance():
    env = gym.make("FrozenLake-v1", map_name=None, is_slippery=False)
    model = resolve_env(env).model
    assert not model.exploring_start[env.unwrapped.desc.ravel() == b"H"].any()
    env.unwrapped.P[0][0] = [(1.0, 0, 7.0, True)]
    assert compute_optimal_value(env) == 7


def test_zero_and_negative_probabilities():
    assert resolve_env(gym.make("FrozenLake-v1", success_rate=1.0)).model.probability.min() == 1
    with pytest.raises(ValueError, match=r"state 0, action 0: -0\.25 is not a probability"):
        resolve_env(gym.make("FrozenLake-v1", success_rate=1.5))


def test_one_next_state_with_two_rewards():
    # Going up from the start slips into the cliff, or into the wall, and both come back.
    value = mcx.exact_value("CliffWalkingSlippery-v1", mcx.Deterministic(lambda _: 0), max_steps=1)
    assert value == pytest.approx(-102 / 3)


@pytest.mark.parametrize(
    ("name", "states", "observations", "explored"),
    [("CliffWalking-v1", 48, 48, 37), ("Taxi-v4", 500, 500, 400), ("Blackjack-v1", 290, 280, 290)],
)
def test_table_sizes(name, states, observations, explored):
    model = resolve_env(name).model
    assert (len(model.start), len(model.observations)) == (states, observations)
    assert np.count_nonzero(model.exploring_start) == explored
    assert model.start.sum() == pytest.approx(1, abs=1e-15)


def test_taxi_mask_is_honoured_but_not_enforced():
    adapter = resolve_env("Taxi-v4")
    state, info = adapter.env.reset(seed=0)
    assert set(mcx.solve("Taxi-v4").actions(state)) == set(np.flatnonzero(info["action_mask"]))
    assert mcx.exact_value("Taxi-v4", mcx.Deterministic(lambda _: 5)) == pytest.approx(-2000)


@pytest.mark.parametrize("sab", [False, True])
@pytest.mark.parametrize("natural", [False, True])
def test_natural_payout(sab, natural):
    # With only aces and tens, naturals are common enough to tell the rules apart.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blackjack, "deck", [1, 10, 10])
        env = blackjack.BlackjackEnv(sab=sab, natural=natural)
        exact = mcx.exact_value(env, mcx.Deterministic(lambda _: 0))
        env.reset(seed=0)
        rewards = [(env.reset(), env.step(0))[1][1] for _ in range(2000)]
    assert np.mean(rewards) == pytest.approx(exact, abs=4 * stats.sem(rewards))


@pytest.mark.parametrize(("name", "settings"), TOY_TEXT_ENVS)
def test_native_play_agrees_with_step(name, settings):
    env = gym.make(name, **settings)
    strategy = mcx.EpsilonGreedy(mcx.solve(env, 0.99), 0.2)
    native = mcx.play(env, strategy, episodes=20_000, seed=1)
    stepped = mcx.play(gym.Wrapper(env), strategy, episodes=1000, seed=2)
    exact = mcx.exact_value(env, strategy)
    for episodes in (native, stepped):
        returns = episodes.returns(1.0)
        assert returns.mean() == pytest.approx(exact, abs=4 * stats.sem(returns))
    assert stats.ks_2samp(native.lengths, stepped.lengths, method="asymp").pvalue > 1e-3
    assert stats.ks_2samp(native.returns(1.0), stepped.returns(1.0), method="asymp").pvalue > 1e-3


@pytest.mark.parametrize(
    ("method", "result"), [("step", (0, 1.0, True, {})), ("step", None), ("reset", 0)]
)
def test_malformed_result_error_names_the_method(method, result):
    env = mcx.envs.FixedLength(2)
    setattr(env, method, lambda *arguments, **keywords: result)
    with pytest.raises((TypeError, ValueError), match=rf"{method}\(\) must return \(observation"):
        mcx.train(env, episodes=5, seed=0)
