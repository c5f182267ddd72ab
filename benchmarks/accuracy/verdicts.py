"""How often the report gives a verdict (a significant difference), in full cross-validations of simulated studies.

With no signal, every verdict is a false positive.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from benchmarks.common.sizes import select_size
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.evaluation.results import Evaluation, rank_pair
from cookietheft.methods.base import Dataset, Method
from cookietheft.methods.baselines import Tfidf
from cookietheft.methods.ensemble.model import Ensemble
from cookietheft.methods.shortcuts import build_shortcut_baselines
from cookietheft.params import CVConfig, ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.targets import BINARY_TARGET, MulticlassTarget, RegressionTarget, Target


@dataclass(frozen=True)
class Design:
    """The design of a simulated study."""

    case_count: int
    control_count: int
    visit_count: int = 1
    matched: bool = False
    """True if each case has a control of the same age, sex and education."""
    target: Target = BINARY_TARGET
    """The prediction target. Unless it is binary, only the sum of `case_count` and `control_count` matters."""


DESIGNS = {
    "balanced": Design(20, 20),
    "unbalanced": Design(10, 50),
    "matched pairs": Design(20, 20, matched=True),
    "repeat visits": Design(15, 15, visit_count=3),
    "three classes": Design(30, 30, target=MulticlassTarget(names=("a", "b", "c"))),
    "continuous outcome": Design(20, 20, target=RegressionTarget(name="score")),
}
METHODS: Mapping[str, Method] = {"tfidf": Tfidf(), "ensemble": Ensemble(views=["words", "measures"])}
CV_CONFIG = CVConfig(folds=10, repeats=3)
STUDY_COUNT_BY_SIGNAL = select_size({0: 100, 1: 20, 2: 20}, {0: 1})
"""The number of simulated studies per design, by signal strength."""
_WORDS = [first + second for first in "bcdfgklmnp" for second in ("a", "e", "i", "o", "u", "ai")]
_INFORMATIVE_WORD_COUNT = 10
"""The number of words that cases use more often when there is a signal."""


def _generate_labels(design: Design, rng: np.random.Generator) -> np.ndarray:
    count = design.case_count + design.control_count
    if isinstance(design.target, RegressionTarget):
        return rng.exponential(size=count)  # skewed, like MMSE scores
    if isinstance(design.target, MulticlassTarget):
        return np.arange(count) % design.target.output_count
    return np.repeat([1, 0], [design.case_count, design.control_count])


def simulate_cohort(design: Design, seed: int, signal: float = 0) -> pd.DataFrame:
    """Return a simulated corpus table. Each participant has the same word frequencies and mean length at all visits."""
    rng = np.random.default_rng(seed)
    labels = _generate_labels(design, rng)
    count = len(labels)
    participants = pd.DataFrame({"age": rng.integers(55, 90, count), "education": rng.integers(4, 18, count)})
    participants["sex"] = rng.choice(["female", "male"], count)
    if design.matched:
        participants = participants.iloc[np.arange(count) % design.case_count]
    rows = []
    for speaker_id, (label, demographics) in enumerate(zip(labels, participants.to_dict("records"))):
        word_weights = rng.gamma(3, size=len(_WORDS))
        word_weights[:_INFORMATIVE_WORD_COUNT] *= 1 + signal * label
        mean_length = rng.integers(40, 120)
        for _ in range(design.visit_count):
            words = rng.choice(_WORDS, rng.poisson(mean_length), p=word_weights / word_weights.sum())
            speech = {"dialogue": " ".join(words), "participant": " ".join(words), "words": len(words)}
            rows.append(demographics | speech | {"label": label, "speaker": speaker_id, "group": speaker_id})
    constant_counts = {"utterances": 1, "pauses": 0, "fillers": 0, "retracings": 0}
    return pd.DataFrame(rows).assign(language="und", interviewer="", partition=None, **constant_counts)


def evaluate_methods(
    table: pd.DataFrame,
    methods: Mapping[str, Method] = METHODS,
    cv_config: CVConfig = CV_CONFIG,
    target: Target = BINARY_TARGET,
) -> Evaluation:
    """Return the cross-validated evaluation of `methods` and the baselines on `table`."""
    folds = list(iter_folds(make_folds(table, cv_config, target)))
    evaluation = Evaluation("invented", table, CorpusRecord(target=target), ReportSettings())
    for name, method in {**methods, **build_shortcut_baselines(table, target)}.items():
        scores = cross_validate(method, Dataset(table, target=target), folds).scores
        evaluation.add_run(name, scores, RunRecord(shortcut=name not in methods), cv_config.split)
    return evaluation


def build_verdict_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return a row for each comparison that the report makes, with whether it is significant."""
    rows = []
    for metric in evaluation.target.primary_metrics:
        for result in evaluation.results:
            rows.append((metric, result.method, "chance", result.is_better_than_chance(metric)))
        for first, second in combinations(evaluation.results, 2):
            if not first.record.shortcut:
                rows.append((metric, first.method, second.method, rank_pair(first, second, metric) != 0))
    return pd.DataFrame(rows, columns=["metric", "method", "against", "is_significant"])


def main() -> None:
    """Print the proportion of studies that give each verdict, for each design and signal strength."""
    for signal, study_count in STUDY_COUNT_BY_SIGNAL.items():
        proportions = {}
        for name, design in DESIGNS.items():
            tables = (simulate_cohort(design, seed, signal) for seed in range(study_count))
            verdicts = pd.concat(build_verdict_table(evaluate_methods(table, target=design.target)) for table in tables)
            proportions[name] = verdicts.groupby(["metric", "method", "against"], sort=False)["is_significant"].mean()
        print(f"\nSignal {signal}: the proportion of {study_count} studies that give each verdict")
        print(pd.DataFrame(proportions).to_string(), flush=True)
