"""Cross-lingual transfer on Guo et al.'s language pair, from learners of English to speakers of Mandarin.

The parallel text is 50-line subtitle chunks. Cells are balanced accuracy, then AUC.
"""

from dataclasses import replace

from benchmarks.common import inputs, public_datasets
from benchmarks.common.tables import ResultsTable


def main() -> None:
    """Print the results table, and the paired comparison of `bilingual` with `contrastive`."""
    source, target = (
        public_datasets.embed_table(public_datasets.load_english_learners("room")),
        public_datasets.embed_table(public_datasets.load_mandarin_speakers()),
    )
    table = ResultsTable(
        replace(target, source=source, parallel=public_datasets.load_subtitles_parallel()),
        inputs.build_folds(target, 2, 1),
    )
    for name in ("contrastive", "bilingual", "aligned"):
        table.evaluate_method(name)
    table.compare_methods("bilingual", "contrastive")
