"""Error rates of the analyses of change, in synthetic studies with practice effects, irregular visits and dropout.

Each study cross-validates a linear model of simulated features. A cell gives the percentage of 95% intervals that miss
the true value, and the percentage of new stable participants whose change is called reliable.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common.sizes import select_size
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.evaluation.longitudinal.agreement import Agreement
from cookietheft.evaluation.longitudinal.analysis import ChangeAnalysis
from cookietheft.evaluation.longitudinal.conversion import Conversion
from cookietheft.evaluation.longitudinal.reliability import assess_change, widen_for_full_model
from cookietheft.evaluation.longitudinal.trajectories import Trajectories
from cookietheft.evaluation.longitudinal.visits import VisitScores
from cookietheft.evaluation.scores import Scores
from cookietheft.params import CVConfig, ReportSettings
from cookietheft.records import TimeScale
from cookietheft.schema import FOLLOW_UP_COLUMN, TIME_COLUMN
from cookietheft.targets import BINARY_TARGET, RegressionTarget, Target, sigmoid

_FEATURE_COUNT, _PENALTY, _PRACTICE_EFFECT = 20, 200, -0.6
_STUDY_COUNT = select_size(300, 2)


@dataclass(frozen=True)
class Scenario:
    """A population. Severity is the first feature, and the other features are noise."""

    person_count: int = 100
    visit_count: int = 4
    dropout: Literal["none", "last visit", "missed visit", "level", "slope"] = "last visit"
    """What makes a participant likelier to miss all later visits."""
    decline: float = 0
    """The cases' mean yearly change in severity."""
    conversion_rate: float = 0
    """The probability that a control is diagnosed at a visit, whatever their speech has been."""
    is_regression: bool = False
    """True for a continuous outcome that rises with time, and is unrelated to speech."""


class Sample(NamedTuple):
    """The visits of simulated participants."""

    table: pd.DataFrame
    features: np.ndarray


def simulate_visits(scenario: Scenario, rng: np.random.Generator) -> Sample:
    """Return the attended visits. Intervals are 0.5 to 2 years, and cases gain half as much from practice."""
    shape = scenario.person_count, scenario.visit_count
    is_case = np.arange(shape[0])[:, None] % 2
    times = np.pad(rng.uniform(0.5, 2, (shape[0], shape[1] - 1)).cumsum(1), ((0, 0), (1, 0)))
    labels = is_case | np.maximum.accumulate((rng.random(shape) < scenario.conversion_rate) & (times > 0), 1)
    level = 1.5 * is_case + rng.normal(size=(shape[0], 1))
    slope_deviations = rng.normal(size=(shape[0], 1))
    slopes = scenario.decline * is_case + 0.15 * (1 + is_case) * slope_deviations
    features = rng.normal(size=(shape[0], 1, _FEATURE_COUNT)) + 0.7 * rng.normal(size=(*shape, _FEATURE_COUNT))
    severity = (
        level + slopes * times + _PRACTICE_EFFECT * (1 - is_case / 2) * (times > 0) + 0.7 * rng.normal(size=shape)
    )
    features[..., 0] = severity + 1.5 * (labels - is_case)
    risk = {
        "none": np.full(shape, -np.inf),
        "last visit": np.roll(severity, 1, 1),
        "missed visit": severity,
        "level": level,
        "slope": 0.75 + slope_deviations,
    }[scenario.dropout]
    person, follow_up = np.nonzero(np.minimum.accumulate((rng.random(shape) > sigmoid(risk - 2.0)) | (times == 0), 1))
    outcome = times + rng.normal(size=(shape[0], 1)) if scenario.is_regression else labels
    columns = {"speaker": person, "group": person, FOLLOW_UP_COLUMN: follow_up, TIME_COLUMN: times[person, follow_up]}
    table = pd.DataFrame(columns).assign(
        label=outcome[person, follow_up],
        age=rng.uniform(60, 85, shape[0])[person] + times[person, follow_up],
        mmse=rng.normal(25, 2, len(person)),
    )
    return Sample(table, features[person, follow_up])


def _fit_ridge(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the weights, followed by the intercept."""
    centered = features - features.mean(0)
    weights = np.linalg.solve(centered.T @ centered + _PENALTY * np.eye(_FEATURE_COUNT), centered.T @ labels)
    return np.append(weights, -features.mean(0) @ weights)


def _run_study(scenario: Scenario, rng: np.random.Generator) -> dict[str, float]:
    """Return 1 for each interval that misses its true value and 0 for the others, with the rate of reliable changes."""
    target: Target = RegressionTarget(name="outcome") if scenario.is_regression else BINARY_TARGET
    table, features = simulate_visits(scenario, rng)
    labels, weights = table["label"].to_numpy(), np.empty((3, len(table), _FEATURE_COUNT + 1))
    folds = list(iter_folds(make_folds(table, CVConfig(repeats=len(weights)), target)))
    for fold in folds:
        weights[fold.repeat, fold.test] = _fit_ridge(features[fold.train], labels[fold.train])
    margins = (weights[..., :-1] * features).sum(-1) + weights[..., -1]
    scores = VisitScores.from_scores(table, Scores(np.arange(len(table)), labels, margins, margins, margins, target))
    analysis = ChangeAnalysis.from_scores(scores, "speaker", TimeScale(source="date"), ReportSettings(draws=500))
    if not isinstance(analysis, ChangeAnalysis):
        return {}
    checks: dict[str, tuple[Estimate, float]] = {}
    if isinstance(model := analysis.trajectories, Trajectories):
        counts, decline = model.person_counts, scenario.decline * weights[..., 0].mean()
        checks["slope"] = model.estimate_slope().estimate, decline * counts.get(1, 0) / sum(counts.values())
        if adjusted := model.estimate_pattern_mixture_slope():
            checks["pattern mixture"] = adjusted, checks["slope"][1]
        if len(counts) > 1:
            checks["difference"] = model.estimate_slope(1, 0).estimate, decline
    if isinstance(agreement := analysis.agreements.get("mmse"), Agreement):
        checks["agreement"] = agreement.correlation, 0
    if isinstance(conversion := analysis.conversion, Conversion):
        checks |= {"hazard ratio": (conversion.hazard_ratio, 1), "concordance": (conversion.concordance, 0.5)}
    results = {name: float(not low <= truth <= high) for name, ((_, low, high), truth) in checks.items()}
    if references := widen_for_full_model(analysis.stable_changes, folds):
        new = simulate_visits(replace(scenario, person_count=200, conversion_rate=0), rng)
        visits = new.table.assign(score=new.features @ _fit_ridge(features, labels)[:-1]).query("label == 0")
        changes = visits["score"] - visits.groupby("speaker")["score"].transform("first")
        verdicts = [assess_change(*pair, references)["reliable_change"] for pair in zip(changes, visits["follow_up"])]
        results["individual"] = float(np.mean([verdict != "no" for verdict in verdicts if verdict]))
    return results


def main() -> None:
    """Print each scenario's error rates."""
    scenarios = {
        "40 people": Scenario(40),
        "100 people": Scenario(),
        "300 people": Scenario(select_size(300, 40)),
        "two visits": Scenario(visit_count=2),
        "no dropout": Scenario(dropout="none"),
        "dropout by level": Scenario(dropout="level"),
        "dropout by the missed visit": Scenario(dropout="missed visit"),
        "dropout by slope": Scenario(dropout="slope"),
        "decline, 40 people": Scenario(40, decline=0.3),
        "decline, 100 people": Scenario(decline=0.3),
        "continuous outcome": Scenario(is_regression=True),
        "conversion": Scenario(visit_count=3, conversion_rate=0.3),
    }
    for index, (name, scenario) in enumerate(scenarios.items()):
        rng = np.random.default_rng(index)
        results = pd.DataFrame([_run_study(scenario, rng) for _ in range(_STUDY_COUNT)])
        if scenario.conversion_rate:  # the converters' severity does rise
            results = results.drop(columns=["slope", "difference", "pattern mixture"], errors="ignore")
        cells = (f"{key} {100 * values.mean():.1f} of {values.count()}" for key, values in results.items())
        print(f"{name:<30}", *cells, sep="   ", flush=True)
