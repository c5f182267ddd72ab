"""Guo et al.'s table and Figure 3, from German to Czech in two folds. Cells are balanced accuracy, then AUC.

Each fold has about as many training participants as in the paper. The two fine-tuned methods use only the first fold.
"""

from dataclasses import replace

from benchmarks.common import inputs, public_datasets
from benchmarks.common.tables import ResultsTable, build_method
from cookietheft.evaluation.curves import compute_learning_curve
from cookietheft.params import CurveSpec

_POOLING_METHODS = ("contrastive", "contrastive_paper", "contrastive_cls", "contrastive_logistic", "contrastive_svm")
_ABLATIONS = ("bilingual_no_cr_bi", "bilingual_no_cr", "bilingual_no_ae", "bilingual_separate")


def main() -> None:
    """Print the results table, the paired comparisons and the learning curves."""
    data = public_datasets.load_german_to_czech()
    table = ResultsTable(data, inputs.build_folds(data, 2, 1))
    for name in (*_POOLING_METHODS, "bilingual", *_ABLATIONS, "aligned", "cnn", "bert_frozen", "mbert_frozen"):
        table.evaluate_method(name)
    table.evaluate_method("bilingual_paper", max_epochs=100)
    for other in ("contrastive", *_ABLATIONS, "bilingual_paper"):
        table.compare_methods("bilingual", other)
    table.compare_methods("bilingual_no_cr_bi", "bilingual_no_cr")
    for name in ("contrastive", "bilingual"):
        curve_data = data if name == "bilingual" else replace(data, source=None)
        print(
            name,
            compute_learning_curve(build_method(name), curve_data, table.folds, CurveSpec()).to_string(),
            sep="\n",
            flush=True,
        )
    table.evaluate_method("bert_finetuned", max_folds=1)
    table.evaluate_method("mbert_finetuned", max_folds=1, epochs=1, batch=16)
    for other in ("bert_finetuned", "bert_frozen"):
        table.compare_methods("contrastive", other)
    table.compare_methods("bilingual", "mbert_finetuned")
