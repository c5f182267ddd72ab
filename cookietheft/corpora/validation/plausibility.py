"""Checks for input that can be read but is unlikely to be what the user meant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from scipy.special import ndtr

from cookietheft.corpora import identifiers
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.metadata.corpus_table import get_custom_columns
from cookietheft.corpora.record import ExclusionReason, TranscriptRecord
from cookietheft.corpora.speaker_ids import AmbiguousSpeakersError
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.runtime.headings import normalize_heading

_SIGNIFICANCE_LEVEL = 0.05
_MIN_SCORE_DIFFERENCE = 2
_MIN_COPY_WORDS, _MIN_OTHER_SPEAKER_COPY_WORDS = 5, 20
"""Shorter transcripts can be equal by chance, as when two participants say only that they do not know."""
_MAX_COPIES = 3
"""A text that more speakers share is a passage that they read aloud."""


def validate_case_direction(table: pd.DataFrame, spec: CorpusSpec) -> None:
    """Raise if the default cases have a higher MMSE or MoCA than the controls, which suggests inverted codes."""
    if spec.cases or spec.classes or spec.target:
        return
    scores = {"MMSE": table["mmse"]}
    for heading, cells in get_custom_columns(table).items():
        if normalize_heading(heading) in ("moca", "mocatotal", "mocascore", "mocatots", "naccmoca"):
            scores["MoCA"] = pd.to_numeric(cells, errors="coerce").astype(float)
    for name, values in scores.items():
        values = values[values.between(0, 30)]
        is_case = table["label"][values.index] == 1
        case_median, control_median = values[is_case].median(), values[~is_case].median()
        if (
            case_median - control_median >= _MIN_SCORE_DIFFERENCE
            and _compute_rank_sum_p_value(values, is_case) < _SIGNIFICANCE_LEVEL
        ):
            raise UserError(
                f"the cases have a higher median {name} ({case_median:g}) than the controls ({control_median:g}), so "
                "the labels may be inverted; state which is which with --cases and --controls"
            )


def _compute_rank_sum_p_value(values: pd.Series, is_case: pd.Series) -> float:
    """Return the one-sided p-value of Wilcoxon's rank-sum test that the cases are higher, by normal approximation."""
    ranks = values.rank()
    variance = ranks.var() * is_case.sum() * (~is_case).sum() / len(ranks)
    return float(ndtr(-(ranks[is_case] - ranks.mean()).sum() / variance**0.5))


def validate_id_spellings(records: Sequence[TranscriptRecord]) -> None:
    """Raise if two participant ids differ only in their separators, as `PA-001` and `PA001` do."""
    first_by_tokens: dict[tuple[str, ...], TranscriptRecord] = {}
    for record in records:
        if record.speaker and record.raw_speaker_id:
            first = first_by_tokens.setdefault(tuple(identifiers.tokenize_identifier(record.speaker)), record)
            if first.speaker != record.speaker:
                raise AmbiguousSpeakersError(
                    f"the participant ids {first.raw_speaker_id!r} and {record.raw_speaker_id!r} differ only in "
                    "punctuation; spell them alike if they are one participant, or else rename one"
                )


def exclude_exact_copies(manifest: CorpusManifest) -> CorpusManifest:
    """Return `manifest` with each exact copy of a transcript excluded. The original has the shortest path.

    A copy whose outcome or visit differs from its original's gets an error, because either could be misfiled.
    """
    groups = defaultdict(list)
    for record in manifest.included_records:
        if sum(row["words"] for row in record.speech_rows) >= _MIN_COPY_WORDS:
            groups[tuple((row.get("task"), row["dialogue"]) for row in record.speech_rows)].append(record)
    updated = {}
    for records in (records for records in groups.values() if len(records) > 1):
        is_distinctive = sum(row["words"] for row in records[0].speech_rows) >= _MIN_OTHER_SPEAKER_COPY_WORDS
        ignores_speaker = is_distinctive and len({record.person for record in records}) <= _MAX_COPIES
        originals: dict[str, TranscriptRecord] = {}
        for record in sorted(records, key=lambda record: len(str(record.path))):
            original = originals.setdefault("" if ignores_speaker else record.person, record)
            if original is record:
                continue
            if _get_outcome_and_visit(record) == _get_outcome_and_visit(original):
                updated[record] = replace(record, speech_rows=()).exclude(
                    ExclusionReason.EXACT_COPY, str(original.path)
                )
            else:
                updated[record] = record.with_errors(
                    f"the transcript is an exact copy of {original.path}, but has another outcome or visit; "
                    "replace or exclude the one that is misfiled"
                )
    return manifest.with_records(updated.get(record, record) for record in manifest.records)


def _get_outcome_and_visit(record: TranscriptRecord) -> tuple[int | None, float | None, str | None]:
    return record.label, record.target_value, record.metadata.get("visit")
