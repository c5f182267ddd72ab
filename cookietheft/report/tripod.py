"""The TRIPOD+AI checklist (Collins et al., 2024). The topics are paraphrased; the article has the items' wording."""

from collections.abc import Mapping

import pandas as pd

from cookietheft.evaluation.results import Evaluation
from cookietheft.targets import RegressionTarget

_AUTHORS = "[Authors to complete]"
_TOPICS = {
    "1": "Title",
    "2": "Abstract",
    "3a": "Healthcare context and rationale",
    "3b": "Target population and intended use",
    "3c": "Known health inequalities",
    "4": "Objectives",
    "5a": "Sources of data",
    "5b": "Dates of data collection",
    "6a": "Setting and centres",
    "6b": "Eligibility criteria",
    "6c": "Treatments received",
    "7": "Data preparation",
    "8a": "Outcome definition",
    "8b": "Outcome assessors",
    "8c": "Blinding of outcome assessment",
    "9a": "Choice of predictors",
    "9b": "Definition of predictors",
    "9c": "Predictor assessors",
    "10": "Sample size",
    "11": "Missing data",
    "12a": "Partitioning of the data",
    "12b": "Handling of predictors",
    "12c": "Model type, tuning and internal validation",
    "12d": "Heterogeneity between clusters: methods",
    "12e": "Performance measures",
    "12f": "Model updating: methods",
    "12g": "Calculation of predictions",
    "13": "Class imbalance",
    "14": "Fairness",
    "15": "Model output and thresholds",
    "16": "Differences between development and evaluation settings",
    "17": "Ethical approval",
    "18a": "Funding",
    "18b": "Conflicts of interest",
    "18c": "Protocol",
    "18d": "Registration",
    "18e": "Data sharing",
    "18f": "Code sharing",
    "19": "Patient and public involvement",
    "20a": "Participant flow",
    "20b": "Participant characteristics",
    "20c": "Comparison of development and evaluation data",
    "21": "Numbers in each analysis",
    "22": "Model specification",
    "23a": "Model performance",
    "23b": "Heterogeneity between clusters: results",
    "24": "Model updating: results",
    "25": "Interpretation",
    "26": "Limitations",
    "27a": "Handling of poor-quality input",
    "27b": "User interaction and expertise",
    "27c": "Next steps",
}


def format_no_subgroups(evaluation: Evaluation) -> str:
    """Return the reason that the report has no table of subgroups."""
    if evaluation.table[["sex", "age", "education", "mmse"]].notna().any(axis=None):
        return "No subgroup by sex, age, education or MMSE was large enough to report."
    return "Subgroups were not analysed, because sex, age, education and MMSE were not recorded."


def build_checklist(evaluation: Evaluation, labels: Mapping[str, str]) -> pd.DataFrame:
    """Return each item with its answer or a placeholder. `labels` gives each output's label, such as "Table 1"."""

    def refer_to(*names: str) -> str:
        return ", ".join(labels[name] for name in names if name in labels)

    data, models, validation = (f"Methods, {heading}." for heading in ("Participants and data", "Models", "Validation"))
    is_resampled = evaluation.main_result.bootstrap.cross_validated
    same_data = "Not applicable: the models were evaluated by cross-validation within one data set."
    by_site = refer_to("sites") or "Performance was not estimated separately for each site"
    has_classes = not isinstance(evaluation.target, RegressionTarget)
    answers = {
        "6b": f"{refer_to('flow')} gives the exclusions. {_AUTHORS}",
        "7": f"Transcription codes were removed, and the remaining speech was analysed in full. {data}",
        "8a": f"{data} {_AUTHORS}",
        "9a": f"The feature sets were those of each method, with no selection before training. {models}",
        "9b": models,
        "10": f"Methods, Sample size. {_AUTHORS}",
        "11": f"{refer_to('cohort')} counts the missing values. Transcripts with no outcome were not analysed."
        + " Methods, Confounding." * ("adjusted" in labels),
        "12a": validation,
        "12b": "Any scaling and term weighting was estimated from the training set only.",
        "12c": f"{models} {validation} {refer_to('settings')}".strip(" .") + ".",
        "12d": f"{by_site}.",
        "12e": "Methods, Statistical analysis.",
        "12f": "No model was updated.",
        "12g": models,
        "13": "No over-sampling or under-sampling was applied to the training sets. The primary metrics do "
        "not depend on the class proportions."
        if has_classes
        else "Not applicable: the outcome was continuous.",
        "14": f"Performance by subgroup is in {refer_to('subgroups')}. No fairness constraint was applied."
        if "subgroups" in labels
        else f"{format_no_subgroups(evaluation)} No fairness constraint was applied.",
        "15": f"A score and a predicted class. {models}" if has_classes else "A predicted value of the outcome.",
        "16": same_data if is_resampled else _AUTHORS,
        "18f": "Methods, Reporting and software. [State where the study's code and parameters are available]",
        "20a": f"{refer_to('flow')}.",
        "20b": f"{refer_to('cohort', 'balance')}.",
        "20c": same_data if is_resampled else _AUTHORS,
        "21": f"{refer_to('flow', 'cohort', 'adjusted')}.",
        "22": "The fitted model is derived from patient data. [State whether and how it can be obtained]",
        "23a": f"{refer_to('results', 'secondary', 'adjusted', 'calibration', 'subgroups')}.",
        "23b": f"{by_site}.",
        "24": "No model was updated.",
        "27a": "When the fitted model is applied, it gives no score to a transcript that is too short, in another "
        "language or from another task.",
    }
    rows = [(item, topic, answers.get(item, _AUTHORS)) for item, topic in _TOPICS.items()]
    return pd.DataFrame(rows, columns=["item", "topic", "response"])
