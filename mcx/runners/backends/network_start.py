"""The first network of a run: an imitation of a baseline, or the best of some random ones."""

from math import inf

import numpy as np

from mcx._core.network import (
    SAMPLE_COLUMNS,
    TILE_SIZE,
    Actor,
    Network,
    NetworkActor,
    RecordSimulator,
    StreamSampler,
)
from mcx.common.types import BoolArray, FloatArray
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

ACTIONS_COLUMN, ADVANTAGES_COLUMN, STATE_COLUMN = SAMPLE_COLUMNS
BRANCH_COUNT = ADVANTAGES_COLUMN - ACTIONS_COLUMN

PROBE_DIVISOR = 50  # of the budget
MAX_PROBE_STEPS = 2**17

SEARCH_DIVISOR = 50
FLAT_SEARCH_DIVISOR = 4  # while all networks score alike, which leaves rollouts no signal
CANDIDATE_COUNT = 48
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
        self.budget = budget
        self.rng = rng
        self.baseline = baseline
        self.totals = Totals()
        self.has_stopped = False

    def get_totals(self) -> Totals:
        return self.totals

    def advance(self, checkpoints: Checkpoints) -> None:
        if self.baseline is None:
            self._search_networks()
        else:
            self._imitate_baseline(self.baseline)
        self.has_stopped = True

    def _imitate_baseline(self, baseline: Strategy) -> None:
        """Fit the network to the actions that `baseline` takes."""
        states, actions, masks = self._probe(create_actor(baseline, self.config.adapter))
        randomise_parameters(self.network, self.rng)
        optimizer = NetworkOptimizer(self.network, None)
        batch_count = IMITATION_EPOCHS * len(states) // IMITATION_BATCH_SIZE + MIN_IMITATION_BATCHES
        samples = np.zeros((IMITATION_BATCH_SIZE, STATE_COLUMN + states.shape[1]))
        samples[:, [0, ADVANTAGES_COLUMN]] = 1  # the weight, and the advantage of its own action
        for batch in range(batch_count):
            rows = self.rng.integers(len(states), size=IMITATION_BATCH_SIZE)
            ranks = self.rng.random((len(rows), self.network.sizes[-1]))
            ranks[np.arange(len(rows)), actions[rows]] = -1
            if masks is not None:
                ranks[~masks[rows]] = inf
            compared = ranks.argsort(stable=True)[:, :BRANCH_COUNT]
            compared[np.take_along_axis(ranks, compared, axis=1) == inf] = -1
            samples[:, ACTIONS_COLUMN:ADVANTAGES_COLUMN] = -1
            samples[:, ACTIONS_COLUMN:][:, : compared.shape[1]] = compared
            samples[:, STATE_COLUMN:] = states[rows]
            gradient = optimizer.gradient.compute(
                samples, 1, IMITATION_TEMPERATURE, IMITATION_UNIFORM_SHARE
            )
            optimizer.ascend(gradient, IMITATION_LEARNING_RATE * (1 - batch / batch_count))

    def _search_networks(self) -> None:
        """Keep the best of some random networks, on common random numbers."""
        self._probe(Actor())
        key = self._draw_key()
        scores: list[float] = []
        best = self.network.parameters.copy()
        while True:
            randomise_parameters(self.network, self.rng)
            is_flat = len(set(scores)) == 1
            divisor = FLAT_SEARCH_DIVISOR if is_flat else SEARCH_DIVISOR
            end = Budget(*(2 * count // divisor for count in self.budget))
            if end.is_spent(self.totals) or (len(scores) >= CANDIDATE_COUNT and not is_flat):
                break
            scores.append(self._score_network(key))
            if scores[-1] >= max(scores):
                best = self.network.parameters.copy()
        if scores:
            self.network.parameters[:] = best

    def _probe(self, actor: Actor) -> tuple[FloatArray, np.ndarray, BoolArray | None]:
        """Standardise the inputs to the states that `actor` visits. Return its steps."""
        step_count = min(min(self.budget) // PROBE_DIVISOR + 1, MAX_PROBE_STEPS)
        sampler = self._create_sampler(actor, self.config.max_steps, None, self._draw_key(), True)
        sampler.sample(step_count)
        self._add_totals(sampler)
        (_, actions, _, _), states, masks = sampler.pop_trace()
        standardise_inputs(self.network, states)
        steps = actions >= 0
        return (
            states[steps],
            actions[steps].astype(np.intp),
            None if masks is None else masks[steps],
        )

    def _score_network(self, key: int) -> float:
        actor, max_steps = NetworkActor(self.network), self.config.max_steps
        share = self.budget.steps // (SEARCH_DIVISOR * TILE_SIZE) + 1
        if isinstance(self.objective, AverageReward):
            sampler = self._create_sampler(actor, max_steps, None, key)
            reward, duration = sampler.sample(TILE_SIZE * min(SEARCH_STREAM_STEPS, share)).sum(
                axis=1
            )
            score = reward / duration if duration else -inf
        else:
            max_steps = min(max_steps, MAX_SEARCH_EPISODE_STEPS, share)
            sampler = self._create_sampler(actor, max_steps, self.objective.gamma, key)
            score = sampler.sample(TILE_SIZE).sum()
        self._add_totals(sampler)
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

    def _add_totals(self, sampler: StreamSampler) -> None:
        self.totals = self.totals.add(Totals(**sampler.totals))
