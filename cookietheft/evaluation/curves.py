"""Learning and masking curves (Figures 3 and 4 of Guo et al.): accuracy by training set size and by masked words."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cookietheft.errors import UserError
from cookietheft.evaluation.crossval import build_score_frame, cross_validate, map_fitted_folds
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.folds import Fold
from cookietheft.evaluation.intervals import CROSS_VALIDATED_SPLITS, Bootstrap
from cookietheft.evaluation.metrics import compute_metrics, summarize_scores
from cookietheft.evaluation.scores import Scores
from cookietheft.methods.base import Dataset, Fitted, Method
from cookietheft.methods.fitting import compute_predictions
from cookietheft.params import CurveSpec
from cookietheft.targets import BinaryTarget
from cookietheft.transcripts.language import is_word, tokenize_words

DECILES = range(11)
_BOOTSTRAP_SAMPLE_COUNT = 2000
_CURVE_METRICS = ("accuracy", "balanced_accuracy")


def compute_learning_curve(method: Method, data: Dataset, folds: Sequence[Fold], spec: CurveSpec) -> pd.DataFrame:
    """Return the accuracy for each decile of the training participants.

    Test folds are not subsampled. Each repeat draws a separate sample, and smaller samples are nested in larger ones.
    """
    _validate_curve_dataset(data)
    points = []
    for decile in DECILES:
        subsampled_folds = [
            fold._replace(train=_subsample_training_rows(data.table, fold, decile, spec.seed))
            for fold in _select_curve_folds(folds, spec)
        ]
        # With no source corpus, training requires at least two transcripts of each class.
        if data.source or all(
            np.bincount(data.labels[fold.train], minlength=2).min() >= 2 for fold in subsampled_folds
        ):
            checkpointed_data = replace(data, checkpoints=data.checkpoints.get_child(str(decile)))
            scores = cross_validate(method, checkpointed_data, subsampled_folds).scores
            points.append(
                _compute_curve_point(decile, scores, data.table) | _compute_intervals(scores, data.table, spec.seed)
            )
    return pd.DataFrame(points)


def _compute_intervals(frame: pd.DataFrame, table: pd.DataFrame, seed: int) -> dict[str, float]:
    scores = Scores.from_frame(frame, table=table)
    bootstrap = Bootstrap.from_table(
        table.iloc[scores.rows], _BOOTSTRAP_SAMPLE_COUNT, seed, frame["split"].iloc[0] in CROSS_VALIDATED_SPLITS
    )
    values, draws = compute_metrics(scores, scores.unit_weights), bootstrap.resample_metrics(scores)
    bounds: dict[str, float] = {}
    for name in _CURVE_METRICS:
        _, low, high = Estimate.from_draws(values[name].mean(), draws[name].mean(1))
        bounds |= {f"{name}_low": round(low, 4), f"{name}_high": round(high, 4)}
    return bounds


def _subsample_training_rows(table: pd.DataFrame, fold: Fold, decile: int, seed: int) -> np.ndarray:
    rows = table.iloc[fold.train]
    rng = np.random.default_rng([seed, fold.repeat])
    labels = rows.groupby("group")["label"].max().sample(frac=1, random_state=rng)
    by_class = labels.groupby(labels)
    sample_sizes = np.ceil(by_class.transform("size") * decile / 10)
    sampled_groups = labels.index[by_class.cumcount() < sample_sizes]
    return fold.train[rows["group"].isin(sampled_groups)]


def compute_masking_curve(
    method: Method,
    data: Dataset,
    folds: Sequence[Fold],
    spec: CurveSpec,
    mask: str,
    embed: Callable[[pd.DataFrame], Dataset],
) -> pd.DataFrame:
    """Return the accuracy for each decile of the vocabulary that is masked in the test transcripts.

    Words are replaced by `mask` before encoding. `embed` returns a table's dataset, with embeddings.
    """
    _validate_curve_dataset(data)

    def predict_fold(fold: Fold, fitted: Fitted) -> dict[str, np.ndarray]:
        word_ranks = rank_by_document_frequency(data.table[method.speech].iloc[fold.train])
        table, results = data.table.iloc[fold.test], [compute_predictions(method, fitted, data.take(fold.test))]
        for decile in DECILES[1:]:
            texts = [mask_words(text, word_ranks, decile, mask) for text in table[method.speech]]
            results.append(compute_predictions(method, fitted, embed(table.assign(**{method.speech: texts}))))
        return {key: np.stack([result[key] for result in results]) for key in results[0]}

    folds = _select_curve_folds(folds, spec)
    fold_results = map_fitted_folds(method, data, folds, predict_fold)
    rows = []
    for decile in DECILES:
        frames = []
        for fold, stacked in zip(folds, fold_results):
            predictions = {key: values[decile] for key, values in stacked.items()}
            frames.append(build_score_frame(fold, data.labels, predictions))
        rows.append(_compute_curve_point(decile, pd.concat(frames), data.table))
    points = pd.DataFrame(rows)
    return points.assign(decrement=(points["accuracy"][0] - points["accuracy"]).round(4))


def rank_by_document_frequency(texts: Sequence[str] | pd.Series) -> dict[str, float]:
    """Return each word's rank divided by the vocabulary size, with the most frequent word first."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update({word for word in tokenize_words(text.lower()) if is_word(word)})
    vocabulary = sorted(counts, key=lambda word: (-counts[word], word))
    return {word: rank / len(counts) for rank, word in enumerate(vocabulary, 1)}


def mask_words(text: str, word_ranks: dict[str, float], decile: int, mask: str) -> str:
    """Return `text` with the words in the top `decile` tenths of `word_ranks` replaced by `mask`.

    A word that is absent from the training fold counts as the rarest, so it is masked last.
    """
    return " ".join(
        mask if is_word(token) and word_ranks.get(token.lower(), 1) <= decile / 10 else token
        for token in tokenize_words(text)
    )


def _validate_curve_dataset(data: Dataset) -> None:
    if not isinstance(data.target, BinaryTarget) or data.tasks or data.sensitivity:
        raise UserError(
            "shrinking and masking require two classes, one task and no `sensitivity`; "
            "delete this run's entry under `figures`"
        )


def _select_curve_folds(folds: Sequence[Fold], spec: CurveSpec) -> list[Fold]:
    return [fold for fold in folds if fold.split == folds[0].split and fold.repeat < spec.repeats]


def _compute_curve_point(decile: int, scores: pd.DataFrame, table: pd.DataFrame) -> dict[str, float]:
    summary = summarize_scores(Scores.from_frame(scores, table=table))
    return {"percent": 10 * decile} | {name: summary[name] for name in _CURVE_METRICS}
