"""Streaming parallel text from the formats that name each text's language: JSON Lines, Parquet and TMX."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from lxml import etree

from cookietheft.errors import UserError
from cookietheft.runtime.files import DECOMPRESSION_ERRORS, stream_lines
from cookietheft.runtime.headings import find_role
from cookietheft.transcripts.language import normalize_language_code

type Opener = Callable[[], IO[bytes]]
type Record = Mapping[str, Any]
_SIDE_BY_KEY = {"src": "source", "tgt": "target", "trg": "target"}
_TMX_MARKUP_TAGS = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")
"""The elements of a TMX segment that hold the original document's formatting codes."""


def _iter_json_records(name: str, opener: Opener) -> Iterator[Record]:
    for line_number, line in enumerate(stream_lines(name, opener), 1):
        try:
            record = json.loads(line.strip().removeprefix("\ufeff") or "{}")
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{name}: line {line_number} is not a JSON object; write one object on each line")
        yield record


def _iter_parquet_records(name: str, opener: Opener) -> Iterator[Record]:
    try:
        with opener() as file:
            for batch in pq.ParquetFile(file).iter_batches(batch_size=1024):
                yield from batch.to_pylist()
    except pa.ArrowException, OSError:
        raise UserError(f"{name}: the file is not a readable Parquet file; download it again") from None


def _iter_tmx_records(name: str, opener: Opener) -> Iterator[Record]:
    try:
        with opener() as file:
            for _, unit in etree.iterparse(file, tag="{*}tu", resolve_entities=False):
                etree.strip_elements(unit, *_TMX_MARKUP_TAGS, with_tail=False)
                yield {
                    variant.xpath("string(@xml:lang | @lang)"): "".join(segment.itertext())
                    for variant in unit.iterfind("{*}tuv")
                    for segment in variant.iterfind("{*}seg")
                }
                unit.clear()
                while unit.getprevious() is not None:
                    del unit.getparent()[0]
    except (etree.LxmlError, *DECOMPRESSION_ERRORS):
        raise UserError(f"{name}: the file is damaged TMX; download it again") from None


RECORD_READERS: dict[str, Callable[[str, Opener], Iterator[Record]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _iter_json_records),
    ".parquet": _iter_parquet_records,
    ".tmx": _iter_tmx_records,
}


def iter_record_pairs(
    name: str, records: Iterable[Record], languages: tuple[str, str]
) -> Iterator[tuple[str, str, str]]:
    """Yield the film id and the two texts of each record, which may be nested under `translation`."""

    @cache
    def find_keys(keys: tuple[str, ...]) -> tuple[str | None, str, str] | None:
        codes = [_SIDE_BY_KEY.get(key.lower()) or normalize_language_code(key) for key in keys]
        for pair in (languages, ("source", "target")):
            if set(pair) <= set(codes):
                if repeated := [key for key, code in zip(keys, codes) if code in pair and codes.count(code) > 1]:
                    raise UserError(f"{name}: {' and '.join(repeated)} are the same language; keep only one of them")
                film_key = next((key for key in keys if find_role(key, ("document",))), None)
                return film_key, keys[codes.index(pair[0])], keys[codes.index(pair[1])]
        return None

    has_pairs, fields = False, dict[str, Any]()
    for record in filter(None, records):
        fields = {**record, **nested} if isinstance(nested := record.get("translation"), dict) else dict(record)
        if keys := find_keys(tuple(fields)):
            film, source, target = (fields[key] if key else "" for key in keys)
            if not isinstance(source or "", str) or not isinstance(target or "", str):
                raise UserError(
                    f"{name}: the fields {keys[1]} and {keys[2]} must be text, with one pair in each record"
                )
            has_pairs = True
            yield str(film), " ".join((source or "").split()), " ".join((target or "").split())
    if not has_pairs:
        raise UserError(
            f"{name} has no record with both {languages[0]} and {languages[1]} (found: {', '.join(fields) or 'none'}); "
            "rename the fields, or correct --language or --source-language"
        )
