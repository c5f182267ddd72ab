"""Migrating the exclusion lists of study formats 1 to 3.

Formats 1 and 2 stored only names. Format 3 added, for each corpus, a fingerprint of each transcript's words.
"""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from dvc.dependency import Dependency
from dvc.stage import Stage

from cookietheft import paths
from cookietheft.corpora import identifiers
from cookietheft.corpora.name_index import FILE_PREFIX, PERSON_PREFIX, is_row_name
from cookietheft.errors import UserError
from cookietheft.runtime.hashing import hash_text
from cookietheft.settings import load_yaml
from cookietheft.study import inputs
from cookietheft.study.exclusions.exclusion_list import (
    HEADING,
    PIN_SEPARATOR,
    SALT_PREFIX,
    Exclusion,
    ExclusionList,
    split_corpus_prefix,
)
from cookietheft.study.exclusions.identity import compute_simhash, is_near_duplicate, normalize_names
from cookietheft.study.exclusions.matching import Evidence, dismiss_evidence, match_exclusion
from cookietheft.study.exclusions.resolver import ExclusionResolver
from cookietheft.study.study_directory import open_dvc_repo
from cookietheft.transcripts.language import tokenize_characters


def validate_legacy_exclusions(root: Path, version: int) -> None:
    """Raise if the list is missing or out of date, or if a name in it may now refer to someone else."""
    exclusion_list, lines = ExclusionList(root), _read_legacy_lines(root)
    if any("key" in pin for _, pin in lines):  # an interrupted migration has rewritten the list
        return
    if version == 1:  # in a clone, only the list's size in dvc.lock shows that someone was excluded
        stages = load_yaml(root / "dvc.lock")["stages"].values() if (root / "dvc.lock").exists() else []
        deps = (dep for stage in stages for dep in stage.get("deps", []))
        sizes = [dep["size"] for dep in deps if dep["path"].endswith(paths.EXCLUSIONS.name)]
        is_missing = max(sizes, default=0) > len(HEADING) + 1 and not (root / paths.EXCLUSIONS).exists()
    else:
        salts = [line for line in exclusion_list.read_lines() if line.startswith(SALT_PREFIX)]
        pins = ((text, {key: value for key, value in pin.items() if key != "gone"}) for text, pin in lines)
        texts = sorted({text + PIN_SEPARATOR + json.dumps(pin) if pin else text for text, pin in pins})
        known_digests = (hash_text("\n".join(salts + texts)), *exclusion_list.read_lines(paths.EXCLUSIONS_SEEN))
        locked = exclusion_list.read_lines(paths.EXCLUSIONS_LOCK)[-1:]
        is_missing = bool(locked) and not ((root / paths.EXCLUSIONS).exists() and locked[0] in known_digests)
    if is_missing:
        raise UserError(
            f"this study excludes people, and git does not track their ids; get {paths.EXCLUSIONS} from a co-author "
            f"or, if your corpus lacks those people, create an empty one and delete any {paths.EXCLUSIONS_LOCK}"
        )
    if version < 3 and lines and (changed := _find_changed_inputs(root, version)):
        raise UserError(
            f"{changed[0]} has changed since the study last ran, so a line of {paths.EXCLUSIONS} may now name someone "
            f"else. Check each name and row number, then delete {paths.INPUTS_LOCK if version > 1 else 'dvc.lock'}"
        )


def migrate_exclusions(root: Path, version: int) -> None:
    """Rewrite each line with all the identities that are still known."""
    exclusion_list, lines = ExclusionList(root), _read_legacy_lines(root)
    exclusion_list.append_lines(paths.EXCLUSIONS_SEEN, exclusion_list.read_lines(paths.EXCLUSIONS_LOCK)[-1:])
    if not lines or any("key" in pin for _, pin in lines):
        return
    exclusions = [
        Exclusion(
            text=text,
            key="unpinned" if pin else "",  # its name may be out of date, so only its fingerprints select transcripts
            scope=pin.get("covers", "file"),
            fingerprints=sorted({fingerprint for group in pin.get("speech", {}).values() for fingerprint in group}),
        )
        for text, pin in lines
    ]
    resolver = ExclusionResolver(root, load_yaml(root / paths.PARAMS), exclusions)
    for exclusion, (_, pin) in zip(exclusions, lines):
        _pin_legacy_line(resolver, exclusion, pin, version)
    withdrawals = [exclusion for exclusion in exclusions if exclusion.scope == "withdrawal"]
    if not _is_speech_cached(root, [fingerprint for line in withdrawals for fingerprint in line.fingerprints]):
        exclusion_list.append_lines(paths.EXCLUSIONS_PURGED, [exclusion.key for exclusion in withdrawals])
    resolver.save()
    (root / paths.DATA / ".speech-in-use.json").unlink(missing_ok=True)
    print(f"{paths.EXCLUSIONS} now applies to every corpus of the study. Send co-authors the new file.")


def _read_legacy_lines(root: Path) -> list[tuple[str, dict[str, Any]]]:
    lines = (line.partition(PIN_SEPARATOR) for line in ExclusionList(root).read_lines() if not line.startswith("#"))
    try:
        return [(text.strip(), dict(json.loads(pin or "{}"))) for text, _, pin in lines]
    except ValueError, TypeError:
        raise UserError(f"a line of {paths.EXCLUSIONS} is damaged after `# pinned`; restore the file") from None


def _find_changed_inputs(root: Path, version: int) -> list[str]:
    """Return the corpora and label tables that differ from those of the last run."""
    params, locations = load_yaml(root / paths.PARAMS), inputs.InputLocations(root)
    raw_paths = [item.raw_path for item in inputs.list_inputs(params, locations) if item.key.startswith("corpora.")]
    if version > 1:
        hasher, locked_hashes = inputs.InputHasher(locations, params), inputs.read_inputs_lock(root / paths.INPUTS_LOCK)
        existing = (name for name in raw_paths if name in locked_hashes and locations.resolve_path(name).exists())
        return [name for name in existing if locked_hashes[name] != hasher.hash_input(name)]
    with open_dvc_repo(root) as repo:
        stages = load_yaml(root / "dvc.lock")["stages"].values() if (root / "dvc.lock").exists() else []
        locked_hashes = {dep["path"]: dep.get("md5") for stage in stages for dep in stage.get("deps", [])}
        existing = (name for name in raw_paths if name in locked_hashes and locations.resolve_path(name).exists())
        dependencies = {
            name: Dependency(Stage(repo), str(locations.resolve_path(name)), hash_name="md5") for name in existing
        }
        return [name for name, dependency in dependencies.items() if dependency.get_hash().value != locked_hashes[name]]


def _pin_legacy_line(resolver: ExclusionResolver, exclusion: Exclusion, pin: dict[str, Any], version: int) -> None:
    corpora, name = split_corpus_prefix(exclusion.text, resolver.specs)
    bare_name = name.removeprefix(FILE_PREFIX).removeprefix(PERSON_PREFIX).strip()
    if not is_row_name(bare_name):
        stem = identifiers.normalize_identifier(bare_name).rpartition("/")[2]
        exclusion.names = sorted({FILE_PREFIX + identifiers.normalize_identifier(bare_name), *normalize_names([stem])})
    if exclusion.fingerprints:
        transcripts = {}
        for corpus in corpora:
            name_matches = resolver.find_transcripts(f"{corpus}: {name}").get(corpus, [])
            transcripts[corpus] = [
                identity
                for identity in resolver.load_identities(corpus)
                if (matched := set(identity.fingerprints).intersection(exclusion.fingerprints))
                and (identity in name_matches or matched.isdisjoint(pin.get("shared", ())))
            ]
    else:
        transcripts = resolver.find_transcripts(exclusion.text)
        exclusion.scope = exclusion.scope if pin else resolver.infer_scope(exclusion.text, transcripts)
    if any(transcripts.values()):  # the transcripts give more precise names
        exclusion.names = [] if not pin or pin.get("covers") == "file" else exclusion.names
    resolver.pin(exclusion, transcripts, keep_copies=version > 2)
    # A legacy line applied only to the corpora that it named. Preserve that for namesakes in another language.
    languages = {resolver.specs[corpus].language for corpus in corpora}
    for corpus in (corpus for corpus, spec in resolver.specs.items() if spec.language not in languages):
        for identity, reasons in match_exclusion(exclusion, resolver.load_identities(corpus), set()).ambiguous.items():
            if reasons == {Evidence.NAME}:
                dismiss_evidence(exclusion, identity, reasons)
                print(f"{corpus}: {identity.record.path} is kept, though it has the name of {exclusion.text!r}.")


def _is_speech_cached(root: Path, fingerprints: list[str]) -> bool:
    """Return whether DVC's cache holds withdrawn speech, as in a clone that received a withdrawal under format 3."""
    for path in (root / ".dvc/cache/files").rglob("*") if fingerprints else ():
        if not path.is_file():
            continue
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        if is_parquet and "dialogue" in pq.read_schema(path).names:
            for text in pd.read_parquet(path, columns=["dialogue"])["dialogue"]:
                words = [word for word in text.casefold().split() if word.strip(".")]
                simhash = compute_simhash(tokenize_characters(" ".join(words)))
                if any(is_near_duplicate(simhash, fingerprint, len(words)) for fingerprint in fingerprints):
                    return True
    return False
