"""A strategy that acts on the fields of a state, by a tree or a regression."""

from collections.abc import Hashable
from typing import NamedTuple, final

import numpy as np
lazy from sklearn.tree import DecisionTreeRegressor

from mcx._core.episodes import PairVocabulary
from mcx.common.labels import normalize_label
from mcx.common.types import FloatArray, IndexArray, Labels
from mcx.estimation.learnt_strategy import LearntStrategy
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.estimation.regression import ActionValueModel
from mcx.policies.strategies import Mask

_MIN_LEAF_STEPS = 40
_MIN_LEAF_SHARE = 0.01


class ScoreTree(NamedTuple):
    """A regression tree of each action's score, of which only `depth` levels are used."""

    columns: IndexArray  # [node]
    thresholds: FloatArray  # [node]
    children: IndexArray  # [node, side]; -1 in a leaf
    scores: FloatArray  # [node, action]
    depth: int

    @classmethod
    def fit(cls, features: FloatArray, scores: FloatArray, depth: int, seed: int) -> ScoreTree:
        """Split the rows so that the differences between actions vary least within a leaf."""
        leaf_size = max(_MIN_LEAF_STEPS, int(_MIN_LEAF_SHARE * len(features)))
        regressor = DecisionTreeRegressor(
            max_depth=max(depth, 1), min_samples_leaf=leaf_size, random_state=seed
        )
        tree = regressor.fit(features, scores - scores.mean(axis=1, keepdims=True)).tree_
        children = np.column_stack([tree.children_left, tree.children_right])
        return cls(
            tree.feature.clip(0), tree.threshold.copy(), children, tree.value[..., 0].copy(), depth
        )

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the scores [row, action]."""
        nodes = np.zeros(len(features), np.intp)
        for _ in range(self.depth):
            values = features[np.arange(len(features)), self.columns[nodes]].astype(np.float32)
            children = self.children[nodes, 1 * (values > self.thresholds[nodes])]
            nodes = np.where(children < 0, nodes, children)
        return self.scores[nodes]


class ModelAverage(NamedTuple):
    """The mean of the action values of several models."""

    models: list[ActionValueModel]

    def predict(self, features: FloatArray) -> FloatArray:
        """Return the scores [row, action]."""
        return np.asarray(sum(model.predict(features) for model in self.models))


@final
class ScoringStrategy(LearntStrategy):
    """Takes the legal action with the best score for the fields of a state, logged or not."""

    def __init__(
        self, dataset: LoggedDataset, training: LoggedDataset, scorer: ScoreTree | ModelAverage
    ) -> None:
        super().__init__(dataset)
        self._encoder = training.encoder
        self._scorer = scorer
        is_logged = np.bincount(training.pair_actions, minlength=len(training.actions)) > 0
        self._columns = {
            action: column for column, action in enumerate(training.actions) if is_logged[column]
        }

    def action(self, state: Hashable) -> Hashable:
        """Return the action for `state`, when every action is legal."""
        row = self.compute_probabilities([normalize_label(state)], self._actions)
        return self._actions[int(row.argmax())]

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        """Return the probabilities [state, action]. See `Strategy.compute_probabilities`."""
        if not len(states):
            return np.zeros((0, len(actions)))
        scores = self._scorer.predict(self._encoder.encode_states(states))
        # An action that was never logged is taken only if no other is legal.
        scores = np.column_stack([scores, np.full(len(states), np.finfo(float).min)])
        scores = scores[:, [self._columns.get(action, -1) for action in actions]]
        best_columns = (scores if mask is None else np.where(mask, scores, -np.inf)).argmax(axis=1)
        return np.asarray(1.0 * (best_columns[:, None] == np.arange(len(actions))))

    def __repr__(self) -> str:
        if isinstance(self._scorer, ModelAverage):
            return f"the best action by a regression on {len(self._encoder.fields):,} fields"
        return "\n".join(self._list_rules(self._scorer, 0, self._scorer.depth))

    def _list_rules(self, tree: ScoreTree, node: int, depth: int) -> list[str]:
        """Return the lines of the subtree at `node`. A split that changes no action is omitted."""
        if depth == 0 or tree.children[node, 0] < 0:
            ranking = sorted(
                self._columns, key=lambda each: -tree.scores[node, self._columns[each]]
            )
            if self._legal is None:
                return [f"take {ranking[0]!r}"]
            return [f"take the first legal action of {ranking!r}"]
        low, high = (self._list_rules(tree, child, depth - 1) for child in tree.children[node])
        if low == high:
            return low
        conditions = self._encoder.describe_split(tree.columns[node], tree.thresholds[node])
        return [
            line
            for condition, rules in zip(conditions, (low, high), strict=True)
            for line in (f"if {condition}:", *(f"    {rule}" for rule in rules))
        ]

    def _gather_probabilities(self, pairs: PairVocabulary) -> FloatArray | None:
        actions = list(dict.fromkeys([*pairs.actions, *self._actions]))
        return self.compute_probabilities(pairs.states, actions)[
            pairs.pair_state, pairs.pair_action
        ]
