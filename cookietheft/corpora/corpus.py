"""A loaded corpus of any layout, as one table with a row for each transcript."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import pandas as pd

from cookietheft.corpora import tasks
from cookietheft.corpora.discovery import UNTRANSCRIBED_FORMAT
from cookietheft.corpora.manifest import CorpusManifest
from cookietheft.corpora.matching import match_participants
from cookietheft.corpora.metadata import corpus_table, variables
from cookietheft.corpora.metadata.variables import Demographics, read_demographics
from cookietheft.corpora.record import ExclusionReason, SpeechRow, TranscriptRecord
from cookietheft.corpora.validation import confounds, duplicates, leakage, plausibility
from cookietheft.corpora.visit_times import add_visit_times, format_unused_dates_note
from cookietheft.errors import UserError
from cookietheft.features.task_content import TaskWords
from cookietheft.params import ASRSpec
from cookietheft.records import CorpusRecord, MatchingVariable, TimeScale
from cookietheft.targets import RegressionTarget, Target

_MAX_NAMED_FILES = 5
_UTTERANCE_COLUMNS = ["id", "speaker", "is_participant", "start", "end", "text"]


@dataclass(frozen=True)
class Corpus:
    """A loaded corpus: its table, with the manifest from which that was built."""

    table: pd.DataFrame
    manifest: CorpusManifest
    demographics: Demographics
    covariates: dict[str, str]
    """The table's column for each covariate's name."""
    associations: list[confounds.Association]
    time_scale: TimeScale | None
    matching: tuple[MatchingVariable, ...] = ()

    @property
    def target(self) -> Target:
        """The outcome that the table's `label` column holds."""
        return self.manifest.spec.prediction_target

    @property
    def task(self) -> str | None:
        """The CHAT gem to which transcripts were restricted, if any."""
        return self.manifest.gem

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks that were read, where they are known."""
        return list(self.manifest.task_names)

    @property
    def row_records(self) -> list[TranscriptRecord]:
        """The record of each row of the table. A file that holds several tasks has several rows."""
        return [record for record, _ in self.manifest.speech_rows]

    def validate_exclusions_matched(self) -> None:
        """Raise if an `--exclude` name matches no record. Only a study's stored list may name deleted files."""
        if self.manifest.unmatched_exclusions:
            raise UserError(f"no file or person is named {self.manifest.unmatched_exclusions[0]}; correct --exclude")

    @property
    def included_records(self) -> list[TranscriptRecord]:
        """The records that are not excluded."""
        return self.manifest.included_records

    @property
    def language(self) -> str:
        """The language code of the transcripts."""
        return self.table["language"].iloc[0]

    @property
    def recording_warning_counts(self) -> dict[str, int]:
        """The number of participants with each recording warning, keyed by its text without the duration."""
        pairs = {
            (re.sub(r"\d+ s of ", "", warning.text), record.person)
            for record in self.included_records
            if record.transcript
            for warning in record.transcript.recording_warnings
        }
        return dict(Counter(text for text, _ in sorted(pairs)))

    @property
    def shared_content_tasks(self) -> list[list[str]]:
        """The groups of tasks that have the same content, and so share their training transcripts."""
        task_groups = TaskWords.from_table(self.table).group_tasks() if len(self.tasks) > 1 else ()
        return [list(group) for group in task_groups if len(group) > 1]

    @property
    def diagnoses_by_class(self) -> dict[str, list[str]]:
        """The diagnoses in each class."""
        groups = () if isinstance(self.target, RegressionTarget) else self.target.group_names
        return {
            group: sorted({record.diagnosis or "" for record in self.included_records if record.label == label})
            for label, group in enumerate(groups)
        }

    @property
    def recogniser_name(self) -> str | None:
        """The Hugging Face ASR model that the transcripts' headers name, or None unless they name exactly one."""
        model_names = {
            record.header["recogniser"]
            for record in self.included_records
            if "/" in record.header.get("recogniser", "")
        }
        return model_names.pop() if len(model_names) == 1 else None

    @property
    def untranscribed_records(self) -> list[TranscriptRecord]:
        """The included records whose recordings have not been transcribed yet."""
        return [
            record
            for record in self.included_records
            if record.transcript and record.transcript.format == UNTRANSCRIBED_FORMAT
        ]

    @property
    def exclusions(self) -> list[tuple[str, str, str]]:
        """The path, reason and detail of each excluded transcript."""
        return [(str(record.path), *record.exclusion) for record in self.manifest.records if record.exclusion]

    @property
    def notes(self) -> list[str]:
        """Messages about confounds, shared task content and unused input. They contain file names."""
        table_notes = [
            f"in {columns.table.name}, {note}"
            for columns in self.manifest.column_mappings
            for note in (*columns.notes, *columns.unread_demographic_notes)
        ]
        file_notes = [
            f"{record.path}: {warning}"
            for record in self.included_records
            if record.transcript
            for warning in record.transcript.warnings
        ]
        if self.untranscribed_records:
            file_notes.append(
                f"{len(self.untranscribed_records)} recordings are not transcribed yet, so their words are not counted"
            )
        asr_records = (record for record in self.included_records if record.path == record.recording)
        file_notes += [
            f"{copy} is treated as a copy of {record.path}" for record in asr_records for copy in record.other_exports
        ]
        if unpaired := self.manifest.unpaired_recordings:
            file_notes.append(
                f"{len(unpaired)} recordings have no transcript, and were not used: "
                f"{', '.join(unpaired[:_MAX_NAMED_FILES])}"
            )
        confound_notes = [
            f"{association.name} is associated with the outcome, so the report tests whether language adds to it"
            + f"; if it is a consequence of the diagnosis, pass --follows-diagnosis {association.name!r}"
            * association.may_follow_diagnosis
            for association in self.associations
            if association.is_confound
        ]
        confound_notes += [
            f"{association.name} only subdivides the cases, so it is treated as a subtype and not as a confound"
            for association in self.associations
            if association.is_subtype
        ]
        content_notes = [
            f"{' and '.join(group)} have the same content, "
            "so each task's model is also trained on the other's transcripts"
            for group in self.shared_content_tasks
        ]
        return (
            confound_notes
            + content_notes
            + table_notes
            + format_unused_dates_note(self.table, self.manifest)
            + list(self.manifest.notes)
            + self.demographics.notes
            + file_notes
        )

    def count_exclusions(self) -> tuple[dict[str, int], dict[str, int]]:
        """Return the number of excluded transcripts and the number of excluded people, each by reason."""
        excluded = sorted(
            (record.exclusion.reason, record.person) for record in self.manifest.records if record.exclusion
        )
        transcript_counts, person_counts = (
            Counter(reason for reason, _ in pairs) for pairs in (excluded, dict.fromkeys(excluded))
        )
        unpaired_counts = (
            {ExclusionReason.NO_TRANSCRIPT: len(self.manifest.unpaired_recordings)}
            if self.manifest.unpaired_recordings
            else {}
        )
        return dict(transcript_counts) | unpaired_counts, dict(person_counts) | unpaired_counts

    def count_lost_people(self) -> dict[str, int]:
        """Return the number of people who have no transcript left, each under the reason of their last transcript."""
        included = {record.person for record in self.included_records}
        reasons = {
            record.person: record.exclusion.reason
            for record in self.manifest.records
            if record.exclusion and record.person not in included
        }
        return dict(Counter(reasons.values()))

    def build_corpus_record(self, recogniser: ASRSpec | None = None) -> CorpusRecord:
        """Return the description of the corpus that is stored beside its table."""
        spec = self.manifest.spec
        transcript_counts, person_counts = self.count_exclusions()
        controls, cases = spec.classes if len(spec.classes) == 2 else (None, None)
        return CorpusRecord(
            target=self.target,
            covariates=self.covariates,
            layout=self.manifest.layout.name,
            task="all" if spec.task == "all" else self.task,
            tasks=self.tasks,
            same_content=self.shared_content_tasks,
            labels=self.diagnoses_by_class,
            confounds={
                association.name: _get_confound_column(association)
                for association in self.associations
                if association.is_confound
            },
            **spec.read_options.model_dump(),
            where=spec.where,
            cases=[cases] if cases else spec.cases,
            controls=[controls] if controls else spec.controls,
            left_out=transcript_counts,
            left_out_people=person_counts,
            lost_people=self.count_lost_people(),
            match=spec.match,
            matching=list(self.matching),
            recogniser_name=self.recogniser_name,
            recogniser=recogniser,
            aligned=bool(spec.audio),
            doubts=self.recording_warning_counts,
            unread=self.demographics.unparsed_fields,
            time_scale=self.time_scale,
        )

    def build_utterance_table(self) -> pd.DataFrame:
        """Return a row for each utterance that a model reads, with its times in seconds if the format has them."""
        rows = []
        for record, task in zip(self.row_records, self.table.get("task", repeat(self.task))):
            assert record.transcript
            gems, name = tasks.get_task_gems(record.transcript, task) or None, str(record.path)
            for utterance in record.transcript.utterances:
                if utterance.tokens and (gems is None or gems.intersection(utterance.gems)):
                    is_participant = utterance.speaker == record.transcript.participant
                    rows.append(
                        (
                            name,
                            utterance.speaker,
                            is_participant,
                            utterance.start,
                            utterance.end,
                            " ".join(utterance.tokens),
                        )
                    )
        return pd.DataFrame(rows, columns=_UTTERANCE_COLUMNS).astype({"start": float, "end": float})


def format_corpus_summary(corpus: Corpus) -> str:
    """Return a one-line summary of the transcript, speaker, class and exclusion counts."""
    table, labels = corpus.table, corpus.table["label"]
    outcome_summary = " and ".join(
        f"{(labels == label).sum()} {name}" for label, name in get_class_names(corpus).items()
    )
    if isinstance(corpus.target, RegressionTarget):
        outcome_summary = f"{corpus.target.name} from {labels.min():g} to {labels.max():g}"
    text = f"{len(table)} transcripts from {table['speaker'].nunique()} speakers: {outcome_summary}."
    reasons = ", ".join(f"{count} ({reason})" for reason, count in corpus.count_exclusions()[0].items())
    return f"{text} Excluded: {reasons}." if reasons else text


def get_class_names(corpus: Corpus) -> dict[int, str]:
    """Return the class names by index, from most to least impaired, or none for a continuous outcome."""
    return (
        {}
        if isinstance(corpus.target, RegressionTarget)
        else dict(reversed(list(enumerate(corpus.target.group_names))))
    )


def build_corpus(manifest: CorpusManifest) -> Corpus:
    """Return the corpus of a validated manifest, or raise if provenance or a single word reveals the outcome."""
    spec, records = manifest.spec, [record for record, _ in manifest.speech_rows]
    demographics = read_demographics(records, spec.is_missing)
    table = pd.DataFrame(_build_row(manifest, record, row) for record, row in manifest.speech_rows)
    table = table.assign(**demographics.columns).join(corpus_table.build_stored_columns(records))
    table["site"] = confounds.normalize_categories(table["site"]).where(table["site"].notna())
    if (table["format"] != UNTRANSCRIBED_FORMAT).all():
        leakage.validate_no_leakage(table, spec)
    plausibility.validate_case_direction(table, spec)
    covariates = variables.add_covariates(table, records, spec, manifest.number_reader)
    table["speaker"] = table["speaker"].mask([bool(record.raw_speaker_id) for record in records], table["person"])
    table["group"] = duplicates.compute_speaker_groups(table["speaker"].tolist(), table["participant"].tolist())
    outcome_columns = [
        *(columns.heading_by_role.get("label", "") for columns in manifest.column_mappings),
        spec.target or "",
    ]
    associations = confounds.compute_associations(
        table, spec.prediction_target, outcome_columns, spec.follows_diagnosis
    )
    table = table.assign(
        **{
            _get_confound_column(association): association.values
            for association in associations
            if association.is_confound
        }
    )
    time_scale = add_visit_times(table, manifest)
    return Corpus(table, manifest, demographics, covariates, associations, time_scale)


def select_matched_sample(corpus: Corpus) -> Corpus:
    """Return the subset of `corpus` in which the cases and controls are balanced on the columns of `--match`."""
    manifest, table, records = corpus.manifest, corpus.table.copy(), corpus.row_records
    columns = variables.add_variable_columns(table, records, manifest.spec, manifest.number_reader, "match")
    is_matched, matching = match_participants(table, columns)
    unmatched = {record.path for record, is_kept in zip(records, is_matched) if not is_kept}
    manifest = manifest.with_included_records(
        replace(record, speech_rows=()).exclude(ExclusionReason.NOT_MATCHED) if record.path in unmatched else record
        for record in manifest.included_records
    )
    return replace(build_corpus(manifest), matching=tuple(matching))


def _build_row(manifest: CorpusManifest, record: TranscriptRecord, speech_row: SpeechRow) -> dict[str, Any]:
    conditions = manifest.transcriptions.conditions.get(str(record.recording)) if manifest.transcriptions else None
    return {
        "id": str(record.path),
        "speaker": record.person,
        "label": record.target_value if manifest.spec.target else record.label,
        "language": manifest.language,
        "partition": record.partition,
        "visit": record.metadata.get("visit"),
        **speech_row,
        **(conditions._asdict() if conditions else {}),
    }


def _get_confound_column(association: confounds.Association) -> str:
    return f"confound {association.name}"
