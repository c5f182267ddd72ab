"""Imbalance in the covariates, which may confound a result."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from cookietheft.evaluation.cohort import Characteristic, compute_characteristics, compute_standardized_difference
from cookietheft.schema import DEMOGRAPHICS
from cookietheft.targets import RegressionTarget, Target

_NEGLIGIBLE_DIFFERENCE, _LARGE_DIFFERENCE = 0.2, 0.5
"""Between these standardized differences, an imbalance is reported only if it is statistically significant."""


def find_imbalances(
    table: pd.DataFrame, target: Target, covariates: Mapping[str, str]
) -> list[tuple[Characteristic, float]]:
    """Return the demographics and numeric covariates that are associated with the outcome, with the effect sizes.

    The effect size is the standardized difference or, for a continuous outcome, Spearman's correlation.
    """
    characteristics = {item.column: item for item in compute_characteristics(table, target, covariates)}
    imbalances = []
    for column, characteristic in characteristics.items():
        if column not in (*DEMOGRAPHICS, *covariates.values()):
            continue
        class_values = [values for values in characteristic.values_by_class.values() if values.count()]
        if isinstance(target, RegressionTarget):
            [values], [outcome] = class_values, characteristics["label"].values_by_class.values()
            is_defined = values.nunique() > 1 and outcome[values.notna()].nunique() > 1
            effect = values.astype(float).corr(outcome, "spearman") if is_defined else 0.0
            # A correlation is about half of the corresponding standardized difference.
            difference, standard_error = 2 * effect, 2 / np.sqrt(values.count())
        else:
            effect = difference = compute_standardized_difference(characteristic)
            pairs = combinations(class_values, 2)
            standard_error = max((np.sqrt(1 / a.count() + 1 / b.count()) for a, b in pairs), default=np.inf)
        if abs(difference) >= np.clip(1.96 * standard_error, _NEGLIGIBLE_DIFFERENCE, _LARGE_DIFFERENCE):
            imbalances.append((characteristic, float(effect)))
    return imbalances
