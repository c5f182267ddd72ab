"""Applying a study's exclusions to all its corpora."""

import json
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from cookietheft.corpora.loader import load_manifest, select_records
from cookietheft.corpora.name_index import FILE_PREFIX, PERSON_PREFIX, NameIndex
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.paths import EXCLUSIONS, EXCLUSIONS_HISTORY
from cookietheft.runtime.files import write_atomically
from cookietheft.study.exclusions.exclusion_list import Exclusion, ExclusionList, split_corpus_prefix
from cookietheft.study.exclusions.identity import Identity, build_identities, compute_fingerprints
from cookietheft.study.exclusions.matching import Evidence, Matches, add_identity, dismiss_evidence, match_exclusion
from cookietheft.study.inputs import InputLocations

_KEEP_LINE = re.compile(r"keep\s*:(.*)", re.I)
_MAX_REPORTED_TRANSCRIPTS = 40
_EVIDENCE_DESCRIPTIONS = {
    Evidence.SPEECH: "has the same speech as",
    Evidence.NEAR_DUPLICATE: "is a near-duplicate of",
    Evidence.NAME: "has the id or file name of",
    Evidence.SPEAKER: "has the same speaker as",
    Evidence.REPLACEMENT: "is new, and may replace the missing speech of",
}


class AmbiguousExclusionError(UserError):
    """Some transcripts may belong to an excluded participant, and the user must decide."""


class ExclusionResolver:
    """Matches a study's exclusions against its corpora. Nothing is written before `save`."""

    def __init__(self, root: Path, params: Any, exclusions: list[Exclusion] | None = None) -> None:
        self.root = root
        self.exclusions = ExclusionList(root).read() if exclusions is None else exclusions
        self.specs = {
            name: CorpusSpec.parse(InputLocations(root).resolve_entry(values), f"corpora.{name}")
            for name, values in (params.get("corpora") or {}).items()
        }
        self._identities: dict[str, list[Identity]] = {}
        self._history: dict[str, Any] = {}
        """By corpus, the last run's transcript digests and the number of transcripts that each exclusion covered."""
        with suppress(OSError, ValueError):
            self._history = json.loads((root / EXCLUSIONS_HISTORY).read_bytes())

    def load_identities(self, corpus: str) -> list[Identity]:
        """Return the identity of every transcript of `corpus`, excluded or not."""
        if corpus not in self._identities:
            spec = self.specs[corpus]
            manifest = load_manifest(spec)
            fingerprints = {record.path: compute_fingerprints(record, spec.path) for record in manifest.records}
            # An excluded transcript's label need not be valid.
            excluded_fingerprints = {
                fingerprint for exclusion in self.exclusions for fingerprint in exclusion.fingerprints
            }
            skipped = [
                FILE_PREFIX + str(path)
                for path in fingerprints
                if excluded_fingerprints.intersection(fingerprints[path])
            ]
            unpinned_names = (
                split_corpus_prefix(exclusion.text, self.specs) for exclusion in self.exclusions if not exclusion.key
            )
            records = select_records(
                manifest, skipped + [name for corpora, name in unpinned_names if corpus in corpora]
            ).records
            self._identities[corpus] = build_identities(records, [fingerprints[record.path] for record in records])
        return self._identities[corpus]

    def find_transcripts(self, text: str) -> dict[str, list[Identity]]:
        """Return the transcripts that a typed `NAME` or `CORPUS: NAME` stands for, by corpus."""
        corpora, name = split_corpus_prefix(text, self.specs)
        transcripts = {}
        for corpus in corpora:
            identities = {identity.record: identity for identity in self.load_identities(corpus)}
            records = NameIndex(list(identities)).find_unambiguous_records(name)
            transcripts[corpus] = list(dict.fromkeys(identities[record] for record in records))
        return {corpus: identities for corpus, identities in transcripts.items() if identities}

    def resolve(self) -> dict[str, list[str]]:
        """Return each corpus's excluded transcripts, as names for `read_corpus`, or raise if any is ambiguous."""
        if not self.exclusions:
            return {corpus: [] for corpus in self.specs}
        self._apply_unpinned_lines()
        previous_lines = None
        while previous_lines != (lines := [exclusion.format_line() for exclusion in self.exclusions]):
            previous_lines = lines  # an identity that one corpus adds may match in another
            results = {corpus: self.match_corpus(corpus) for corpus in self.specs}
            _validate_unambiguous(results)
            for corpus, pairs in results.items():
                for exclusion, matches in pairs:
                    for identity in matches.excluded:
                        line = exclusion.format_line()
                        add_identity(exclusion, identity)
                        if identity.fingerprints and line != exclusion.format_line():
                            print(f"{corpus}: {identity.record.path} is excluded, as it matches {exclusion.text!r}.")
        for corpus, pairs in results.items():
            self._history[corpus] = {
                "digests": [identity.digest for identity in self.load_identities(corpus)],
                "counts": {
                    line.key: sum(bool(identity.fingerprints) for identity in matches.excluded)
                    for line, matches in pairs
                },
            }
        return {
            corpus: sorted(
                {FILE_PREFIX + str(identity.record.path) for _, matches in pairs for identity in matches.excluded}
            )
            for corpus, pairs in results.items()
        }

    def match_corpus(self, corpus: str) -> list[tuple[Exclusion, Matches]]:
        """Return each pinned exclusion with its matches in `corpus`."""
        identities, history = self.load_identities(corpus), self._history.get(corpus, {})
        digests, counts = set(history.get("digests", ())), history.get("counts", {})
        new = {identity for identity in identities if digests and identity.digest not in digests}
        pinned = (exclusion for exclusion in self.exclusions if exclusion.key)
        return [
            (exclusion, match_exclusion(exclusion, identities, new, counts.get(exclusion.key, 0)))
            for exclusion in pinned
        ]

    def add_corpus(self, corpus: str, spec: CorpusSpec, names: Sequence[str]) -> list[str]:
        """Add a corpus, exclude the files or participants in `names`, and return all its excluded transcripts."""
        self.specs[corpus] = spec
        self.exclusions += [Exclusion(text=f"{corpus}: {name}") for name in dict.fromkeys(names)]
        if unmatched := [name for name in names if not self.find_transcripts(f"{corpus}: {name}")]:
            raise UserError(f"no file or person is named {unmatched[0]}; correct --exclude")
        return self.resolve()[corpus]

    def rename_corpus(self, old_name: str, new_name: str) -> None:
        """Rename a corpus that `add_corpus` added under a provisional name."""
        mappings: list[dict[str, Any]] = [self.specs, self._identities, self._history]
        for mapping in mappings:
            if old_name in mapping:
                mapping[new_name] = mapping.pop(old_name)
        for exclusion in self.exclusions:
            exclusion.text = re.sub(f"^{old_name}:", f"{new_name}:", exclusion.text)

    def pin(self, exclusion: Exclusion, transcripts: dict[str, list[Identity]], *, keep_copies: bool = True) -> None:
        """Give `exclusion` the identities of `transcripts`, and dismiss what their corpora show to be coincidences.

        With `keep_copies`, excluding one file leaves its duplicates in the corpus.
        """
        exclusion.key = secrets.token_hex(8)
        requested = [identity for identities in transcripts.values() for identity in identities]
        for identity in requested:
            add_identity(exclusion, identity)
        for corpus in transcripts:
            matches = match_exclusion(exclusion, self.load_identities(corpus), set())
            for identity, reasons in (matches.excluded | matches.ambiguous).items():
                if identity in requested or not identity.fingerprints:
                    continue
                is_namesake = reasons == {Evidence.NAME} and identity.record.has_person_id
                is_short_answer = reasons == {Evidence.SPEECH} and not identity.is_distinctive
                if is_namesake or is_short_answer or (exclusion.scope == "file" and keep_copies):
                    dismiss_evidence(exclusion, identity, reasons)
                elif exclusion.scope == "file":  # no longer unique, so the user decides
                    dismiss_evidence(exclusion, identity, set())

    def infer_scope(self, text: str, transcripts: dict[str, list[Identity]]) -> Literal["file", "person"]:
        """Return whether the typed line `text` names its `transcripts` by a person's id or by a file name."""
        records = [identity.record for identities in transcripts.values() for identity in identities]
        return "person" if NameIndex(records).find_by_person_name(split_corpus_prefix(text, self.specs)[1]) else "file"

    def add_withdrawal(self, name: str, corpus: str | None) -> Exclusion:
        """Add and return a withdrawal of the one person who has the id `name`, or a file of that name."""
        visits = {}
        for corpus_name, requested in self.find_transcripts(f"{corpus}: {name}" if corpus else name).items():
            visits[corpus_name] = [
                identity
                for identity in self.load_identities(corpus_name)
                if identity.record.person == requested[0].record.person
            ]
        if not visits:
            raise UserError(
                f"no transcript matches {name!r}; pass a participant's id or a transcript's file name. "
                "If their files are already deleted, run `cookietheft forget` with no name"
            )
        if len(visits) > 1 and not set.intersection(
            *({identity.digest for identity in group} for group in visits.values())
        ):
            candidates = ", ".join(f"{group[0].record.path} in {corpus_name}" for corpus_name, group in visits.items())
            raise UserError(
                f"{name} could be {candidates}; "
                "repeat the command with --from CORPUS for each corpus that contains the participant"
            )
        corpus_name, [first, *_] = next(iter(visits.items()))
        label = (
            PERSON_PREFIX + first.record.person if first.record.has_person_id else f"{FILE_PREFIX}{first.record.path}"
        )
        self.exclusions.append(exclusion := Exclusion(text=f"{corpus_name}: {label}", scope="withdrawal"))
        self.pin(exclusion, visits)
        return exclusion

    def save(self) -> None:
        """Write the list, its lock file and the history."""
        ExclusionList(self.root).write(self.exclusions)
        if self.exclusions:
            write_atomically(self.root / EXCLUSIONS_HISTORY, json.dumps(self._history))
        else:
            (self.root / EXCLUSIONS_HISTORY).unlink(missing_ok=True)

    def _apply_unpinned_lines(self) -> None:
        """Pin each new exclusion, then apply and remove each `keep:` line."""
        unpinned = [
            (exclusion, _KEEP_LINE.fullmatch(exclusion.text)) for exclusion in self.exclusions if not exclusion.key
        ]
        for exclusion, keep_match in sorted(unpinned, key=lambda pair: bool(pair[1])):
            text = keep_match[1].strip() if keep_match else exclusion.text
            transcripts = {} if keep_match and text == "*" else self.find_transcripts(text)
            if not transcripts and not (keep_match and text == "*"):
                hint = ", and put any comment on its own line" * ("#" in text)
                raise UserError(
                    f"the line {exclusion.text!r} of {EXCLUSIONS} matches no file or person; correct it{hint}"
                )
            if keep_match:
                self._keep_transcripts(
                    exclusion.text, [identity for group in transcripts.values() for identity in group]
                )
                self.exclusions.remove(exclusion)
            else:
                exclusion.scope = self.infer_scope(text, transcripts)
                self.pin(exclusion, transcripts)

    def _keep_transcripts(self, line: str, requested: Sequence[Identity]) -> None:
        """Dismiss the evidence against the ambiguous transcripts in `requested`, or against all if it is empty."""
        pairs = [pair for corpus in self.specs for pair in self.match_corpus(corpus)]
        excluded = {identity for _, matches in pairs for identity in matches.excluded}
        ambiguous = {identity for _, matches in pairs for identity in matches.ambiguous} - excluded
        selected = ambiguous.intersection(requested) if requested else ambiguous
        if requested and not selected:
            raise UserError(
                f"the line {line!r} of {EXCLUSIONS} names no ambiguous transcript, and `keep:` never readmits an "
                "excluded one; delete the line or, if it is for a new corpus, repeat `cookietheft add` first"
            )
        for exclusion, matches in pairs:
            for identity, reasons in matches.ambiguous.items():
                if identity in selected:
                    dismiss_evidence(exclusion, identity, reasons)


def _validate_unambiguous(results: dict[str, list[tuple[Exclusion, Matches]]]) -> None:
    lines = {}
    for corpus, pairs in results.items():
        for exclusion, matches in pairs:
            for identity, reasons in matches.ambiguous.items():
                if not any(identity in other.excluded for _, other in pairs):
                    description = next(text for reason, text in _EVIDENCE_DESCRIPTIONS.items() if reason in reasons)
                    lines[identity] = f"\n  {corpus}: {identity.record.path} {description} {exclusion.text!r}"
    if lines:
        overflow = f"\n  and {len(lines) - _MAX_REPORTED_TRANSCRIPTS} more" * (len(lines) > _MAX_REPORTED_TRANSCRIPTS)
        raise AmbiguousExclusionError(
            "these transcripts may be excluded by "
            f"{EXCLUSIONS}:{''.join(list(lines.values())[:_MAX_REPORTED_TRANSCRIPTS])}{overflow}"
            "\nIf one is the same person's, run `cookietheft forget NAME --from CORPUS`, or pass `add` --exclude NAME."
            f"\nIf it is someone else's, add the line `keep: NAME` to {EXCLUSIONS}. `keep: *` keeps all of them."
        )
