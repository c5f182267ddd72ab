"""The reader for CHAT transcripts."""

import re
from itertools import pairwise

import pylangacq

from cookietheft.errors import UserError
from cookietheft.transcripts import markup
from cookietheft.transcripts.formats.lines import is_header_field
from cookietheft.transcripts.gaps import has_gaps_between_spans, set_word_times
from cookietheft.transcripts.speakers import (
    SPEAKER_ROLES,
    count_tokens_by_speaker,
    find_participant,
    infer_speaker_role,
    is_diarization_label,
    is_interviewer,
    is_main_questioner,
)
from cookietheft.transcripts.transcript import Transcript
from cookietheft.transcripts.utterance import Silence, Utterance, is_silence

MAIN_TIER_PATTERN = re.compile(r"^[ \t]*\*[ ]*([^\s:*]{1,20})[ ]*:[ \t]*", re.M)
_HEADER_PATTERN = re.compile(r"^[ \t]*@[A-Za-z].*(?:\n[ \t]+[^\s*@%].*)*", re.M)
_DEPENDENT_TIER_PATTERN = re.compile(r"\n[ \t]*%\w+[ ]*:.*(?:\n\s*+[^*@].*)*")
_GEM_SPEAKER = "GEM" * 7  # a placeholder speaker for gem headers, longer than any valid speaker code
_SIGNATURE_PATTERN = re.compile(r"^[ \t]*@(?:UTF8|Begin|Participants|ID|Languages)\b", re.M | re.I)
_TIME_BULLET_PATTERN = re.compile(r"[\x15•](?:%\w+:\"[^\"]*\"_)?(\d{1,12})_(\d{1,12})-?[\x15•]")
_PARSED_HEADERS = ("@id", "@participants", "@languages", "@g", "@bg", "@eg")
_WORD_TIER_PATTERN = re.compile(r"\n[ \t]*%x?wor[ ]*:(.*(?:\n[ \t]+[^\s*@%].*)*)")
_UNCHECKED_ASR_PATTERN = re.compile(r"unchecked output of (an? |the )?asr", re.I)
"""The comment that Batchalign adds to each ASR transcript."""
# Markers in the drafts that `cookietheft transcribe` writes.
_ASR_MODEL_PREFIX = "cookietheft recogniser "
RECORDING_WARNING_PREFIX = "The recording "
UNIDENTIFIED_SPEAKER_CODES, UNIDENTIFIED_ROLE = ("SP1", "SP2"), "Unidentified"


def is_chat(text: str) -> bool:
    """Return whether `text` is a CHAT transcript. A footnote such as `*Note:` is not sufficient."""
    if "@" in text and _SIGNATURE_PATTERN.search(text):
        return True
    codes = (
        [tier[1] for tier in MAIN_TIER_PATTERN.finditer(text) if text[tier.end() : tier.end() + 1] != "*"]
        if "*" in text
        else []
    )
    codes = [
        code for code in codes if (code.isupper() or infer_speaker_role(code) is not None) and not is_header_field(code)
    ]
    return len(codes) > 1 or (bool(codes) and text.lstrip()[0] in "*@")


def read_chat(text: str, participant: str | None = None) -> Transcript:
    """Return the transcript in the CHAT `text`, with `participant` as the speaker under study if it is present."""
    other_fields: dict[str, str] = {}
    headers: list[tuple[str, str]] = []

    def extract_header(line: re.Match[str]) -> str:
        # Headers are parsed here: pylangacq drops an age without its semicolon, and a gem before the first utterance.
        name, _, value = (part.strip() for part in line[0].partition(":"))
        headers.append((name.lower(), " ".join(value.split())))
        if value and not (
            _parse_asr_model(*headers[-1]) or _parse_recording_warning(*headers[-1]) or name.lower() in _PARSED_HEADERS
        ):
            other_fields[name[1:]] = headers[-1][1]
        return f"*{_GEM_SPEAKER}:\t{len(headers) - 1}" if name.lower() in ("@g", "@bg", "@eg") else "@Comment:\t-"

    text = re.sub(r"\n\s*\n", "\n", text)  # blank lines would make the searches below take quadratic time
    # pylangacq silently skips a tier that is not exactly `*CODE:<tab>`, and a continuation line without its tab.
    text, tier_count = MAIN_TIER_PATTERN.subn(lambda tier: f"*{tier[1].upper()}:\t", text)
    word_tiers = [_WORD_TIER_PATTERN.search(part) for part in f"\n{text}".split("\n*")[1:]] if "wor:" in text else []
    text = _HEADER_PATTERN.sub(extract_header, _DEPENDENT_TIER_PATTERN.sub("", "\n" + text))
    text = re.sub(r"\n\s*(?=[^\s*@])", "\n\t", text)
    # Brackets are escaped because pylangacq expands `[x N]` without limit, which is exponential when nested.
    escaped_text = text.replace("[", "\ue000").replace("<", "\ue001")
    chat = pylangacq.CHAT.from_strs([escaped_text], parallel=False, strict=False, mor_tier=None, gra_tier=None)
    lines = [
        (u.participant, (u.annotated or "").replace("\ue000", "[").replace("\ue001", "<"))
        for u in chat.utterances()
        if u.participant
    ]
    if not tier_count and not headers:
        raise UserError("the file has no CHAT utterances, such as `*PAR:`; if it is plain text, rename it to .txt")
    if sum(speaker != _GEM_SPEAKER for speaker, _ in lines) != tier_count or text.count("\n*") > len(lines):
        raise UserError("the file has a line that starts with * but not with a speaker code and a colon")
    utterances = markup.parse_utterances(lines)
    question_counts: dict[str, int] = {}
    spans: list[tuple[float, float]] = []
    for utterance, (speaker, line) in zip(utterances, lines):
        if speaker != _GEM_SPEAKER:
            question_counts[speaker] = question_counts.get(speaker, 0) + (" ?" in line)
        if "_" in line and (bullets := _TIME_BULLET_PATTERN.findall(line)):
            for start_ms, end_ms in bullets:
                spans.append((int(start_ms) / 1000, int(end_ms) / 1000))
            utterance.start, utterance.end = spans[-len(bullets)][0], spans[-1][1]
            if len(bullets) > 1:
                utterance.silences += _find_silences_between_bullets(line, len(utterance.words))
    utterances = _assign_gems(utterances, [line for _, line in lines], headers)
    word_times = [_parse_word_times(tier[1]) if tier else [] for tier in word_tiers]
    for utterance, timed_words in zip(utterances, word_times):
        set_word_times(utterance, timed_words)
    asr_model = next(filter(None, (_parse_asr_model(*line) for line in headers)), "")
    if asr_model:
        _backfill_times(utterances)

    roles = dict.fromkeys((u.speaker for u in utterances), "")
    participant_entries = (
        person.split() for name, value in headers if name == "@participants" for person in value.split(",")
    )
    roles |= {
        words[0].upper(): words[-1] for words in participant_entries if len(words) > 1 and words[0].upper() in roles
    }
    id_fields = [[part.strip() for part in value.split("|")] + [""] * 9 for name, value in headers if name == "@id"]
    roles |= {
        fields[2].upper(): fields[7]
        for fields in id_fields
        if fields[7] not in ("", UNIDENTIFIED_ROLE) and fields[2].upper() in roles
    }
    silent_roles = {fields[2].upper(): fields[7] for fields in id_fields if fields[2].upper() not in roles}
    # The most impaired participants may not speak at all, and then appear only in the header.
    if participant and participant.upper() in silent_roles:
        roles[participant.upper()] = ""
    requested = (participant or "").upper()
    if roles.get("PAR") == "" and not requested:
        other_participants = [code for code, role in roles.items() if role.lower() == "participant"]
        if other_participants or set(UNIDENTIFIED_SPEAKER_CODES) <= roles.keys():
            other_code = " or ".join(other_participants or UNIDENTIFIED_SPEAKER_CODES)
            raise UserError(
                f"the file has a `*PAR:` line, but its participant is {other_code}; use one code for the participant"
            )
    if SPEAKER_ROLES.get(roles.get("PAR", "").lower()) is False and not requested:  # the role overrides the code
        participant = next((code for code, role in roles.items() if role.lower() == "participant"), None)
    participant = find_participant(roles, participant) or (
        find_participant(silent_roles, participant)
        if all(is_interviewer(*speaker) for speaker in roles.items())
        else None
    )
    if (
        participant in UNIDENTIFIED_SPEAKER_CODES
        and participant != requested
        and roles.get(participant or "") == UNIDENTIFIED_ROLE
    ):
        participant = None  # in a draft, being the only remaining speaker does not imply being the participant
    header = {"language": next((value for name, value in headers if name == "@languages"), "")}
    for language, corpus, code, age, sex, group, _, _, education, *_ in id_fields:
        if code.upper() == participant:
            score_key = "mmse" if corpus.lower() == "pitt" else "education"  # Pitt stores the MMSE in this field
            header |= {"corpus": corpus.lower(), "age": age, "sex": sex, "diagnosis": group, score_key: education}
            header["language"] = header["language"] or language
    is_unchecked_asr = any(name == "@comment" and _UNCHECKED_ASR_PATTERN.search(value) for name, value in headers)
    header["recogniser"] = asr_model or "Batchalign" * is_unchecked_asr
    nonempty_header = {key: value for key, value in {**header, "other": other_fields}.items() if value}
    transcript = Transcript(utterances, participant, nonempty_header, "CHAT", question_counts=question_counts)
    _validate_participant_role(transcript, roles)
    transcript.add_recording_warnings(
        warning for line in headers if asr_model and (warning := _parse_recording_warning(*line))
    )
    transcript.has_word_times = any(word_times)
    transcript.has_timed_silences = bool(asr_model) or transcript.has_word_times or has_gaps_between_spans(spans)
    return transcript


def _validate_participant_role(transcript: Transcript, roles: dict[str, str]) -> None:
    """Raise if several speakers have the role Participant, as in Batchalign, and the one chosen may be the examiner."""
    code = transcript.participant
    if code is None or is_diarization_label(code):  # the collection's check of numbered speakers applies
        return
    other_participants = [other for other, role in roles.items() if other != code and role.lower() == "participant"]
    if not other_participants:
        return
    token_counts = count_tokens_by_speaker(transcript)
    signs = [token_counts[code] < max(token_counts.values(), default=0), is_main_questioner(transcript, code)]
    is_contradictory = any(infer_speaker_role(other) is False for other in other_participants)
    if all(signs) or (is_contradictory and any(signs)):
        raise UserError(
            f"the speakers ({transcript.format_speaker_list()}) may be swapped, since {code} talks less or asks the "
            "questions; in the @ID lines, give the examiner the role Investigator, and only the participant Participant"
        )


def _parse_recording_warning(name: str, value: str) -> str:
    """Return the recording warning in a header line, or an empty string if there is none."""
    return (
        value.removeprefix(RECORDING_WARNING_PREFIX).rstrip(".")
        if name == "@comment" and value.startswith(RECORDING_WARNING_PREFIX)
        else ""
    )


def _parse_word_times(tier: str) -> list[tuple[str, float, float]]:
    """Return the (word, start, end) triples of a `%wor` tier, in which each time bullet follows its word."""
    parts = _TIME_BULLET_PATTERN.split(tier)
    segments = markup.parse_utterances(("", segment) for segment in parts[::3])
    timed_segments = zip(segments, parts[1::3], parts[2::3])
    return [
        (segment.words[-1], int(start_ms) / 1000, int(end_ms) / 1000)
        for segment, start_ms, end_ms in timed_segments
        if segment.words
    ]


def _backfill_times(utterances: list[Utterance]) -> None:
    """Give each untimed utterance the times of the next utterance, if it has the same speaker.

    When a user splits a line of a draft, the time bullet remains on the last part only.
    """
    for later, earlier in pairwise(reversed(utterances)):
        if earlier.start is None and earlier.speaker == later.speaker:
            earlier.start, earlier.end = later.start, later.end


def _parse_asr_model(name: str, value: str) -> str:
    """Return the name of the ASR model in a header line, or an empty string if there is none."""
    return (
        value.removeprefix(_ASR_MODEL_PREFIX) if name == "@transcriber" and value.startswith(_ASR_MODEL_PREFIX) else ""
    )


def _find_silences_between_bullets(line: str, word_count: int) -> tuple[Silence, ...]:
    """Return the silences between consecutive time bullets within `line`."""
    parts = _TIME_BULLET_PATTERN.split(line)
    segments = markup.parse_utterances(("", segment) for segment in parts[::3])
    silences, word_index = [], 0
    for segment, previous_end_ms, next_start_ms in zip(segments, parts[2::3], parts[4::3]):
        word_index += len(segment.words)
        seconds = (int(next_start_ms) - int(previous_end_ms)) / 1000
        if is_silence(seconds):
            silences.append(Silence(min(word_index, word_count), seconds, int(previous_end_ms) / 1000))
    return tuple(silences)


def _assign_gems(utterances: list[Utterance], lines: list[str], headers: list[tuple[str, str]]) -> list[Utterance]:
    """Set each utterance's tasks, and return the utterances without the gem placeholders.

    `@G` starts a task that lasts until the next `@G`, and `@Bg` starts one that lasts until its `@Eg`.
    """
    lazy_gems: list[str] = []
    open_gems: list[str] = []
    for utterance, line in zip(utterances, lines):
        if utterance.speaker != _GEM_SPEAKER:
            utterance.gems = tuple(filter(None, lazy_gems + open_gems[-10:]))
            continue
        kind, name = headers[int(line.split()[0])]
        if kind == "@g":
            lazy_gems = [name]
        elif kind == "@bg":
            open_gems.append(name)
        else:
            lazy_gems = [gem for gem in lazy_gems if name and gem.lower() != name.lower()]
            open_gems = [gem for gem in open_gems[-10:] if gem.lower() != name.lower()] if name else open_gems[-10:-1]
    return [utterance for utterance in utterances if utterance.speaker != _GEM_SPEAKER]
