"""The reasons why an estimate from logs is not reliable."""

from collections.abc import Iterator

import numpy as np

from mcx.common.estimate import format_percentage
from mcx.estimation.logged_dataset import ROUNDING_TOLERANCE, LoggedDataset, Target
from mcx.estimation.support import find_unsupported_steps, has_partly_forced_context
from mcx.estimation.weight_diagnostics import MIN_EFFECTIVE_EPISODES, WeightDiagnostics

_MIN_EFFECTIVE_CLUSTERS = 30

MODEL_DOUBT = (
    "the model failed its test: the states appear not to be Markov, the target depends on more "
    "than the state, too many of its actions were never logged, or the solver did not converge. "
    "The interval does not depend on the model."
)
BARRED_DOUBT = (
    "the logged probabilities show that some actions were unavailable at some visits to a state. "
    "The interval allows for any outcome there. Log an action mask to remove this doubt; if every "
    "action was available, the probabilities are wrong."
)


def describe_support(
    dataset: LoggedDataset, target: Target, impossible: float, rare: float
) -> Iterator[str]:
    """Describe the shares of the target's episodes that take an unsupported action."""
    causes = (impossible, "could not take"), (rare, "took too rarely to appear")
    for part, (share, cause) in enumerate(causes):
        if share:
            by_step = find_unsupported_steps(dataset, target)[part]
            assert by_step is not None
            yield (
                f"in about {format_percentage(min(share, 1), 3)} of its episodes the target takes "
                f"an action that the logger {cause}. The outcome was never logged, so the interval "
                f"allows for any return. {_describe_logged_actions(dataset, int(by_step.argmax()))}"
            )
    if impossible and has_partly_forced_context(dataset):
        if dataset.source.loggers is None:
            yield (
                "some states have steps with probability 1 and steps with less. If the log mixes "
                "several logging policies, name their column with read_episodes(logger=...)."
            )
        else:
            yield "no logger that supports the target was assigned independently of the state."


def _describe_logged_actions(dataset: LoggedDataset, step: int) -> str:
    """Name the state of `step` and its logged actions, which reveal a misspelt label."""
    pair, labels = dataset.pairs[step], dataset.labels
    context = dataset.pair_contexts[pair]
    is_forced = dataset.probabilities[step] == 1
    pairs = [pair] if is_forced else np.flatnonzero(dataset.pair_contexts == context).tolist()
    state = dataset.source.vocabulary.states[labels.context_states[context]]
    actions = [labels.actions[index] for index in labels.pair_actions[pairs]]
    scope = "at a step in state" if is_forced else "in state"
    return f"For example, {scope} {state!r:.80} the logger took only {actions!r:.200}."


def describe_sample_size(weights: WeightDiagnostics, effective_clusters: float) -> Iterator[str]:
    """Describe an effective sample size that is too small."""
    required = f"{MIN_EFFECTIVE_EPISODES} effective episodes are required."
    if weights.effective_episodes == 0:
        yield "every logged episode has probability 0 under the target."
    elif len(weights.shares) < MIN_EFFECTIVE_EPISODES:
        yield f"there are too few episodes; {required}"
    elif weights.is_degenerate:
        yield (
            f"a few episodes carry most of the weight (one has {weights.shares.max():.0%}); "
            f"{required} Log more episodes, or use a logger closer to the target."
        )
    elif effective_clusters < _MIN_EFFECTIVE_CLUSTERS:
        yield (
            f"there are only {effective_clusters:.0f} effective clusters; "
            f"{_MIN_EFFECTIVE_CLUSTERS} are required."
        )


def describe_mean_weight(weights: WeightDiagnostics) -> Iterator[str]:
    """Describe a mean importance weight that differs significantly from 1."""
    if weights.mean_discrepancy > ROUNDING_TOLERANCE:
        yield (
            f"the mean importance weight is {weights.mean:.3g}, and should be near 1. Either the "
            "logged probabilities are wrong, or the logger does not support the target."
        )
