"""The rule that decides whether an exclusion covers a transcript.

| Evidence | Decision |
|---|---|
| Identical speech under an excluded name, or distinctive and in no other transcript | Excluded |
| Near-duplicate speech under an excluded name | Excluded |
| A new transcript under an excluded id that still holds excluded speech | Excluded |
| Any other evidence | Ambiguous: the run stops until the user decides |
| None, or only evidence that was dismissed as a coincidence | Kept |
"""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from cookietheft.study.exclusions.exclusion_list import Exclusion
from cookietheft.study.exclusions.identity import Identity, is_near_duplicate


class Evidence(StrEnum):
    """A reason to believe that a transcript is excluded. The values are stored in `Exclusion.dismissed`."""

    SPEECH = auto()
    NEAR_DUPLICATE = auto()
    NAME = auto()
    SPEAKER = auto()
    REPLACEMENT = auto()


class Matches(NamedTuple):
    """The transcripts of one corpus that match one exclusion, each with its evidence."""

    excluded: dict[Identity, set[Evidence]]
    ambiguous: dict[Identity, set[Evidence]]


def match_exclusion(
    exclusion: Exclusion, identities: Sequence[Identity], new: set[Identity], previous_count: int = 0
) -> Matches:
    """Apply the rule to a corpus.

    `new` holds the transcripts whose content was absent at the last run, when `previous_count` were excluded.
    """
    evidence = {identity: _find_direct_evidence(exclusion, identity) for identity in identities}
    digest_counts = Counter(identity.digest for identity in identities)
    confirmed = {
        identity
        for identity in identities
        if _is_conclusive(exclusion, identity, evidence[identity], has_copy=digest_counts[identity.digest] > 1)
    }
    # A speaker who also has someone else's transcripts was grouped by mistake.
    mixed_speakers = {identity.record.person for identity in set(identities) - confirmed - new}
    speakers = {identity.record.person for identity in confirmed if identity.fingerprints and exclusion.scope != "file"}
    is_speech_missing = sum(bool(identity.fingerprints) for identity in confirmed) < previous_count
    matches = Matches({}, {})
    for identity, reasons in evidence.items():
        if identity not in confirmed:
            reasons |= {Evidence.SPEAKER} if identity.record.person in speakers else set()
            reasons |= {Evidence.REPLACEMENT} if is_speech_missing and identity in new else set()
            reasons = _drop_dismissed(exclusion, identity, reasons)
        is_new_visit = reasons >= {Evidence.NAME, Evidence.SPEAKER} and identity.record.person not in mixed_speakers
        if identity in confirmed or is_new_visit:
            matches.excluded[identity] = reasons
        elif reasons and identity.fingerprints:
            matches.ambiguous[identity] = reasons
    return matches


def add_identity(exclusion: Exclusion, identity: Identity) -> None:
    """Add a transcript's names and fingerprints to `exclusion`."""
    is_person = exclusion.scope != "file" or not identity.record.has_person_id
    exclusion.names = sorted({*exclusion.names, *identity.file_names, *(identity.person_names if is_person else ())})
    exclusion.fingerprints = sorted({*exclusion.fingerprints, *identity.fingerprints})
    exclusion.paths = sorted({*exclusion.paths, str(identity.record.path)})


def dismiss_evidence(exclusion: Exclusion, identity: Identity, reasons: set[Evidence]) -> None:
    """Record in `exclusion` that a transcript is someone else's despite `reasons`."""
    dismissed = {*exclusion.dismissed.get(identity.digest, ()), *(_format_key(identity, reason) for reason in reasons)}
    exclusion.dismissed[identity.digest] = sorted(dismissed)


def _find_direct_evidence(exclusion: Exclusion, identity: Identity) -> set[Evidence]:
    reasons = set() if identity.aliases.isdisjoint(exclusion.names) else {Evidence.NAME}
    pairs = [(first, second) for first in identity.fingerprints for second in exclusion.fingerprints]
    if any(first == second for first, second in pairs):
        reasons.add(Evidence.SPEECH)
    elif identity.is_distinctive and any(is_near_duplicate(*pair, identity.word_count) for pair in pairs):
        reasons.add(Evidence.NEAR_DUPLICATE)
    return _drop_dismissed(exclusion, identity, reasons)


def _is_conclusive(exclusion: Exclusion, identity: Identity, reasons: set[Evidence], *, has_copy: bool) -> bool:
    if Evidence.SPEECH in reasons:
        is_unique = identity.is_distinctive and not has_copy and identity.digest not in exclusion.dismissed
        return is_unique or Evidence.NAME in reasons or str(identity.record.path) in exclusion.paths
    # A row of labels whose file was deleted has no speech to lose.
    return Evidence.NAME in reasons and (Evidence.NEAR_DUPLICATE in reasons or not identity.fingerprints)


def _drop_dismissed(exclusion: Exclusion, identity: Identity, reasons: set[Evidence]) -> set[Evidence]:
    dismissed = exclusion.dismissed.get(identity.digest, ())
    return {reason for reason in reasons if _format_key(identity, reason) not in dismissed}


def _format_key(identity: Identity, reason: Evidence) -> str:
    """Identical transcripts have one digest, so only the path tells which of them was dismissed."""
    return f"{reason} {identity.record.path}" if reason is Evidence.SPEECH else str(reason)
