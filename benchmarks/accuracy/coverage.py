"""The coverage of the confidence intervals, and the verdicts of the adjusted AUC, in simulated cross-validations.

Features are normal, and each fold's model is the difference of its class means, so its true metrics are known exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from benchmarks.common.sizes import select_size
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.results import Evaluation, rank_pair
from cookietheft.methods.splitting import assign_stratified_group_folds
from cookietheft.params import ReportSettings
from cookietheft.records import CorpusRecord, RunRecord

_FEATURE_COUNT, _FOLD_COUNT, _WITHIN_PERSON_CORRELATION = 20, 10, 0.7
_STUDY_COUNT = select_size(300, 2)
_SETTINGS = ReportSettings(draws=400)
_METRICS = ("recall", "specificity", "balanced_accuracy", "auc")


class Design(NamedTuple):
    """The numbers of participants who are always cases, who are always controls, and who convert."""

    cases: int
    controls: int
    converters: int = 0
    visits: int = 1


DESIGNS = {
    "20 + 20": Design(20, 20),
    "12 + 82": Design(12, 82),
    "200 + 200": Design(200, 200),
    "3 visits": Design(25, 25, visits=3),
    "converters": Design(10, 25, 25, visits=2),
}
BEST_AUCS = (0.5, 0.8, 0.95, 0.995)
"""The AUC of the optimal model."""


def build_cohort(design: Design) -> pd.DataFrame:
    """Return a row for each visit. A converter is a case only at their last visit."""
    sequences = np.zeros((design.cases + design.controls + design.converters, design.visits), int)
    sequences[: design.cases] = sequences[design.cases : design.cases + design.converters, -1] = 1
    person_ids = np.arange(len(sequences)).repeat(design.visits)
    return pd.DataFrame({"label": sequences.ravel(), "group": person_ids, "speaker": person_ids})


def cross_validate_features(
    table: pd.DataFrame, features: np.ndarray, shift: np.ndarray, seed: int
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return the held-out scores, and the mean true metrics of the folds' models if the classes differ by `shift`."""
    labels = table["label"].to_numpy()
    fold_indices = assign_stratified_group_folds(table["group"].to_numpy(), labels, _FOLD_COUNT, [seed])
    margin, truths = np.empty(len(labels)), []
    for fold in np.unique(fold_indices):
        controls, cases = (features[(fold_indices != fold) & (labels == label)].mean(0) for label in (0, 1))
        direction = (cases - controls) / np.linalg.norm(cases - controls)
        threshold, distance = direction @ (cases + controls) / 2, direction @ shift
        margin[fold_indices == fold] = features[fold_indices == fold] @ direction - threshold
        recall, specificity = ndtr(distance - threshold), ndtr(threshold)
        truths.append((recall, specificity, (recall + specificity) / 2, ndtr(distance / np.sqrt(2))))
    columns = {"split": "speaker", "repeat": 0, "row": np.arange(len(labels)), "label": labels, "margin": margin}
    frame = pd.DataFrame(columns | {"score": ndtr(margin), "predicted": margin > 0})
    return frame, dict(zip(_METRICS, np.mean(truths, 0)))


def simulate_coverage(design: Design, best_auc: float, seed: int) -> dict[str, float]:
    """Return whether each interval contains the truth, and whether each verdict is given.

    The second method has three quarters of the first one's features, and the third has other features with no signal.
    """
    rng, table = np.random.default_rng([seed, *design]), build_cohort(design)
    person_noise, visit_noise = rng.standard_normal((2, len(table), 2 * _FEATURE_COUNT))
    shift = np.repeat([ndtri(best_auc) * np.sqrt(2 / _FEATURE_COUNT), 0], _FEATURE_COUNT)
    features = np.sqrt(_WITHIN_PERSON_CORRELATION) * person_noise[table["group"]]
    features += np.sqrt(1 - _WITHIN_PERSON_CORRELATION) * visit_noise + np.outer(table["label"], shift)
    evaluation, truths = Evaluation("", table, CorpusRecord(), _SETTINGS), []
    for columns in (slice(_FEATURE_COUNT), slice(_FEATURE_COUNT * 3 // 4), slice(_FEATURE_COUNT, None)):
        frame, truth = cross_validate_features(table, features[:, columns], shift[columns], seed)
        evaluation.add_run(str(columns), frame, RunRecord(), "speaker")
        truths.append(truth)
    (first, second, noise), row = evaluation.results, {}
    for metric in _METRICS:
        _, low, high = first.estimate_metric(metric)
        row[metric] = low <= truths[0][metric] <= high
    for metric in evaluation.target.primary_metrics:
        _, low, high = first.compute_paired_difference(second, metric)
        row[f"paired {metric}"] = low <= truths[0][metric] - truths[1][metric] <= high
    verdicts = {"beats chance": first.is_better_than_chance("auc"), "ranked": rank_pair(first, noise, "auc") != 0}
    return row | verdicts | {"paired auc width": high - low}


def simulate_adjusted_auc(
    person_count: int, best_auc: float, missing_rate: float, seed: int, site_rates: Sequence[float] = ()
) -> Estimate:
    """Return the adjusted AUC of a study in which speech reflects age or the site, and an added signal of `best_auc`.

    Cases are one SD older than controls. With `site_rates`, the proportions of cases, there are sites and no ages.
    """
    rng, table = np.random.default_rng(seed), build_cohort(Design(person_count // 2, person_count // 2))
    confounder = rng.standard_normal(person_count) + table["label"].to_numpy()
    record = CorpusRecord(covariates={} if site_rates else {"age": "age"})
    if site_rates:
        table["site"] = np.arange(person_count) % len(site_rates)
        table["label"] = (rng.random(person_count) < (rates := np.take(site_rates, table["site"]))).astype(int)
        confounder = 3 * rates
    table["age"] = np.where(rng.random(person_count) < missing_rate, np.nan, confounder)
    features = rng.standard_normal((person_count, _FEATURE_COUNT))
    features[:, 0] += 1.5 * confounder
    features[:, 1] += ndtri(best_auc) * np.sqrt(2) * table["label"]
    evaluation = Evaluation("", table, record, _SETTINGS)
    frame, _ = cross_validate_features(table, features, np.zeros(_FEATURE_COUNT), seed)
    evaluation.add_run("", frame, RunRecord(), "speaker")
    adjusted = evaluation.compute_adjusted_auc(evaluation.main_result)
    assert adjusted
    return adjusted.estimate


def main() -> None:
    """Print the coverage and the proportion of verdicts in each cell of the grid, then those of the adjusted AUC."""
    cells = {
        (name, auc): pd.DataFrame(simulate_coverage(design, auc, seed) for seed in range(_STUDY_COUNT)).mean()
        for name, design in DESIGNS.items()
        for auc in BEST_AUCS
    }
    print(pd.DataFrame(cells).T.round(3).to_string(), flush=True)
    scenarios = {
        "no added signal, 400 participants, 30% of ages missing": (400, 0.5, 0.3, ()),
        "no added signal, 40 participants": (40, 0.5, 0, ()),
        "no added signal, four sites of 80% or 20% cases": (160, 0.5, 0, (0.8, 0.2, 0.8, 0.2)),
        "an added signal, 160 participants": (160, 0.85, 0, ()),
    }
    for label, (count, auc, missing_rate, sites) in scenarios.items():
        studies = (simulate_adjusted_auc(count, auc, missing_rate, seed, sites) for seed in range(_STUDY_COUNT))
        values, lows, _ = np.transpose(list(studies))
        print(f"{label}: mean adjusted AUC {values.mean():.2f}, language adds in {np.mean(lows > 0.5):.1%} of studies")
