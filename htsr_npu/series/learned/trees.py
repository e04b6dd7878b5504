"""Boosted trees as plain arrays, so that a file of them holds numbers and nothing that runs."""

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from htsr_npu.series.series import Readings

DEPTH = 4
SPLITS, LEAVES = 2**DEPTH - 1, 2**DEPTH
LEARNING_RATE = 0.1


class Trees(BaseModel):
    """Complete binary trees of one depth, whose leaves add up to a score for each of `outputs` classes in turn.

    A tree's node `n` sends a row to node `2n + 1` if its feature is at most the threshold, and otherwise to `2n + 2`.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    inputs: int = Field(ge=1)
    outputs: int = Field(ge=1)
    features: list[int]
    thresholds: list[float]
    leaves: list[float]

    @model_validator(mode="after")
    def _is_whole(self) -> "Trees":
        count = len(self.leaves) // LEAVES
        sizes = (len(self.features), len(self.thresholds), len(self.leaves))
        if not count or count % self.outputs or sizes != (count * SPLITS, count * SPLITS, count * LEAVES):
            raise ValueError("the trees' arrays do not fit each other")
        if not 0 <= min(self.features) <= max(self.features) < self.inputs:
            raise ValueError("a tree asks for a feature that there is not")
        return self

    @classmethod
    def fit(cls, rows: Readings, classes: np.ndarray, weights: Readings, rounds: int, seed: int) -> "Trees":
        """Fit scikit-learn's gradient boosting to classes numbered from 0. Two classes get one score, its log-odds."""
        from sklearn.ensemble import GradientBoostingClassifier

        boosted = GradientBoostingClassifier(
            n_estimators=rounds,
            learning_rate=LEARNING_RATE,
            max_depth=DEPTH,
            min_samples_leaf=min(10, max(1, len(rows) // 20)),
            max_features=0.2,
            init="zero",
            random_state=seed,
        ).fit(rows, classes, weights)
        return cls.of(boosted)

    @classmethod
    def of(cls, boosted: Any) -> "Trees":
        """The trees of a fitted `GradientBoostingClassifier` that starts from zero."""
        features, thresholds, leaves = [], [], []
        for tree in (each.tree_ for each in boosted.estimators_.ravel()):
            nodes = np.array([0])
            for _ in range(DEPTH):
                # A leaf above the last level is repeated below itself.
                is_leaf = tree.children_left[nodes] < 0
                features += np.where(is_leaf, 0, tree.feature[nodes]).tolist()
                thresholds += tree.threshold[nodes].tolist()
                children = [np.where(is_leaf, nodes, side[nodes]) for side in (tree.children_left, tree.children_right)]
                nodes = np.column_stack(children).ravel()
            leaves += (boosted.learning_rate * tree.value[nodes, 0, 0]).tolist()
        inputs, outputs = boosted.n_features_in_, boosted.estimators_.shape[1]
        return cls(inputs=inputs, outputs=outputs, features=features, thresholds=thresholds, leaves=leaves)

    def scores(self, rows: Readings) -> Readings:
        """Rows by outputs."""
        features, thresholds, leaves = self._arrays
        trees, which = np.arange(len(leaves)), np.arange(len(rows))[:, None]
        # The thresholds were found between numbers of this precision.
        rows, nodes = rows.astype(np.float32), np.zeros((len(rows), len(trees)), dtype=int)
        for _ in range(DEPTH):
            nodes = 2 * nodes + 1 + (rows[which, features[trees, nodes]] > thresholds[trees, nodes])
        return leaves[trees, nodes - SPLITS].reshape(len(rows), -1, self.outputs).sum(axis=1)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, Readings, Readings]:
        features, thresholds = (np.reshape(each, (-1, SPLITS)) for each in (self.features, self.thresholds))
        return features, thresholds, np.reshape(self.leaves, (-1, LEAVES))
