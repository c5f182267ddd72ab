"""Interpretable measures of a participant's speech."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from cookietheft.transcripts.language import (
    FUNCTION_WORDS,
    compute_function_word_proportion,
    get_filler_pattern,
    is_word,
    tokenize_characters,
)

# The content units of the Cookie Theft picture. `|` separates a unit's synonyms, and `*` matches any suffix.
CONTENT_UNITS = {
    "en": """boy*|son|brother girl*|daughter|sister woman|mother*|mom*|mum*|lady kitchen outside|garden|yard|tree*|lawn
        cookie*|biscuit* jar* stool*|ladder sink|basin|faucet*|tap plate* dishcloth|towel|cloth water window*
        cupboard*|cabinet*|shelf dish|dishes|cup|cups curtain*|drapes steal*|tak*|swip*|grab*
        fall*|tip*|toppl*|wobbl*|tilt* dry*|wash*|wip* overflow*|spill*|running|flood* reach*|ask*|handing
        unconcerned|oblivious|daydream*|notic*|unaware|attention floor|puddle""",
    "zh": """男孩|儿子|哥哥|弟弟 女孩|女儿|姐姐|妹妹 妈妈|母亲|女士|妇女|女人 厨房 外面|花园|院子|树|草 饼干|点心|糕点
        罐|盒 凳|椅 水池|水槽|池子|龙头 盘子 抹布|毛巾 水 窗户|窗子|窗外 柜|橱 碗|杯|碟 窗帘 偷|拿 倒|摔|歪|翻
        擦|洗 溢|漫|流 伸手|接|递 注意|发现|不管|发呆 地板|地上""",
}
_RICHNESS_WINDOW_WORDS = 20
"""Lexical richness is the moving-average type-token ratio, which does not decrease with text length."""
ANNOTATION_MEASURES = ("pauses in 100 words", "fillers in 100 words", "retracings in 100 words")
"""Measures that are zero both when the events did not occur and when the transcriber did not annotate them."""
# Maps each timing measure to its column in the transcript table.
TIMING_MEASURE_COLUMNS = {
    "words in a minute": "speech_rate",
    "words in a minute without silences": "articulation_rate",
    "silences in 100 words": "silences",
    "seconds in a silence": "silence_length",
    "seconds of silence in 100": "silence_share",
    "seconds before answering": "answer_delay",
}


class MeasureSet(BaseModel):
    """The measures that a fitted model uses, with their definitions at the time of fitting."""

    names: list[str]
    fillers: str
    """A regular expression that matches a whole filler word."""
    marked_in: dict[str, list[str]]
    """For each annotation measure, the formats that had it in training. A zero in any other format is missing."""

    @classmethod
    def from_table(cls, table: pd.DataFrame, values: pd.DataFrame) -> Self:
        """Return the measure set for the training rows `table` and their `values` from `compute_measures`.

        An annotation or timing measure that no training row has is excluded.
        """
        is_available = compute_availability_mask(values)
        names = [name for name in values if name not in is_available or is_available[name].any()]
        marked_in = {}
        if "format" in table:
            formats = table["format"].to_numpy()
            marked_in = {name: sorted(set(formats[values[name] > 0])) for name in names if name in ANNOTATION_MEASURES}
        return cls(names=names, fillers=get_filler_pattern(table["language"].iloc[0]), marked_in=marked_in)

    def compute_values(self, table: pd.DataFrame, content_units: Sequence[str] = ()) -> pd.DataFrame:
        """Return this set's measures for `table`, of shape (transcripts, measures)."""
        return self.select_values(table, compute_measures(table, content_units, self.fillers))

    def select_values(self, table: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
        """Return this set's columns of `values`, with NaN where a transcript lacks the annotation or timestamps."""
        selected = values.reindex(columns=self.names).copy()
        if "format" in table:
            for name, formats in self.marked_in.items():
                is_unannotated = (selected[name] == 0) & ~table["format"].isin(formats).to_numpy()
                selected[name] = selected[name].mask(is_unannotated)
        return selected

    def to_array(self) -> np.ndarray:
        """Return this set as JSON in a zero-dimensional string array."""
        return np.array(self.model_dump_json())

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        """Return the set that `to_array` serialized."""
        return cls.model_validate_json(array.item())


def compute_measures(
    table: pd.DataFrame, content_units: Sequence[str] = (), fillers: str | None = None
) -> pd.DataFrame:
    """Return one row of measures per transcript. Chinese is counted in characters, regardless of word segmentation."""
    language = table["language"].iloc[0]
    filler_pattern = re.compile(fillers or get_filler_pattern(language))
    unit_patterns = [_compile_content_unit(unit) for unit in content_units or CONTENT_UNITS.get(language, "").split()]
    rows = []
    for row in table.itertuples():
        tokens = list(filter(is_word, tokenize_characters(row.participant.lower())))
        per_100_words, text = 100 / max(len(tokens), 1), " ".join(tokens)
        filler_count = sum(count for word, count in Counter(tokens).items() if filler_pattern.fullmatch(word))
        row_values = {
            "words": len(tokens),
            "words in an utterance": len(tokens) / max(row.utterances, 1),
            "pauses in 100 words": row.pauses * per_100_words,
            "fillers in 100 words": max(row.fillers, filler_count) * per_100_words,  # unannotated in plain text
            "retracings in 100 words": row.retracings * per_100_words,
            "immediate repeats in 100 words": _count_immediate_repeats(tokens) * per_100_words,
            "lexical richness": _compute_lexical_richness(tokens),
            "letters in a word": sum(map(len, tokens)) * per_100_words / 100,
        }
        if language in FUNCTION_WORDS:
            row_values["function words in 100 words"] = 100 * compute_function_word_proportion(tokens, language)
        if unit_patterns:
            mentioned_count = sum(bool(unit.search(text)) for unit in unit_patterns)
            row_values |= {
                "content units": mentioned_count,
                "content units in 100 words": mentioned_count * per_100_words,
            }
        rows.append(row_values)
    values = pd.DataFrame(rows, dtype=float)
    return values.assign(**_compute_timing_measures(table, values["words"].to_numpy()))


def compute_availability_mask(values: pd.DataFrame) -> pd.DataFrame:
    """Return a boolean table of whether each row has each annotation and timing measure.

    A `MeasureSet` depends on a training row only through this mask and the row's format.
    """
    timing_names = [name for name in TIMING_MEASURE_COLUMNS if name in values]
    return pd.concat([values[list(ANNOTATION_MEASURES)].gt(0), values[timing_names].notna()], axis=1)


def _compute_timing_measures(table: pd.DataFrame, word_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the timing measures that at least one transcript has, each of shape (transcripts,)."""
    scales = {"silences": 100 / np.maximum(word_counts, 1), "silence_share": 100}
    available_columns = {
        name: column
        for name, column in TIMING_MEASURE_COLUMNS.items()
        if column in table and table[column].notna().any()
    }
    return {name: table[column].to_numpy(float) * scales.get(column, 1) for name, column in available_columns.items()}


def _compile_content_unit(unit: str) -> re.Pattern[str]:
    alternatives = (
        re.escape(" ".join(tokenize_characters(name.lower()))).replace(r"\*", r"\w*") for name in unit.split("|")
    )
    return re.compile(rf"\b(?:{'|'.join(filter(None, alternatives))})\b")


def _count_immediate_repeats(tokens: list[str]) -> int:
    return sum(tokens[i : i + size] == tokens[i - size : i] for size in (1, 2) for i in range(size, len(tokens)))


def _compute_lexical_richness(tokens: list[str]) -> float:
    window_size = min(_RICHNESS_WINDOW_WORDS, len(tokens))
    return float(np.mean([len(set(tokens[i : i + window_size])) for i in range(len(tokens) - window_size + 1)])) / max(
        window_size, 1
    )
