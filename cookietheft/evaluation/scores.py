"""One method's held-out scores, as arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cookietheft.targets import BINARY_TARGET, BinaryTarget, MulticlassTarget, Target
from cookietheft.weights import compute_person_weights


@dataclass(frozen=True)
class Scores:
    """One method's scores under one split."""

    rows: np.ndarray
    """The row indices in the corpus table, of shape (transcripts,)."""
    labels: np.ndarray
    """The labels, of shape (transcripts,). For a binary target, True means a case."""
    score: np.ndarray
    """The scores, of shape (repeats, transcripts), or (repeats, transcripts, classes) for a multiclass target."""
    margin: np.ndarray
    """The scores of different folds' models on a common scale, by which the ROC curve ranks transcripts."""
    predicted: np.ndarray
    target: Target = BINARY_TARGET
    person_ids: np.ndarray | None = None
    """Each transcript's participant, or None if each transcript is from a different one."""

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, target: Target = BINARY_TARGET, table: pd.DataFrame | None = None) -> Self:
        """Return the scores of one split, from a `frame` in the format of `CVResult.scores` and the corpus `table`."""
        frame = frame.sort_values(["repeat", "row"])
        repeat_count = frame["repeat"].nunique()
        by_repeat = {name: frame[name].to_numpy().reshape(repeat_count, -1) for name in frame}
        labels = by_repeat["label"][0]
        return cls(
            rows=by_repeat["row"][0],
            labels=labels == 1 if isinstance(target, BinaryTarget) else labels,
            score=target.from_columns("score", by_repeat),
            margin=target.from_columns("margin", by_repeat),
            predicted=by_repeat["predicted"],
            target=target,
            person_ids=None if table is None else table["group"].to_numpy()[by_repeat["row"][0]],
        )

    @property
    def unit_weights(self) -> np.ndarray:
        """The weights of the point estimate, of shape (1, transcripts). Each participant has a total weight of 1."""
        return compute_person_weights(np.arange(len(self.rows)) if self.person_ids is None else self.person_ids)[None]

    def select_rows(self, rows: np.ndarray) -> Scores:
        """Return the scores of the given `rows` of the corpus table."""
        is_selected = np.isin(self.rows, rows)
        score, margin, predicted = (values[:, is_selected] for values in (self.score, self.margin, self.predicted))
        person_ids = None if self.person_ids is None else self.person_ids[is_selected]
        return Scores(
            self.rows[is_selected], self.labels[is_selected], score, margin, predicted, self.target, person_ids
        )

    def split_one_vs_rest(self) -> dict[str, Scores]:
        """Return binary one-vs-rest scores by class name, or `{"": self}` unless the target is multiclass."""
        if not isinstance(self.target, MulticlassTarget):
            return {"": self}
        return {
            name: replace(
                self,
                labels=self.labels == k,
                score=self.score[..., k],
                margin=self.margin[..., k],
                predicted=self.predicted == k,
                target=BINARY_TARGET,
            )
            for k, name in enumerate(self.target.names)
        }
