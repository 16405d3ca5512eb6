"""The phases of a run that improves a network by rollouts."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
lazy from scipy.special import stdtrit

from mcx._core.network import Network
from mcx.common.limits import MAX_ROLLOUT_MEMORY_BYTES
from mcx.common.validation import check_count
from mcx.envs.adapter import EnvAdapter
from mcx.learners.horizon_controller import HorizonController
from mcx.learners.rollout_policy_iteration import RolloutPolicyIteration
from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.mdp.objectives import AverageReward, Objective
from mcx.policies.network_policy import NetworkPolicy
from mcx.runners.backends.native import create_thread_pool
from mcx.runners.backends.network_start import NetworkStart
from mcx.runners.backends.rollouts import RolloutBackend
from mcx.runners.backends.streams import find_last_step, has_records
from mcx.runners.budget import Budget
from mcx.runners.measurement import Measurer
from mcx.runners.stages import StageBudget
from mcx.runners.training_driver import Phase, Phases

COMPARISON_DIVISORS = 16, 4, 1  # of the budget, at which a network meets its successor

# Noise may carry a network past its best, so a few earlier ones are measured beside the last.
SCREENING_DIVISOR = 40
SCREENING_CONFIDENCE = 0.9999  # one-sided, for each of many
SNAPSHOT_STRIDE = 2  # in epochs


def create_policy(simulator: CompiledSimulator, learner: RolloutPolicyIteration) -> NetworkPolicy:
    """Return a network for `simulator`, whose parameters are 0."""
    assert simulator.layout is not None
    sizes = len(simulator.layout.field_types), *learner.hidden_sizes, len(simulator.actions)
    return NetworkPolicy(Network(sizes), simulator.actions, False)


def resolve_network(
    policy: object,
    adapter: EnvAdapter,
    learner: RolloutPolicyIteration,
    table_options: Mapping[str, object],
) -> NetworkPolicy:
    """Validate the arguments of `train`, and return `policy` or a new network."""
    if adapter.simulator is None or not has_records(adapter):
        raise ValueError(
            "RolloutPolicyIteration copies states, so env must be an mcx.envs.Simulator with no "
            f"wrapper but TimeLimit, got {adapter.env}"
        )
    check_count("memory.nbytes", adapter.simulator.memory_bytes, 0, MAX_ROLLOUT_MEMORY_BYTES)
    if table_options:
        arguments = ", ".join(f"{name}={value!r:.80}" for name, value in table_options.items())
        raise ValueError(
            f"{arguments} applies to tables, but the learner is {learner!r}, which learns a network"
        )
    if policy is None:
        return create_policy(adapter.simulator, learner)
    if not isinstance(policy, NetworkPolicy):
        raise TypeError(
            f"policy must be an mcx.NetworkPolicy for {learner!r}, got {type(policy).__name__}; to "
            "start from another strategy, pass it as baseline="
        )
    if policy.hidden_sizes != learner.hidden_sizes:
        raise ValueError(f"policy has hidden_sizes={policy.hidden_sizes}, unlike {learner!r}")
    policy._check_simulator(adapter.simulator)
    return policy


class RolloutTraining:
    """Improves `policy` on the budget of a run. If its parameters are all 0, it is new."""

    def __init__(self, policy: NetworkPolicy, measurer: Measurer, objective: Objective) -> None:
        self.policy = policy
        self.measurer = measurer
        self.run = measurer.run
        self.config = measurer.config
        self.objective = objective
        self.rng = np.random.default_rng(measurer.seeds.spawn(1)[0])
        is_trained = measurer.baseline is not None or bool(policy._network.parameters.any())
        self.horizon = HorizonController(objective, is_trained)
        assert self.config.adapter.simulator is not None
        policy._adopt_masks(self.config.adapter.simulator)

    def iterate_phases(self, total: Budget) -> Phases:
        """Learn the policy, and evaluate it on the end of the budget."""
        budget = StageBudget(self.run, total, not isinstance(self.objective, AverageReward))
        if not self.policy._network.parameters.any():
            yield from self.start_network(total)
        if self.horizon.is_trained:
            yield from self._continue_network(budget)
        else:
            yield from self.improve_network(self.policy, budget.get_learning_end(False))
        self.run._estimator = yield from self.measurer.evaluate(self.objective, total)

    def start_network(self, size: Budget) -> Phases:
        """Give the policy its first parameters, with a small part of a run of `size`."""
        start = NetworkStart(
            self.policy._network,
            self.config,
            self.objective,
            size,
            self.rng,
            self.measurer.baseline,
        )
        yield Phase(start, Budget())

    def improve_network(self, policy: NetworkPolicy, end: Budget) -> Phases:
        """Improve `policy` in place, on a schedule that finishes at `end`."""
        if end.is_spent(self.run):
            return
        size = end.subtract(self.run)
        budget = size.subtract(Budget(*(count // SCREENING_DIVISOR for count in size)))
        key = int(self.rng.integers(2**63))
        with create_thread_pool(self.config.threads) as pool:
            backend = RolloutBackend(
                policy, self.config, self.objective, self.horizon, budget, key, pool
            )
            yield Phase(backend, budget.extend(self.run))
        yield from self._screen_networks(
            policy, backend.learner.epoch_starts[::SNAPSHOT_STRIDE], end
        )

    def _screen_networks(
        self, policy: NetworkPolicy, networks: list[Network], end: Budget
    ) -> Phases:
        """Go back to the best of the earlier `networks`, if it is clearly better than `policy`."""
        earlier = [NetworkPolicy(each, policy.actions, policy.needs_mask) for each in networks]
        # An early network may never end an episode, which must not use up the budget.
        share = (end.steps - self.run.steps) // (len(earlier) + 1)
        length = min(
            self.run.steps / max(self.run.episodes, 1),
            find_last_step(self.config, self.objective.gamma),
        )
        if share < (1 if isinstance(self.objective, AverageReward) else length):
            return
        config = replace(self.config, max_steps=min(self.config.max_steps, share))
        estimator = yield from replace(self.measurer, config=config).measure(
            [policy, *earlier], self.objective, end, is_rough=True
        )
        if estimator is None:
            return
        gains = {}
        for index, network in enumerate(networks, 1):
            gain = estimator.estimate_mean(index, 0).value
            error, degrees_of_freedom, _ = estimator.compute_standard_error(index, 0)
            if gain > stdtrit(degrees_of_freedom, SCREENING_CONFIDENCE) * error:
                gains[network] = gain
        policy._network = max(gains, key=gains.__getitem__, default=policy._network)

    def _continue_network(self, budget: StageBudget) -> Phases:
        """Improve a copy of the policy, which takes its place whenever it measures better."""
        successor = copy.copy(self.policy)
        learning_end = budget.get_learning_end(True)
        for divisor in COMPARISON_DIVISORS:
            yield from self.improve_network(successor, learning_end.divide(divisor))
            estimator = yield from self.measurer.measure(
                [successor, self.policy], self.objective, budget.get_measurement_end()
            )
            gain = estimator.estimate_mean(0, 1) if estimator else None
            # The early comparisons are small, and only serve a run that is cut off.
            if gain is not None and (gain.value if divisor == 1 else gain.low) > 0:
                self.policy._network = successor._network
