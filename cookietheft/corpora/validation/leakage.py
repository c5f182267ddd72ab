"""Corpus-level checks for label leakage: anything other than the speech that reveals the outcome.

The checks cover a participant who could be in both training and test folds, classes whose transcripts were produced
differently, and a word that separates the classes almost perfectly, which does not happen in real speech.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from math import comb

import pandas as pd

from cookietheft.corpora.record import TranscriptRecord
from cookietheft.corpora.validation import repeat_visits
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.targets import MulticlassTarget, RegressionTarget, Target
from cookietheft.transcripts.language import is_unspaced_language, tokenize_characters
from cookietheft.transcripts.utterance import PAUSE

_PROVENANCE_MESSAGES = {
    "recognised": ("are ASR transcripts", "produce all transcripts in the same way"),
    "timed": ("have timestamps", "add timestamps to all transcripts, or ignore them with --times no"),
}
"""The description and the hint for each boolean column that records how a transcript was produced."""
_MAX_SINGLE_CLASS_PROPORTION = 0.2
"""The limit on the proportion of one class with a provenance that the other class never has."""
_MAX_PROVENANCE_DIFFERENCE = 0.5
_MIN_LEAK_DIFFERENCE = 0.9
"""A leaking word's minimum difference, between the two classes, in the proportion of speakers who use it."""
_MIN_CLASS_SIZE = 15
"""In a smaller class, real words reach `_MIN_LEAK_DIFFERENCE`, so only perfect separation counts as a leak."""
_SIGNIFICANCE_LEVEL = 0.05
_RETRACING_MARK = "[/]"


def validate_distinct_people(records: Sequence[TranscriptRecord]) -> None:
    """Raise `AmbiguousSpeakersError` if transcripts of supposedly different participants look like repeat visits."""
    # Keep one task per participant.
    records = list({record.person: record for record in reversed(records)}.values())[::-1]
    for labels in _build_labelings(records):
        repeat_visits.validate_no_repeat_visits(records, labels)


def validate_no_leakage(table: pd.DataFrame, spec: CorpusSpec) -> None:
    """Raise `UserError` if, within any task, the transcripts' provenance or a single word reveals the outcome."""
    task_tables = [rows for _, rows in table.groupby("task")] if "task" in table else [table]
    for rows in task_tables:
        for is_positive, group_names in _build_binary_contrasts(rows["label"], spec.prediction_target):
            binary_table = rows.assign(label=is_positive.astype(int))
            validate_provenance_balance(binary_table, group_names)
            validate_no_leaking_words(binary_table, spec.is_speech, group_names)


def _build_labelings(records: Sequence[TranscriptRecord]) -> list[list[int]]:
    """Return labelings of `records` under which one participant's transcripts should have the same label.

    A label is the class, the diagnosis or, if there is only a continuous outcome, the side of its median.
    """
    if all(record.label is not None or record.target_value is None for record in records):
        return [[record.label or 0 for record in records]]
    if any(record.diagnosis for record in records):
        return [pd.factorize(pd.Series([record.diagnosis or "" for record in records]))[0].tolist()]
    values = pd.Series([record.target_value for record in records])
    return [mask.astype(int).tolist() for mask in _compute_median_splits(values)] + [[0] * len(records)]


def _build_binary_contrasts(labels: pd.Series, target: Target) -> list[tuple[pd.Series, Sequence[str]]]:
    """Return the binary splits of a corpus, each as a mask of the positive group with the names of both groups."""
    if isinstance(target, RegressionTarget):
        group_names = "participants with a lower value", f"participants with a higher {target.name}"
        return [(mask, group_names) for mask in _compute_median_splits(labels)]
    if isinstance(target, MulticlassTarget):
        return [(labels == label, ("others", name)) for label, name in enumerate(target.names)]
    return [(labels, target.group_names)]


def _compute_median_splits(values: pd.Series) -> list[pd.Series]:
    """Return the masks `values > median` and `values >= median`, omitting any that is constant.

    The second mask is needed when most participants score the maximum, which is then the median.
    """
    masks = [values > values.median(), values >= values.median()]
    return [mask for mask in masks if mask.nunique() == 2]


def has_clock_times(table: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the transcripts that have timestamps.

    Annotated pause durations do not count, because a speaker who never pauses has none.
    """
    return table["speech_rate"].notna()


def validate_provenance_balance(table: pd.DataFrame, group_names: Sequence[str]) -> None:
    """Raise `UserError` if ASR transcripts or timestamps are much more frequent in one class.

    The labels in `table` are 0 and 1, and `group_names` names those two groups in the message.
    """
    rows_by_label = table.assign(timed=has_clock_times(table)).groupby("label")
    for column, (description, hint) in _PROVENANCE_MESSAGES.items():
        proportions = rows_by_label[column].mean()
        difference = proportions.max() - proportions.min()
        if difference >= _MAX_PROVENANCE_DIFFERENCE or (
            proportions.min() == 0 and difference > _MAX_SINGLE_CLASS_PROPORTION
        ):
            raise UserError(
                f"{proportions[1]:.0%} of the transcripts of {group_names[1]} {description}, compared with "
                f"{proportions[0]:.0%} of those of {group_names[0]}, which would leak the label; {hint}"
            )


def validate_no_leaking_words(
    table: pd.DataFrame, confirmed_words: Collection[str], group_names: Sequence[str]
) -> None:
    """Raise `UserError` if a word that is not in `confirmed_words` separates the classes almost perfectly.

    The labels in `table` are 0 and 1, and `group_names` names those two groups in the message.
    """
    allowed = {token for word in confirmed_words for token in tokenize_characters(word.lower())}
    if has_clock_times(table).all():  # measured pauses do not depend on the transcriber
        allowed.add(PAUSE)
    leaks = [(word, counts) for word, counts in find_leaking_words(table).items() if word not in allowed]
    if not leaks:
        return
    word, (control_count, case_count) = leaks[0]
    class_sizes = table.groupby("label")["speaker"].nunique()
    mark_names = {PAUSE: "the pause mark ...", _RETRACING_MARK: "the retracing mark [/]"}
    description = mark_names.get(word, f"the word {word!r}")
    raise UserError(
        f"{description} alone separates the classes: it occurs for {case_count} of {class_sizes[1]} {group_names[1]} "
        f"and {control_count} of {class_sizes[0]} {group_names[0]}. It may be a note, a header or one transcriber's "
        "convention; `cookietheft check --show FILE` prints the parsed text. Remove it from the files or, if the "
        f"participants did say it, pass --is-speech {_format_word_list(leaks)}"
    )


def _format_word_list(leaks: list[tuple[str, tuple[int, int]]]) -> str:
    return repr(",".join(word for word, _ in leaks))


def find_leaking_words(table: pd.DataFrame) -> dict[str, tuple[int, int]]:
    """Return the numbers of controls and of cases who use each leaking word, with the strongest leak first."""
    tokenize = tokenize_characters if is_unspaced_language(table["language"].iloc[0]) else str.split
    vocabularies: dict[tuple[int, str], set[str]] = defaultdict(set)
    for label, speaker, text, retracings in zip(
        *(table[key] for key in ("label", "speaker", "dialogue", "retracings"))
    ):
        vocabularies[label, speaker].update(tokenize(text.lower()), [_RETRACING_MARK] if retracings else [])
    speaker_counts: list[Counter[str]] = [Counter(), Counter()]
    for (label, _), words in vocabularies.items():
        speaker_counts[label].update(words)
    control_count, case_count = (sum(label == speaker_label for speaker_label, _ in vocabularies) for label in (0, 1))
    if not (control_count and case_count):
        return {}

    def compute_difference(word: str) -> float:
        return abs(speaker_counts[1][word] / case_count - speaker_counts[0][word] / control_count)

    # A word can separate the classes only if its speaker count is near the size of one class,
    # so only those words count as tests in the Bonferroni correction.
    total_counts = speaker_counts[0] + speaker_counts[1]
    min_difference = _MIN_LEAK_DIFFERENCE if min(control_count, case_count) >= _MIN_CLASS_SIZE else 1
    tolerance = (1 - min_difference) * max(control_count, case_count) + 1e-9
    candidates = [
        word
        for word, count in total_counts.items()
        if min(abs(count - control_count), abs(count - case_count)) <= tolerance
    ]
    leaks = {}
    for word in sorted(candidates, key=lambda word: (-compute_difference(word), word)):
        # Twice the hypergeometric probability of the observed counts.
        combination_count = comb(control_count, speaker_counts[0][word]) * comb(case_count, speaker_counts[1][word])
        probability = 2 * (combination_count / comb(control_count + case_count, total_counts[word]))
        if compute_difference(word) >= min_difference - 1e-9 and probability * len(candidates) < _SIGNIFICANCE_LEVEL:
            leaks[word] = speaker_counts[0][word], speaker_counts[1][word]
    return leaks
