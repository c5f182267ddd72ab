"""The explanation page of `predict --explain`. It quotes transcripts, so it is patient data."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cookietheft.features.measures import ANNOTATION_MEASURES
from cookietheft.features.store import TokenVectors
from cookietheft.methods.base import Dataset
from cookietheft.methods.ensemble.views import VIEWS
from cookietheft.prediction.model import RESEARCH_USE_NOTICE, Detector, has_prediction
from cookietheft.prediction.vocabulary import Mention
from cookietheft.report.pages import render_template
from cookietheft.runtime.outputs import append_checksum, write_output
from cookietheft.schema import VISIT_KEY_COLUMN
from cookietheft.targets import MulticlassTarget, RegressionTarget, Target, Threshold, sigmoid
from cookietheft.transcripts.language import is_word, tokenize_words

_BASELINE = "baseline"
_DECIMALS = 2
MAX_OCCLUDED_WORDS = 500
"""The maximum number of distinct words to occlude in one transcript, most frequent first."""
_OCCLUSION_BATCH_SIZE = 32
_TOP_WORD_COUNT = 6
_MIN_IMPORTANCE = 0.005


class Contribution(NamedTuple):
    """One additive term of a linear score."""

    description: str
    value: float
    cumulative_score: float
    """The probability, or the continuous prediction, after this contribution is added."""


class ScoreDecomposition(NamedTuple):
    """A linear score as the sum of a baseline and contributions."""

    baseline: Contribution
    contributions: list[Contribution]
    total: float
    """The sum of the rounded baseline and contributions."""
    direction_labels: tuple[str, str]
    """The outcomes that negative and positive contributions favour, in that order."""


def decompose_score(
    contributions: dict[str, np.ndarray], scores: np.ndarray, target: Target, threshold: Threshold
) -> ScoreDecomposition | None:
    """Return the decomposition of one transcript's score into `contributions`.

    Return None if they do not add up to `scores`, as when a subclass overrides only `score`.
    """
    if not contributions or not np.allclose(target.from_linear(np.sum(list(contributions.values()), axis=0)), scores):
        return None
    contrast, direction_labels = _compute_contrast(scores, target, threshold)
    contrast_values = {name: np.dot(contribution[0], contrast) for name, contribution in contributions.items()}
    baseline_value = contrast_values.pop(_BASELINE, 0)
    cumulative_sums = np.cumsum([baseline_value, *contrast_values.values()])
    cumulative_scores = cumulative_sums if isinstance(target, RegressionTarget) else sigmoid(cumulative_sums)
    # Round the cumulative sums instead of the contributions, so that the printed values add up.
    rounded_sums = cumulative_sums.round(_DECIMALS)
    descriptions = [
        "Baseline, before any speech feature",
        *(VIEWS[name].explanation if name in VIEWS else name for name in contrast_values),
    ]
    baseline, *terms = map(Contribution, descriptions, np.diff(rounded_sums, prepend=0), cumulative_scores)
    return ScoreDecomposition(baseline, terms, rounded_sums[-1], direction_labels)


def _compute_contrast(
    scores: np.ndarray, target: Target, threshold: Threshold
) -> tuple[np.ndarray | float, tuple[str, str]]:
    """Return the weights that reduce a linear score to one value, and the labels of its negative and positive sides.

    With several classes, the predicted class is contrasted with the least impaired class. If the least impaired class
    is predicted, the runner-up is contrasted with it.
    """
    if isinstance(target, RegressionTarget):
        return 1.0, ("lower", "higher")
    if not isinstance(target, MulticlassTarget):
        return 1.0, target.names
    class_index = 1 + int((scores[0] / np.asarray(threshold))[1:].argmax())
    one_hot = np.eye(target.output_count)
    return one_hot[class_index] - one_hot[0], (target.names[0], target.names[class_index])


def compute_word_importances(detector: Detector, data: Dataset) -> dict[str, float]:
    """Return the decrease in one transcript's margin when all occurrences of each word are removed (occlusion).

    The word's token embeddings are removed too, and the others are not recomputed. This works for every method.
    """
    speech = detector.method.speech
    text = data.table[speech].iloc[0]
    words = tokenize_words(text)
    lowercase_words = np.array([word.lower() for word in words], object)
    occluded_words = [word for word, _ in Counter(filter(is_word, lowercase_words)).most_common(MAX_OCCLUDED_WORDS)]
    token_words = lowercase_words[:0]
    if detector.encoder:
        token_words = _map_tokens_to_words(
            text, words, lowercase_words, detector.encoder.window_tokenizer.compute_token_end_offsets(text)
        )
    scores = []
    for start in range(0, len(occluded_words), _OCCLUSION_BATCH_SIZE):
        batch = occluded_words[start : start + _OCCLUSION_BATCH_SIZE]
        texts = [" ".join(np.array(words, object)[lowercase_words != word]) for word in batch]
        embeddings = {
            key: TokenVectors.from_arrays((vectors[0][token_words != word] for word in batch), vectors.manifest)
            for key, vectors in data.embedded.items()
        }
        table = data.table.iloc[[0] * len(batch)].assign(**{speech: texts})
        scores += list(detector.score(Dataset(table, embeddings, target=data.target)))
    margins = _compute_margins(detector, np.array([*detector.score(data), *scores]))
    return dict(zip(occluded_words, margins[0] - margins[1:]))


def _compute_margins(detector: Detector, scores: np.ndarray) -> np.ndarray:
    """Return the log-odds or continuous predictions. With several classes, use the first row's predicted class."""
    target, threshold = detector.card.target, detector.card.threshold
    margins = target.compute_margins(scores, threshold)
    return margins if margins.ndim == 1 else margins[:, target.predict_labels(scores, threshold)[0]]


def _map_tokens_to_words(
    text: str, words: list[str], lowercase_words: np.ndarray, token_ends: np.ndarray
) -> np.ndarray:
    """Return the word that each token belongs to, or an empty string for [CLS] and [SEP], whose end offset is 0."""
    character_offsets = np.array([match.start() for match in re.finditer(r"\S", text)])
    preceding_character_counts = np.cumsum([0, *map(len, words[:-1])])
    word_starts = character_offsets[preceding_character_counts]
    token_words = lowercase_words[word_starts.searchsorted(token_ends - 1, "right") - 1]
    return np.where(token_ends > 0, token_words, "")


class MeasureComparison(NamedTuple):
    """A measure's value, with the 5th and 95th percentiles of the reference group."""

    name: str
    value: float
    low: float
    high: float


class Explanation(NamedTuple):
    """The content of the explanation page for one transcript."""

    decomposition: ScoreDecomposition | None
    mentions: list[Mention]
    measures: list[MeasureComparison]
    missing_reasons: dict[str, str]
    """The reason for each missing measure, by its name."""
    speech_words: list[str]
    positive_words: list[tuple[str, float]]
    negative_words: list[tuple[str, float]]


def explain_prediction(detector: Detector, data: Dataset) -> Explanation:
    """Return the explanation of the one transcript in prepared `data`."""
    card, method = detector.card, detector.method
    speech = data.table["participant"].iloc[0]
    values = card.measures.compute_values(data.table, method.needs().content_units).iloc[0]
    importances = sorted(compute_word_importances(detector, data).items(), key=lambda item: -abs(item[1]))
    return Explanation(
        decomposition=decompose_score(
            detector.compute_contributions(data), detector.score(data), card.target, card.threshold
        ),
        mentions=card.mentions.find_mentions(speech) if card.mentions else [],
        measures=[
            MeasureComparison(name, values[name], *reference_range)
            for name, reference_range in card.controls.items()
            if pd.notna(values[name])
        ],
        missing_reasons={
            name: _describe_missing_measure(name, values) for name in ANNOTATION_MEASURES if pd.isna(values.get(name))
        },
        speech_words=tokenize_words(speech),
        positive_words=[(word, importance) for word, importance in importances if importance > _MIN_IMPORTANCE][
            :_TOP_WORD_COUNT
        ],
        negative_words=[(word, importance) for word, importance in importances if importance < -_MIN_IMPORTANCE][
            :_TOP_WORD_COUNT
        ],
    )


def _describe_missing_measure(name: str, values: pd.Series) -> str:
    return "not marked in this file's format" if name in values else "not marked in the training corpus"


def write_explanation(path: Path, detector: Detector, predictions: pd.DataFrame, table: pd.DataFrame) -> None:
    """Write the explanation page to `path`. `table` is the result of `detector.read_files`."""
    files = []
    for index in table.index:
        transcript = table.loc[[index]]
        task = transcript["task"].iloc[0] if detector.card.tasks else None
        task_detector = detector.get_task_detector(task) if task in detector.card.tasks else detector
        task_detector.encoder = detector.encoder  # so that it is loaded once
        if detector.card.tasks:
            transcript = transcript.drop(columns=VISIT_KEY_COLUMN) if task_detector is not detector else transcript
            prediction = task_detector.predict_table(transcript).iloc[0].to_dict()
        else:
            prediction = predictions.loc[index].to_dict()
        explanation = (
            explain_prediction(task_detector, task_detector.prepare_dataset(transcript))
            if has_prediction(prediction)
            else None
        )
        files.append((prediction, explanation, task_detector.card, task))
    visits = predictions.round(3).fillna("") if detector.card.tasks else None
    page = render_template("scores.html", files=files, visits=visits, model=detector.card, notice=RESEARCH_USE_NOTICE)
    write_output(path, append_checksum(page), "--page")
