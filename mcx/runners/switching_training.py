"""The phases of a run that begins with a table, and tries a network if the table is not enough.

The two race: the table learns from a quarter of the budget and the network from a sixteenth. The
better one gets the rest, but a leading network only an eighth if the table may yet catch up. A last
measurement decides which of them the run returns.
"""

from mcx.common.estimate import Estimate
from mcx.common.limits import MAX_ROLLOUT_MEMORY_BYTES
from mcx.envs.adapter import EnvAdapter
from mcx.learners.rollout_policy_iteration import RolloutPolicyIteration
from mcx.policies.network_policy import NetworkPolicy
from mcx.policies.policy import Policy
from mcx.runners.backends.streams import has_records
from mcx.runners.budget import Budget
from mcx.runners.planned_training import PlannedTraining
from mcx.runners.rollout_training import RolloutTraining, create_policy
from mcx.runners.training_driver import Phases

TABLE_DIVISOR = 4
TRIAL_DIVISOR = 16
SHARED_DIVISOR = 8
MIN_STEPS = 10**6  # of a run in which a trial can show anything

# The steps of the whole budget for each pair, from which a table is enough, or may yet catch up.
SUFFICIENT_VISITS = 1000
COMPETITIVE_VISITS = 400


def may_switch(adapter: EnvAdapter, budget: Budget) -> bool:
    """Return whether a run could need a network, and could use one."""
    simulator = adapter.simulator
    if (
        simulator is None
        or not has_records(adapter)
        or simulator.memory_bytes > MAX_ROLLOUT_MEMORY_BYTES
    ):
        return False
    pair_count = len(simulator.observations) * len(simulator.actions)
    is_small = adapter.is_markov and SUFFICIENT_VISITS * pair_count <= max(min(budget), MIN_STEPS)
    return budget.steps >= MIN_STEPS and not is_small


class SwitchingTraining:
    """Wraps `table`, which has not begun."""

    def __init__(self, table: PlannedTraining) -> None:
        self.table = table
        self.run = table.run
        self.total = table.budget.total

    def iterate_phases(self) -> Phases:
        """Learn the policy, and evaluate it on the end of the budget."""
        run, table, total = self.run, self.table, self.total
        yield from table.explore_until(total.divide(TABLE_DIVISOR))
        step_estimate = min(total.steps, total.episodes * run.steps // max(run.episodes, 1))
        visit_count = step_estimate / max(len(run.policy._export()[1]), 1)
        is_enough = visit_count >= SUFFICIENT_VISITS and not table.needs_fallback
        needs_network = step_estimate >= MIN_STEPS and not is_enough
        yield from self._race(visit_count) if needs_network else table.iterate_phases()

    def _race(self, visit_count: float) -> Phases:
        run, table, simulator = self.run, self.table, self.table.config.adapter.simulator
        assert simulator is not None
        yield from table.learn_until(self.total.divide(TABLE_DIVISOR))
        objective, learner = table.certificate.objective, RolloutPolicyIteration()
        network = create_policy(simulator, learner)
        rollouts = RolloutTraining(network, table.measurer, objective)
        table_result = run.policy, run.learner, run.gamma
        network_result = network, learner, objective.gamma
        pair = network, run.policy

        trial = self.total.divide(TRIAL_DIVISOR)
        yield from rollouts.start_network(trial)
        yield from rollouts.improve_network(network, trial.extend(run))
        gain = yield from self._measure_gain(pair)
        is_leading = gain is not None and gain.low > 0

        end = table.budget.get_learning_end(True)
        if is_leading and visit_count < COMPETITIVE_VISITS:
            run.policy, run.learner, run.gamma = network_result
            yield from rollouts.improve_network(network, end)
        else:
            if is_leading:
                yield from rollouts.improve_network(
                    network, self.total.divide(SHARED_DIVISOR).extend(run)
                )
            yield from table.learn_until(end)
            table_result = run.policy, run.learner, run.gamma
        gain = yield from self._measure_gain(pair)
        if gain is not None:
            is_leading = (gain.value if is_leading else gain.low) > 0

        run.policy, run.learner, run.gamma = network_result if is_leading else table_result
        if is_leading:
            run._estimator = yield from table.measurer.evaluate(objective, self.total)
        else:
            yield from table.evaluate_policy(self.total)

    def _measure_gain(self, pair: tuple[NetworkPolicy, Policy]) -> Phases[Estimate | None]:
        objective, end = self.table.certificate.objective, self.table.budget.get_measurement_end()
        estimator = yield from self.table.measurer.measure(pair, objective, end)
        return None if estimator is None else estimator.estimate_mean(0, 1)
