"""Liu et al.'s table on the 357 descriptions of the room, in two folds. Cells are balanced accuracy, then AUC."""

from benchmarks.common import inputs, public_datasets
from benchmarks.common.tables import ResultsTable
from cookietheft.errors import UserError


def main() -> None:
    """Print the results table and the paired comparisons."""
    rows = public_datasets.load_english_learners("room")
    data = public_datasets.embed_table(rows)
    table = ResultsTable(data, inputs.build_folds(data, 2, 1))
    for name in ("bert_logistic", "transformer", "gpnet", "transformer_fp", "bert_cnn", "bert_rcnn", "bert_dpcnn"):
        table.evaluate_method(name)
    try:
        table.evaluate_method("ernie_dpcnn", public_datasets.embed_table(rows, "ernie"))
    except UserError as error:
        print(f"ernie_dpcnn was not run: {error}")
    for name in ("ensemble", "tfidf"):
        table.evaluate_method(name)
    table.compare_methods("gpnet", "transformer")
    table.compare_methods("transformer_fp", "transformer")
