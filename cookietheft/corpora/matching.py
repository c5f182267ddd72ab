"""Cardinality matching (Zubizarreta, Paredes and Rosenbaum, 2014): the largest balanced case-control sample."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cookietheft.errors import UserError
from cookietheft.records import MAX_MATCHED_DIFFERENCE, MatchingVariable

_MIN_PAIRS = 5
_MAX_SQUARE_DIFFERENCE = 0.25
"""The limit on the classes' difference in a variable's mean squared z-score, so that their spreads are similar too."""
_MAX_NODES = 2000
"""The solver's search limit. It is not a time limit, so the result is the same on every machine."""


def match_participants(table: pd.DataFrame, columns: Mapping[str, str]) -> tuple[np.ndarray, list[MatchingVariable]]:
    """Return a mask of the matched rows of `table`, and each variable's values before and after matching.

    `columns` maps names to columns. A participant who converts is a case, with only their visits as a case. A
    participant with a missing value is not matched.
    """
    is_candidate = table["label"] == table.groupby("group")["label"].transform("max")
    people = table[is_candidate].groupby("group")
    features, is_indicator = {}, {}
    for name, column in columns.items():
        if pd.api.types.is_numeric_dtype(table[column]):
            features[name], is_indicator[name] = people[column].mean().astype(float), False
            continue
        categories = people[column].first()
        for index, category in enumerate(sorted(categories.dropna().unique())[: 1 if column == "sex" else None], 1):
            title = category if column == "sex" else f"{name}: value {index}"  # a category may be a person's name
            features[title], is_indicator[title] = (categories == category).where(categories.notna()), True
    values, is_case = pd.DataFrame(features).astype(float), people["label"].first() == 1
    complete = values.dropna()
    is_selected = _select_balanced_sample(complete.to_numpy(), is_case[complete.index].to_numpy())
    if is_selected.sum() < 2 * _MIN_PAIRS:
        raise UserError(
            f"the cases and controls overlap too little in {', '.join(columns)}: only {is_selected.sum() // 2} of each "
            f"can be matched, and {_MIN_PAIRS} are needed; pass fewer columns to --match, or omit it"
        )
    matched = complete.index[is_selected]

    def split_by_class(column: pd.Series) -> dict[str, list[float | None]]:
        return {"cases": column[is_case].tolist(), "controls": column[~is_case].tolist()}

    variables = [
        MatchingVariable(
            name=name,
            is_proportion=is_indicator[name],
            before=split_by_class(values[name]),
            after=split_by_class(values[name][matched]),
        )
        for name in features
    ]
    return (is_candidate & table["group"].isin(matched)).to_numpy(), variables


def _select_balanced_sample(values: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """Return a mask of equally many cases and controls, with no standardized difference above the limit.

    The difference is in units of the matched sample's SD, which is not known in advance, so a tolerance that proves
    too wide is narrowed and the problem is solved again.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp  # a slow import that only matching needs

    if is_case.all() or not is_case.any():
        return np.zeros(len(values), bool)
    values = values[:, np.ptp(values, axis=0) > 0]
    z_scores, signs = (values - values.mean(0)) / values.std(0), np.where(is_case, 1, -1)
    moments = np.hstack([z_scores, np.square(z_scores)]).T
    tolerances = np.repeat([MAX_MATCHED_DIFFERENCE, _MAX_SQUARE_DIFFERENCE], values.shape[1])
    while True:
        slack = tolerances[:, None] * is_case
        constraints = [
            LinearConstraint(signs, 0, 0),
            LinearConstraint(np.vstack([moments * signs - slack, -moments * signs - slack]), ub=0),
        ]
        options = {"node_limit": _MAX_NODES}
        solution = milp(
            -np.ones(len(signs)), integrality=1, bounds=Bounds(0, 1), constraints=constraints, options=options
        )
        is_selected = np.zeros(len(signs), bool) if solution.x is None else solution.x > 0.5
        if is_selected.sum() < 2 * _MIN_PAIRS:
            return is_selected
        cases, controls = z_scores[is_selected & is_case], z_scores[is_selected & ~is_case]
        differences = np.abs(cases.mean(0) - controls.mean(0))
        limits = MAX_MATCHED_DIFFERENCE * np.sqrt((cases.var(0) + controls.var(0)) / 2)
        if not len(unbalanced := np.flatnonzero(differences > limits + 1e-9)):
            return is_selected
        tolerances[unbalanced] = 0.95 * np.minimum(limits, tolerances[: len(limits)])[unbalanced]
