"""The readers for Praat's TextGrid and ELAN's .eaf, and the selection of each speaker's speech tier.

Both formats are parsed here from their specifications. praatio drops the sign of a time and rejects an exponent, and
pympi reads only from a path, whereas these files may come from a zip archive.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import islice
from xml.etree import ElementTree

import numpy as np

from cookietheft.errors import UserError
from cookietheft.transcripts.formats.lines import is_header_field
from cookietheft.transcripts.gaps import Gap, find_word_gaps
from cookietheft.transcripts.speakers import (
    infer_speaker_role,
    is_diarization_label,
    is_role_or_code,
    normalize_speaker_code,
)
from cookietheft.transcripts.transcript import Omission
from cookietheft.transcripts.turns import ParsedDocument, Turn

MAX_TIERS = 100
_UTTERANCE_GAP_SECONDS = 1.0  # a gap between words of at least this duration ends an utterance
_TOLERANCE_SECONDS = 0.02
_SPEECH_TIER_PATTERN = re.compile(
    r"words?|utt\w*|transcri\w+|text|tx|ort\w*|speech|sentences?|default|phrases?|mau", re.I
)
_ANNOTATION_TIER_PATTERN = re.compile(
    r"phon\w*|segments?|syll\w*|kan|notes?|comment\w*|transl\w*|tradu\w+|ft|gloss\w*|pos|gest\w*|gaze|noises?|events?"
    r"|silences?|pauses?|tasks?|cod(?:es?|ing)|diagn\w+",
    re.I,
)
_SPEAKER_TIER_PATTERN = re.compile(r"speakers?|spkr?|who|turns?|sprecher|locuteurs?|falantes?", re.I)
_SILENCE_LABELS = {"", "sil", "sp", "spn", "#", "_", "<p:>"}
_DAMAGED_TEXTGRID_ERROR = (
    "the file is a damaged TextGrid, or another kind of Praat file; save it again from Praat as a text file"
)
_PRAAT_VALUE_PATTERN = re.compile(r'"((?:[^"]|"")*+)"|(?<!\S)([-+]?\.?\d[\d.eE+-]*)(?!\S)|!.*')
"""A string, a free-standing number, or a comment. The rest of a Praat file is human-readable labelling."""
_TRIGRAPH_PATTERN = re.compile(r"\\(..)")
_TRIGRAPH_ACCENTS = dict(zip("\"'`^~,;<!:", "\u0308\u0301\u0300\u0302\u0303\u0327\u0328\u030c\u0307\u030b"))
_TRIGRAPH_LETTERS = dict(zip(re.split(" ", "ao Ao uo Uo ae Ae oe Oe o/ O/ l/ L/ ss th Th"), "åÅůŮæÆœŒøØłŁßþÞ"))
_DAMAGED_EAF_ERROR = "the file is a damaged ELAN file; save it again from ELAN"
_TRANSCRIPTION_TIER_PATTERN = re.compile(r"(?<![a-z])(tx|text|transcri|orth|utt|word)", re.I)


@dataclass
class Tier:
    """A named sequence of timed annotations, and its speaker if known."""

    name: str
    turns: list[Turn]
    speaker: str | None = None
    word_tier: Tier | None = None
    """The dependent tier that times each word, in an ELAN file."""


def build_document_from_tiers(format_name: str, tiers: list[Tier]) -> ParsedDocument:
    """Return a document with the turns of each speaker's speech tier. The other tiers are recorded as omissions."""
    if len(tiers) > MAX_TIERS:
        raise UserError(f"the file has more than {MAX_TIERS} tiers; keep only the speech tiers")
    for tier in tiers:
        tier.turns = sorted((turn for turn in tier.turns if turn.text.strip() not in _SILENCE_LABELS), key=_get_start)
        speaker_name = " ".join(
            part for part in _split_tier_name(tier.name) if not _SPEECH_TIER_PATTERN.fullmatch(part)
        )
        if not tier.speaker or (is_role_or_code(speaker_name) and infer_speaker_role(tier.speaker) is None):
            tier.speaker = (
                speaker_name if len(_split_tier_name(speaker_name)) < len(_split_tier_name(tier.name)) else tier.name
            ) or None
        tier.speaker = tier.speaker and normalize_speaker_code(tier.speaker)
    nonempty_tiers = _split_tiers_by_speaker([tier for tier in tiers if tier.turns])
    candidates = [tier for tier in nonempty_tiers if not _is_annotation_tier(tier.name)]
    speech_tiers: list[Tier] = []
    for tier in sorted(candidates, key=lambda tier: (not is_role_or_code(tier.speaker or ""), len(tier.turns))):
        if not any(_is_contained_in(tier, other) for other in speech_tiers):
            speech_tiers.append(tier)
    speakers = [tier.speaker for tier in speech_tiers]
    if len(set(speakers)) < len(speakers) or (None in speakers and len(speakers) > 1):
        names = ", ".join(tier.name for tier in speech_tiers[:6])
        raise UserError(
            f"the speech tiers are ambiguous ({names}); keep one tier per speaker, named after that speaker"
        )
    word_tiers = {tier.speaker: tier.word_tier for tier in speech_tiers if tier.word_tier}
    word_tiers |= {tier.speaker: tier for tier in candidates if _is_word_tier(tier)}
    turns = [turn for tier in speech_tiers for turn in _build_turns(tier, word_tiers.get(tier.speaker))]
    document = ParsedDocument(
        format_name, sorted(turns, key=_get_start), has_word_times=all(speaker in word_tiers for speaker in speakers)
    )
    document.omitted = [
        Omission("tier", tier.name) for tier in nonempty_tiers if not any(tier is other for other in speech_tiers)
    ]
    return document


def _split_tiers_by_speaker(tiers: list[Tier]) -> list[Tier]:
    """Return the other tiers split by speaker if one tier contains the speaker turns, and otherwise `tiers`."""
    speaker_tier = next((tier for tier in tiers if _is_speaker_tier(tier)), None)
    if speaker_tier is None or len(tiers) < 2:
        return tiers
    starts = [_get_start(turn) for turn in speaker_tier.turns]
    split_tiers: dict[tuple[str, str], Tier] = {}
    for tier in (tier for tier in tiers if tier is not speaker_tier):
        for turn in tier.turns:
            midpoint = (_get_start(turn) + (turn.end or 0.0)) / 2
            speaker_turn = speaker_tier.turns[max(bisect_right(starts, midpoint) - 1, 0)]
            if not (
                _is_annotation_tier(tier.name) or _get_start(speaker_turn) <= midpoint <= (speaker_turn.end or 0.0)
            ):
                raise UserError(
                    f"the tier {speaker_tier.name} has no speaker for the speech at {midpoint:.1f} s; add one"
                )
            speaker = normalize_speaker_code(speaker_turn.text)
            split_tiers.setdefault((tier.name, speaker), Tier(tier.name, [], speaker)).turns.append(turn)
    return list(split_tiers.values())


def _is_speaker_tier(tier: Tier) -> bool:
    labels = {turn.text for turn in tier.turns}
    are_roles = all(infer_speaker_role(label) is not None or is_diarization_label(label) for label in labels)
    has_speaker_tier_name = bool(_SPEAKER_TIER_PATTERN.fullmatch(tier.name)) and all(
        len(label.split()) <= 3 for label in labels
    )
    return len(labels) <= 6 and (has_speaker_tier_name or (are_roles and len(labels) > 1))


def _split_tier_name(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name)


def _is_annotation_tier(name: str) -> bool:
    return is_header_field(name) or any(map(_ANNOTATION_TIER_PATTERN.fullmatch, _split_tier_name(name)))


def _get_start(turn: Turn) -> float:
    return turn.start or 0.0


def _is_contained_in(tier: Tier, other: Tier) -> bool:
    """Return whether `tier` lies within the speech of `other`, as tiers of words, translations and codes do."""
    if tier.speaker != other.speaker and is_role_or_code(tier.speaker or ""):
        return False
    starts = [_get_start(turn) for turn in other.turns]
    contained_count = 0
    for turn in tier.turns:
        index = bisect_right(starts, _get_start(turn) + _TOLERANCE_SECONDS) - 1
        contained_count += index >= 0 and (turn.end or 0.0) <= (other.turns[index].end or 0.0) + _TOLERANCE_SECONDS
    return contained_count >= 0.9 * len(tier.turns)


def _is_word_tier(tier: Tier) -> bool:
    has_single_words = all(len(turn.text.split()) == 1 for turn in tier.turns)
    return has_single_words and (len(tier.turns) >= 8 or "word" in tier.name.lower())


def _build_turns(tier: Tier, word_tier: Tier | None) -> list[Turn]:
    """Return the turns of `tier`, with their gaps.

    The words of a word tier are joined up to each long gap. Any other tier takes its gaps from the speaker's
    `word_tier`.
    """
    if not _is_word_tier(tier):
        return [
            Turn(tier.speaker, turn.text, turn.start, turn.end, _find_gaps(_find_words_in_turn(turn, word_tier)))
            for turn in tier.turns
        ]
    runs: list[list[Turn]] = []
    for word in tier.turns:
        if not runs or _get_start(word) - (runs[-1][-1].end or 0.0) >= _UTTERANCE_GAP_SECONDS:
            runs.append([])
        runs[-1].append(word)
    return [
        Turn(tier.speaker, " ".join(word.text for word in run), run[0].start, run[-1].end, _find_gaps(run))
        for run in runs
    ]


def _find_words_in_turn(turn: Turn, word_tier: Tier | None) -> list[Turn]:
    if word_tier is None:
        return []
    start_index = bisect_left(word_tier.turns, _get_start(turn) - _TOLERANCE_SECONDS, key=_get_start)
    end_index = bisect_left(word_tier.turns, turn.end or 0.0, key=_get_start)
    # A turn has at most one word per character, which keeps the running time linear.
    return word_tier.turns[start_index : min(end_index, start_index + len(turn.text))]


def _find_gaps(words: list[Turn]) -> tuple[Gap, ...]:
    return find_word_gaps([(word.text, word.start, word.end) for word in words])


def read_textgrid(text: str) -> ParsedDocument:
    """Return the document in the Praat TextGrid `text`, which may be in the long or the short format."""
    matches = (match for match in _PRAAT_VALUE_PATTERN.finditer(text.replace("=", "= ")) if match.lastindex)
    values = (match[2] or match[1].replace('""', '"').replace("= ", "=") for match in matches)
    tiers = []
    try:
        _, object_class, _, _, tier_count = islice(values, 5)
        for _ in range(int(tier_count)):
            tier_class, name, _, _, item_count = islice(values, 5)
            turns = []
            for _ in range(int(item_count)):
                *times, label = islice(values, 3 if tier_class == "IntervalTier" else 2)
                if tier_class == "IntervalTier":
                    start, end = map(float, times)
                    turns.append(Turn(None, _decode_trigraphs(label.strip()), start, end))
            tiers.append(Tier(name, turns))
    except ValueError:
        raise UserError(_DAMAGED_TEXTGRID_ERROR) from None
    if object_class != "TextGrid":
        raise UserError(_DAMAGED_TEXTGRID_ERROR)
    document = build_document_from_tiers("Praat TextGrid", tiers)
    if unknown := next((match for turn in document.turns if (match := _TRIGRAPH_PATTERN.search(turn.text))), None):
        document.warnings.append(
            f"the transcript has the Praat symbol {unknown[0]}, which was not decoded; in Praat, use Convert to Unicode"
        )
    return document


def _decode_trigraphs(text: str) -> str:
    r"""Return `text` with Praat's backslash trigraphs for Latin letters, such as `\c,` for ç, decoded."""

    def decode_match(match: re.Match[str]) -> str:
        letter, mark = match[1][0], match[1][1]
        if match[1] in _TRIGRAPH_LETTERS:
            return _TRIGRAPH_LETTERS[match[1]]
        composed = unicodedata.normalize("NFC", letter + _TRIGRAPH_ACCENTS.get(mark, mark))
        return composed if len(composed) == 1 else match[0]

    return _TRIGRAPH_PATTERN.sub(decode_match, text)


def read_eaf(text: str) -> ParsedDocument:
    """Return the document in the ELAN XML `text`."""
    if "<!DOCTYPE" in text:  # ELAN writes no DOCTYPE, and XML entities can expand without limit
        raise UserError(_DAMAGED_EAF_ERROR)
    try:
        root = ElementTree.fromstring(text.lstrip())
        return build_document_from_tiers("ELAN", _parse_eaf_tiers(root))
    except ElementTree.ParseError, KeyError, ValueError, OverflowError:
        raise UserError(_DAMAGED_EAF_ERROR) from None


def _parse_eaf_tiers(root: ElementTree.Element) -> list[Tier]:
    """Return the top-level tiers. One that only numbers the utterances is replaced by its dependent text tier."""
    times, elements = _parse_time_slots(root), root.findall("TIER")
    tiers = []
    for element in [element for element in elements if not element.get("PARENT_REF")][: MAX_TIERS + 1]:
        name, turns = element.attrib["TIER_ID"], _parse_aligned_annotations(element, times)
        if all(re.fullmatch(r"(\S*\d)?", turn.text[:200]) for turn in turns.values()):
            children = [child for child in elements if child.get("PARENT_REF") == name]
            child = next(
                (child for child in children if _TRANSCRIPTION_TIER_PATTERN.search(child.attrib["TIER_ID"])), None
            )
            if child is not None:
                name, turns = (
                    child.attrib["TIER_ID"],
                    _parse_aligned_annotations(child, times) or _apply_reference_annotations(turns, child),
                )
            elif turns and children:
                raise UserError(
                    f"the tier {name} has no speech; rename the dependent tier that contains the speech to `text`"
                )
        word_tier = _find_dependent_word_tier(elements, {element.attrib["TIER_ID"], name}, times)
        tiers.append(Tier(name, list(turns.values()), element.get("PARTICIPANT"), word_tier))
    return tiers


def _find_dependent_word_tier(
    elements: list[ElementTree.Element], parent_names: set[str], times: dict[str, float]
) -> Tier | None:
    for child in (child for child in elements if child.get("PARENT_REF") in parent_names):
        words = [turn for turn in _parse_aligned_annotations(child, times).values() if turn.text not in _SILENCE_LABELS]
        tier = Tier(child.attrib["TIER_ID"], sorted(words, key=_get_start))
        if words and _is_word_tier(tier) and not _is_annotation_tier(tier.name):
            return tier
    return None


def _parse_time_slots(root: ElementTree.Element) -> dict[str, float]:
    """Return the time in seconds of each slot ID. Missing times are interpolated linearly, as ELAN displays them."""
    slots = list(root.iter("TIME_SLOT"))
    known_times = {
        index: int(slot.attrib["TIME_VALUE"]) / 1000 for index, slot in enumerate(slots) if slot.get("TIME_VALUE")
    }
    times = np.interp(range(len(slots)), list(known_times) or [0], list(known_times.values()) or [0])
    return {slot.attrib["TIME_SLOT_ID"]: float(time) for slot, time in zip(slots, times)}


def _parse_aligned_annotations(tier: ElementTree.Element, times: dict[str, float]) -> dict[str, Turn]:
    turns = {}
    for span in tier.iter("ALIGNABLE_ANNOTATION"):
        start, end = times[span.attrib["TIME_SLOT_REF1"]], times[span.attrib["TIME_SLOT_REF2"]]
        turns[span.attrib["ANNOTATION_ID"]] = Turn(None, _get_annotation_text(span), start, end)
    return turns


def _apply_reference_annotations(parents: dict[str, Turn], tier: ElementTree.Element) -> dict[str, Turn]:
    """Return the turns in `parents` with the text of the dependent `tier`.

    Several annotations of one parent form a linked list through `PREVIOUS_ANNOTATION`.
    """
    annotations = list(tier.iter("REF_ANNOTATION"))
    next_by_id = {
        annotation.get("PREVIOUS_ANNOTATION"): annotation
        for annotation in annotations
        if annotation.get("PREVIOUS_ANNOTATION")
    }
    texts_by_parent = defaultdict(list)
    for first in (annotation for annotation in annotations if not annotation.get("PREVIOUS_ANNOTATION")):
        annotation: ElementTree.Element | None = first
        while annotation is not None:
            texts_by_parent[first.get("ANNOTATION_REF")].append(_get_annotation_text(annotation))
            annotation = next_by_id.pop(annotation.get("ANNOTATION_ID"), None)
    if next_by_id:
        raise UserError(_DAMAGED_EAF_ERROR)
    return {key: replace(turn, text=" ".join(texts_by_parent[key])) for key, turn in parents.items()}


def _get_annotation_text(annotation: ElementTree.Element) -> str:
    return (annotation.findtext("ANNOTATION_VALUE") or "").strip()
