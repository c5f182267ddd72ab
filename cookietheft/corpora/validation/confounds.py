"""Detection of confounds: columns, such as the site, that are associated with the outcome but not caused by it.

A model could predict the outcome from such a column alone.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import chdtrc

from cookietheft.corpora import identifiers
from cookietheft.corpora.classes import get_default_class, is_number, is_other_diagnosis
from cookietheft.corpora.metadata.corpus_table import get_custom_columns
from cookietheft.corpora.metadata.tables import (
    get_collection_role,
    get_column_role,
    is_identifier_heading,
    is_missing,
    is_same_heading,
)
from cookietheft.corpora.visits import aggregate_by_visit, get_visit_indices
from cookietheft.errors import UserError
from cookietheft.targets import RegressionTarget, Target

MISSING_CATEGORY = "not stated"
SIGNIFICANCE_LEVEL = 0.04
"""The family-wise error rate across columns. It leaves a margin for the test's approximation in small groups."""
_MAX_CATEGORIES = 8
_MAX_NUMERIC_CATEGORIES = 4
"""A numeric column with an unrecognized heading and more distinct values than this is a measurement scale."""
_CLINICAL_TERM_PATTERN = re.compile(
    r"mmse|moca|cdr|adas|gds|fab|faq|npi|i?adl|ace|fast|bnt|ravlt|tmt|apoe\w*|amyloid|p?tau|csf|scores?|totals?"
    r"|scales?|levels?|grades?|stages?|severity|subtypes?|\w*(diagnos|dx)\w*|dement\w+|impair\w+|conver\w+|progress\w+"
    r"|medicat\w+|drugs?|treat\w+|donepezil|memantine|symptoms?|complaints?|fluency|recall|memory|clock"
    r"|cdr(glob|sum|sb)|nacc(udsd|alzd|alzp|etpr|tmci|ne4s|apoe)|normcog"
)


class Association(NamedTuple):
    """The result of testing one column for association with the outcome."""

    name: str
    values: pd.Series
    """The column's value for each transcript."""
    p_value: float
    """The p-value, Bonferroni-corrected for the number of tested columns."""
    is_subtype: bool = False
    """True if the column only subdivides the cases, and so was not tested."""

    @property
    def is_confound(self) -> bool:
        """Whether the association is significant."""
        return self.p_value <= SIGNIFICANCE_LEVEL

    @property
    def may_follow_diagnosis(self) -> bool:
        """Whether the diagnosis could cause the column's values, which is false for columns on data collection."""
        return not get_collection_role(self.name.removeprefix("year of "))


def compute_associations(
    table: pd.DataFrame, target: Target, outcome_headings: Collection[str] = (), exempt_headings: Collection[str] = ()
) -> list[Association]:
    """Return the association with the outcome of each column that could be a confound.

    The headings in `outcome_headings` and `exempt_headings` (from `--follows-diagnosis`) are not tested.
    Each participant counts once, whatever their number of transcripts.
    """
    columns = _get_candidate_columns(table)
    for name in exempt_headings:
        if not any(is_same_heading(name, heading) for heading in (*columns, *get_custom_columns(table))):
            raise UserError(f"the corpus has no column {name}; correct --follows-diagnosis")
    people = table["group"].factorize()[0]
    columns = {
        name: values
        for name, values in columns.items()
        if not any(is_same_heading(name, other) for other in (*outcome_headings, *exempt_headings))
        and 1 < values.nunique() <= (people.max() + 1) / 2
    }
    subtypes = [name for name, values in columns.items() if _is_subtype(name, values, table["label"], target)]
    tested_columns = {name: values for name, values in columns.items() if name not in subtypes}
    return [Association(name, columns[name], 1, is_subtype=True) for name in subtypes] + [
        Association(
            name, values, min(1, len(tested_columns) * _compute_p_value(values, table["label"], people, target))
        )
        for name, values in tested_columns.items()
    ]


def _is_subtype(name: str, values: pd.Series, labels: pd.Series, target: Target) -> bool:
    """Return whether the controls share one value or have none, and the cases have several other values."""
    if isinstance(target, RegressionTarget) or name == "format" or get_collection_role(name.removeprefix("year of ")):
        return False
    control_values, case_values = set(values[labels == 0]), set(values[labels != 0]) - {MISSING_CATEGORY}
    return len(control_values) == 1 and len(case_values) > 1 and control_values.isdisjoint(case_values)


def _get_candidate_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    columns = {"site": normalize_categories(table["site"]), "format": table["format"]}
    if "task" in table:
        columns["task"] = aggregate_by_visit(table)["task"].iloc[get_visit_indices(table)].set_axis(table.index)
    for heading, cells in get_custom_columns(table).items():
        role, values = get_collection_role(heading), normalize_categories(cells)
        if role == "date":
            # A participant can convert only at a later visit, so only the year of their first visit is tested.
            columns[f"year of {heading}"] = cells.fillna("").map(_parse_year).groupby(table["group"]).transform("min")
        elif role in ("site", "task"):
            columns.setdefault(role, values)
        elif role or _is_categorical_candidate(heading, set(values) - {MISSING_CATEGORY}):
            columns[heading] = values
    return columns


def normalize_categories(cells: pd.Series) -> pd.Series:
    """Return `cells` with one spelling per category, so that `Leeds` and `leeds.` are one site."""
    categories = cells.fillna("").map(lambda cell: MISSING_CATEGORY if is_missing(cell) else " ".join(cell.split()))
    return categories.groupby(categories.str.normalize("NFKC").str.casefold().str.rstrip(".")).transform("first")


def _parse_year(cell: str) -> str:
    return str(min(dates)[0]) if (dates := identifiers.parse_dates(cell)) else MISSING_CATEGORY


def _is_categorical_candidate(heading: str, values: set[str]) -> bool:
    """Return whether a column has few categories and could be a confound, such as `room` or `smoker`.

    Clinical measures such as `CDR`, and columns of diagnoses, are consequences of the outcome.
    """
    if (
        get_column_role(heading)
        or is_identifier_heading(heading)
        or any(map(_CLINICAL_TERM_PATTERN.fullmatch, identifiers.tokenize_identifier(heading)))
    ):
        return False
    if all(map(is_number, values)):
        is_test_score = "test" in identifiers.tokenize_identifier(heading)
        return (
            not is_test_score
            and len(values) <= _MAX_NUMERIC_CATEGORIES
            and all(re.fullmatch(r"\d+([.,]0+)?", value) for value in values)
        )
    words = [value for value in values if not is_number(value)]
    diagnoses = [word for word in words if get_default_class(word) is not None or is_other_diagnosis(word)]
    return len(values) <= _MAX_CATEGORIES and len(diagnoses) < 2


def _compute_p_value(values: pd.Series, labels: pd.Series, people: np.ndarray, target: Target) -> float:
    """Return the p-value of a score test for association between a column and the outcome, by participant.

    The participants' means are compared by the N − 1 chi-squared test or, for a continuous outcome, by the
    Kruskal–Wallis test. Changes of class within participants add a generalized McNemar statistic.
    """
    categories = pd.get_dummies(values, drop_first=True).astype(float)
    category_means = categories.groupby(people).mean().to_numpy()
    if isinstance(target, RegressionTarget):
        outcome_means, statistic, df = labels.groupby(people).mean().rank().to_numpy()[:, None], 0.0, 0
    else:
        classes = pd.get_dummies(labels, drop_first=True).astype(float)
        outcome_means = classes.groupby(people).mean().to_numpy()
        products = np.einsum("ti,tj->tij", categories - category_means[people], classes - outcome_means[people])
        basis = orth(pd.DataFrame(products.reshape(len(people), -1)).groupby(people).mean().round(12), 1e-8)
        statistic, df = np.square(basis.sum(0)).sum(), basis.shape[1]
    first, second = (orth((means - means.mean(0)).round(12), 1e-8) for means in (category_means, outcome_means))
    statistic += (len(first) - 1) * np.square(first.T @ second).sum()
    df += first.shape[1] * second.shape[1]
    return float(chdtrc(df, statistic)) if df else 1.0
