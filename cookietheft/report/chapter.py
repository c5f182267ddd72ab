"""Assembly of one question's tables, figures and prose into a chapter of the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

from cookietheft.evaluation.cohort import NOT_AVAILABLE, get_min_group_size
from cookietheft.evaluation.longitudinal.visits import NotEstimable
from cookietheft.evaluation.metrics import get_metric_spec
from cookietheft.evaluation.results import Evaluation
from cookietheft.params import CVConfig
from cookietheft.records import COMBINED_MODEL_KINDS
from cookietheft.report.document import Block, Chapter, Image, Paragraph, Section, Table
from cookietheft.report.figures import render_figure
from cookietheft.report.longitudinal import text as change_text
from cookietheft.report.longitudinal.tables import format_score_name
from cookietheft.report.measures import FALSE_DISCOVERY_RATE, format_group_differences_note
from cookietheft.report.methods_section import build_methods_paragraphs
from cookietheft.report.names import format_variable_name
from cookietheft.report.numbers import capitalize_first
from cookietheft.report.references import find_cited_references
from cookietheft.report.terminal import SYNTHETIC_DATA_WARNING
from cookietheft.report.text import build_report_notes, build_summary_sentences
from cookietheft.report.tripod import build_checklist, format_no_subgroups
from cookietheft.targets import BinaryTarget, MulticlassTarget, RegressionTarget

_MAX_WORD_ROWS, _MAIN_COLUMN_COUNT = 20, 5
_INTERVAL_NOTE = "Brackets give 95% confidence intervals."
_DIFFERENCES_NOTE = (
    f"Each value is the first method's minus the second's. {_INTERVAL_NOTE} They are not corrected for multiple "
    "comparisons. Cross-validation can bias an uninformative method below chance, which inflates a difference from "
    "it. A difference whose interval excludes zero is therefore inconclusive unless the better method is also "
    "significantly better than chance."
)
_TUNING_NOTE = "Each choice used only the training set of its outer fold. A tie went to the candidate listed first."
_HEADINGS = {
    "measure": "Characteristic",
    "minus": "Compared with",
    "precision": "Positive predictive value",
    "people": "n",
    "people adjusted": "Adjusted n",
    "adjusted": "Adjusted effect",
    "accuracy here": "Accuracy in this study",
    "p": "p",
    "q": "q",
}


@dataclass
class ChapterBuilder:
    """Builds a chapter from the named `tables` and `figures`, numbering those that it uses."""

    evaluation: Evaluation
    tables: Mapping[str, pd.DataFrame]
    figures: Mapping[str, Figure]
    images: dict[str, Image] = field(default_factory=dict)
    """The rendered figures, by name."""
    _table_labels: dict[str, str] = field(default_factory=dict)

    def build_chapter(self, cv: CVConfig, versions: Mapping[str, str]) -> Chapter:
        """Return the chapter, without the sections that have no content."""
        evaluation = self.evaluation
        warnings = [f"{SYNTHETIC_DATA_WARNING}."] * evaluation.synthetic
        opening = " ".join(build_summary_sentences(evaluation))
        summary: list[Block] = [Paragraph(text, "warning") for text in warnings]
        summary += [Paragraph(opening, "opening")] * bool(opening)
        summary += [Paragraph(text, "warning") for text in build_report_notes(evaluation)]
        sections = [Section("Summary", summary), Section("Participants", self._describe_participants())]
        if evaluation.results:
            sections += [
                Section("Results", self._describe_results()),
                Section("Change over visits", self._describe_change()),
                Section("Comparisons between methods", self._describe_comparisons(), is_collapsed=True),
                Section("Discrimination and calibration", self._describe_calibration(), is_collapsed=True),
                Section("Subgroups", self._describe_subgroups(), is_collapsed=True),
                Section(
                    "Contributions of features, and univariate associations",
                    self._describe_drivers(),
                    is_collapsed=True,
                ),
                Section("Methods", self._describe_methods(cv, versions), is_collapsed=True),
            ]
            labels = self._table_labels | {"flow": "Figure 1"}
            checklist = _format_headings(build_checklist(evaluation, labels))
            note = "The topics are paraphrased; see the TRIPOD+AI statement for the wording of each item."
            sections.append(Section("TRIPOD+AI checklist", [Table(checklist, "", note, True)], is_collapsed=True))
        return Chapter(evaluation.corpus, [section for section in sections if section.blocks])

    def _add_table(self, name: str, caption: str, note: str = "", frame: pd.DataFrame | None = None) -> list[Block]:
        """Return the table `name`, or its part `frame`, with the next number. Return no block if it is empty."""
        if (frame := self.tables[name] if frame is None else frame).empty:
            return []
        if name == "secondary" and (frame := frame.loc[:, (frame != NOT_AVAILABLE).any()]).shape[1] == 1:
            return []
        self._table_labels[name] = label = f"Table {len(self._table_labels) + 1}"
        if name in ("differences", "variants"):
            titles = (get_metric_spec(metric).title for metric in self.evaluation.target.primary_metrics)
            frame = frame.rename(columns={title: f"difference in {title}" for title in titles})
        if name == "measures":
            frame = frame.rename(columns={"measure": "speech measure"})
        return [Table(_format_headings(frame), f"{label}. {caption}", note, name == "settings")]

    def _add_figure(self, name: str, caption: str) -> list[Block]:
        if not (figure := self.figures.get(name)):
            return []
        svg, png = (render_figure(figure, self.evaluation.synthetic, file_format) for file_format in ("svg", "png"))
        self.images[name] = Image(svg, png, figure.get_figwidth(), f"Figure {len(self.images) + 1}. {caption}")
        return [self.images[name]]

    def _select_main_method(self, name: str) -> pd.DataFrame:
        table, method = self.tables[name], self.evaluation.main_result.method
        return table if table.empty else table[[cell.identifier == method for cell in table["method"]]]

    def _describe_participants(self) -> list[Block]:
        evaluation = self.evaluation
        withheld = (
            f"A value is withheld if it could disclose the data of fewer than {get_min_group_size()} participants."
        )
        notes = ["“Missing” is the number of participants with no value."]
        if len(evaluation.table) > evaluation.table["speaker"].nunique():
            notes.append(f"Each participant is represented by the mean over their {evaluation.unit}.")
        if isinstance(evaluation.target, MulticlassTarget):
            notes.append("The standardised difference is that of the two classes which differ most.")
        return [
            *self._add_table("cohort", "Participant characteristics.", " ".join([*notes, withheld])),
            *self._add_figure("flow", "Participant flow. Excluded participants are those with no analysed transcript."),
            *self._add_table("balance", "Covariate balance before and after matching.", withheld),
        ]

    def _describe_results(self) -> list[Block]:
        evaluation, target = self.evaluation, self.evaluation.target
        notes = [_INTERVAL_NOTE, "Baselines do not use the content of the participant's speech."]
        results, other_notes = self.tables["results"], [_INTERVAL_NOTE]
        if any(len(result.scores.score) > 1 for result in evaluation.results):
            title = get_metric_spec(target.primary_metrics[0]).title
            other_notes.append(f"The SD over repeats is that of the {title} across repeats of the cross-validation.")
        if isinstance(target, BinaryTarget):
            other_notes.append("The positive predictive value applies at this sample's prevalence.")
        if isinstance(target, MulticlassTarget):
            notes.append("AUC and F1 are macro-averaged over the classes (one versus rest).")
        metric = target.primary_metrics[1]
        if any(result.estimate_metric(metric).high < result.chance_levels[metric] for result in evaluation.results):
            notes.append("Cross-validation biases an uninformative model below chance, especially in a matched sample.")
        combined_models = filter(None, map(evaluation.find_result, COMBINED_MODEL_KINDS))
        if any(not result.is_paired_with(evaluation.main_result) for result in combined_models):
            notes.append("A model with “+ language” is evaluated on complete cases only.")
        reference = "the result of predicting the mean" if isinstance(target, RegressionTarget) else "chance"
        adjusted_note = _INTERVAL_NOTE + (
            " The adjusted AUC is the primary test of whether language adds information."
            * bool(evaluation.compute_adjusted_auc(evaluation.main_result))
        )
        site_note = f"{_INTERVAL_NOTE} They reflect the sampling of participants, and not how a new site would differ."
        task_note = f"{_INTERVAL_NOTE} Each row is restricted to the visits that include that task."
        return [
            *self._add_table(
                "results",
                "Cross-validated performance."
                if evaluation.main_result.bootstrap.cross_validated
                else "Test set performance.",
                " ".join(notes),
                results.iloc[:, :_MAIN_COLUMN_COUNT],
            ),
            *self._add_table(
                "secondary",
                "Further metrics.",
                " ".join(other_notes),
                results.drop(columns=results.columns[1:_MAIN_COLUMN_COUNT]),
            ),
            *self._add_figure("intervals", f"Primary metrics. The dotted line marks {reference}."),
            *self._add_table("adjusted", "The main method after accounting for covariates.", adjusted_note),
            *self._add_table("sites", "Leave-one-site-out results by site.", site_note),
            *self._add_table("variants", "Paired differences of each variant from its base method.", _DIFFERENCES_NOTE),
            *self._add_table("tuning", "Hyperparameters chosen by the inner cross-validation.", _TUNING_NOTE),
            *self._add_table("tasks", "Each task alone, and the tasks combined.", task_note),
        ]

    def _describe_change(self) -> list[Block]:
        evaluation = self.evaluation
        if (analysis := evaluation.change_analysis) is None:
            return []
        if isinstance(analysis, NotEstimable):
            return [Paragraph(f"Change over visits was not analysed, because {analysis.reason}.")]
        score = format_score_name(evaluation.target)
        trajectory_note = _INTERVAL_NOTE + (
            " The pattern-mixture estimate is a sensitivity analysis. It suits dropout that depends on the rate of "
            "change, and is biased if dropout depends on earlier scores."
        ) * ("pattern-mixture estimate" in self.tables["trajectories"])
        trajectory_caption = (
            f"The mixed model's mean {score} in each group at the first visit, with 95% confidence bands. "
            "Any practice effect is part of the first segment, which ends at the earliest follow-ups."
        )
        measures_note = (
            f"{_INTERVAL_NOTE} Each slope is in SDs of the measure at the first visit, and q is its Benjamini–Hochberg "
            "adjusted p-value within the column. A dash marks a value with too few participants, or no convergence."
        )
        agreement_note = (
            f"{_INTERVAL_NOTE} Two variables that both change with time or practice are correlated; the last column "
            "removes both trends."
        )
        limits_note = (
            "The limits bound the change of 95% of stable participants, and the mean includes any practice effect. "
            "The fitted model's limits are wider, in proportion to its larger training set."
        )
        blocks: list[Block] = [
            Paragraph(" ".join(change_text.describe_trajectories(evaluation, analysis))),
            *self._add_table("trajectories", f"Change in the {score} within participants.", trajectory_note),
            *self._add_figure("trajectories", trajectory_caption),
            Paragraph(" ".join(change_text.describe_agreement(analysis))),
            *self._add_table("clinical_change", "Repeated measures correlation with clinical change.", agreement_note),
            Paragraph(" ".join(change_text.describe_reliability(analysis))),
            *self._add_table("reliable_change", f"Limits of reliable change in the {score}.", limits_note),
            Paragraph(" ".join(change_text.describe_conversion(analysis))),
            *self._add_table("conversion", "The first visit's score and the time to diagnosis.", _INTERVAL_NOTE),
            *self._add_table(
                "measure_trajectories", f"Change per {analysis.time_scale.unit} in each speech measure.", measures_note
            ),
        ]
        return [block for block in blocks if not isinstance(block, Paragraph) or block.text]

    def _describe_comparisons(self) -> list[Block]:
        note = _DIFFERENCES_NOTE + " A lower RMSE is better." * isinstance(self.evaluation.target, RegressionTarget)
        published_note = "The published results are for Alzheimer's disease in other corpora, and are not comparable."
        caption = "Paired differences between the main method and its comparators."
        return [
            *self._add_table("differences", caption, note, self._select_main_method("differences")),
            *self._add_table("published", "Accuracy in this study and in earlier publications.", published_note),
        ]

    def _describe_calibration(self) -> list[Block]:
        evaluation = self.evaluation
        averaged = ", averaged over repeats" * (len(evaluation.main_result.scores.score) > 1)
        macro = " Each class is assessed against the rest." * isinstance(evaluation.target, MulticlassTarget)
        calibration_note = (
            f"{_INTERVAL_NOTE} Only methods whose scores are probabilities are shown. An intercept of 0 "
            f"and a slope of 1 are ideal, and a lower Brier score is better.{macro}"
        )
        prevalence = f"Predictive values at an assumed prevalence of {100 * evaluation.settings.prevalence:g}%."
        return [
            *self._add_figure("agreement", "Observed against predicted values, in bins of similar predictions."),
            *self._add_figure("roc", f"Receiver operating characteristic curves{averaged}.{macro}"),
            *self._add_figure(
                "confusion", f"Confusion matrices{averaged}, with a total weight of 1 for each participant."
            ),
            *self._add_table("calibration", "Calibration.", calibration_note),
            *self._add_figure("calibration", "Calibration curves, in equal-frequency bins. The diagonal is ideal."),
            *self._add_figure("decision", "Decision curves, at this sample's prevalence."),
            *self._add_table("predictive", prevalence, _INTERVAL_NOTE),
        ]

    def _describe_subgroups(self) -> list[Block]:
        note = (
            f"{_INTERVAL_NOTE} Cut points were chosen to maximise the sizes of the groups, "
            "independently of the predictions. A dash marks a group that is empty, has fewer than "
            f"{get_min_group_size()} participants, or would disclose such a group."
        )
        if len(self.evaluation.table) > self.evaluation.table["group"].nunique():
            note += " A participant whose visits fall in several groups is counted in each."
        frame = self._select_main_method("subgroups").drop(columns="method", errors="ignore")
        return self._add_table("subgroups", "The main method's performance by subgroup.", note, frame) or [
            Paragraph(format_no_subgroups(self.evaluation))
        ]

    def _describe_drivers(self) -> list[Block]:
        words, target = self.tables["words"], self.evaluation.target
        discovery_count = sum(cell.value < FALSE_DISCOVERY_RATE for cell in words.get("q", ()))
        outcome = format_variable_name(target.name) if isinstance(target, RegressionTarget) else "the class"
        words_note = (
            f"Of {len(words):,} words tested, {discovery_count or 'none'} had q below {FALSE_DISCOVERY_RATE}, where q "
            "is the Benjamini–Hochberg adjusted p-value. The analysis is not adjusted for covariates."
        )
        words_note += " A rate is the participants' mean per 1,000 words." * (not isinstance(target, RegressionTarget))
        views_note = (
            "Each value is the SD of that feature set's weighted inner out-of-fold score, divided by the sum of these "
            "SDs and averaged over the outer folds. The sets are correlated, so it is not an independent effect."
        )
        words_caption = f"The words with the smallest p-values for an association with {outcome}."
        measures_caption = f"Speech measures. A filled point has q below {FALSE_DISCOVERY_RATE}."
        return [
            *self._add_table("views", "Relative contributions of the main method's feature sets.", views_note),
            *self._add_table("words", words_caption, words_note, words.head(_MAX_WORD_ROWS)),
            *self._add_figure("measures", measures_caption),
            *self._add_table("measures", "Speech measures.", format_group_differences_note(self.evaluation)),
            *self._add_figure("shrinking", "Learning curve: balanced accuracy by the size of the training set."),
            *self._add_figure("masking", "Decrease in accuracy as words are masked in the test transcripts."),
        ]

    def _describe_methods(self, cv: CVConfig, versions: Mapping[str, str]) -> list[Block]:
        outputs = {*self._table_labels, *self.images}
        paragraphs = build_methods_paragraphs(self.evaluation, cv, versions, outputs)
        blocks: list[Block] = []
        for heading, text in paragraphs.items():
            blocks += [Paragraph(heading, "heading"), Paragraph(text)]
        seeds = f"The random seed was {cv.seed} for the folds and {self.evaluation.settings.seed} for the bootstrap."
        blocks += self._add_table("settings", "Hyperparameters, by their names in the software.", seeds)
        references = find_cited_references(" ".join([*paragraphs.values(), *self.tables["published"]["source"]]))
        return [*blocks, Paragraph("References", "heading"), *(Paragraph(entry, "note") for entry in references)]


def _format_headings(frame: pd.DataFrame) -> pd.DataFrame:
    def format_heading(name: str) -> str:
        if name.startswith("q, "):
            return name
        return f"Conclusion ({name[3:]})" if name.startswith("by ") else _HEADINGS.get(name, capitalize_first(name))

    return frame.rename(columns=format_heading)
