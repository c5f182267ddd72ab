"""The display names of methods, baselines and variables."""

from collections.abc import Iterable

from cookietheft.evaluation.results import MethodResult
from cookietheft.methods.ensemble.views import VIEWS
from cookietheft.report.formatting import LabelCell
from cookietheft.report.numbers import capitalize_first, format_list
from cookietheft.targets import RegressionTarget, Target

_METHOD_NAMES = {
    "ensemble": "Ensemble",
    "tfidf": "TF-IDF",
    "bert_logistic": "Mean embedding",
    "aligned": "CCA alignment",
    "contrastive": "Contrastive pooling",
    "bilingual": "Cross-lingual augmentation",
    "translation_train": "Translation-Train",
    "translation_test": "Translation-Test",
    "cnn": "CNN",
    "bert_finetuned": "Fine-tuned encoder",
    "mbert_finetuned": "Fine-tuned multilingual encoder",
    "bert_frozen": "Frozen encoder",
    "mbert_frozen": "Frozen multilingual encoder",
    "perplexity": "Paired perplexity",
    "prompt_finetuned": "Prompt fine-tuning",
    "gpnet": "GP-Net",
    "transformer_fp": "FP-Net",
    "bert_cnn": "Encoder + CNN",
    "bert_rcnn": "Encoder + RCNN",
    "bert_dpcnn": "Encoder + DPCNN",
    "ernie_dpcnn": "ERNIE + DPCNN",
    "covariates_and_language": "Covariates + language",
    "confounds_and_language": "Confounders + language",
}
_BASELINE_NAMES = {
    "majority": "Majority class",
    "mean": "Mean outcome",
    "length": "Word count",
    "interviewer": "Interviewer's speech",
    "recording": "Recording conditions",
    "confounds": "Confounders",
}
_MEASURE_NAMES = {
    "words": "word count",
    "words in an utterance": "mean length of utterance",
    "letters in a word": "mean word length",
    "word frequency": "lexical frequency",
}
_SPLIT_SUFFIXES = {
    "speaker": "split by participant",
    "transcript": "split by transcript",
    "site": "split by site",
    "official": "official split",
}


def get_base_name(result: MethodResult) -> str:
    """Return the method's identifier, without its split or training corpus."""
    return result.method.partition("@")[0]


def format_base_name(result: MethodResult) -> str:
    """Return the method's display name. A variant such as `tfidf_tuned` becomes "TF-IDF (tuned)"."""
    name = get_base_name(result)
    names = _BASELINE_NAMES if result.record.shortcut else _METHOD_NAMES
    parent = max((key for key in names if f"{name}_".startswith(f"{key}_")), key=len, default=None)
    if not parent and result.record.grid:
        return capitalize_first(f"{name.removesuffix('_tuned').replace('_', ' ')} (tuned)")
    if result.record.column or not parent:
        return capitalize_first(result.record.column or name.replace("_", " "))
    return names[parent] if name == parent else f"{names[parent]} ({name[len(parent) + 1 :].replace('_', ' ')})"


def format_method_name(result: MethodResult) -> str:
    """Return the display name, with any second split or training corpus, and whether it is a baseline or collapsed."""
    name, suffix = format_base_name(result), result.method.partition("@")[2]
    if suffix:
        name += f", trained on {suffix}" if result.split == "external" else f", {_SPLIT_SUFFIXES[result.split]}"
    return name + " (baseline)" * result.record.shortcut + " (collapsed)" * bool(result.record.collapse_warning)


def build_method_cell(result: MethodResult, is_marked: bool = True) -> LabelCell:
    """Return a table cell with the method's name. With `is_marked`, its identifier notes a baseline or a collapse."""
    mark = " (collapsed)" if result.record.collapse_warning else " (shortcut)" * result.record.shortcut
    return LabelCell(result.method + mark * is_marked, format_method_name(result))


def format_variable_name(name: str) -> str:
    """Return the display name of a column, such as "MMSE" for `mmse`."""
    return {"mmse": "MMSE", "moca": "MoCA"}.get(name, name.replace("_", " "))


def format_variable_names(names: Iterable[str]) -> str:
    """Return the display names of one or more columns, joined as "age, sex and MMSE"."""
    return format_list(map(format_variable_name, names))


def format_view_title(view: str, target: Target) -> str:
    """Return the title of one of the ensemble's views, naming its reference group."""
    reference = "participants" if isinstance(target, RegressionTarget) else target.group_names[0]
    return VIEWS[view].title.replace("reference group", reference)


def format_measure_name(name: str) -> str:
    """Return the display name of a speech measure, which may start with a task's name."""
    task, separator, measure = name.rpartition(": ")
    return task + separator + _MEASURE_NAMES.get(measure, measure.replace(" in 100 words", " per 100 words"))
