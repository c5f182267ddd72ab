"""Other published methods on the 357 descriptions of the room, in two folds. Cells are balanced accuracy, then AUC."""

from benchmarks.common import inputs, public_datasets
from benchmarks.common.tables import ResultsTable


def main() -> None:
    """Print the results table and the paired comparisons."""
    data = public_datasets.embed_table(public_datasets.load_english_learners("room"))
    table = ResultsTable(data, inputs.build_folds(data, 2, 1))
    for name in ("ensemble", "perplexity", "prompt_finetuned", "bert_finetuned"):
        table.evaluate_method(name)
    for name in ("perplexity", "prompt_finetuned"):
        table.compare_methods(name, "bert_finetuned")
        table.compare_methods(name, "ensemble")
