"""The prose on change over visits: its results, the notes of its tables, and its methods."""

from collections.abc import Iterator

from cookietheft.evaluation.cohort import format_subset_size, is_small_group, suppress_small_count
from cookietheft.evaluation.estimate import Estimate
from cookietheft.evaluation.longitudinal.agreement import Agreement
from cookietheft.evaluation.longitudinal.analysis import ChangeAnalysis
from cookietheft.evaluation.longitudinal.conversion import Conversion
from cookietheft.evaluation.longitudinal.trajectories import Trajectories
from cookietheft.evaluation.longitudinal.visits import NotEstimable
from cookietheft.evaluation.results import Evaluation
from cookietheft.report import references
from cookietheft.report.longitudinal.tables import format_score_name, format_stable_count
from cookietheft.report.names import format_base_name, format_variable_name
from cookietheft.report.numbers import format_estimate, format_list, format_number
from cookietheft.schema import TIME_COLUMN
from cookietheft.targets import MulticlassTarget, RegressionTarget, Target


def _describe_follow_up(evaluation: Evaluation, analysis: ChangeAnalysis) -> Iterator[str]:
    visits, time_scale = analysis.scores.visits, analysis.time_scale
    later_visits = visits[visits["follow_up"] > 0].groupby("person")
    yield (
        f"Time was taken from {time_scale.description}. Participants with repeat visits had a median of "
        f"{later_visits.size().median() + 1:g} visits. The median time from the first visit, in {time_scale.unit}s, "
        f"was {later_visits['time'].min().median():.1f} to the second and {later_visits['time'].max().median():.1f} to "
        "the last."
    )
    if untimed_count := evaluation.table["speaker"][evaluation.table[TIME_COLUMN].isna()].nunique():
        yield (
            f"For {suppress_small_count(untimed_count)} participants, a visit with no time was omitted, and any later "
            "visit took its position."
        )


def describe_trajectories(evaluation: Evaluation, analysis: ChangeAnalysis) -> Iterator[str]:
    """Yield the sentences on the slope."""
    model, target = analysis.trajectories, evaluation.target
    yield from _describe_follow_up(evaluation, analysis)
    if isinstance(model, NotEstimable):
        yield f"The rate of change was not estimated, because {model.reason}."
        return
    direction = "" if isinstance(target, RegressionTarget) else " (scaled log-odds, higher with impairment)"
    adjustment = (
        "after allowing for a practice effect" if model.has_practice_effect else "including any practice effect"
    )
    yield (
        f"Within a participant, the held-out {format_score_name(target)} of {format_base_name(evaluation.main_result)}"
        f"{direction} changed by {format_estimate(model.estimate_slope().estimate)} per "
        f"{analysis.time_scale.unit}, {adjustment}."
    )
    if adjusted := model.estimate_pattern_mixture_slope():
        yield f"In a sensitivity analysis for informative dropout, it was {format_estimate(adjusted)}."
    if not model.has_practice_effect:
        yield "The visits' timing varied too little to separate change over time from the effect of repeating the task."
    names, (reference, *others) = target.group_names, model.person_counts
    for label in others:
        yield (
            f"By class at the first visit, the difference in slope ({names[label]} minus {names[reference]}) was "
            f"{format_estimate(model.estimate_slope(label, reference).estimate)}."
        )
    if omitted := [name for label, name in enumerate(names) if label not in model.person_counts]:
        yield f"These classes had too few participants with repeat visits, and were omitted: {format_list(omitted)}."


def describe_agreement(analysis: ChangeAnalysis) -> Iterator[str]:
    """Yield a sentence on each clinical variable that changed."""
    for name, result in analysis.agreements.items():
        variable = format_variable_name(name)
        if isinstance(result, Agreement):
            yield (
                f"Within participants, the correlation between the {format_score_name(analysis.scores.target)} and "
                f"{variable} was {format_estimate(result.correlation)}."
            )
        else:
            yield f"Agreement with {variable} was not estimated, because {result.reason}."


def _describe_stable_participants(target: Target) -> str:
    if isinstance(target, RegressionTarget):
        return f"participants whose {format_variable_name(target.name)} was the same at both visits"
    return f"participants whose class was {target.names[0]} at every visit"


def describe_reliability(analysis: ChangeAnalysis) -> Iterator[str]:
    """Yield the sentences on test-retest reliability and reliable change."""
    if isinstance(analysis.icc, NotEstimable):
        yield f"Test-retest reliability was not estimated, because {analysis.icc.reason}."
        return
    count = format_stable_count(analysis, 1)
    yield (
        f"Among {_describe_stable_participants(analysis.scores.target)} (n: {count}), the intraclass correlation (ICC) "
        f"between the first two visits was {format_estimate(analysis.icc)}."
    )
    for reference in analysis.stable_changes[:1]:
        low, high = map(format_number, reference.limits)
        yield f"At the second visit, a change below {low} or above {high} exceeds their noise and practice effect."


def describe_conversion(analysis: ChangeAnalysis) -> Iterator[str]:
    """Yield the sentence on conversion, unless the outcome is continuous."""
    result = analysis.conversion
    if isinstance(result, NotEstimable):
        yield f"Time to diagnosis was not analysed, because {result.reason}."
    elif isinstance(result, Conversion):
        assert not isinstance(analysis.scores.target, RegressionTarget)
        visits, names = analysis.scores.visits, analysis.scores.target.names
        at_risk_count = visits.loc[visits["baseline_class"] < len(names) - 1, "person"].nunique()
        total = "the" if is_small_group(at_risk_count - result.person_count) else f"the {result.person_count:,}"
        converted = format_subset_size(result.event_count, result.person_count)
        yield (
            f"Of {total} participants whose first class was not {names[-1]} and who were seen again, "
            f"{converted} converted. The hazard ratio per SD of the first visit's score was "
            f"{format_estimate(result.hazard_ratio)}, and the concordance index was "
            f"{format_estimate(result.concordance)}."
        )


def describe_change_methods(evaluation: Evaluation, has_measures: bool) -> Iterator[str]:
    """Yield the methods of the analyses of change that gave a result."""
    analysis, target = evaluation.change_analysis, evaluation.target
    if not isinstance(analysis, ChangeAnalysis):
        return
    has_classes, is_resampled = (
        not isinstance(target, RegressionTarget),
        evaluation.main_result.bootstrap.cross_validated,
    )
    scale = ""
    if has_classes:
        contrast = (
            f"of not being in the class {target.group_names[0]}"
            if isinstance(target, MulticlassTarget)
            else "of being a case"
        )
        scale = f" The score was the log-odds {contrast}, centred on the threshold and scaled alike in all folds."
    yield (
        "We analysed change in the main method's held-out score. In each repeat, all visits of a participant were "
        f"scored by one model, which was trained on none of them.{scale}"
    )
    untimed = ", and visits with no time were omitted" * bool(evaluation.table[TIME_COLUMN].hasnans)
    yield f"Time since the first analysed visit was taken from {analysis.time_scale.description}{untimed}."
    if isinstance(model := analysis.trajectories, Trajectories):
        terms = ["an intercept", "a slope on time"]
        terms += [
            f"an indicator of any later visit, for the practice effect {references.VIVOT}"
        ] * model.has_practice_effect
        yield (
            f"We fitted a linear mixed model {references.LAIRD} by restricted maximum likelihood, with a random "
            f"intercept{' and slope' * model.has_random_slope} for each participant. The fixed effects were "
            f"{format_list(terms)}{', each separately for every class at the first visit' * has_classes}."
        )
        if model.has_age:
            yield "The first recorded age, imputed by the mean if there was none, was a covariate."
        if len(model.person_counts) > 1:
            yield "The overall slope was the mean of the classes' slopes, weighted by their numbers with repeat visits."
        yield (
            f"Estimates were conditional on each participant's own level {references.VERBEKE}, so they used only "
            "change within participants. The unconditional estimate is instead robust to dropout that depends on "
            "earlier scores, so each reported interval spans the 95% intervals of both, and each p-value is the "
            f"larger. Both used bias-corrected sandwich variances {references.MANCL} and the t distribution, with "
            f"degrees of freedom from the effective number of participants {references.CARTER}."
        )
        if model.pattern_mixture:
            yield (
                "As a sensitivity analysis for informative dropout, a pattern-mixture model let each slope depend "
                f"linearly on the participant's number of visits {references.WU}, and was evaluated at the mean number."
            )
        if has_measures:
            yield (
                "Each speech measure was modelled likewise, with a random intercept only, and with control of the "
                "false discovery rate."
            )
    if any(isinstance(result, Agreement) for result in analysis.agreements.values()):
        yield (
            f"Agreement with clinical change was the repeated measures correlation {references.BLAND}, with an "
            "interval from the m-out-of-n bootstrap of participants."
        )
        yield "The adjusted correlation partialled out time and the indicator of any later visit."
    if isinstance(analysis.icc, Estimate):
        yield (
            f"Test-retest reliability was the two-way, absolute-agreement, single-measure ICC {references.MCGRAW} "
            f"among {_describe_stable_participants(target)}. A change was reliable if it lay outside the 95% "
            f"prediction interval of their changes at the same visit, allowing for practice {references.CHELUNE}."
        )
    if isinstance(analysis.conversion, Conversion):
        yield (
            f"Time to the first visit in the most impaired class was modelled by Cox regression {references.COX} on "
            f"the first visit's score, with Efron's method for ties and censoring at the last visit"
            f"{', stratified by the first class' * isinstance(target, MulticlassTarget)}"
            f"{'; its Wald variance was doubled to allow for cross-validation' * is_resampled}. Discrimination was "
            f"Harrell's concordance index {references.HARRELL}, with an interval from the m-out-of-n bootstrap."
        )
        if analysis.conversion.age_adjusted_hazard_ratio:
            yield "A second Cox model also included the first recorded age."
