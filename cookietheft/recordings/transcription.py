"""Cached transcription of recordings into CHAT, and the draft transcripts that `cookietheft transcribe` writes."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from cookietheft.errors import UserError
from cookietheft.features.hub import ModelSnapshot, resolve_model
from cookietheft.params import ASRSpec
from cookietheft.recordings.alignment import Alignment, align_recording, build_passages
from cookietheft.recordings.asr import recognize_recording
from cookietheft.recordings.chat_writer import format_chat
from cookietheft.recordings.diarization import SEGMENTATION_MODEL as SEGMENTER
from cookietheft.recordings.diarization import diarize_words, find_second_speaker_start
from cookietheft.recordings.media import AsrResult, Word, probe_media, require_audio_extra
from cookietheft.recordings.speaker_turns import read_turns, validate_channel
from cookietheft.recordings.whisper import Whisper, ensure_converted_model, validate_whisper_model
from cookietheft.runtime.files import list_files, replace_atomically, write_atomically
from cookietheft.runtime.hashing import hash_file, hash_values
from cookietheft.runtime.outputs import validate_output_path, write_output
from cookietheft.runtime.progress import ProgressBar
from cookietheft.schema import RECORDING_SUFFIXES, VIDEO_SUFFIXES
from cookietheft.transcripts.language import normalize_language_code
from cookietheft.transcripts.transcript import RecordingIssue, Transcript

TRANSCRIPTS_VERSION = "3"
"""Increment it when the same model would produce different words or times. A golden test fails until then."""
_WHISPER_LANGUAGE_CODES = {"jv": "jw", "fil": "tl", "nb": "no"}
"""Whisper's codes for the languages for which it does not use the standard code."""


def find_recording_errors(paths: Sequence[Path], spec: ASRSpec) -> dict[Path, str]:
    """Return an error message, without the path, for each recording that fails the checks that need no ASR model."""
    require_audio_extra()
    errors = {}
    for path in ProgressBar(paths, "check", unit="recording", leave=False, delay=2):
        try:
            probe_media(path)
            read_turns(path, spec)
            if spec.channel:
                validate_channel(path, spec.channel)
        except UserError as error:
            errors[path] = str(error)
    return errors


def pin_asr_revision(spec: ASRSpec) -> ASRSpec:
    """Return `spec` with the ASR model's resolved name and revision."""
    model = _resolve_asr_model(spec)
    return spec.model_copy(update={"recogniser": model.name, "revision": model.revision})


def get_cache_directory(path: Path, cache_directory: Path) -> Path:
    """Return the directory that holds all cached results of the recording `path`, under any settings, and no others."""
    return cache_directory / hash_file(path)


def transcribe_recordings(paths: Sequence[Path], spec: ASRSpec, cache_directory: Path | None) -> Iterator[str]:
    """Yield the CHAT text of each recording, in order. All recordings are validated before any is transcribed."""
    for path, message in find_recording_errors(paths, spec).items():
        raise UserError(f"{path}: {message}")
    model = _resolve_asr_model(spec)
    model_name = model.directory.name if Path(model.name).is_absolute() else model.name
    for path, result in zip(paths, _iter_asr_results(paths, spec, model, cache_directory), strict=True):
        if warning := _check_second_speaker(path, spec, cache_directory):
            result.warnings.append(f"{warning}. In its draft, give each line its speaker, and then delete this comment")
        for warning in result.warnings:
            ProgressBar.write(f"warning: {path.name}: the recording {warning}", file=sys.stderr)
        yield format_chat(result, path.stem, model_name, path.suffix.lower() in VIDEO_SUFFIXES)


def find_second_speaker_warnings(paths: Sequence[Path], spec: ASRSpec, cache_directory: Path | None) -> dict[Path, str]:
    """Return a message with the time of the second speaker for each `--voices one` recording that has one."""
    progress_bar = ProgressBar(paths, "voices", unit="recording", leave=False, delay=2)
    return {
        path: f"the recording {warning}"
        for path in progress_bar
        if (warning := _check_second_speaker(path, spec, cache_directory))
    }


def _check_second_speaker(path: Path, spec: ASRSpec, cache_directory: Path | None) -> str:
    """Return a warning about a second speaker as a predicate of "The recording", or an empty string."""
    if spec.voices != "one" or read_turns(path, spec):
        return ""
    return _detect_second_speaker_cached(path, hash_file(path), cache_directory)


@lru_cache(maxsize=1 << 14)
def _detect_second_speaker_cached(path: Path, content_hash: str, cache_directory: Path | None) -> str:
    cache_path = (
        cache_directory and cache_directory / content_hash / f"voices-{hash_values(SEGMENTER, TRANSCRIPTS_VERSION)}.txt"
    )
    if cache_path and cache_path.exists():
        return cache_path.read_text()
    start = find_second_speaker_start(path)
    warning = (
        ""
        if start is None
        else "{} in the ten seconds from {}:{:02}".format(RecordingIssue.SECOND_VOICE, *divmod(int(start), 60))
    )
    if cache_path:
        write_atomically(cache_path, warning)
    return warning


def align_transcripts(
    pairs: Sequence[tuple[Path, Transcript]], spec: ASRSpec, cache_directory: Path | None
) -> Iterator[Alignment]:
    """Yield the forced alignment of each (recording path, manual transcript) pair."""
    model, whisper = _resolve_asr_model(spec), None
    for path, transcript in ProgressBar(pairs, "align", unit="recording", leave=False, delay=2):
        passages = build_passages(transcript.utterances)
        key = hash_values(model.revision, _get_whisper_language(spec), passages, TRANSCRIPTS_VERSION)
        cache_path = cache_directory and get_cache_directory(path, cache_directory) / f"aligned-{key}.json"
        if (alignment := _load_cached_result(cache_path, Alignment)) is None:
            whisper = whisper or Whisper(ensure_converted_model(model))
            alignment = align_recording(path, passages, whisper, _get_whisper_language(spec) or "en")
            _save_cached_result(alignment, cache_path)
        yield alignment


def _resolve_asr_model(spec: ASRSpec) -> ModelSnapshot:
    model = resolve_model(spec.recogniser, spec.revision)
    validate_whisper_model(model, _get_whisper_language(spec))
    return model


def _get_whisper_language(spec: ASRSpec) -> str | None:
    if spec.language is None or spec.language == "auto":
        return None
    code = normalize_language_code(spec.language)
    return _WHISPER_LANGUAGE_CODES.get(code, code)


def _iter_asr_results(
    paths: Sequence[Path], spec: ASRSpec, model: ModelSnapshot, cache_directory: Path | None
) -> Iterator[AsrResult]:
    cache_paths = (
        {
            path: get_cache_directory(path, cache_directory) / f"{_compute_asr_key(path, spec, model)}.json"
            for path in paths
        }
        if cache_directory
        else {}
    )
    missing = [path for path in paths if _load_cached_result(cache_paths.get(path), AsrResult) is None]
    total_seconds = sum(probe_media(path).seconds for path in missing)
    cached_count = len(paths) - len(missing)
    print(
        f"Transcribing {len(missing)} new recordings ({total_seconds / 60:.1f} minutes); reusing {cached_count}.",
        file=sys.stderr,
    )
    whisper = Whisper(ensure_converted_model(model)) if missing else None
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    with ProgressBar(
        desc="transcribe", total=total_seconds * (1 + 1e-9), bar_format=bar_format, disable=not missing
    ) as progress_bar:
        for path in paths:
            if (result := _load_cached_result(cache_paths.get(path), AsrResult)) is None:
                result = _run_asr(path, spec, whisper or Whisper(ensure_converted_model(model)), progress_bar)
                _save_cached_result(result, cache_paths.get(path))
            yield result


def _run_asr(path: Path, spec: ASRSpec, whisper: Whisper, progress_bar: ProgressBar) -> AsrResult:
    duration = probe_media(path).seconds
    final_position = progress_bar.n + duration
    turns = read_turns(path, spec)
    try:
        result = recognize_recording(
            path,
            whisper,
            _get_whisper_language(spec),
            spec.channel,
            turns,
            lambda proportion: progress_bar.update(proportion * duration),
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if spec.voices == "two":
        result = result._replace(words=diarize_words(result.words, path))
    progress_bar.update(max(final_position - progress_bar.n, 0))
    return result


def _compute_asr_key(path: Path, spec: ASRSpec, model: ModelSnapshot) -> str:
    settings = [model.revision, _get_whisper_language(spec), spec.channel, read_turns(path, spec), spec.voices == "two"]
    return hash_values(settings, TRANSCRIPTS_VERSION)


def _load_cached_result[Result: (AsrResult, Alignment)](
    cache_path: Path | None, result_type: type[Result]
) -> Result | None:
    if cache_path is None:
        return None
    try:
        words, *other_fields = json.loads(cache_path.read_bytes())
        return result_type([Word(*word) for word in words], *other_fields)
    except OSError, ValueError, TypeError:
        return None


def _save_cached_result(result: AsrResult | Alignment, cache_path: Path | None) -> None:
    if cache_path:
        with replace_atomically(cache_path) as temporary_path:
            temporary_path.write_text(json.dumps(result))


def write_transcripts(input_paths: Sequence[Path], spec: ASRSpec, output_directory: Path) -> Iterator[str]:
    """Write a CHAT file for each recording, and yield a status line per file.

    An existing file is never overwritten, since it may contain manual corrections.
    """
    recordings_by_output = _map_outputs_to_recordings(input_paths, output_directory)
    yield from (
        f"Kept the existing file {output_path}." for output_path in recordings_by_output if output_path.exists()
    )
    pending = {
        output_path: recording for output_path, recording in recordings_by_output.items() if not output_path.exists()
    }
    if errors := find_recording_errors(list(pending.values()), spec):
        lines = "".join(f"\n  {path}: {message}" for path, message in errors.items())
        raise UserError(f"{len(errors)} of the recordings cannot be used:{lines}")
    for output_path in pending:
        validate_output_path(output_path, "--out")
    for text, output_path in zip(transcribe_recordings(list(pending.values()), spec, None), pending):
        write_output(output_path, text, "--out")
        yield f"Wrote {output_path}."


def _map_outputs_to_recordings(input_paths: Sequence[Path], output_directory: Path) -> dict[Path, Path]:
    """Return the recording for each output path. Subdirectories are preserved, since their names may be labels."""
    recordings_by_output: dict[Path, Path] = {}
    for path in input_paths:
        if not path.exists():
            raise UserError(f"{path} does not exist")
        relative_paths = (
            [Path(file.path) for file in list_files(path) if file.suffix in RECORDING_SUFFIXES] if path.is_dir() else []
        )
        if path.is_dir() and not relative_paths:
            raise UserError(f"{path} contains no recordings")
        recordings = [(relative_path, path / relative_path) for relative_path in relative_paths]
        for relative_path, recording in recordings or [(Path(path.name), path)]:
            output_path = output_directory / relative_path.with_suffix(".cha")
            if recordings_by_output.setdefault(output_path, recording) != recording:
                hint = (
                    "rename one"
                    if recordings_by_output[output_path].parent == recording.parent
                    else "pass their common parent directory"
                )
                raise UserError(
                    f"{recordings_by_output[output_path]} and {recording} would both be transcribed to "
                    f"{output_path}; {hint}"
                )
    return recordings_by_output
