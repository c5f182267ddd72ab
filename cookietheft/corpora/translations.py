"""Substituting user-supplied translations for a corpus's speech."""

from itertools import repeat
from pathlib import Path

import pandas as pd

from cookietheft.corpora.loader import load_manifest
from cookietheft.corpora.name_index import NameIndex
from cookietheft.corpora.speech import extract_single_task
from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec
from cookietheft.schema import SPEECH_COLUMNS


def apply_translations(table: pd.DataFrame, path: Path, language: str, task: str | None = None) -> pd.DataFrame:
    """Return `table` with each transcript's speech replaced by that of the file of the same name under `path`."""
    index, rows, errors = NameIndex(load_manifest(CorpusSpec(path=path)).records), [], []
    for name, row_task in zip(table["id"], table.get("task", repeat(None))):
        matches = index.find_by_path(name)
        if len(matches) != 1:
            errors.append(f"  {name}: the transcript has {'several translations' if matches else 'no translation'}")
        elif (record := extract_single_task(matches[0], row_task or task, use_times=False)).speech_rows:
            rows.append({speech: record.speech_rows[0][speech] for speech in SPEECH_COLUMNS})
        else:
            errors.append(f"  {record.path}: {next(iter(record.errors), 'the translation does not contain the task')}")
    if errors:
        raise UserError(
            f"{path} must contain one translation for each transcript, with the same file name:\n" + "\n".join(errors)
        )
    return table.assign(**pd.DataFrame(rows, table.index), language=language, translated=True)
