"""The change between one participant's visits among the files given to `predict`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from cookietheft.corpora import identifiers
from cookietheft.corpora.metadata.timepoints import convert_visit_names, parse_visit_paths
from cookietheft.errors import UserError
from cookietheft.evaluation.longitudinal.reliability import CHANGE_COLUMNS, assess_change
from cookietheft.evaluation.longitudinal.visits import reduce_margins
from cookietheft.params import CorpusSpec
from cookietheft.prediction.model_card import ChangeReference, ModelCard
from cookietheft.schema import FOLLOW_UP_COLUMN
from cookietheft.targets import BinaryTarget, RegressionTarget

_VISIT_MARKER = re.compile(r"(?<![a-z])(v|visit)[ _-]?\d+", re.I)


def validate_visit_options(files: Iterable[str | Path], speaker_id: str | None, same_person: bool) -> None:
    """Raise if the options of `add_change_columns` are invalid, or cannot give the order of `files`."""
    CorpusSpec.parse({"path": "", "speaker_id": speaker_id}, "options")
    if speaker_id and same_person:
        raise UserError("--speaker-id and --same-person are mutually exclusive; pass only one")
    if same_person and any(Path(file).is_dir() for file in files):
        raise UserError("--same-person takes the order from its arguments; list the files from first to last")


def add_change_columns(
    predictions: pd.DataFrame, card: ModelCard, speaker_id: str | None = None, same_person: bool = False
) -> pd.DataFrame:
    """Return `predictions` with each later visit's change since the first, if some participant has several rows.

    With `same_person`, the rows are one participant's visits in order. Otherwise the file names give the participants
    and the order: through `speaker_id` or, for a model of a corpus with repeat visits, by that corpus's convention.
    """
    if not (same_person or speaker_id or card.change_reference) or predictions.empty:
        return predictions
    reference = card.change_reference or ChangeReference()
    paths = [PurePosixPath(PurePath(files.split("; ")[0]).as_posix()) for files in predictions["file"]]
    people = pd.Series(["1"] * len(paths) if same_person else _identify_people(paths, speaker_id, card))
    rows_by_person = people.groupby(people.map(identifiers.normalize_identifier, "ignore")).indices.values()
    if not (same_person or speaker_id) and all(len(rows) < 2 for rows in rows_by_person):
        return predictions
    scores, tasks = _compute_visit_scores(predictions, card), predictions.get("tasks", pd.Series("", people.index))
    results: list[dict[str, Any]] = [{} for _ in paths]
    for rows in rows_by_person:
        order = np.arange(len(rows)) if same_person else _order_visits([paths[row] for row in rows], people[rows[0]])
        if order is None:
            for row in rows:
                results[row]["note"] = "change unknown: the names do not order the visits; use --same-person"
            continue
        first = rows[order[0]]
        for follow_up, row in enumerate(rows[order].tolist()):
            has_same_tasks, change = tasks[row] == tasks[first], scores[row] - scores[first]
            results[row] = assess_change(change, follow_up, reference.stable_changes if has_same_tasks else [])
            results[row][FOLLOW_UP_COLUMN] = follow_up
            if follow_up and not (results[row]["reliable_change"] or np.isnan(scores[row])):
                results[row]["note"] = _explain_missing_verdict(change, has_same_tasks, card)
    changes = pd.DataFrame(results, columns=[FOLLOW_UP_COLUMN, *CHANGE_COLUMNS]).astype({FOLLOW_UP_COLUMN: "Int64"})
    notes = ["; ".join(filter(None, [note, result.get("note")])) for note, result in zip(predictions["note"], results)]
    return predictions.drop(columns="note").assign(person=people).join(changes).assign(note=notes)


def _explain_missing_verdict(change: float, has_same_tasks: bool, card: ModelCard) -> str:
    if np.isnan(change):
        return "change unknown: the first visit has no score"
    if not has_same_tasks:
        return "no verdict on the change: the first visit had other tasks"
    if card.recalibration:
        return "no verdict on the change: a recalibrated model has no limits for its new site"
    return "no verdict on the change: too few stable participants in the training corpus had this many visits"


def _identify_people(paths: Sequence[PurePosixPath], speaker_id: str | None, card: ModelCard) -> list[str | None]:
    """Return the participant's id in each path, or None where it has none."""
    if speaker_id in ("folder", "file"):
        return [str(path.parent if speaker_id == "folder" else path) for path in paths]

    def identify_person(path: PurePosixPath) -> str | None:
        pattern = speaker_id or (card.change_reference and card.change_reference.person_pattern)
        if pattern and (match := re.search(pattern, path.stem) or re.search(pattern, path.name)):
            return match[1]
        if speaker_id:
            raise UserError(f"--speaker-id {speaker_id} does not match {path.name}; correct it, or omit that file")
        remainder, marker_count = _VISIT_MARKER.subn("", str(path.with_name(identifiers.get_stem(path))))
        for task in card.tasks:
            remainder = re.sub(re.escape(task), "", remainder, flags=re.I)
        return re.sub("/+", "/", remainder).strip(" _-/") or None if marker_count == 1 else None

    return list(map(identify_person, paths))


def _order_visits(paths: Sequence[PurePosixPath], person: str) -> np.ndarray | None:
    """Return the indices that sort one participant's `paths` by their dates or visit numbers, or None if unknown."""
    if len(paths) == 1:
        return np.zeros(1, int)
    shared_depth = next(
        (depth for depth, parts in enumerate(zip(*(path.parts for path in paths))) if len(set(parts)) > 1), 0
    )
    relative_paths = {
        index: (PurePosixPath(*path.parts[shared_depth:]), PurePosixPath(person).name)
        for index, path in enumerate(paths)
    }
    names = list(parse_visit_paths(relative_paths).values())
    if all(len(name.dates) == 1 for name in names):
        keys = pd.Series([min(name.dates) for name in names])
    else:
        keys = convert_visit_names(names)[0]
    return keys.argsort().to_numpy() if keys.nunique() == len(paths) else None


def _compute_visit_scores(predictions: pd.DataFrame, card: ModelCard) -> np.ndarray:
    """Return each row's score on the scale of the report's analyses of change, or NaN if it has none."""
    if isinstance(card.target, RegressionTarget):
        scores = predictions["prediction"]
    elif isinstance(card.target, BinaryTarget):
        scores = predictions["probability"]
    else:
        scores = predictions[[f"probability_{name}" for name in card.target.names]]
    return reduce_margins(
        card.target.compute_margins(scores.to_numpy(float), card.threshold) / card.spread, card.target
    )
