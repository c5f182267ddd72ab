"""Detection of exact and near-duplicate transcripts."""

import re
import zlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count

import pandas as pd

from cookietheft.transcripts.language import HAN_PATTERN

_TOKEN_PATTERN = re.compile(rf"{HAN_PATTERN.pattern}|[^\s.{HAN_PATTERN.pattern[1:-1]}]+")
_SKETCH_SIZE = 24
_MAX_SKETCH_FREQUENCY = 40
"""An n-gram that is in this many sketches is too frequent to be evidence of duplication."""


def iter_near_duplicate_pairs(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of near-duplicate texts.

    Two texts are near-duplicates if they share, in order, half of the longer text's n-grams (at least 10) or 80% of
    the shorter text's (at least 30).
    Only texts whose sketches (smallest n-gram hashes) intersect are compared, so the running time is linear.
    """
    first_row_by_hash: dict[int, int] = {}
    ngrams_by_row: list[dict[int, int]] = []
    rows_by_ngram: dict[int, list[int]] = defaultdict(list)
    for row, text in enumerate(texts):
        ngrams_by_row.append(ngrams := _hash_ngrams(text))
        if not ngrams:
            continue
        if (first_row := first_row_by_hash.setdefault(hash(tuple(ngrams)), row)) != row:
            yield first_row, row
            continue
        sketch = sorted(ngrams)[:_SKETCH_SIZE]
        overlap_counts = Counter(
            other_row
            for ngram in sketch
            if len(rows_by_ngram[ngram]) < _MAX_SKETCH_FREQUENCY
            for other_row in rows_by_ngram[ngram]
        )
        for other_row, _ in overlap_counts.most_common(5):
            smaller_count, larger_count = sorted((len(ngrams), len(ngrams_by_row[other_row])))
            min_overlap = max(10, min(0.5 * larger_count, max(30, 0.8 * smaller_count)))
            if (
                len(ngrams.keys() & ngrams_by_row[other_row].keys()) >= min_overlap
                and _count_ordered_overlap(ngrams, ngrams_by_row[other_row]) >= min_overlap
            ):
                yield other_row, row
        for ngram in sketch:
            rows_by_ngram[ngram].append(row)


def _count_ordered_overlap(first: dict[int, int], second: dict[int, int]) -> int:
    """Return the number of n-grams that two texts share in the same order, as a longest increasing subsequence."""
    tails: list[int] = []
    for position in (second[ngram] for ngram in first if ngram in second):
        index = bisect_left(tails, position)
        tails[index : index + 1] = [position]
    return len(tails)


def _hash_ngrams(text: str) -> dict[int, int]:
    """Return the position of each distinct n-gram by its hash.

    An n-gram is four words or seven Chinese characters, since shorter ones are not distinctive.
    """
    is_chinese = not text.isascii() and HAN_PATTERN.search(text)
    tokens = _TOKEN_PATTERN.findall(text.casefold()) if is_chinese else text.casefold().replace(".", " ").split()
    token_hashes = list(map(_hash_token, tokens))
    ngrams = zip(*(token_hashes[start:] for start in range(7 if is_chinese else 4)))
    return dict(zip(dict.fromkeys(map(hash, ngrams)), count()))


@lru_cache(maxsize=100_000)
def _hash_token(token: str) -> int:
    return zlib.crc32(token.encode())  # unlike `hash(token)`, this is the same in every process


def compute_speaker_groups(speakers: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Return each text's group. Speakers with near-duplicate texts share a group, so that they stay in one fold."""
    if not (pairs := list(iter_near_duplicate_pairs(texts))):
        return list(speakers)
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and most corpora have no near-duplicate

    components = DisjointSet(speakers)
    for first, second in pairs:
        components.merge(speakers[first], speakers[second])
    groups = {speaker: group for subset in components.subsets() for group in [min(subset)] for speaker in subset}
    return [groups[speaker] for speaker in speakers]


def compute_overlap_mask(reference: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the rows of `other` whose speaker has a near-duplicate text in `reference`."""
    speakers = ["" for _ in range(len(reference))] + [f"other {group}" for group in other["group"]]
    groups = compute_speaker_groups(speakers, [*reference["participant"], *other["participant"]])
    return pd.Series([not group for group in groups[len(reference) :]], other.index)
