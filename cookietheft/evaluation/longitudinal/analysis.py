"""All analyses of change in one method's held-out scores."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.intervals import CROSS_VALIDATED_SPLITS
from cookietheft.evaluation.longitudinal.agreement import Agreement, estimate_agreement
from cookietheft.evaluation.longitudinal.conversion import Conversion, estimate_conversion
from cookietheft.evaluation.longitudinal.reliability import StableChange, estimate_retest_icc, estimate_stable_changes
from cookietheft.evaluation.longitudinal.trajectories import Trajectories, fit_trajectories
from cookietheft.evaluation.longitudinal.visits import NotEstimable, VisitScores, get_min_participants
from cookietheft.params import ReportSettings
from cookietheft.records import TimeScale
from cookietheft.runtime.headings import find_role
from cookietheft.targets import RegressionTarget


@dataclass(frozen=True)
class ChangeAnalysis:
    """The result of each analysis, or the reason that it has none."""

    scores: VisitScores
    time_scale: TimeScale
    trajectories: Trajectories | NotEstimable
    agreements: dict[str, Agreement | NotEstimable]
    """The agreement with the outcome and with the MMSE, by name, if they changed in any participant."""
    icc: Estimate | NotEstimable
    stable_changes: list[StableChange]
    conversion: Conversion | NotEstimable | None
    """None for a continuous outcome."""

    @classmethod
    def from_scores(
        cls, scores: VisitScores, split: str, time_scale: TimeScale, settings: ReportSettings
    ) -> Self | NotEstimable:
        """Return the analyses of `scores`, which were held out under `split`."""
        visits, target, cross_validated = scores.visits, scores.target, split in CROSS_VALIDATED_SPLITS
        if split == "transcript":
            return NotEstimable("folds were split by transcript, so different models scored a participant's visits")
        if visits.loc[visits["time"] > 0, "person"].nunique() < get_min_participants():
            return NotEstimable(f"fewer than {get_min_participants()} tested participants had repeat visits")
        is_regression = isinstance(target, RegressionTarget)
        outcome_name = target.name if isinstance(target, RegressionTarget) else "diagnosis"
        columns = {outcome_name: "label"} | ({} if find_role(outcome_name, ("mmse",)) else {"mmse": "mmse"})
        return cls(
            scores,
            time_scale,
            fit_trajectories(visits, scores.mean, time_scale.is_rounded),
            {
                name: estimate_agreement(visits, scores.mean, column, settings, cross_validated)
                for name, column in columns.items()
                if _has_changes(visits, column)
            },
            estimate_retest_icc(visits, scores.by_repeat, target),
            estimate_stable_changes(visits, scores.by_repeat, target),
            None if is_regression else estimate_conversion(scores, settings, cross_validated),
        )


def _has_changes(visits: pd.DataFrame, column: str) -> bool:
    return bool((visits.groupby("person")[column].nunique() > 1).any())
