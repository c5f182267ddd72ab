"""Evaluation results that are small enough to compute by hand."""

import numpy as np
import pandas as pd

from cookietheft.evaluation.results import Evaluation
from cookietheft.params import EncoderSpec, ReportSettings
from cookietheft.records import CorpusRecord, RunRecord
from cookietheft.report.formatting import to_numeric_table
from cookietheft.report.tables import build_method_differences_table
from tests.support.factories import make_table

LABELS = np.repeat([1, 0], [10, 20])


def make_scores(false_negatives, false_positives, repeat=0):
    """Return scores of 0.8 or 0.2, with the first cases and the first controls misclassified."""
    is_positive = np.concatenate([np.arange(10) >= false_negatives, np.arange(20) < false_positives])
    scores = {
        "label": LABELS,
        "score": np.where(is_positive, 0.8, 0.2),
        "margin": is_positive - 0.5,
        "predicted": is_positive,
    }
    return pd.DataFrame(scores).assign(split="speaker", repeat=repeat, row=range(30))


def make_evaluation(name="clinic", synthetic=False, encoder="/home/roe/models/tiny"):
    """Return an evaluation of three methods and one baseline on 10 cases and 20 controls."""
    rows = make_table([""] * 30, LABELS).assign(sex=["female"] * 5 + ["male"] * 5 + ["female"] * 10 + ["male"] * 10)
    evaluation = Evaluation(name, rows, CorpusRecord(unread=["age", "mmse"]), ReportSettings(draws=200), synthetic)
    record = RunRecord(encoder=EncoderSpec(encoder=encoder), parameters={"encoder": encoder}, probabilities=True)
    evaluation.add_run("tfidf", pd.concat([make_scores(0, 0), make_scores(2, 0, repeat=1)]), RunRecord(), "speaker")
    evaluation.add_run("bert_logistic", make_scores(2, 6), record, "speaker")
    evaluation.add_run("bert_logistic_layer6", make_scores(5, 6), record, "speaker")
    evaluation.add_run("length", make_scores(5, 10), RunRecord(shortcut=True), "speaker")
    return evaluation


def list_verdicts(evaluation, metric_title):
    """Return the conclusions of the table of differences, as its CSV file words them."""
    return to_numeric_table(build_method_differences_table(evaluation))[f"by {metric_title}"].tolist()
