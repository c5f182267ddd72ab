"""Guo et al.'s translation baselines, from learners of English to letters by learners of German.

Cells are balanced accuracy, then AUC. The samples are small, so that two CPU cores can translate them.
"""

from dataclasses import replace

import pandas as pd

from benchmarks.common import inputs, public_datasets
from benchmarks.common.sizes import CACHE_DIRECTORY, select_size
from benchmarks.common.tables import ResultsTable
from cookietheft.features.translator import Translator
from cookietheft.params import TranslatorSpec
from cookietheft.runtime.checkpoints import Checkpoints

_MAX_FLAN_TOKENS = 48
_ENGLISH_TO_GERMAN = TranslatorSpec(to="de", translator="google-t5/t5-small", prefix="translate English to German: ")
_GERMAN_TO_ENGLISH = TranslatorSpec(to="en", translator="google/flan-t5-base", prefix="translate German to English: ")


def _translate(table: pd.DataFrame, spec: TranslatorSpec) -> pd.DataFrame:
    translator, cache = Translator(spec, table["language"].iloc[0]), Checkpoints(CACHE_DIRECTORY / "texts")
    if spec == _GERMAN_TO_ENGLISH:  # FLAN-T5 repeats itself on some learners' sentences until the length limit
        translator._tokenizer_and_network[1].generation_config.max_new_tokens = _MAX_FLAN_TOKENS
        cache = cache.get_child(str(_MAX_FLAN_TOKENS))
    return translator.translate_table(table, cache)


def main() -> None:
    """Print each method's results, and the paired differences that the paper claims."""
    english = public_datasets.load_english_learners("room").groupby("label").sample(select_size(50, 2), random_state=0)
    english, german = english.reset_index(drop=True), public_datasets.load_merlin_letters("de", 40)[-40:]
    embed = public_datasets.embed_table
    data = embed(german)
    table = ResultsTable(data, inputs.build_folds(data, 5, 4))
    table.evaluate_method("contrastive")
    table.evaluate_method("translation_train", replace(data, source=embed(_translate(english, _ENGLISH_TO_GERMAN))))
    table.evaluate_method(
        "translation_test", replace(embed(_translate(german, _GERMAN_TO_ENGLISH)), source=embed(english))
    )
    for name in ("translation_train", "translation_test"):
        table.compare_methods(name, "contrastive")
    table.compare_methods("translation_test", "translation_train")
