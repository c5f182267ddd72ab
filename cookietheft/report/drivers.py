"""Tables of what drives a result: the words that differ between the classes, and the ensemble's view weights."""

import pandas as pd

from cookietheft.evaluation.results import Evaluation
from cookietheft.evaluation.words import compute_word_differences
from cookietheft.methods.ensemble.views import VIEW_WEIGHT_PREFIX, VIEWS
from cookietheft.report.formatting import DecimalCell, EstimateCell, LabelCell
from cookietheft.report.names import format_view_title
from cookietheft.report.numbers import capitalize_first
from cookietheft.targets import BinaryTarget


def build_words_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return a row for each word that was tested, the most significant first."""
    effect_title = "Hedges' g" if isinstance(evaluation.target, BinaryTarget) else "correlation"
    rows = [
        {"word": difference.word}
        | {f"rate in {name}": DecimalCell(rate, decimals=1) for name, rate in difference.rates.items()}
        | {effect_title: EstimateCell(difference.effect)}
        | {"p": DecimalCell(difference.p_value, floor=0.001), "q": DecimalCell(difference.q_value, floor=0.001)}
        for difference in compute_word_differences(evaluation.transcripts, evaluation.target, evaluation.settings.seed)
    ]
    return pd.DataFrame(rows, dtype=object)


def build_view_weights_table(evaluation: Evaluation) -> pd.DataFrame:
    """Return the weight of each view in the main method, largest first. It is empty unless that is an ensemble."""
    log = evaluation.main_result.record.training
    weights = {view: log[key] for view in VIEWS if (key := VIEW_WEIGHT_PREFIX + view) in log}
    rows = [
        (LabelCell(view, capitalize_first(format_view_title(view, evaluation.target))), EstimateCell(weights[view]))
        for view in sorted(weights, key=weights.__getitem__, reverse=True)
    ]
    return pd.DataFrame(rows, columns=["feature set", "relative contribution"], dtype=object)
