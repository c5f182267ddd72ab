"""The names and speech fingerprints by which a transcript is recognised after it is renamed, copied or corrected."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from cookietheft.corpora import identifiers
from cookietheft.corpora.name_index import FILE_PREFIX, is_named_by_row_number
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.transcripts.language import HAN_PATTERN, tokenize_characters
from cookietheft.transcripts.utterance import Utterance

_MAX_HAMMING_DISTANCE = {256: 56, 1024: 384}
"""By fingerprint length in bits; unrelated texts differ in half of them. The limits correspond to sharing 77% of all
trigrams (scattered corrections), and 38% of the participant's 6-grams (an excerpt or an extension)."""
_SHORT_TEXT_WORDS, _SHORT_TEXT_DISTANCE = 40, 72
"""One correction changes more of a short text's trigrams."""
_MIN_DISTINCTIVE_WORDS = 10
_SAMPLED_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Identity:
    """The names and fingerprints that identify one transcript of a corpus."""

    record: TranscriptRecord
    fingerprints: list[str]
    """The result of `compute_fingerprints`, which is empty for a label table's row that has no transcript."""
    word_count: int
    person_names: set[str]
    file_names: set[str]
    aliases: set[str]
    """`person_names`, `file_names`, and every other name by which an exclusion may refer to the transcript."""

    @property
    def is_distinctive(self) -> bool:
        """Whether the transcript is too long for another person to have the same fingerprint by chance."""
        return bool(self.record.recording) or self.word_count >= _MIN_DISTINCTIVE_WORDS

    @property
    def digest(self) -> str:
        """A short identifier of the transcript's content."""
        return self.fingerprints[0][:20] if self.fingerprints else ""


def compute_fingerprints(record: TranscriptRecord, corpus_path: Path) -> list[str]:
    """Return hexadecimal fingerprints of all words, of the participant's words, and of the recording, where present.

    A file that cannot be parsed has a fingerprint of its bytes.
    """
    fingerprints = []
    if record.transcript and record.path != record.recording:
        words, participant = _get_words(record.transcript.utterances), record.transcript.participant
        if len(words) < _MIN_DISTINCTIVE_WORDS and is_named_by_row_number(
            record
        ):  # short answers recur, and rows have no name
            words.append(record.metadata.get("label", ""))
        fingerprints.append(compute_simhash(words))
        participant_words = _get_words(
            utterance for utterance in record.transcript.utterances if utterance.speaker == participant
        )
        if len(participant_words) >= _MIN_DISTINCTIVE_WORDS:
            # Chinese is tokenized into characters, so it needs longer n-grams.
            ngram_length = 9 if HAN_PATTERN.search("".join(participant_words)) else 6
            fingerprints.append(compute_simhash(participant_words, ngram_length, bit_count=1024))
    elif not record.recording and (corpus_path / record.path).is_file():
        fingerprints.append(_hash_file_sample(corpus_path / record.path))
    if record.recording and (corpus_path / record.recording).is_file():  # false for a recording under --audio
        fingerprints.append(_hash_file_sample(corpus_path / record.recording))
    return fingerprints


def build_identities(records: Sequence[TranscriptRecord], fingerprints: Sequence[list[str]]) -> list[Identity]:
    """Return the identity of each record of a corpus, after speakers have been assigned."""
    path_fields = [
        [identifiers.split_fields(part) for part in identifiers.normalize_identifier(str(record.path)).split("/")]
        for record in records
    ]
    field_sets = [
        set().union(*parts) for parts, record_fingerprints in zip(path_fields, fingerprints) if record_fingerprints
    ]
    common_fields = set.intersection(*field_sets) if len(field_sets) > 1 else set()
    speakers_by_key = defaultdict(set)
    for record in records:
        for key in identifiers.get_path_keys(record.path):
            speakers_by_key[key].add(record.person)

    identities = []
    for record, parts, record_fingerprints in zip(records, path_fields, fingerprints):
        # A row number is not an identifier, since it changes when the table is sorted.
        keys = [] if is_named_by_row_number(record) else identifiers.get_path_keys(record.path)
        distinct_parts = [" ".join(field for field in part if field not in common_fields) for part in parts]
        stems = [next(filter(None, reversed(distinct_parts)), "")] if keys else []
        ids = [record.speaker.rpartition("/")[2]] if record.has_person_id and record.speaker else []
        prefixes = accumulate(parts[-1] if keys else [], lambda prefix, field: f"{prefix} {field}")
        file_names = {FILE_PREFIX + key for key in keys[:1] + [key for key in keys if len(speakers_by_key[key]) == 1]}
        word_count = len(_get_words(record.transcript.utterances)) if record.transcript else 0
        identities.append(
            Identity(
                record,
                record_fingerprints,
                word_count,
                person_names=normalize_names(ids or stems),
                file_names=file_names,
                aliases=normalize_names([*ids, *stems, *prefixes]) | {FILE_PREFIX + key for key in keys},
            )
        )
    return identities


def normalize_names(raw_names: Iterable[str]) -> set[str]:
    """Return the non-empty names in a form that is equal for `PA-007`, `pa_7` and `PA7`."""
    return {" ".join(identifiers.tokenize_identifier(name)) for name in raw_names} - {""}


def is_near_duplicate(first: str, second: str, word_count: int) -> bool:
    """Return whether two fingerprints are of the same text, before and after corrections or cuts."""
    limit = max(_MAX_HAMMING_DISTANCE.get(4 * len(first), 0), _SHORT_TEXT_DISTANCE * (word_count < _SHORT_TEXT_WORDS))
    return len(first) == len(second) and (int(first, 16) ^ int(second, 16)).bit_count() <= limit


def compute_simhash(words: Sequence[str], ngram_length: int = 3, bit_count: int = 256) -> str:
    """Return the SimHash (Charikar, 2002) of the word n-grams, from which no word can be read back."""
    ngrams = {" ".join(words[start : start + ngram_length]) for start in range(max(len(words) - ngram_length + 1, 1))}
    encoded = (ngram.encode(errors="backslashreplace") for ngram in ngrams)
    hashes = (
        hashlib.sha256(data).digest() if bit_count == 256 else hashlib.shake_128(data).digest(bit_count // 8)
        for data in encoded
    )
    bits = np.unpackbits(np.frombuffer(b"".join(hashes), np.uint8)).reshape(-1, bit_count)
    return np.packbits(2 * bits.sum(0, np.int32) > len(bits)).tobytes().hex()


def _get_words(utterances: Iterable[Utterance]) -> list[str]:
    return tokenize_characters(" ".join(word for utterance in utterances for word in utterance.words).casefold())


def _hash_file_sample(path: Path) -> str:
    """Return a hash of a file's size, start and end, so that hours of audio need not be read."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        file.seek(max(size - _SAMPLED_BYTES, 0))
        return hashlib.sha256(b"%d" % size + start + file.read()).hexdigest()
