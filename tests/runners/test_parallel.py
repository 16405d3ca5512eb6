import glob
import os
import random
import threading
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import suppress
from functools import partial
from itertools import product, repeat

import gymnasium
import numpy as np
import pytest

import mcx

joblib = pytest.importorskip("joblib")


def make_walk_class(on_reset=lambda: None):
    """A random walk with no table. The class is local, so that workers are sent it by value."""

    class Walk(gymnasium.Env):
        observation_space = gymnasium.spaces.Discrete(5)
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            on_reset()
            self.position = 2
            return self.position, {}

        def step(self, action):
            self.position += 1 if self.np_random.random() < (0.3, 0.7)[action] else -1
            return self.position, float(self.position == 4), self.position in (0, 4), False, {}

    return Walk


def summarize_run(run):
    return run.policy.values(range(16), range(2)).tolist(), run.history.tolist(), run.steps


CALLS = {
    "train": lambda env, **options: summarize_run(mcx.train(env, episodes=70, **options)),
    "play": lambda env, **options: list(mcx.play(env, mcx.Uniform(), episodes=30, **options)),
    "evaluate": lambda env, **options: mcx.evaluate(
        env, mcx.Uniform(), episodes=300, gamma=0.9, **options
    ),
    "evaluate_many": lambda env, **options: dict(
        mcx.evaluate_many(env, {"a": mcx.Uniform(), "b": mcx.Uniform([1])}, episodes=60, **options)
    ),
    "learning_curves": lambda env, **options: mcx.learning_curves(
        env, mcx.MonteCarlo(), lambda run: run.steps, at=[5, 20], runs=4, **options
    ).tolist(),
    "train_many": lambda env, **options: {
        name: [summarize_run(run) for run in runs]
        for name, runs in mcx.train_many(
            env, {"low": {"epsilon": 0.1}, "high": {"epsilon": 0.9}}, runs=2, episodes=20, **options
        ).items()
    },
}
ENVS = {"factory": make_walk_class(), "instance": make_walk_class()(), "id": "FrozenLake-v1"}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@each_call
@pytest.mark.parametrize("env", ENVS.values(), ids=ENVS)
def test_results_depend_on_the_seed_and_not_on_the_workers(call, env):
    one_worker = call(env, seed=0, n_jobs=1)
    assert call(env, seed=0, n_jobs=2) == one_worker != call(env, seed=1, n_jobs=1)


@each_call
def test_workers_that_are_threads_share_no_environment(call):
    with joblib.parallel_config("threading"):
        assert call(ENVS["instance"], seed=0, n_jobs=2) == call(ENVS["instance"], seed=0, n_jobs=1)


@pytest.mark.filterwarnings("ignore:.*latest versioned")
@pytest.mark.parametrize("env_id", ["Walk-v0", "Walk"])
def test_locally_registered_id_reaches_workers(env_id, caplog):
    left = mcx.Deterministic(lambda state: 0)
    gymnasium.register("Walk-v0", make_walk_class())
    try:
        one_worker, two_workers = (
            mcx.play(env_id, left, episodes=20, seed=0, n_jobs=n) for n in (1, 2)
        )
    finally:
        del gymnasium.registry["Walk-v0"]
    assert list(one_worker) == list(two_workers) and not caplog.records


def test_workers_play_independent_episodes_of_the_true_environment():
    right = mcx.Deterministic(lambda state: 1)
    estimate = mcx.evaluate(
        make_walk_class(), right, episodes=4000, seed=0, n_jobs=2, confidence=0.999
    )
    assert estimate.low < 0.7**2 / (0.7**2 + 0.3**2) < estimate.high  # the gambler's ruin
    run = mcx.train(make_walk_class(), episodes=1000, seed=0, n_jobs=2)
    assert (run.episodes, [run.policy.best_action(s) for s in (1, 2, 3)]) == (1000, [1, 1, 1])


class OneStep(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    payout = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.get_reward(), True, False, {}

    def get_reward(self):
        return self.payout


class Slotted:
    __slots__ = ("generator",)

    def __init__(self, generator):
        self.generator = generator


MODULE_GENERATOR = np.random.default_rng(0)


class UsesModuleGenerator(OneStep):
    def get_reward(self):
        return MODULE_GENERATOR.random()


class Drawing(OneStep):
    def __init__(self, create_holder, draw):
        self.holder, self.draw = create_holder(), draw

    def get_reward(self):
        return self.draw(self.holder)


def make_closure_env():
    draw = random.Random(0).random
    return partial(Drawing, tuple, lambda holder: draw())


def make_script_env():
    namespace = {"__name__": "__main__", "np": np, "OneStep": OneStep}
    exec(
        "rng = np.random.default_rng(0)\n"
        "class Script(OneStep):\n"
        "    payout = property(lambda self: self.draw())\n"
        "    draw = staticmethod(lambda: rng.random())",
        namespace,
    )
    return namespace["Script"]


class CreatesGeneratorLazily(OneStep):
    def reset(self, *, seed=None, options=None):
        vars(self).setdefault("generator", random.Random(0))
        return 0, {}

    def get_reward(self):
        return self.generator.random()


GENERATOR_ENVS = {
    "script global": make_script_env(),
    "closure": make_closure_env(),
    "slots": partial(Drawing, lambda: Slotted(random.Random(0)), lambda x: x.generator.random()),
    "frozendict": partial(
        Drawing, lambda: frozendict(a=[np.random.RandomState(0)]), lambda x: x["a"][0].random()
    ),
    "philox": partial(
        Drawing, lambda: np.random.Generator(np.random.Philox(0)), lambda x: x.random()
    ),
    "numpy global": partial(Drawing, tuple, lambda holder: np.random.random()),
    "seeded global": partial(Drawing, lambda: random.seed(0), lambda holder: random.random()),
    "space": partial(Drawing, partial(gymnasium.spaces.Box, 0, 1, ()), lambda box: box.sample()),
    "lazy": CreatesGeneratorLazily,
}


def play_rewards(env, episodes=60, **options):
    return mcx.play(env, mcx.Uniform(), episodes=episodes, seed=0, **options).rewards.tolist()


@pytest.mark.parametrize("as_instance", [False, True])
@pytest.mark.parametrize("create_env", GENERATOR_ENVS.values(), ids=GENERATOR_ENVS)
def test_workers_do_not_replay_a_generator(create_env, as_instance, caplog):
    env = gymnasium.Wrapper(create_env()) if as_instance else create_env
    rewards = play_rewards(env, n_jobs=2)
    assert len(set(rewards)) == 60 and rewards == play_rewards(env, n_jobs=1)
    assert not caplog.records


@pytest.mark.parametrize("name", sorted(GENERATOR_ENVS.keys() - {"lazy"}))
def test_runs_do_not_replay_a_generator(name, caplog):
    first_rewards = mcx.learning_curves(
        *(GENERATOR_ENVS[name], mcx.MonteCarlo(), lambda run: run.policy.value(0, 0)),
        at=[1],
        runs=5,
        n_jobs=2,
    )
    assert len(set(first_rewards.ravel())) == 5 and not caplog.records


@pytest.mark.parametrize("backend", ["sequential", "threading"])
@pytest.mark.parametrize("module", [random, np.random])
def test_global_generators_of_the_caller_are_not_reseeded(module, backend):
    module.seed(1)
    expected = module.random()
    module.seed(1)
    with joblib.parallel_config(backend):
        play_rewards(OneStep, n_jobs=2)
    assert module.random() == expected


def test_threads_do_not_replay_a_shared_generator():
    with joblib.parallel_config("threading"):
        assert len(set(play_rewards(UsesModuleGenerator, n_jobs=2))) == 60


class Curriculum(OneStep):
    def __init__(self):
        self.episode_count = 0

    def get_reward(self):
        self.episode_count += 1
        return float(self.episode_count > 40)


class Edited(OneStep, gymnasium.utils.EzPickle):
    def __init__(self):
        gymnasium.utils.EzPickle.__init__(self)


def make_edited_env():
    env = Edited()
    env.payout = 5.0
    return env


class DrawsLayoutOnce(OneStep):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        vars(self).setdefault("payout", self.np_random.random())
        return 0, {}


SERIAL_ENVS = {
    "shoe": lambda: gymnasium.Wrapper(mcx.envs.Blackjack(decks=6, count="deal")),
    "counter": lambda: Curriculum,
    "iterator": lambda: partial(Drawing, lambda: iter(range(1000)), next),
    "deck": lambda: Deck,
    "layout of the first reset": lambda: DrawsLayoutOnce,
    "edit": make_edited_env,
    "lock": lambda: Drawing(threading.Lock, lambda lock: 3.0),
}


@pytest.mark.parametrize("create_env", SERIAL_ENVS.values(), ids=SERIAL_ENVS)
def test_env_that_copies_would_change_is_sampled_serially(create_env, caplog):
    for name in ("play", "evaluate"):
        assert CALLS[name](create_env(), seed=0, n_jobs=1) == CALLS[name](create_env(), seed=0)
    assert "ignores n_jobs=1" in caplog.text


def test_factory_with_a_random_layout_is_called_for_one_layout():
    assert len(set(play_rewards(partial(Drawing, lambda: os.urandom(4), hash), n_jobs=1))) == 1


class CountsInItsClass(OneStep):
    episode_count = 0

    def get_reward(self):
        CountsInItsClass.episode_count += 1
        return 0


def test_a_counter_in_an_importable_class_is_found(caplog):
    play_rewards(CountsInItsClass, n_jobs=1)
    assert "env.episode_count" in caplog.text


def test_edits_of_an_importable_class_are_not_lost(monkeypatch, caplog):
    monkeypatch.setattr(OneStep, "payout", 5.0)
    runs = mcx.train_many(OneStep, {"only": {}}, runs=2, episodes=3, n_jobs=2)["only"]
    assert [run.policy.value(0, 0) for run in runs] == [5, 5]
    assert set(play_rewards(OneStep, n_jobs=2)) == {5} and "than the caller's" in caplog.text


def test_independent_episodes_declares_that_a_counter_is_harmless(caplog):
    assert not any(play_rewards(Curriculum(), n_jobs=1, independent_episodes=True))
    assert not caplog.records


@each_call
def test_every_runner_takes_independent_episodes(call, caplog):
    class Numbered(make_walk_class()):
        def __init__(self):
            self.serial_number = os.urandom(8)

    call(Numbered, seed=0, n_jobs=1, independent_episodes=True)
    assert not caplog.records
    call(Numbered, seed=0, n_jobs=1)
    assert "env.serial_number" in caplog.text and "independent_episodes=True" in caplog.text
    with pytest.raises(TypeError, match="independent_episodes must be True or False, not 'yes'"):
        call(Numbered, independent_episodes="yes")


class Deck(OneStep):
    """Deals the rewards 0 to 9 in order. A seed restarts the deck."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.index = -1
        return super().reset(seed=seed)

    def get_reward(self):
        self.index = (self.index + 1) % 10
        return self.index


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_the_shared_metadata_has_no_effect(n_jobs, monkeypatch):
    monkeypatch.setitem(gymnasium.Env.metadata, "independent_episodes", True)
    strategies = {"a": mcx.Uniform(), "b": mcx.Uniform()}
    result = mcx.evaluate_many(Deck(), strategies, episodes=1000, seed=0, n_jobs=n_jobs)
    assert (result["a"].value, result["b"].value) == pytest.approx((4.5, 4.5))


class HidesGenerator(OneStep):
    """Keeps its generator where pickling cannot find it, as a C extension does."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.draws = (rng.random() for rng in repeat(random.Random(seed)))
        return 0, {}

    def get_reward(self):
        return next(self.draws)


def test_independent_episodes_seeds_a_hidden_generator_through_reset(caplog):
    rewards = play_rewards(HidesGenerator, n_jobs=2, independent_episodes=True)
    assert len(set(rewards)) == 60 and not caplog.records
    assert rewards == play_rewards(HidesGenerator, n_jobs=1, independent_episodes=True)


class SpawnsGenerator(OneStep):
    def get_reward(self):
        return self.np_random.spawn(1)[0].random()


def test_workers_do_not_replay_spawned_generators(caplog):
    rewards = play_rewards(SpawnsGenerator, 400, n_jobs=2)
    assert len(set(rewards)) == 400 and rewards == play_rewards(SpawnsGenerator, 400, n_jobs=1)
    estimate = mcx.evaluate(SpawnsGenerator, mcx.Uniform(), episodes=3200, seed=0, n_jobs=2)
    assert estimate.value == pytest.approx(0.5, abs=4 / (12 * 3200) ** 0.5)
    assert not caplog.records


@pytest.mark.parametrize(
    ("statement", "expression"),
    [("lazy from generator_module import rng", "rng"), ("lazy import numpy", "numpy.random")],
)
def test_a_generator_behind_a_lazy_import_follows_the_seed(
    statement, expression, tmp_path, monkeypatch, caplog
):
    (tmp_path / "generator_module.py").write_text("import random\nrng = random.Random(0)")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "__main__", "OneStep": OneStep}
    exec(
        f"{statement}\nclass Script(OneStep):\n    get_reward = lambda self: {expression}.random()",
        namespace,
    )
    first, second = (play_rewards(namespace["Script"], n_jobs=2) for _ in range(2))
    assert len(set(first)) == 60 and first == second and not caplog.records


def test_a_generator_in_an_importable_module_is_sampled_serially(caplog):
    assert len(set(play_rewards(UsesModuleGenerator, n_jobs=2))) == 60
    first_rewards = mcx.learning_curves(
        *(UsesModuleGenerator, mcx.MonteCarlo(), lambda run: run.policy.value(0, 0)),
        at=[1],
        runs=5,
        n_jobs=2,
    )
    assert len(set(first_rewards.ravel())) == 5
    assert caplog.text.count("a random generator that its seed does not control") == 2


class UsesGlobalGenerators(OneStep):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, has_random_offset):
        self.offset = np.random.random() + random.random() if has_random_offset else 0

    def step(self, action):
        reward = self.offset + np.random.normal() + random.random()
        return 0, reward, np.random.random() < 0.5, False, {}


@pytest.fixture(params=[np.random.MT19937, np.random.PCG64])
def global_bit_generator(request):
    original = np.random.get_bit_generator()
    np.random.set_bit_generator(request.param())
    yield
    np.random.set_bit_generator(original)


@pytest.mark.usefixtures("global_bit_generator")
@pytest.mark.parametrize("n_jobs", [None, 1])
@pytest.mark.parametrize(
    "env",
    [UsesGlobalGenerators(False), partial(UsesGlobalGenerators, True)],
    ids=["steps", "constructor"],
)
@each_call
def test_global_generators_follow_the_seed_and_are_restored(call, env, n_jobs):
    def draw_around(seed, caller_seed):
        random.seed(caller_seed)
        np.random.seed(caller_seed)
        np.random.normal()  # leaves a second deviate in the state
        result = None if seed is None else call(env, seed=seed, n_jobs=n_jobs)
        return result, [random.random(), *np.random.normal(size=2)]

    result, draws = draw_around(0, caller_seed=1)
    assert draws == draw_around(None, caller_seed=1)[1]
    assert draw_around(0, caller_seed=2)[0] == result != draw_around(1, caller_seed=1)[0]


@each_call
def test_threads_cannot_share_the_global_generators(call, caplog):
    with joblib.parallel_config("threading"):
        first, second = (call(UsesGlobalGenerators(False), seed=0, n_jobs=2) for _ in range(2))
    assert first == second and "ignores n_jobs" in caplog.text


def test_each_run_on_a_worker_starts_with_a_new_environment(caplog):
    runs = mcx.train_many(
        Curriculum, {0: {}}, runs=3, learner=mcx.MonteCarlo(), episodes=50, n_jobs=1
    )
    assert [run.policy.value(0, 0) for run in runs[0]] == pytest.approx([0.2] * 3)
    assert not caplog.records


def test_global_generators_advance_without_a_seed():
    env = UsesGlobalGenerators(False)
    first, second = (mcx.evaluate(env, mcx.Uniform([0]), episodes=5).value for _ in range(2))
    assert first != second


@pytest.mark.parametrize("env", ["FrozenLake-v1", mcx.envs.Blackjack, mcx.envs.Blackjack(decks=1)])
def test_native_runs_do_not_seed_the_global_generators(env):
    draws = []
    random.seed(1)
    mcx.train(
        env, episodes=9, checkpoints=[9], seed=0, callback=lambda run: draws.append(random.random())
    )
    assert draws == [random.Random(1).random()]


class ReplacesGenerator(OneStep):
    def reset(self, *, seed=None, options=None):
        self.generator = np.random.default_rng(seed)
        return 0, {}

    def get_reward(self):
        return self.generator.random()


@pytest.mark.parametrize(
    "env",
    [
        gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Taxi-v4")),
        gymnasium.Wrapper(gymnasium.make("Blackjack-v1")),
        gymnasium.Wrapper(mcx.envs.Blackjack()),
        ReplacesGenerator,
        Drawing(lambda: {(k * 7 % 11, str(k)) for k in range(40)}, len),
    ],
    ids=["taxi", "blackjack", "mcx blackjack", "new generator", "set"],
)
def test_common_environments_run_on_workers(env, caplog):
    assert len(mcx.play(env, mcx.Uniform(), episodes=4, n_jobs=2)) == 4
    assert not caplog.records


def test_workers_can_write_to_a_large_array(caplog):
    def write(array):
        array[0] = 2.0
        return array[0]

    array = np.zeros(200_000)
    env = partial(Drawing, lambda: array, write)
    assert play_rewards(env, 8, n_jobs=2) == [2] * 8 and not caplog.records


def test_rounds_with_a_large_policy_do_not_depend_on_the_workers():
    def train(n_jobs):
        policy = mcx.Policy.from_table(range(5000), range(2), np.zeros((5000, 2)))
        options = {"episodes": 200, "seed": 0, "n_jobs": n_jobs}
        return summarize_run(mcx.train(make_walk_class(), mcx.MonteCarlo(), policy, **options))

    assert train(1) == train(2)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="joblib maps arrays only into /dev/shm")
def test_a_large_policy_is_not_copied_to_shared_memory():
    policy = mcx.Policy.from_table(range(70_000), range(2), np.zeros((70_000, 2)))
    pattern, files = f"/dev/shm/joblib_*_{os.getpid()}_*/*", []
    mcx.train(
        *(make_walk_class(), mcx.MonteCarlo(), policy),
        episodes=64,
        n_jobs=2,
        callback=lambda run: files.extend(glob.glob(pattern)),
    )
    assert not files


@pytest.mark.parametrize("n_jobs", [None, 1])
@each_call
def test_only_environments_that_mcx_creates_are_closed(call, n_jobs, tmp_path):
    class Tracked(make_walk_class()):
        def __init__(self):
            (tmp_path / str(id(self))).touch()

        def close(self):
            (tmp_path / str(id(self))).unlink(missing_ok=True)

    call(Tracked, seed=0, n_jobs=n_jobs)
    assert not list(tmp_path.iterdir())
    call(Tracked(), seed=0, n_jobs=n_jobs)
    assert list(tmp_path.iterdir())


def test_a_seed_sequence_does_not_replay_its_earlier_children():
    def measure(seed):
        runs = mcx.train_many(ReplacesGenerator, {0: {}}, runs=2, episodes=1, seed=seed)[0]
        return {run.policy.value(0, 0) for run in runs}

    seed = np.random.SeedSequence(0)
    first_rewards = measure(seed)
    assert measure(seed) == first_rewards
    seed.spawn(2)
    assert not measure(seed) & first_rewards


def test_learning_curves_calls_the_callback_and_refuses_episodes():
    measure = partial(
        mcx.learning_curves, OneStep, mcx.MonteCarlo(), lambda run: run.steps, at=[2, 5], runs=1
    )
    np.testing.assert_equal(measure(callback=lambda run: True), [[2, np.nan]])
    for name, value in [("episodes", 9), ("checkpoints", [9])]:
        with pytest.raises(TypeError, match=name):
            measure(**{name: value})


def test_train_many_refuses_a_seed_in_a_setting():
    with pytest.raises(TypeError, match=r"settings\['a'\] contains seed=3"):
        mcx.train_many(OneStep, {"a": {"seed": 3}}, episodes=2)


def make_pid_recording_class(directory):
    return make_walk_class(lambda: (directory / str(os.getpid())).touch())


def read_pids(directory):
    return {int(path.name) for path in directory.iterdir()}


@each_call
def test_the_work_is_done_in_other_processes(call, tmp_path):
    call(make_pid_recording_class(tmp_path), seed=0, n_jobs=2)
    assert read_pids(tmp_path) - {os.getpid()}


@pytest.mark.parametrize(
    ("name", "backend"), [*product(CALLS, ["threading"]), ("play", "loky"), ("train_many", "loky")]
)
@pytest.mark.parametrize("is_independent", [False, True])
def test_an_error_in_a_worker_reaches_the_caller(name, backend, is_independent):
    env = make_walk_class(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError), joblib.parallel_config(backend):
        CALLS[name](env, seed=0, n_jobs=2, independent_episodes=is_independent)


def make_exiting_class(directory):
    parent = os.getpid()

    def exit_once():
        if os.getpid() != parent and not (directory / "exited").exists():
            (directory / "exited").touch()
            os._exit(1)

    return make_walk_class(exit_once)


@pytest.mark.parametrize("name", ["train", "learning_curves"])
def test_a_worker_that_dies_is_an_error(name, tmp_path):
    with pytest.raises(BrokenExecutor):
        CALLS[name](make_exiting_class(tmp_path), seed=0, n_jobs=2)


@each_call
def test_a_bad_number_of_workers_is_refused(call):
    for env, n_jobs in product(ENVS.values(), [0, 1.5, "2", True]):
        with pytest.raises((TypeError, ValueError), match="n_jobs"):
            call(env, seed=0, n_jobs=n_jobs)


def test_runs_do_not_modify_the_initial_policy():
    start = mcx.Policy.from_table([2], range(2), np.ones((1, 2)))
    runs = mcx.train_many(
        make_walk_class()(), {"only": {}}, runs=2, policy=start, episodes=9, seed=0, n_jobs=1
    )
    assert len(start) == 2 < min(len(run.policy) for run in runs["only"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    loopback = "127.0.0.1"
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host=loopback,
            dashboard_address=None,
            # Even with no dashboard the scheduler serves HTTP, by default on a fixed port.
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{loopback}:0"},
            worker_dashboard_address=None,
            local_directory=tmp_path_factory.mktemp("dask"),
            memory_limit=None,
        ) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


@each_call
def test_a_dask_cluster_gives_the_same_results(call, cluster, tmp_path):
    with joblib.parallel_config("dask"):
        remote = call(make_pid_recording_class(tmp_path), seed=0, n_jobs=-1)
    assert set() < read_pids(tmp_path) - {os.getpid()} <= set(cluster.run(os.getpid).values())
    assert remote == call(make_walk_class(), seed=0, n_jobs=1)


@pytest.mark.parametrize("name", ["script global", "closure", "numpy global"])
def test_dask_workers_do_not_replay_a_generator(name, cluster, caplog):
    with joblib.parallel_config("dask"):
        rewards = play_rewards(GENERATOR_ENVS[name], n_jobs=-1)
    assert len(set(rewards)) == 60 and rewards == play_rewards(GENERATOR_ENVS[name], n_jobs=1)
    assert "ignores n_jobs" not in caplog.text


def test_dask_workers_do_not_replay_the_generator_of_a_module(cluster):
    with joblib.parallel_config("dask"):
        assert len(set(play_rewards(UsesModuleGenerator, n_jobs=-1))) == 60


@pytest.mark.parametrize("name", ["shoe", "edit"])
def test_dask_falls_back_to_serial_sampling(name, cluster):
    with joblib.parallel_config("dask"):
        assert play_rewards(SERIAL_ENVS[name](), n_jobs=-1) == play_rewards(SERIAL_ENVS[name]())


def test_the_work_of_a_dead_dask_worker_is_done_again_or_is_an_error(cluster, tmp_path):
    expected = CALLS["play"](make_walk_class(), seed=0, n_jobs=1)
    # Dask cancels a task whose arguments were held by the dead worker one_worker.
    with joblib.parallel_config("dask"), suppress(CancelledError):
        assert CALLS["play"](make_exiting_class(tmp_path), seed=0, n_jobs=-1) == expected
    assert (tmp_path / "exited").exists()
