"""The reasons why an estimate from logs is not reliable."""

from collections.abc import Iterator

import numpy as np

from mcx.common.estimate import format_percentage
from mcx.estimation.diagnostics import LogDiagnostics
from mcx.estimation.importance_weights import MIN_EFFECTIVE_EPISODES, WeightSummary
from mcx.estimation.logged_dataset import ROUNDING_TOLERANCE, LoggedDataset
from mcx.estimation.probability_checks import Contradiction
from mcx.estimation.support import Cause, find_unsupported_steps, has_partly_forced_context

_MIN_EFFECTIVE_CLUSTERS = 30
_MAX_MODEL_SCORE = 3  # standard errors of evidence against method="model"

_CAUSES: dict[Cause, str] = {"impossible": "could not take", "rare": "took too rarely to appear"}
_MODEL_DOUBT = (
    "the model failed its test: the states appear not to be Markov, the target depends on more "
    "than the state, too many of its actions were never logged, or the solver did not converge. "
    "The interval does not depend on the model."
)
_UNAVAILABLE_ACTIONS_DOUBT = (
    "the logged probabilities show that some actions were unavailable at some visits to a state. "
    "The interval allows for any outcome there. Log an action mask to remove this doubt; if every "
    "action was available, the probabilities are wrong."
)


def list_doubts(diagnostics: LogDiagnostics) -> list[str]:
    """Return the reasons why the estimate of a target is not reliable."""
    weights = diagnostics.weights
    doubts = list(_describe_support(diagnostics))
    if not doubts and diagnostics.checks.has_unavailable_actions:
        doubts.append(_UNAVAILABLE_ACTIONS_DOUBT)
    doubts += describe_sample_size(weights, diagnostics.intervals.effective_clusters)
    if not doubts and weights.mean_discrepancy > ROUNDING_TOLERANCE:
        doubts.append(
            f"the mean importance weight is {weights.mean:.3g}, and should be near 1. Either the "
            "logged probabilities are wrong, or the logger does not support the target."
        )
    if contradiction := diagnostics.checks.contradiction:
        doubts.append(_describe_contradiction(diagnostics.dataset, contradiction))
    if not doubts and diagnostics.imbalance:
        doubts.append(
            "the logger's probabilities do not match its actions across "
            f"{diagnostics.imbalance.name}. They are wrong there, or it barred an action."
        )
    if diagnostics.options.method == "model" and not diagnostics.model_score <= _MAX_MODEL_SCORE:
        doubts.append(_MODEL_DOUBT)
    return doubts


def _describe_contradiction(dataset: LoggedDataset, contradiction: Contradiction) -> str:
    action, context, ratio = contradiction
    label = dataset.actions[action]
    scope = "" if context is None else f" in state {dataset.get_state(context)!r:.80}"
    return (
        f"the logger's probabilities contradict the action counts: action {label!r:.80} was "
        f"taken{scope} {ratio:.3g} times as often as they imply."
    )


def _describe_support(diagnostics: LogDiagnostics) -> Iterator[str]:
    """Describe the shares of the target's episodes that take an unsupported action."""
    dataset = diagnostics.dataset
    for cause, description in _CAUSES.items():
        if share := diagnostics.get_unsupported_share(cause):
            step = find_unsupported_steps(dataset, diagnostics.target)[cause].argmax()
            yield (
                f"in about {format_percentage(min(share, 1), 3)} of its episodes the target takes "
                f"an action that the logger {description}. The outcome was never logged, so the "
                f"interval allows for any return. {_describe_logged_actions(dataset, int(step))}"
            )
    if share := diagnostics.get_unsupported_share("overlap"):
        step = find_unsupported_steps(dataset, diagnostics.target)["overlap"].argmax()
        state = dataset.get_state(dataset.pair_contexts[dataset.pairs[step]])
        yield (
            f"poor overlap: in about {format_percentage(min(share, 1), 3)} of its episodes the "
            "target takes an action that the logger never took in similar states, such as "
            f"{state!r:.80}. The interval allows for any return there."
        )
    if diagnostics.get_unsupported_share("impossible") and has_partly_forced_context(dataset):
        if dataset.episodes.loggers is None:
            yield (
                "some states have steps with probability 1 and steps with less. If the log mixes "
                "several logging policies, name their column with read_episodes(logger=...)."
            )
        else:
            yield (
                "no logger that supports the target can stand in for the others: they differ in "
                "their states, or in their rewards for the same actions."
            )


def _describe_logged_actions(dataset: LoggedDataset, step: int) -> str:
    """Name the state of `step` and its logged actions, which reveal a misspelt label."""
    pair = dataset.pairs[step]
    context = dataset.pair_contexts[pair]
    is_forced = dataset.probabilities[step] == 1
    pairs = [pair] if is_forced else np.flatnonzero(dataset.pair_contexts == context).tolist()
    state = dataset.get_state(context)
    actions = [dataset.actions[index] for index in dataset.pair_actions[pairs]]
    scope = "at a step in state" if is_forced else "in state"
    return f"For example, {scope} {state!r:.80} the logger took only {actions!r:.200}."


def describe_sample_size(weights: WeightSummary, effective_clusters: float) -> Iterator[str]:
    """Describe an effective sample size that is too small."""
    required = f"{MIN_EFFECTIVE_EPISODES} effective episodes are required."
    if weights.effective_episodes == 0:
        yield "every logged episode has probability 0 under the target."
    elif len(weights.shares) < MIN_EFFECTIVE_EPISODES:
        yield f"there are too few episodes; {required}"
    elif weights.is_degenerate:
        yield (
            f"a few episodes carry most of the weight (one has {weights.shares.max():.0%}); "
            f"{required} The overlap is poor: log more episodes, or use a logger closer to the "
            "target."
        )
    elif effective_clusters < _MIN_EFFECTIVE_CLUSTERS:
        yield (
            f"there are only {effective_clusters:.0f} effective clusters; "
            f"{_MIN_EFFECTIVE_CLUSTERS} are required."
        )
