"""Formatting of ASR results as CHAT transcripts."""

import re
from collections.abc import Iterator, Sequence

from cookietheft.recordings.media import INTERVIEWER, PARTICIPANT, AsrResult, Word
from cookietheft.transcripts.formats.chat import RECORDING_WARNING_PREFIX, UNIDENTIFIED_ROLE, UNIDENTIFIED_SPEAKER_CODES
from cookietheft.transcripts.language import get_chat_language_code, get_filler_pattern, tokenize_characters
from cookietheft.transcripts.markup import extract_words

MIN_PAUSE_SECONDS = 0.5
_SENTENCE_END = re.compile(r"(?:(?<!\.)\.|[?!。？！])$")  # an ellipsis marks a hesitation
_TITLES = ("mr.", "mrs.", "ms.", "dr.", "st.")
_ROLES = {PARTICIPANT: "Participant", INTERVIEWER: "Investigator"} | dict.fromkeys(
    UNIDENTIFIED_SPEAKER_CODES, UNIDENTIFIED_ROLE
)


def format_chat(result: AsrResult, media_name: str, model_name: str, is_video: bool = False) -> str:
    """Return `result` as the text of a CHAT file, with its warnings as `@Comment` headers."""
    language = get_chat_language_code(result.language)
    word_speakers = {word.speaker for word in result.words}
    speakers = (
        list(UNIDENTIFIED_SPEAKER_CODES)
        if word_speakers & set(UNIDENTIFIED_SPEAKER_CODES)
        else [PARTICIPANT, *word_speakers - {PARTICIPANT}]
    )
    media_name = re.sub(r"[\s,\x00-\x1f\ud800-\udfff]", "_", media_name)
    lines = [
        "@UTF8",
        "@Begin",
        f"@Languages:\t{language}",
        "@Participants:\t" + ", ".join(f"{speaker} {_ROLES[speaker]}" for speaker in speakers),
        *(f"@ID:\t{language}|recognised|{speaker}|||||{_ROLES[speaker]}|||" for speaker in speakers),
        f"@Media:\t{media_name}, {'video' if is_video else 'audio'}",
        f"@Transcriber:\tcookietheft recogniser {model_name}",
        *(f"@Comment:\t{RECORDING_WARNING_PREFIX}{warning}." for warning in result.warnings),
        *(_format_utterance(words, result.language) for words in _split_into_utterances(result.words)),
        "@End",
    ]
    return "\n".join(lines) + "\n"


def _split_into_utterances(words: Sequence[Word]) -> list[list[Word]]:
    """Return `words` split at sentence ends, and at pauses in which the other speaker speaks."""
    utterances: list[list[Word]] = []
    open_utterances: dict[str, list[Word]] = {}
    previous = None
    for word in sorted(words, key=lambda word: word.start):
        utterance = open_utterances.get(word.speaker)
        is_turn_change = (
            utterance
            and previous
            and previous.speaker != word.speaker
            and word.start - utterance[-1].end >= MIN_PAUSE_SECONDS
        )
        if not utterance or is_turn_change or _is_sentence_end(utterance[-1]):
            utterance = open_utterances[word.speaker] = []
            utterances.append(utterance)
        utterance.append(word)
        previous = word
    return utterances


def _is_sentence_end(word: Word) -> bool:
    return bool(_SENTENCE_END.search(word.text)) and word.text.lower() not in _TITLES


def _format_utterance(words: list[Word], language: str) -> str:
    terminator = "?" if words[-1].text.endswith(("?", "？")) else "."
    start = round(words[0].start * 1000)
    end = max(round(words[-1].end * 1000), start + 1)
    return f"*{words[0].speaker}:\t{' '.join(_iter_chat_tokens(words, language))} {terminator} \x15{start}_{end}\x15"


def _iter_chat_tokens(words: list[Word], language: str) -> Iterator[str]:
    for previous, word in zip([words[0], *words], words):
        if (pause := word.start - previous.end) >= MIN_PAUSE_SECONDS:
            minutes, seconds = divmod(round(pause, 1), 60)
            yield f"({minutes:.0f}:{seconds:04.1f})" if minutes else f"({seconds:.1f})"
        for text in extract_words(word.text):
            if re.fullmatch(get_filler_pattern(language), text.lower()):
                yield f"&-{text.lower()}"
            else:
                yield from tokenize_characters(
                    _normalize_case(text, language)
                )  # Whisper does not segment Chinese into words


def _normalize_case(text: str, language: str) -> str:
    """Return `text` in lower case, except for English "I".

    CHAT reserves capitals for proper nouns, which Whisper's output does not distinguish from sentence-initial words.
    """
    return text if language == "en" and text.partition("'")[0] == "I" else text.lower()
