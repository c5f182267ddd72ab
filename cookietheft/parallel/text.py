"""Parallel text: streaming its aligned lines, and joining them into chunks (Guo et al., section 5.1)."""

import bz2
import csv
import gzip
import lzma
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice, repeat, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cookietheft.errors import UserError
from cookietheft.parallel.records import RECORD_READERS, Opener, iter_record_pairs
from cookietheft.params import ParallelSpec
from cookietheft.runtime.files import (
    DECOMPRESSION_ERRORS,
    InputFile,
    is_system_file,
    open_zip,
    replace_atomically,
    stream_lines,
    walk_files,
)
from cookietheft.runtime.headings import find_header_row, find_role
from cookietheft.runtime.spreadsheets import DELIMITERS, read_sheets
from cookietheft.transcripts.language import guess_language, normalize_language_code

AlignedLinePair = tuple[str, str, str]
"""A film id, a source line and a target line."""
_OPUS_NAME_PATTERN = re.compile(r"(.*\.[a-z_]+-[a-z_]+\.)(?!txt$)(\w+)")
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MIN_CHUNKS = 50
_FILM_IDS_SIDE = 2
_MAX_LINES_PER_ROW = 200
_SCHEMA = pa.schema({"film": pa.int64(), "source": pa.string(), "target": pa.string()})
_ROW_GROUP_SIZE = 2048


def iter_film_ids(name: str, opener: Opener) -> Iterator[str]:
    """Return an iterator over each line's film id, from an OPUS .xml alignment or .ids file."""
    return (
        _iter_film_ids_from_xces(name, opener)
        if _strip_compression_suffix(name).endswith(".xml")
        else _iter_film_ids_from_tsv(name, opener)
    )


def _iter_film_ids_from_tsv(name: str, opener: Opener) -> Iterator[str]:
    """Yield each line's film id: the first two columns of an .ids file."""
    for row in stream_lines(name, opener):
        second_tab = row.find("\t", row.find("\t") + 1)
        yield row[:second_tab]


def _iter_film_ids_from_xces(name: str, opener: Opener) -> Iterator[str]:
    """Yield each line's film id. XCES has one `linkGrp` per film; a link with an empty side has no line of text."""
    pending_films: list[str] = []
    film = ""

    def handle_start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal film
        if tag == "linkGrp":
            film = f"{attributes.get('fromDoc')}\t{attributes.get('toDoc')}"
        elif tag == "link":
            source, _, target = attributes.get("xtargets", "").partition(";")
            if source.strip() and target.strip():
                pending_films.append(film)

    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_start_element
    try:
        with opener() as file:
            while block := file.read(1 << 20):
                parser.Parse(block)
                yield from pending_films
                pending_films.clear()
        parser.Parse(b"", True)
    except (expat.ExpatError, *DECOMPRESSION_ERRORS):
        raise UserError(f"{name} is damaged; download the zip archive again") from None
    yield from pending_films


def read_pairs(spec: ParallelSpec) -> Iterator[AlignedLinePair]:
    """Return an iterator over the aligned lines of a pair of files, a directory, a zip archive or a table."""
    for path in filter(None, (spec.path, spec.second)):
        if not path.exists():
            raise UserError(f"{path} does not exist; correct --parallel, or this path in params.yaml")
    if spec.second:
        paths = [spec.path, spec.second]
        if (
            _parse_file_name(spec.path.name, spec.languages)[1] == 1
            or _parse_file_name(spec.second.name, spec.languages)[1] == 0
        ):
            paths.reverse()
        return _iter_aligned_lines({side: (path.name, _make_opener(path)) for side, path in enumerate(paths)})
    openers: dict[str, Opener]
    if spec.path.is_dir():
        openers = {path.relative_to(spec.path).as_posix(): _make_opener(path) for path in walk_files(spec.path)}
    elif spec.path.suffix.lower() == ".zip":
        archive = open_zip(spec.path)
        openers = {name: partial(archive.open, name) for name in sorted(archive.namelist()) if name[-1] != "/"}
    elif read_records := RECORD_READERS.get(Path(_strip_compression_suffix(spec.path.name)).suffix):
        return iter_record_pairs(spec.path.name, read_records(spec.path.name, _make_opener(spec.path)), spec.languages)
    else:
        return _iter_table_pairs(spec.path, spec.languages)
    files_by_stem: dict[str, dict[int, tuple[str, Opener]]] = defaultdict(dict)
    for name, opener in openers.items():
        stem, side = _parse_file_name(name, spec.languages)
        if side is not None and not any(map(is_system_file, name.split("/"))):
            if side == _FILM_IDS_SIDE and side in files_by_stem[stem]:  # both .ids and .xml
                continue
            if side in files_by_stem[stem]:
                raise UserError(
                    f"{name} and {files_by_stem[stem][side][0]} are the same side of one text; remove one of them"
                )
            files_by_stem[stem][side] = name, opener
    if not files_by_stem:
        source, target = spec.languages
        raise UserError(f"{spec.path} has no files named like NAME.{source} and NAME.{target}; correct --parallel")
    for sides in files_by_stem.values():
        if not {0, 1} <= sides.keys():
            raise UserError(f"{next(iter(sides.values()))[0]} has no counterpart in the other language; add that file")
    return chain.from_iterable(map(_iter_aligned_lines, files_by_stem.values()))


def _make_opener(path: Path) -> Opener:
    return partial(_DECOMPRESSORS.get(path.suffix.lower(), open), path, "rb")


def _strip_compression_suffix(name: str) -> str:
    """Return `name` in lower case, without a suffix such as `.gz`."""
    stem, dot, suffix = name.lower().rpartition(".")
    return stem if dot + suffix in _DECOMPRESSORS else name.lower()


def _parse_file_name(name: str, languages: tuple[str, str]) -> tuple[str, int | None]:
    """Return `name` without its language code, and its side: 0 (source), 1 (target), 2 (OPUS film ids) or None."""
    name = _strip_compression_suffix(name)
    if opus_match := _OPUS_NAME_PATTERN.fullmatch(name):  # the name has both languages, so only the extension counts
        sides = {language: side for side, language in enumerate(languages)} | dict.fromkeys(
            ("ids", "xml"), _FILM_IDS_SIDE
        )
        return opus_match[1], sides.get(normalize_language_code(opus_match[2]))
    if name.endswith(".ids"):
        return name.removesuffix("ids"), _FILM_IDS_SIDE
    for match in reversed(list(re.finditer(r"(?<![a-z])([a-z]+)(?:[_-][a-z]{2,4}(?=(?:\.txt)?$))?", name))):
        if (code := normalize_language_code(match[1])) in languages:
            return (name[: match.start()] + name[match.end() :]).removesuffix(".txt"), languages.index(code)
    return name, None


def _iter_aligned_lines(sides: dict[int, tuple[str, Opener]]) -> Iterator[AlignedLinePair]:
    names = [sides[side][0] for side in sorted(sides)]
    streams = [(iter_film_ids if side == _FILM_IDS_SIDE else stream_lines)(*sides[side]) for side in sorted(sides)]
    rows = zip_longest(*streams)
    for index, row in enumerate(rows):
        if None in row:  # trailing blank lines in one file do not affect the alignment
            line_counts = [index] * len(row)
            for line_number, remaining_row in enumerate(chain([row], rows), index + 1):
                line_counts = [
                    line_number if line and line.strip() else count for line, count in zip(remaining_row, line_counts)
                ]
            if len(set(line_counts)) > 1:
                summary = ", ".join(f"{name} has {count:,}" for name, count in zip(names, line_counts))
                raise UserError(f"aligned files need the same number of lines, but {summary}; fix or remove them")
            return
        film = row[_FILM_IDS_SIDE] if len(row) == 3 else names[0]
        yield film, row[0], row[1]


def _iter_table_pairs(path: Path, languages: tuple[str, str]) -> Iterator[AlignedLinePair]:
    """Yield a table's aligned lines. Columns are identified by header or, failing that, by language detection."""
    candidates = ((list(islice(rows, 200)), rows) for rows in _iter_candidate_tables(path))
    scored = [(_count_consistent_rows(rows), rows, remaining) for rows, remaining in candidates]
    best = max(scored, key=itemgetter(0))
    # The tab comes first, so one irregular row does not let punctuation that every row has become the delimiter.
    _, first_rows, remaining_rows = (
        scored[0] if path.suffix.lower() != ".xlsx" and scored[0][0] >= 0.9 * best[0] else best
    )
    film_column = None

    def parse_header(cells: list[str]) -> list[int] | None:
        codes = [normalize_language_code(cell) if len(cell) < 20 else "" for cell in cells]
        pair = next((pair for pair in (languages, ("source", "target")) if set(pair) <= set(codes)), None)
        return [codes.index(code) for code in pair] if pair else None

    if header := find_header_row(first_rows, parse_header):
        header_index, columns = header
        header_row, first_rows = first_rows[header_index], first_rows[header_index + 1 :]
        first_words = (re.split(r"[-_,\s]", cell.strip())[0] for cell in header_row)
        film_column = next((index for index, word in enumerate(first_words) if find_role(word, ("document",))), None)
    else:
        columns = _guess_language_columns(path, first_rows, languages)
        header_row = [""] * (max(columns) + 1)
    # A column that every row has, such as Tatoeba's attribution, needs no heading.
    column_count = max(len(header_row), min(map(len, filter(any, first_rows)), default=0))
    for row_number, cells in enumerate(chain(first_rows, remaining_rows), 1):
        if any(cells[column_count:]):
            raise UserError(
                f"{path}: data row {row_number} has too many cells; quote any cell that contains the delimiter, "
                f"or add a heading for column {column_count + 1}"
            )
        cells = [*cells, *repeat("", column_count - len(cells))]
        yield "" if film_column is None else cells[film_column], cells[columns[0]], cells[columns[1]]


def _guess_language_columns(path: Path, rows: list[list[str]], languages: tuple[str, str]) -> list[int]:
    """Return the indices of the source and target columns, which must be the first two columns of text."""
    widths = [len(row) for row in rows if len(row) > 1]
    width = max(sorted(set(widths)), key=widths.count, default=0)
    texts = [" ".join(row[column] for row in rows if len(row) == width) for column in range(width)]
    columns = [column for column, text in enumerate(texts) if any(map(str.isalpha, text))]
    if len(columns) > 2:  # an attribution starts alike in every row
        columns = [column for column in columns if len({row[column][:10] for row in rows if len(row) == width}) > 1][:2]
    guessed_languages = [guess_language(texts[column]) for column in columns]
    match_counts = [sum(map(str.__eq__, guessed_languages, order)) for order in (languages, languages[::-1])]
    # With further columns, one recognized language does not show that its neighbour is the other.
    if len(columns) < 2 or match_counts[0] == match_counts[1] or (width > 2 and max(match_counts) < 2):
        raise UserError(
            f"{path} is not a table with a column in each language; add a header row that names the columns "
            f"{languages[0]} and {languages[1]}, or pass --parallel twice for a pair of aligned files"
        )
    return columns if match_counts[0] > match_counts[1] else columns[::-1]


def _iter_candidate_tables(path: Path) -> Iterator[Iterator[list[str]]]:
    """Yield an iterator over rows for each sheet of a workbook, or for each possible delimiter of a text file."""
    if path.suffix.lower() == ".xlsx":
        try:
            yield from (sheet.rows for sheet in read_sheets(InputFile.from_path(path)))
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        return
    read_lines = partial(stream_lines, path.name, _make_opener(path))
    # Tab-separated text is never quoted, and a subtitle may open a quotation that it does not close.
    yield (line.rstrip("\r\n").split("\t") for line in read_lines())
    for delimiter in DELIMITERS.replace("\t", ""):
        yield _iter_csv_rows(path, read_lines(), delimiter)


def _iter_csv_rows(path: Path, lines: Iterator[str], delimiter: str) -> Iterator[list[str]]:
    unclosed_quote_error = UserError(f"{path}: a quotation mark is never closed; close or remove it")
    reader, previous_line_number = csv.reader((line.replace("\r", "") for line in lines), delimiter=delimiter), 0
    try:
        for row in reader:
            if reader.line_num - previous_line_number > _MAX_LINES_PER_ROW:
                raise unclosed_quote_error
            previous_line_number = reader.line_num
            yield row
    except csv.Error:
        raise unclosed_quote_error from None


def _count_consistent_rows(rows: list[list[str]]) -> int:
    """Return the number of rows with the most common cell count, among rows with at least two cells."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(map(widths.count, set(widths)), default=0)


def iter_chunks(pairs: Iterable[AlignedLinePair], lines_per_chunk: int) -> Iterator[tuple[int, str, str]]:
    """Yield (film index, source, target) chunks, dropping pairs with a blank side and incomplete final chunks."""
    film_indices: dict[str, int] = {}
    stripped = ((film, source.strip(), target.strip()) for film, source, target in pairs)
    nonblank = ((film, source, target) for film, source, target in stripped if source and target)
    for film, rows in groupby(nonblank, itemgetter(0)):
        film_index = film_indices.setdefault(_strip_subtitle_id(film), len(film_indices))
        while len(block := list(islice(rows, lines_per_chunk))) == lines_per_chunk:
            _, sources, targets = zip(*block)
            yield film_index, " ".join(sources), " ".join(targets)


def _strip_subtitle_id(film: str) -> str:
    """Return the film of an OPUS id, `language/year/film/subtitles`, since a film can have several subtitle files."""
    if "\t" not in film:
        return film
    source_side = film.split("\t")[0]
    return source_side.rpartition("/")[0]


def validate_chunk_count(spec: ParallelSpec) -> None:
    """Raise `UserError` if the text yields fewer than `MIN_CHUNKS` chunks. At most that many are read."""
    if spec.max_chunks and spec.max_chunks < MIN_CHUNKS:
        raise UserError(
            f"invalid --max-chunks {spec.max_chunks}: learning an alignment requires at least {MIN_CHUNKS} chunks"
        )
    chunk_count = len(list(islice(iter_chunks(read_pairs(spec), spec.lines), MIN_CHUNKS)))
    if chunk_count < MIN_CHUNKS:
        raise UserError(
            f"{spec.path} yields only {chunk_count} chunks of {spec.lines} lines, but learning an alignment requires "
            f"at least {MIN_CHUNKS} and works well from about 500; add parallel text, or lower --chunk-lines"
        )


def write_chunks(spec: ParallelSpec, path: Path) -> int:
    """Stream the columns film, source, target and held_out to the Parquet file `path`, and return the chunk count."""
    with replace_atomically(path) as temporary_path:
        all_chunks_path = temporary_path.with_suffix(".all")
        try:
            is_sampled, is_held_out = sample_chunks(*_write_all_chunks(spec, all_chunks_path), spec)
            with pq.ParquetWriter(temporary_path, _SCHEMA.append(pa.field("held_out", pa.bool_()))) as writer:
                for index, row_group in enumerate(_iter_row_groups(all_chunks_path)):
                    rows = slice(index * _ROW_GROUP_SIZE, (index + 1) * _ROW_GROUP_SIZE)
                    writer.write(
                        row_group.append_column("held_out", pa.array(is_held_out[rows])).filter(is_sampled[rows])
                    )
        finally:
            all_chunks_path.unlink(missing_ok=True)
    return int(is_sampled.sum())


def _iter_row_groups(path: Path) -> Iterator[pa.Table]:
    file = pq.ParquetFile(path)
    return map(file.read_row_group, range(file.num_row_groups))


def _write_all_chunks(spec: ParallelSpec, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Write every chunk to `path`, and return each chunk's film index and size in bytes, each of shape (chunks,)."""
    films: list[int] = []
    sizes: list[int] = []
    stream = iter_chunks(read_pairs(spec), spec.lines)
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        while block := list(islice(stream, _ROW_GROUP_SIZE)):
            if not films:
                _validate_language_order(block, spec)
            writer.write(pa.table(list(zip(*block)), schema=_SCHEMA))
            films += map(itemgetter(0), block)
            sizes += map(count_chunk_bytes, block)
    if len(films) < 4:
        raise UserError(
            f"{spec.path} yields only {len(films)} chunks of {spec.lines} lines; lower `lines` in params.yaml"
        )
    return np.array(films), np.array(sizes)


def count_chunk_bytes(chunk: tuple[int, str, str]) -> int:
    """Return the size of both sides of `chunk` in UTF-8."""
    return sum(len(text.encode()) for text in chunk[1:])


def _validate_language_order(block: list[tuple[int, str, str]], spec: ParallelSpec) -> None:
    _, sources, targets = zip(*block[:20])
    guessed_languages = [guess_language(" ".join(side)) for side in (sources, targets)]
    if guessed_languages[0] != guessed_languages[1] and (
        guessed_languages[0] == spec.languages[1] or guessed_languages[1] == spec.languages[0]
    ):
        raise UserError(
            f"the languages of {spec.path} appear to be swapped; name each file or column after its language"
        )


def count_sampled_chunks(sizes: np.ndarray, spec: ParallelSpec) -> int:
    """Return how many of the first chunks, whose `sizes` are in bytes, are within both limits of `spec`."""
    count_in_size_limit = int((sizes.cumsum() <= 1e6 * (spec.max_text_mb or np.inf)).sum())
    return min(len(sizes), spec.max_chunks or len(sizes), max(MIN_CHUNKS, count_in_size_limit))


def sample_chunks(films: np.ndarray, sizes: np.ndarray, spec: ParallelSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return boolean masks of the sampled chunks and of the held-out chunks, each of shape (chunks,).

    `sizes` holds each chunk's size in bytes. If the sample has several films, whole films are held out.
    """
    rng = np.random.default_rng(spec.seed)
    ranks = rng.permutation(len(films))
    is_sampled = ranks < count_sampled_chunks(sizes[ranks.argsort()], spec)
    groups = films if len(set(films[is_sampled])) > 1 else np.arange(len(films))
    group_ids, group_sizes = np.unique(groups[is_sampled], return_counts=True)
    order = rng.permutation(len(group_ids))
    target_size = max(2, round(spec.held_out * is_sampled.sum()))
    group_count = 1 + int(np.searchsorted(group_sizes[order].cumsum(), target_size))
    held_out_groups = group_ids[order[: min(group_count, len(group_ids) - 1)]]
    return is_sampled, np.isin(groups, held_out_groups)
