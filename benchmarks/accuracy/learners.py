"""The yearly change in 178 learners' predicted level of Spanish, with their true dates and with shuffled dates."""

import numpy as np
import pandas as pd

from benchmarks.common import public_datasets
from benchmarks.common.sizes import select_size
from cookietheft.corpora.loader import read_corpus
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.evaluation.longitudinal.trajectories import Trajectories, fit_trajectories
from cookietheft.evaluation.longitudinal.visits import VisitScores
from cookietheft.evaluation.scores import Scores
from cookietheft.methods.base import Dataset
from cookietheft.methods.registry import load_method
from cookietheft.params import CorpusSpec, CVConfig
from cookietheft.report.numbers import format_interval


def main() -> None:
    """Print the slope of the true and of the predicted level, and how often shuffled dates give a significant one."""
    path = public_datasets.get_dataset_directory("cowsl2h") / "special.csv"
    corpus = read_corpus(CorpusSpec(path=path, language="es", monologue=True, target="level", date_column="date"))
    data = Dataset(corpus.table, target=corpus.target)
    folds = list(iter_folds(make_folds(data.table, CVConfig(repeats=select_size(10, 1)), data.target)))
    frame = cross_validate(load_method("ensemble", {"views": "words,stems,measures"}), data, folds).scores
    scores = VisitScores.from_scores(data.table, Scores.from_frame(frame, data.target))

    def estimate_slope(values: pd.Series) -> Estimate:
        model = fit_trajectories(scores.visits, values)
        assert isinstance(model, Trajectories)
        return model.estimate_slope().estimate

    print("True level:", format_interval(*estimate_slope(scores.visits["label"])))
    print("Predicted level:", format_interval(*estimate_slope(scores.mean)))
    rng, people, slopes = np.random.default_rng(0), scores.visits["person"].to_numpy(), []
    for _ in range(select_size(200, 2)):
        order = np.lexsort((rng.random(len(people)), people))
        slopes.append(estimate_slope(scores.mean.iloc[order].set_axis(scores.visits.index)))
    values, lows, highs = np.transpose(slopes)
    print(f"Shuffled dates: mean {values.mean():.2f}, significant in {np.mean(lows * highs > 0):.1%} of {len(slopes)}")
