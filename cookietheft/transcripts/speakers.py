"""Identification of the participant from speaker labels, roles, speech, and the other files of a collection."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache

from cookietheft.transcripts.transcript import Transcript

_PARTICIPANT_NAMES = (
    "par participant patient pat subject sub client paciente participante 患者 被试 受试者 病人 受访者 参与者"
)
_PARTICIPANT_NAMES += (
    " interviewee respondent informant inf pt patientin proband probandin teilnehmer entrevistado entrevistada"
)
_INTERVIEWER_NAMES = (
    "inv investigator int interviewer exa examiner exp experimenter doc doctor dr clinician cli therapist "
    "researcher nurse entrevistador entrevistadora examinador examinadora 医生 主试 访谈者 研究员 研究者 采访者 "
    "oth interviewerin untersucher arzt pesquisador pesquisadora investigador investigadora examinateur enquêteur "
    "médico médica dra tester assessor psychologist moderator"
)
SPEAKER_ROLES = dict.fromkeys(_PARTICIPANT_NAMES.split(), True) | dict.fromkeys(_INTERVIEWER_NAMES.split(), False)
"""For each role name, True if it denotes the participant and False if it denotes an interviewer."""
_SPEAKER_WORD_REGEX = (
    r"speaker|spk|spkr|sprecher(?:in)?|falante|locutor|locuteur|hablante|orador|parlante|person|voice|说话人|发言人"
)
_DIARIZATION_LABEL_PATTERN = re.compile(
    rf"(?:{_SPEAKER_WORD_REGEX}|s|sp|par|)[ _#-]?\d+|(?:{_SPEAKER_WORD_REGEX})[ _][a-z]", re.I
)
_SPEAKER_CODE_PATTERN = re.compile(
    rf"[a-z]|[a-z]{{1,3}}[ _-]?\d+[a-z]?|(?:unknown |unidentified )?(?:{_SPEAKER_WORD_REGEX})", re.I
)
_ROLES_BY_INITIAL = {"P": "participant", "I": "interviewer", "Q": "interviewer", "问": "interviewer"}
_MIN_INTERVIEWER_FILES = 3  # a name must occur in this many files to be inferred as the interviewer's
_MIN_CONSISTENT_FILES = 5  # files that must all agree before the speaker who talks less is accepted as participant


def find_participant(roles: Mapping[str, str], requested: str | None) -> str | None:
    """Return the participant's code from `roles`, which maps speaker codes to roles, or None if it is ambiguous.

    The order of precedence is `requested`, PAR, the only speaker with a participant role, and the only speaker who is
    not an interviewer.
    """
    if requested and requested.upper() in roles:
        return requested.upper()
    if "PAR" in roles:
        return "PAR"
    inferred_roles = {code: infer_speaker_role(code, role) for code, role in roles.items()}
    for candidates in (
        [code for code, role in roles.items() if inferred_roles[code] or role.lower().startswith("target_")],
        [code for code in roles if inferred_roles[code] is None],
    ):
        if candidates:
            return candidates[0] if len(candidates) == 1 else None
    return None


def is_interviewer(code: str, role: str) -> bool:
    """Return whether a speaker's `code` or `role` denotes an interviewer."""
    return infer_speaker_role(code, role) is False


@lru_cache(maxsize=1024)
def infer_speaker_role(code: str, role: str = "") -> bool | None:
    """Return True for a participant, False for an interviewer, or None if neither `code` nor `role` implies a role.

    Examples of codes that imply a role are `INV2`, `Dr. Roe` and `Ana (patient)`.
    """
    name = code.lower().rstrip("0123456789 _-#")
    first_word, *other_words = name.replace(".", " ").split() or [""]
    is_title = first_word in ("dr", "dra") or (
        len(first_word) > 4 and len(other_words) == 1 and code.split()[-1][0].isupper()
    )
    # `Patient Daughter` and `PATIENT NAME` are not the patient.
    if is_title and SPEAKER_ROLES.get(first_word) and len(other_words[0]) > 1:
        is_title = False
    for word in (role.lower(), name, *map(str.strip, name.rstrip(")").split("(")[:2]), first_word if is_title else ""):
        if word in SPEAKER_ROLES:
            return SPEAKER_ROLES[word]
    return None


@lru_cache(maxsize=1024)
def normalize_speaker_code(name: str) -> str:
    """Return `name` in upper case, with single spaces and without surrounding punctuation."""
    return " ".join(name.upper().split()).strip("*[]<>:. ")


def is_diarization_label(name: str) -> bool:
    """Return whether `name` is a diarization label, such as `SPEAKER_01`, which implies no role."""
    return bool(_DIARIZATION_LABEL_PATTERN.fullmatch(name))


@lru_cache(maxsize=4096)
def is_role_or_code(name: str) -> bool:
    """Return whether `name` is certainly a speaker label, even if it occurs only once."""
    return (
        infer_speaker_role(name) is not None
        or is_diarization_label(name)
        or bool(_SPEAKER_CODE_PATTERN.fullmatch(name))
        or name in ("问", "答")
    )


def is_generic_label(label: str) -> bool:
    """Return whether a speaker label identifies no one, as `Doctor`, `INV2`, `B` and `SPEAKER_01` do."""
    word = re.sub(r"[ _#-]?\d{1,2}$", "", label.strip(" :").lower())
    return (
        word in SPEAKER_ROLES
        or len(label.strip(" :")) == 1
        or bool(re.fullmatch(f"(?:{_SPEAKER_WORD_REGEX}|sp)(?:[ _][a-z])?", word))
    )


def count_tokens_by_speaker(transcript: Transcript) -> Counter[str]:
    """Return the number of tokens of each speaker in `transcript`."""
    token_counts: Counter[str] = Counter()
    for utterance in transcript.utterances:
        token_counts[utterance.speaker] += len(utterance.tokens)
    return token_counts


def is_main_questioner(transcript: Transcript, speaker: str) -> bool:
    """Return whether `speaker` asks more questions than all others combined, and at least one per two utterances."""
    question_count = transcript.question_counts.get(speaker, 0)
    other_question_count = sum(transcript.question_counts.values()) - question_count
    return question_count > other_question_count and 2 * question_count >= sum(
        u.speaker == speaker for u in transcript.utterances
    )


def select_participant(transcript: Transcript, requested: str | None) -> str | None:
    """Return the participant's code, preferring `requested`, or None if it is ambiguous.

    A speaker whose turns contain only notes is a candidate too, since the most impaired participants may not speak.
    """
    speakers = list(transcript.question_counts)
    if requested and normalize_speaker_code(requested) in speakers:
        return normalize_speaker_code(requested)
    participant = find_participant({speaker: _ROLES_BY_INITIAL.get(speaker, "") for speaker in speakers}, None)
    if participant is None or participant == "PAR" or len(participant) > 3 or len(speakers) == 1:
        return participant
    # P can also mean Portuguese pergunta (question) or pesquisador (researcher), and Pat is also a first name.
    is_ambiguous = participant == "P" and speakers[0] == "P" and "R" in speakers
    if not any(infer_speaker_role(speaker) is False for speaker in speakers):
        is_ambiguous |= is_main_questioner(transcript, participant)
    return None if is_ambiguous else participant


def get_missing_participant_error(transcript: Transcript, requested: str | None) -> str | None:
    """Return an error message if `transcript` has speaker labels and its participant is not `requested`, or None."""
    if (
        not requested
        or not transcript.has_speaker_labels
        or transcript.participant == normalize_speaker_code(requested)
    ):
        return None
    return f"the transcript has no speaker {requested}, only {transcript.format_speaker_list()}; correct --participant"


def infer_participants(transcripts: Sequence[Transcript], requested: str | None) -> list[str | None]:
    """Set the participants that the other transcripts imply, and return each transcript's error message or None."""
    errors = [get_missing_participant_error(transcript, requested) for transcript in transcripts]
    code = normalize_speaker_code(requested or "")
    if requested and not any(t.has_speaker_labels and t.participant == code for t in transcripts):
        for transcript in transcripts:
            if not transcript.has_speaker_labels:
                transcript.warnings.append("the transcript has no speaker labels, so --participant was ignored")
        return errors
    _infer_from_recurring_interviewers(transcripts)
    non_participants = {
        speaker for t in transcripts if t.participant for speaker in t.question_counts if speaker != t.participant
    }
    non_participants -= {t.participant for t in transcripts if len(t.question_counts) > 1}
    swap_errors = _find_swapped_speakers(transcripts, code) if is_diarization_label(code) else {}
    for index, transcript in enumerate(transcripts):
        participant = transcript.participant
        if participant is None:
            errors[index] = errors[index] or transcript.format_unknown_participant_error()
        elif (
            participant in non_participants
            and participant != code
            and not infer_speaker_role(participant)
            and not is_diarization_label(participant)
        ):
            errors[index] = (
                f"the transcript's only speaker is {participant}, who is not the participant in other files; "
                "add a speaker label to every turn"
            )
        elif misspelt := _find_misspelt_participant(transcript, participant):
            errors[index] = f"the speaker label {misspelt} may be a misspelling of {participant}; correct or rename it"
        elif index in swap_errors:
            errors[index] = swap_errors[index]
        elif errors[index] and infer_speaker_role(code) is not False:
            transcript.warnings.append(
                f"the transcript has no speaker {requested}, so {participant} was assumed to be the participant"
            )
            errors[index] = None
    return errors


def _find_misspelt_participant(transcript: Transcript, participant: str) -> str | None:
    """Return a speaker label that nearly equals the participant's role, such as `PATEINT`, or None."""
    if len(participant) < 5 or not infer_speaker_role(participant):
        return None
    unknown_labels = [
        label for label in transcript.question_counts if infer_speaker_role(label) is None and " " not in label
    ]
    return next(iter(get_close_matches(participant, unknown_labels, n=1, cutoff=0.8)), None)


def _infer_from_recurring_interviewers(transcripts: Sequence[Transcript]) -> None:
    """Set the participant of each unresolved two-speaker transcript by identifying its interviewer.

    The interviewer is the speaker who appears in many files and talks less in most of them.
    """
    if all(transcript.participant for transcript in transcripts):
        return
    counts_by_file = [count_tokens_by_speaker(transcript) for transcript in transcripts]
    file_counts = Counter(speaker for token_counts in counts_by_file for speaker in token_counts)
    quieter_file_counts = Counter(
        speaker
        for token_counts in counts_by_file
        for speaker in token_counts
        if token_counts[speaker] < max(token_counts.values())
    )
    for transcript, token_counts in zip(transcripts, counts_by_file):
        if (
            transcript.participant is None
            and len(token_counts) == 2
            and not any(map(is_diarization_label, token_counts))
        ):
            participant, interviewer = sorted(token_counts, key=file_counts.__getitem__)
            if (
                file_counts[interviewer] >= max(_MIN_INTERVIEWER_FILES, 2 * file_counts[participant])
                and quieter_file_counts[interviewer] > file_counts[interviewer] / 2
            ):
                transcript.participant = participant
                transcript.warnings.append(
                    f"{participant} was assumed to be the participant, since {interviewer} appears in many files"
                )


def _find_swapped_speakers(transcripts: Sequence[Transcript], code: str) -> dict[int, str]:
    """Return an error message, by index, for each transcript in which `code` appears to be the interviewer.

    Diarization numbers the speakers of each file independently, so `code` can have different roles across files.
    """
    dialogues = {
        index: t for index, t in enumerate(transcripts) if t.participant == code and len(t.question_counts) > 1
    }
    errors = {}
    for index, transcript in dialogues.items():
        token_counts = count_tokens_by_speaker(transcript)
        if token_counts[code] < max(token_counts.values(), default=0) or is_main_questioner(transcript, code):
            errors[index] = (
                f"the speakers ({transcript.format_speaker_list()}) may be swapped, since {code} talks less or "
                "asks the questions; rename the participant to PAR in this file"
            )
    return {} if len(errors) == len(dialogues) >= _MIN_CONSISTENT_FILES else errors
