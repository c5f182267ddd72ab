"""Validating and transcribing a corpus's recordings."""

from collections.abc import Collection
from pathlib import Path

from cookietheft.corpora.corpus import Corpus
from cookietheft.corpora.loader import read_corpus
from cookietheft.corpora.manifest import Transcriptions
from cookietheft.corpora.pairing import get_copy_mismatch_error, get_suspected_note_error
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.recordings import media, transcription

_SECOND_SPEAKER_HINT = (
    "For each, put an .rttm file of its speaker turns beside it, or a corrected draft from "
    "`cookietheft transcribe --voices two`. If only the participant speaks in all of them, pass --voices confirmed"
)


def validate_recordings(corpus: Corpus, spec: CorpusSpec) -> None:
    """Raise with every recording error that can be detected before transcription starts."""
    if not spec.uses_audio:
        return
    directory = spec.audio or spec.path
    manual_records = [record for record in corpus.included_records if record.path != record.recording]
    paths = [directory / record.path for record in corpus.untranscribed_records]
    errors = transcription.find_recording_errors(paths, spec.asr_spec) if paths else {}
    is_mostly_asr = len(manual_records) < len(corpus.included_records) / 2
    for record in corpus.included_records:
        if not (record.recording and record.transcript):
            continue
        recording = directory / record.recording
        try:
            if record.path == record.recording:
                message = get_copy_mismatch_error(recording, (directory / copy for copy in record.other_exports))
            elif spec.monologue:
                message = None
            else:
                message = get_suspected_note_error(record.transcript, recording, is_mostly_asr)
            if message:
                errors[directory / record.path] = message
        except UserError as error:
            errors[recording] = str(error)
    _raise_recording_errors(errors, directory, "Fix each, or exclude it with --exclude")


def _raise_recording_errors(errors: dict[Path, str], directory: Path, hint: str) -> None:
    if errors:
        lines = "".join(f"\n  {path.relative_to(directory)}: {message}" for path, message in errors.items())
        raise UserError(f"{len(errors)} of the recordings cannot be used. {hint}:{lines}")


def transcribe_corpus(spec: CorpusSpec, excluded: Collection[str], cache: Path | None) -> Transcriptions:
    """Return the ASR transcripts, alignments and recording conditions. No excluded recording is ever transcribed."""
    corpus, directory = read_corpus(spec, excluded), spec.audio or spec.path
    validate_recordings(corpus, spec)
    asr_spec = spec.asr_spec if spec.language else spec.model_copy(update={"language": corpus.language}).asr_spec
    names = [str(record.path) for record in corpus.untranscribed_records]
    paths = [directory / name for name in names]
    _raise_recording_errors(
        transcription.find_second_speaker_warnings(paths, asr_spec, cache), directory, _SECOND_SPEAKER_HINT
    )
    unaligned = {
        str(record.path): (directory / record.recording, record.transcript)
        for record in corpus.included_records
        if spec.audio and record.recording and record.transcript and not record.transcript.has_word_times
    }
    recordings = [str(record.recording) for record in corpus.included_records if record.recording]
    return Transcriptions(
        recogniser=transcription.pin_asr_revision(asr_spec),
        texts=dict(zip(names, transcription.transcribe_recordings(paths, asr_spec, cache))),
        alignments=dict(zip(unaligned, transcription.align_transcripts(list(unaligned.values()), asr_spec, cache))),
        conditions={name: media.measure_recording_conditions(directory / name) for name in recordings},
    )


def read_and_transcribe(spec: CorpusSpec, excluded: Collection[str] = ()) -> Corpus:
    """Return a corpus read outside a study, with any recordings transcribed. Nothing is written to disk."""
    return read_corpus(spec, excluded, transcribe_corpus(spec, excluded, None) if spec.uses_audio else None)
