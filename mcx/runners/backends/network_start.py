"""The first network of a run: an imitation of a baseline, or the best of some random ones."""

import copy
from collections.abc import Iterator
from math import inf

import numpy as np

from mcx._core.network import (
    TILE_SIZE,
    Actor,
    Network,
    NetworkActor,
    RecordSimulator,
    StreamSampler,
    compute_policy_gradient,
)
from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.learners.network_learner import ACTIONS_COLUMN, ADVANTAGES_COLUMN, STATE_COLUMN
from mcx.learners.network_optimizer import (
    NetworkOptimizer,
    randomise_parameters,
    standardise_inputs,
)
from mcx.mdp.objectives import AverageReward, Objective
from mcx.policies.strategies import Strategy
from mcx.runners.backends.streams import create_actor
from mcx.runners.budget import Budget, Checkpoints, Totals
from mcx.runners.sampling_config import SamplingConfig

BRANCH_COUNT = ADVANTAGES_COLUMN - ACTIONS_COLUMN

PROBE_DIVISOR = 50  # of the budget
MAX_PROBE_STEPS = 2**17

SEARCH_DIVISOR = 25
FLAT_SEARCH_DIVISOR = 4  # while most networks tie for the lowest score, as with a sparse reward
CANDIDATE_COUNT = 48
MAX_FLAT_CANDIDATES = 500
MAX_SEARCH_EPISODE_STEPS = 1000
SEARCH_STREAM_STEPS = 200  # for the average reward

IMITATION_EPOCHS = 8
MIN_IMITATION_BATCHES = 300
IMITATION_BATCH_SIZE = 512
IMITATION_LEARNING_RATE = 0.02
IMITATION_TEMPERATURE = 0.1
IMITATION_UNIFORM_SHARE = 0.1


class NetworkStart:
    """The `Backend` that sets the parameters of `network`, with a small part of `budget`."""

    def __init__(
        self,
        network: Network,
        config: SamplingConfig,
        objective: Objective,
        budget: Budget,
        rng: np.random.Generator,
        baseline: Strategy | None,
    ) -> None:
        self.network = network
        self.config = config
        self.objective = objective
        self.step_budget = budget.estimate_steps()
        self.rng = rng
        self.work = self._imitate_baseline(baseline) if baseline else self._search_networks()
        self.steps = 0
        self.has_stopped = False

    def get_totals(self) -> Totals:
        return Totals(steps=self.steps)

    def advance(self, checkpoints: Checkpoints) -> None:
        self.has_stopped = not next(self.work, False)

    def _imitate_baseline(self, baseline: Strategy) -> Iterator[bool]:
        """Fit the network to the actions that `baseline` takes."""
        self._probe(Actor())  # for the scale of any field that the baseline keeps constant
        states, actions, masks = self._probe(create_actor(baseline, self.config.adapter, {}))
        randomise_parameters(self.network, self.rng)
        optimizer = NetworkOptimizer(self.network)
        batch_count = IMITATION_EPOCHS * len(states) // IMITATION_BATCH_SIZE + MIN_IMITATION_BATCHES
        samples = np.zeros((IMITATION_BATCH_SIZE, STATE_COLUMN + states.shape[1]))
        samples[:, [0, ADVANTAGES_COLUMN]] = 1  # the weight, and the advantage of its own action
        samples[:, ACTIONS_COLUMN:ADVANTAGES_COLUMN] = -1
        action_count = self.network.sizes[-1]
        other_count = min(action_count, BRANCH_COUNT) - 1
        weights = 1 / np.sqrt(np.bincount(actions)[actions])  # a rare action is often decisive
        size = batch_count, IMITATION_BATCH_SIZE
        for batch, rows in enumerate(self.rng.choice(len(states), size, p=weights / weights.sum())):
            shifts = 1 + self.rng.choice(action_count - 1, other_count, replace=False)
            others = (actions[rows, None] + shifts) % action_count
            if masks is not None:
                others = -np.sort(np.where(masks[rows[:, None], others], -others, 1))
            samples[:, ACTIONS_COLUMN] = actions[rows]
            samples[:, ACTIONS_COLUMN + 1 :][:, :other_count] = others
            samples[:, STATE_COLUMN:] = states[rows]
            gradient = compute_policy_gradient(
                self.network, samples, 1, IMITATION_TEMPERATURE, IMITATION_UNIFORM_SHARE
            )
            optimizer.ascend(gradient, IMITATION_LEARNING_RATE * (1 - batch / batch_count))
        yield False  # only now, so that no callback sees a partial fit

    def _search_networks(self) -> Iterator[bool]:
        """Keep the best of some random networks, on common random numbers. Yield after each."""
        self._probe(Actor())
        randomise_parameters(self.network, self.rng)
        candidate, key = copy.copy(self.network), self._draw_key()
        scores: list[float] = []
        while len(scores) < MAX_FLAT_CANDIDATES:
            is_flat = len(scores) > 1 and 2 * scores.count(min(scores)) > len(scores)
            divisor = FLAT_SEARCH_DIVISOR if is_flat else SEARCH_DIVISOR
            if self.steps >= self.step_budget // divisor:
                return
            if len(scores) >= CANDIDATE_COUNT and not is_flat:
                return
            scores.append(self._score_network(candidate, key))
            if scores[-1] == max(scores):
                self.network.parameters[:] = candidate.parameters
            randomise_parameters(candidate, self.rng)
            yield True

    def _probe(self, actor: Actor) -> tuple[FloatArray, IndexArray, BoolArray | None]:
        """Standardise the inputs to the states that `actor` visits. Return its steps."""
        sampler = self._create_sampler(actor, self.config.max_steps, None, self._draw_key(), True)
        sampler.sample(min(self.step_budget // PROBE_DIVISOR + 1, MAX_PROBE_STEPS))
        self.steps += sampler.unit_count
        (_, actions, _, _), states, masks = sampler.pop_trace()
        standardise_inputs(self.network, states)
        steps = actions >= 0
        return (
            states[steps],
            actions[steps].astype(np.intp),
            None if masks is None else masks[steps],
        )

    def _score_network(self, network: Network, key: int) -> float:
        actor, max_steps = NetworkActor(network), self.config.max_steps
        share = self.step_budget // (SEARCH_DIVISOR * TILE_SIZE) + 1
        if isinstance(self.objective, AverageReward):
            sampler = self._create_sampler(actor, max_steps, None, key)
            step_count = TILE_SIZE * min(SEARCH_STREAM_STEPS, share)
            reward, duration = sampler.sample(step_count).sum(axis=1)
            score = reward / duration if duration else -inf
        else:
            max_steps = min(max_steps, MAX_SEARCH_EPISODE_STEPS, share)
            sampler = self._create_sampler(actor, max_steps, self.objective.gamma, key)
            score = sampler.sample(TILE_SIZE).sum()
        self.steps += sampler.totals["steps"]
        return float(score)

    def _create_sampler(
        self,
        actor: Actor,
        max_steps: int,
        gamma: float | None,
        key: int,
        records_trace: bool = False,
    ) -> StreamSampler:
        assert self.config.adapter.simulator is not None
        simulator = RecordSimulator(self.config.adapter.simulator)
        return StreamSampler(
            simulator, actor, TILE_SIZE, max_steps, gamma, key, None, records_trace
        )

    def _draw_key(self) -> int:
        return int(self.rng.integers(2**63))
