"""Whether a threshold achieves the requested sensitivity, on samples of 100 + 100 learners in 10 folds."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.common import inputs, public_datasets
from benchmarks.common.sizes import select_size
from benchmarks.common.tables import build_method
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.metrics import summarize_scores
from cookietheft.evaluation.scores import Scores


def main() -> None:
    """Print the achieved sensitivity and specificity for each method and requested sensitivity."""
    datasets = [
        public_datasets.embed_table(public_datasets.load_english_learners(name).assign(partition=None))
        for name in ("room", "restaurant")
    ]
    for name in ("ensemble", "tfidf"):
        for requested in select_size((0.8, 0.9, 0.95), (0.8,)):
            summaries = []
            for data in datasets:
                for seed in range(select_size(5, 1)):
                    sampled_rows = data.table.sample(frac=1, random_state=seed).groupby("label").head(100)
                    sample = replace(data.take(np.sort(sampled_rows.index)), sensitivity=requested)
                    scores = cross_validate(
                        build_method(name), sample, inputs.build_folds(sample, select_size(10, 3), 1)
                    ).scores
                    summaries.append(summarize_scores(Scores.from_frame(scores)))
            recall, specificity = (pd.DataFrame(summaries)[metric] for metric in ("recall", "specificity"))
            achieved = f"sensitivity {recall.mean():.3f} (SD {recall.std():.3f}), specificity {specificity.mean():.3f}"
            print(f"{name}, requested sensitivity {requested}: {achieved}", flush=True)
