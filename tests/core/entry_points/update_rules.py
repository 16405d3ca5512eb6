from contextlib import suppress

import mcx
from entry_points import COEFFICIENTS, STEPS, exercise, make_env, make_halves, make_policy
from mcx._core import learning
from mcx._core.planning import Explorer
from mcx._core.training import AgentRunner
from mcx.envs.adapter import resolve_env


def bind_rule(rule_type, **keywords):
    """Make the keyword arguments positional, so that each is mutated too."""

    def create_rule(gamma, truncation, *values):
        return rule_type(gamma, truncation, **dict(zip(keywords, values, strict=True)))

    return lambda: [create_rule, 0.9, "skip", *keywords.values()]


@exercise.register
def exercise_rule(rule: learning.UpdateRule):
    for learner in mcx.OffPolicyPrediction(0.9, mcx.Uniform(2)), mcx.Sarsa():
        learner._rule = rule
        with suppress(Exception):
            learner(STEPS, make_policy())
        with suppress(Exception):
            mcx.train(make_env(), learner, episodes=300)


@exercise.register
def exercise_agent(agent: learning.TemporalDifferenceAgent):
    exercise(AgentRunner(resolve_env(make_env()), 5, 0, agent))


ENTRY_POINTS = {
    "UpdateRule": bind_rule(learning.UpdateRule),
    "SampleAverageRule": bind_rule(learning.SampleAverageRule, first_visit=1, state_values=1),
    "StepSizeRule": bind_rule(learning.StepSizeRule, step_size_function=lambda n: 0.5),
    "ImportanceSamplingRule": bind_rule(
        learning.ImportanceSamplingRule, sampling=COEFFICIENTS, target_table=make_halves(2, 2)
    ),
    "OffPolicyControlRule": bind_rule(learning.OffPolicyControlRule, state_values=0),
    "RetraceRule": bind_rule(learning.RetraceRule, forgetting=8, trace=0.5),
    "CountingRule": bind_rule(learning.CountingRule, explorer=Explorer(make_policy(), 1, 1, 3)),
    "TemporalDifferenceRule": bind_rule(
        learning.TemporalDifferenceRule, step_size=0.1, maximizes=True
    ),
    "TemporalDifferenceAgent": lambda: [
        learning.TemporalDifferenceAgent,
        make_policy(),
        mcx.QLearning(),
    ],
}
