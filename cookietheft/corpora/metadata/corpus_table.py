"""The corpus table: the metadata of each transcript, without its speech, in the user's original spelling.

`check --write-table` writes it, and `--labels` reads the corrected version. It is patient data.
"""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from cookietheft.corpora import identifiers
from cookietheft.corpora.metadata.tables import get_collection_role
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.schema import CUSTOM_COLUMN_PREFIX, PARTICIPANT_COLUMNS

STANDARD_HEADINGS = ("file", "recording", "person", "visit", "task", "site", "label", *PARTICIPANT_COLUMNS)


def build_table_row(record: TranscriptRecord) -> dict[str, str]:
    """Return a record's cells by heading: standard columns, custom columns and header fields on data collection."""
    row = (
        dict.fromkeys(STANDARD_HEADINGS, "")
        | {role: record.header.get(role, "") for role in PARTICIPANT_COLUMNS}
        | dict(record.metadata)
    )
    row |= {"file": str(record.path), "recording": str(record.recording or ""), "label": record.diagnosis or ""}
    collection_fields = {
        key: value for key, value in record.header.get("other", {}).items() if get_collection_role(key) == "other"
    }
    other_cells = collection_fields | (
        {**record.metadata_row.other_cells, **record.metadata_row.variable_cells} if record.metadata_row else {}
    )
    return row | {heading: cell for heading, cell in other_cells.items() if heading.casefold() not in STANDARD_HEADINGS}


def get_raw_person_ids(records: Sequence[TranscriptRecord]) -> list[str]:
    """Return each record's participant id, in the user's spelling.

    A record with no speaker id gets its file's name, or its path if that name is not unique.
    """
    raw_ids = {record.speaker: record.raw_speaker_id for record in reversed(records)}
    stems = [identifiers.get_stem(record.path) for record in records]
    file_cells = [record.metadata_row.file if record.metadata_row else None for record in records]
    names = [cell if cell and not identifiers.has_extension(cell) else stem for cell, stem in zip(file_cells, stems)]
    name_counts = Counter(key for key, _ in set(zip(map(identifiers.normalize_identifier, names), map(id, records))))
    fallback_ids = [
        name if name_counts[identifiers.normalize_identifier(name)] == 1 else str(record.path)
        for record, name in zip(records, names)
    ]
    return [(record.speaker and raw_ids[record.speaker]) or name for record, name in zip(records, fallback_ids)]


def build_stored_columns(records: Sequence[TranscriptRecord]) -> pd.DataFrame:
    """Return the metadata columns that a study stores with the speech, for its confound checks and its export."""
    rows = []
    for record, person in zip(records, get_raw_person_ids(records)):
        cells, metadata_row = build_table_row(record), record.metadata_row
        other_cells = {heading: cell for heading, cell in cells.items() if heading not in STANDARD_HEADINGS}
        custom_cells = {
            CUSTOM_COLUMN_PREFIX + heading: cell
            for heading, cell in {**other_cells, **(metadata_row.cells if metadata_row else {})}.items()
        }
        file = metadata_row.file if metadata_row and metadata_row.file else str(record.path)
        rows.append({"listed_as": file, "person": person, "site": cells["site"] or None} | custom_cells)
    return pd.DataFrame(rows, dtype="string")


def get_custom_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the custom columns of a stored table, under their original headings."""
    return table.filter(regex=f"^{CUSTOM_COLUMN_PREFIX}").rename(
        columns=lambda name: name.removeprefix(CUSTOM_COLUMN_PREFIX)
    )
