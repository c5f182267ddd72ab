"""Detection of undeclared repeat visits. Each file is treated as one participant only if nothing suggests otherwise.

The evidence for repeat visits is a key (a directory, a part of the file name or a column's value) that repeats in
small groups of transcripts with the same label.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, combinations, dropwhile, pairwise
from math import exp, log
from pathlib import PurePosixPath
from statistics import median
from typing import Any, NamedTuple

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import get_default_class, is_other_diagnosis
from cookietheft.corpora.metadata.tables import (
    get_collection_role,
    is_identifier_heading,
    is_measurement_heading,
    is_missing,
)
from cookietheft.corpora.metadata.variables import read_demographics
from cookietheft.corpora.record import TranscriptRecord
from cookietheft.corpora.speaker_ids import AmbiguousSpeakersError, find_same_name_pairs, group_by_class

GroupKeys = Sequence[Hashable | None]
"""The group key of each transcript, or None for a transcript that is in no group."""
_MAX_VISITS = 12
_MIN_PARTICIPANTS = 5
_MIN_SAME_LABEL_PROPORTION = 0.75
"""The proportion of groups that must have a single label. Some participants change class between visits."""
_SIGNIFICANCE_LEVEL = 0.002
_MAX_TOKENS = 8
_MAX_TOKEN_LAYOUTS = 5
_MAX_AGE_DIFFERENCE = 15
_VISIT_WORD_PATTERN = re.compile(
    r"[vt]|pre|post|pos|base\w*|bl|follow\w*|fu|visit\w*|ses\w*|time|wave|(re)?test|first|second|third|early|late\w*"
    r"|before|after|initial|final|repeat|old|new|immediate|delayed|(vor|nach)her|antes|depois"
)
_INITIALS_PATTERN = re.compile(r"(?:[^\W\d_][. ]*){2,3}")
_YEAR, _MONTH, _DAY = r"(?:19|20)?\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_COMPACT_DATE_PATTERN = re.compile(f"{_YEAR}{_MONTH}{_DAY}|{_DAY}{_MONTH}{_YEAR}|{_MONTH}{_DAY}{_YEAR}")


@dataclass(frozen=True)
class Grouping:
    """A candidate assignment of transcripts to participants."""

    keys: GroupKeys
    looks_like_id: bool = False
    """True if the keys look like participant ids, so that one group is sufficient evidence.

    Otherwise, the groups must have a single label more often than chance explains.
    """
    remainder_is_visit: bool = False
    """True if the rest of each name looks like a visit.

    A group within one class is then also evidence, as when ids restart in each class.
    """
    may_be_sites: bool = False
    """True if a group's members differ only by a word before their number, such as `LON-003` and `EDI-003`."""


def find_repeat_visits(grouping: Grouping, labels: Sequence[int]) -> list[int]:
    """Return the row indices of one group if the groups look like participants with repeat visits, or else `[]`."""
    groups = _group_rows(grouping.keys)
    if len(groups) < _MIN_PARTICIPANTS or len(groups) == sum(map(len, groups)):
        return []
    if repeat_groups := _select_repeat_groups(groups):
        same_label_groups = [rows for rows in repeat_groups if len({labels[row] for row in rows}) == 1]
        is_mostly_same_label = len(same_label_groups) >= _MIN_SAME_LABEL_PROPORTION * len(repeat_groups)
        if grouping.may_be_sites:
            is_significant = is_mostly_same_label and _is_significant(repeat_groups, same_label_groups, labels)
            return (
                same_label_groups[0]
                if is_significant or (same_label_groups == repeat_groups and grouping.looks_like_id)
                else []
            )
        if is_mostly_same_label and (
            grouping.looks_like_id or _is_significant(repeat_groups, same_label_groups, labels)
        ):
            return same_label_groups[0]
    within_class_groups = _group_rows(
        [None if key is None else (key, label) for key, label in zip(grouping.keys, labels)]
    )
    if repeat_groups := _select_repeat_groups(within_class_groups):
        [(_, modal_size_count)] = Counter(map(len, repeat_groups)).most_common(1)
        if grouping.remainder_is_visit or modal_size_count >= 0.9 * len(within_class_groups):
            return repeat_groups[0]
    return []


def _group_rows(keys: GroupKeys) -> list[list[int]]:
    rows_by_key = defaultdict(list)
    for row, key in enumerate(keys):
        if key is not None:
            rows_by_key[key].append(row)
    return list(rows_by_key.values())


def _select_repeat_groups(groups: list[list[int]]) -> list[list[int]]:
    """Return the groups of 2 to `_MAX_VISITS` rows, or none if over 10% of the groups are larger.

    A participant has few files, whereas a site or a year has many.
    """
    small_groups = [rows for rows in groups if len(rows) <= _MAX_VISITS]
    return [rows for rows in small_groups if len(rows) > 1] if len(small_groups) >= 0.9 * len(groups) else []


def _is_significant(repeat_groups: list[list[int]], same_label_groups: list[list[int]], labels: Sequence[int]) -> bool:
    """Return whether, by the Chernoff bound, so many groups of unrelated speakers are unlikely to have one label."""
    proportions = [count / len(labels) for count in Counter(labels).values()]
    expected = sum(proportion ** len(rows) for rows in repeat_groups for proportion in proportions) / len(repeat_groups)
    observed = len(same_label_groups) / len(repeat_groups)
    if observed <= expected:
        return False
    divergence = observed * log(observed / expected) + (
        (1 - observed) * log((1 - observed) / (1 - expected)) if observed < 1 else 0
    )
    return exp(-len(repeat_groups) * divergence) < _SIGNIFICANCE_LEVEL


def iter_directory_groupings(paths: Sequence[PurePosixPath]) -> Iterator[Grouping]:
    """Yield, for each level of ancestor directory, a grouping by its path and a grouping by its name."""
    for level in range(1, min(max(len(path.parts) for path in paths), _MAX_TOKENS)):
        directories = [path.parts[:-level] or None for path in paths]
        if len({parts[-1] for parts in directories if parts}) >= _MIN_PARTICIPANTS:
            yield Grouping(directories, looks_like_id=True)
            keys = [parts and parts[-1] for parts in directories]
            path_tokens = [_tokenize_directories(parts or ()) for parts in directories]
            yield Grouping(keys, True, may_be_sites=_differ_only_by_site(keys, path_tokens))


def _tokenize_directories(names: Sequence[str]) -> tuple[str, ...]:
    """Return the tokens of the directory `names`, omitting any name that is a diagnosis."""
    other_names = (name for name in names if get_default_class(name) is None and not is_other_diagnosis(name))
    return tuple(token for name in other_names for token in identifiers.tokenize_identifier(name))


def _differ_only_by_site(keys: GroupKeys, path_tokens: Sequence[tuple[str, ...]]) -> bool:
    """Return whether the members of each group are all distinct, and differ only in leading words before a number."""
    repeat_groups = [rows for rows in _group_rows(keys) if len(rows) > 1]
    for rows in repeat_groups:
        members = [_remove_dates(path_tokens[row]) for row in rows]
        suffixes = [tuple(dropwhile(_may_be_site_name, member)) for member in members]
        if len(set(members)) < len(members) or len(set(suffixes)) > 1 or not any(map(str.isdigit, suffixes[0])):
            return False
    return bool(repeat_groups)


def _may_be_site_name(token: str) -> bool:
    return token.isalpha() and not _VISIT_WORD_PATTERN.fullmatch(token)


@dataclass(frozen=True)
class _TokenizedName:
    stem: str
    tokens: tuple[str, ...]
    field_boundaries: frozenset[int]
    """The token offsets at which a separator-delimited field starts or ends."""


def _tokenize_file_names(paths: Sequence[PurePosixPath]) -> list[_TokenizedName]:
    fields_by_path = [identifiers.split_fields(identifiers.get_stem(path)) for path in paths]
    tokens_by_field = {field: identifiers.tokenize_field(field) for field in set(chain.from_iterable(fields_by_path))}
    token_layouts = {tuple(map(str.isdigit, tokens)) for tokens in tokens_by_field.values()}
    if len(token_layouts) > _MAX_TOKEN_LAYOUTS:  # the fields are random codes, which must not be split at digits
        tokens_by_field = {field: [field.casefold()] for field in tokens_by_field}
    names = []
    for path, fields in zip(paths, fields_by_path):
        field_tokens = [tokens_by_field[field] for field in fields]
        names.append(
            _TokenizedName(
                identifiers.get_stem(path),
                tuple(chain.from_iterable(field_tokens)),
                frozenset([0, *accumulate(map(len, field_tokens))]),
            )
        )
    return names


def iter_file_name_groupings(paths: Sequence[PurePosixPath]) -> Iterator[Grouping]:
    """Yield a grouping for each span of file name tokens, indexed from either end, and for ids within long numbers."""
    names = _tokenize_file_names(paths)
    path_tokens = [_tokenize_directories(path.parts[:-1]) + name.tokens for path, name in zip(paths, names)]
    max_length = min(max(len(name.tokens) for name in names), _MAX_TOKENS)
    spans = [slice(start, end) for start, end in combinations(range(max_length + 1), 2)]
    if len({len(name.tokens) for name in names}) > 1:
        spans += [slice(-span.stop, -span.start or None) for span in spans]
        spans += [span for count in range(1, max_length) for span in (slice(0, -count), slice(count, None))]
    for span in sorted(spans, key=lambda span: -len(names[0].tokens[span])):
        keys = [name.tokens[span] or None for name in names]
        if _MIN_PARTICIPANTS <= len(set(keys)) < len(keys):
            yield replace(_build_span_grouping(keys, names, span), may_be_sites=_differ_only_by_site(keys, path_tokens))
    yield _build_last_digit_grouping(names)
    yield from _iter_embedded_date_groupings(names)


def _build_span_grouping(keys: list[tuple[str, ...] | None], names: list[_TokenizedName], span: slice) -> Grouping:
    """Return the grouping by `keys`, which are the tokens in `span` of each name, with its flags inferred."""
    span_bounds = [span.indices(len(name.tokens))[:2] for name in names]
    remainders = {
        _remove_dates(name.tokens[:start] + name.tokens[end:]) for name, (start, end) in zip(names, span_bounds)
    }
    distinct_keys = set(filter(None, keys))
    if any(_remove_dates(key) != key for key in distinct_keys):
        return Grouping(keys)
    spans_whole_fields = all(name.field_boundaries.issuperset(bounds) for name, bounds in zip(names, span_bounds))
    remainder_is_visit = len(remainders) < len(distinct_keys)
    if not remainder_is_visit and all(len(key) == 1 and _INITIALS_PATTERN.fullmatch(key[0]) for key in distinct_keys):
        return Grouping(keys)  # initials can coincide, as in `JS_001` and `JS_047`
    looks_like_id = remainder_is_visit or (spans_whole_fields and len(distinct_keys) >= 0.6 * len(keys))
    return Grouping(keys, looks_like_id, remainder_is_visit)


def _remove_dates(tokens: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(token for token in tokens if len(token) < 8 or not identifiers.DATE_PATTERN.fullmatch(token))


def _build_last_digit_grouping(names: list[_TokenizedName]) -> Grouping:
    """Return the grouping by each name without its last digit, as for 1011, 1012, 1021, 1022.

    The grouping is empty unless that digit has too few distinct values to be part of a serial number.
    """
    joined_names = ["_".join(name.tokens) for name in names]
    last_digits = {name[-1:] for name in joined_names}
    return Grouping([name[:-1] for name in joined_names] if len(last_digits) <= 4 else [], remainder_is_visit=True)


def _iter_embedded_date_groupings(names: list[_TokenizedName]) -> Iterator[Grouping]:
    """Yield groupings by each name's longest number without its date, if all those numbers start or end with one.

    The key of `180119023` is `023`.
    """
    numbers = [max(re.findall(r"\d+", name.stem), key=len, default="") for name in names]
    for length in (6, 8):
        for date_span, key_span in ((slice(length), slice(length, None)), (slice(-length, None), slice(-length))):
            if all(
                len(number) > length + 1 and _COMPACT_DATE_PATTERN.fullmatch(number[date_span]) for number in numbers
            ):
                keys = [number[key_span] for number in numbers]
                yield Grouping(keys, looks_like_id=len(set(keys)) >= 0.3 * len(keys))


def iter_column_groupings(heading: str, cells: Sequence[str], labels: Sequence[int]) -> Iterator[Grouping]:
    """Yield the groupings that a column suggests. `cells` must be in the table's row order."""
    non_missing = [cell for cell in cells if not is_missing(cell)]
    if len(non_missing) < _MIN_PARTICIPANTS or median(len(cell.split()) for cell in non_missing) > 4:
        return
    if get_collection_role(heading) not in (None, "date"):  # such as a site or an examiner
        return
    is_numeric = all(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in non_missing)
    if is_numeric and (
        is_measurement_heading(heading)
        or not all(identifiers.normalize_identifier(cell).isdigit() for cell in non_missing)
    ):
        return
    keys = [None if is_missing(cell) else identifiers.normalize_identifier(cell) for cell in cells]
    distinct_count = len(set(filter(None, keys)))
    has_dates = any(identifiers.DATE_PATTERN.match(cell) for cell in non_missing)
    if is_numeric and not has_dates and not (is_identifier_heading(heading) or _are_numeric_ids(non_missing, keys)):
        if _is_order_unrelated_to_labels(keys, labels):
            yield Grouping(keys)
        return
    may_repeat_by_chance = has_dates or all(map(_INITIALS_PATTERN.fullmatch, non_missing))
    yield Grouping(keys, looks_like_id=not may_repeat_by_chance and distinct_count >= 0.6 * len(cells))
    if distinct_count == len(non_missing) and cells[0] and not has_dates:  # blank cells may belong to a merged cell
        yield Grouping(list(accumulate(map(bool, cells))), looks_like_id=True)


def _are_numeric_ids(cells: Sequence[str], keys: Sequence[str | None]) -> bool:
    """Return whether the integers under an unrecognized heading are ids rather than test scores."""
    numbers = [int(key) for key in keys if key]
    if min(numbers) >= 1000 or any(re.match(r"0\d", cell) for cell in cells):  # such as 20417 or 007
        return True
    if numbers == sorted(numbers):  # the table is sorted by this column
        return True
    # Nearly all values occur equally often, such as twice.
    size_counts = Counter(Counter(numbers).values())
    if any(size > 1 and count >= 0.8 * size_counts.total() for size, count in size_counts.items()):
        return True
    # All duplicates are in adjacent rows.
    duplicate_count = len(numbers) - len(set(numbers))
    if duplicate_count >= 3 and duplicate_count == sum(first == second for first, second in pairwise(numbers)):
        return True
    # The values are a consecutive range, such as 1 to 40.
    is_consecutive = set(numbers) == set(range(min(numbers), max(numbers) + 1)) and min(numbers) % 100 == 1
    return is_consecutive and len(set(numbers)) > max(_MAX_VISITS, len(numbers) / 4)


def _is_order_unrelated_to_labels(keys: Sequence[str | None], labels: Sequence[int]) -> bool:
    """Return whether numerically adjacent keys share a label at about the chance rate.

    Equal test scores tend to share a label, as equal ids do, but so do adjacent scores.
    """
    label_by_number = {int(key): label for key, label in zip(keys, labels) if key}
    sorted_labels = [label_by_number[number] for number in sorted(label_by_number)]
    chance_agreement = sum((count / len(sorted_labels)) ** 2 for count in Counter(sorted_labels).values())
    agreement_count = sum(first == second for first, second in pairwise(sorted_labels))
    return agreement_count <= (chance_agreement + 0.1) * len(sorted_labels)


class _SpeakerAttributes(NamedTuple):
    """The attributes of each transcript that should be nearly constant within a participant."""

    sexes: Sequence[object]
    ages: Sequence[Any]
    sites: Sequence[str | None]

    def contradicts(self, grouping: Grouping) -> bool:
        """Return whether too many groups have conflicting attributes for data entry errors to explain."""
        repeat_groups = [rows for rows in _group_rows(grouping.keys) if len(rows) > 1]
        return sum(map(self._has_conflict, repeat_groups)) > 0.3 * len(repeat_groups)

    def _has_conflict(self, rows: list[int]) -> bool:
        ages = [self.ages[row] for row in rows if self.ages[row] > 0]
        sexes, sites = ({column[row] for row in rows} - {None} for column in (self.sexes, self.sites))
        return len(sexes) > 1 or len(sites) > 1 or max(ages, default=0) - min(ages, default=0) > _MAX_AGE_DIFFERENCE


def validate_no_repeat_visits(records: Sequence[TranscriptRecord], labels: Sequence[int]) -> None:
    """Raise `AmbiguousSpeakersError` if a column, header line, directory or file name suggests repeat visits."""
    order = sorted(range(len(records)), key=lambda index: row.row_number if (row := records[index].metadata_row) else 0)
    records, labels = [records[index] for index in order], [labels[index] for index in order]
    demographics = read_demographics(records).columns
    attributes = _SpeakerAttributes(
        demographics["sex"], demographics["age"], [record.metadata.get("site") for record in records]
    )
    _validate_no_person_column(records, labels, attributes._replace(sites=[None] * len(records)))
    paths = [record.path for record in records]
    groupings = list(chain(iter_directory_groupings(paths), iter_file_name_groupings(paths)))
    plausible = (grouping for grouping in groupings if not (grouping.may_be_sites and attributes.contradicts(grouping)))
    repeat_groups = (find_repeat_visits(grouping, labels) for grouping in plausible)
    pair: Sequence[TranscriptRecord] | None = next(
        ([records[row] for row in rows[:2]] for rows in repeat_groups if rows), None
    )
    if not pair and not any(grouping.may_be_sites for grouping in groupings):
        pair = _find_same_name_records(records, labels)
    if pair:
        raise AmbiguousSpeakersError(
            f"{pair[0].path} and {pair[1].path} look like repeat visits of one person; set --speaker-id to a "
            r"pattern that captures the participant id, such as '^(\d+)[-_]', or to `folder`; "
            "or pass --speaker-id file if each file is a different participant"
        )


def _find_same_name_records(
    records: Sequence[TranscriptRecord], labels: Sequence[int]
) -> Sequence[TranscriptRecord] | None:
    """Return records with the same file name, in one class or (unless ids restart in each class) in two, or None."""
    records_by_name = defaultdict(list)
    for record, label in zip(records, labels):
        records_by_name[identifiers.get_path_keys(record.path)[-1], label].append(record)
    if len({name for name, _ in records_by_name}) == 1:  # all files have one name, so their directories identify them
        return None
    if duplicates := next((group for group in records_by_name.values() if 1 < len(group) < len(records) / 4 + 2), None):
        return duplicates
    for first, second in combinations(group_by_class(records, labels), 2):
        if 0 < len(pairs := find_same_name_pairs(first, second)) < min(len(first), len(second)) / 2:
            return pairs[0]
    return None


def _validate_no_person_column(
    records: Sequence[TranscriptRecord], labels: Sequence[int], attributes: _SpeakerAttributes
) -> None:
    """Raise `AmbiguousSpeakersError` if an unused column or header line looks like a repeated participant id."""
    table_cells = [record.metadata_row.other_cells if record.metadata_row else {} for record in records]
    header_cells = [record.header.get("other", {}) for record in records]
    for source, cells_by_record in (("column", table_cells), ("header line", header_cells)):
        for heading in dict.fromkeys(heading for cells in cells_by_record for heading in cells):
            column = [cells.get(heading, "") for cells in cells_by_record]
            for grouping in iter_column_groupings(heading, column, labels):
                if (rows := find_repeat_visits(grouping, labels)) and not attributes.contradicts(grouping):
                    first, second = (records[row].path for row in rows[:2])
                    raise AmbiguousSpeakersError(
                        f"the {source} {heading!r} groups transcripts such as {first} and {second} as if they were "
                        f"from one person; pass --person-column {heading!r} if it identifies the participant, "
                        "or else --speaker-id file"
                    )
