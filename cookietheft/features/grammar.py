"""Grammar measures from a user-specified spaCy model. They are descriptive, and are not inputs to any model."""

from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from math import nan
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from cookietheft.errors import UserError
from cookietheft.features.lexicon import filter_lexical_words
from cookietheft.schema import GRAMMAR_COLUMN_PREFIX
from cookietheft.transcripts.language import is_same_language, is_unspaced_language

_PART_OF_SPEECH_TAGS = {
    "nouns": ("NOUN", "PROPN"),
    "verbs": ("VERB",),
    "adjectives": ("ADJ",),
    "adverbs": ("ADV",),
    "pronouns": ("PRON",),
}
_PROPOSITION_TAGS = ("VERB", "ADJ", "ADV", "ADP", "CCONJ", "SCONJ")
"""The tags that idea density counts (Snowdon et al., 1996; Brown et al., 2008, without Brown's adjustments)."""


def load_tagger(name: str, language: str) -> Any:
    """Return the spaCy pipeline `name`, which must be for `language` and have a dependency parser."""
    try:
        # Imported dynamically, so that a study without spaCy does not record it as missing in its fingerprints.
        spacy = import_module("spacy")
    except ImportError:
        raise UserError("--tagger requires spaCy; in a clone of cookietheft, run pip install '.[grammar]'") from None
    try:
        tagger = spacy.load(Path(name) if Path(name).is_dir() else name, exclude=["ner", "lemmatizer"])
    except OSError:
        raise UserError(
            f"spaCy has no model {name}; run `python -m spacy download NAME`, or set --tagger to its directory"
        ) from None
    if not is_same_language(tagger.lang, language):
        raise UserError(f"the tagger's language is {tagger.lang}, but the corpus's is {language}; correct --tagger")
    if "parser" not in tagger.pipe_names:
        raise UserError("the tagger has no dependency parser; set --tagger to a trained model, such as en_core_web_sm")
    return tagger


def get_tagger_name(tagger: Any) -> str:
    """Return the tagger's package name and version."""
    return f"{tagger.lang}_{tagger.meta['name']} {tagger.meta['version']}"


def add_grammar_measures(table: pd.DataFrame, tagger: Any) -> pd.DataFrame:
    """Return `table` with a column per grammar measure. Utterances are parsed separately, without pauses or fillers."""
    language = table["language"].iloc[0]
    separator = "" if is_unspaced_language(language) else " "
    rows = []
    for text in table["participant"]:
        utterances = (separator.join(filter_lexical_words(part.split(), language)) for part in f"{text} ".split(" . "))
        rows.append(
            compute_grammar_measures(token for document in tagger.pipe(filter(None, utterances)) for token in document)
        )
    return table.join(pd.DataFrame(rows, table.index).add_prefix(GRAMMAR_COLUMN_PREFIX))


def compute_grammar_measures(tokens: Iterable[Any]) -> dict[str, float]:
    """Return the grammar measures of one transcript, given its tagged and parsed tokens."""
    words = [token for token in tokens if token.pos_ not in ("PUNCT", "SPACE")]
    tag_counts = Counter(word.pos_ for word in words)
    counts = {name: sum(tag_counts[tag] for tag in tags) for name, tags in _PART_OF_SPEECH_TAGS.items()}
    word_count = len(words) or nan
    distances = [abs(word.i - word.head.i) for word in words if word.head.i != word.i]
    return {f"{name} in 100 words": 100 * count / word_count for name, count in counts.items()} | {
        "pronouns for each noun": counts["pronouns"] / (counts["nouns"] or nan),
        "idea density": sum(tag_counts[tag] for tag in _PROPOSITION_TAGS) / word_count,
        "dependency distance": fmean(distances) if distances else nan,
    }
