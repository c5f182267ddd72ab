"""Hyperparameter selection for any method, by a grid search within each training set (nested cross-validation)."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import batched, product
from math import prod
from typing import Any, Self, override

import numpy as np
from pydantic import SerializationInfo, model_serializer

from cookietheft.errors import UserError
from cookietheft.methods.base import (
    Dataset,
    Fitted,
    Method,
    Needs,
    RowIndexable,
    prepare_dataset,
    select_scoring_inputs,
)
from cookietheft.methods.fitting import Predictions, assign_inner_folds, compute_predictions
from cookietheft.params import GRID_KEY
from cookietheft.records import CHOICE_PREFIX
from cookietheft.runtime.checkpoints import KEY_SEPARATOR
from cookietheft.runtime.hashing import hash_values
from cookietheft.settings import parse_value_list
from cookietheft.targets import RegressionTarget
from cookietheft.weights import compute_person_weights

LAYER_KEY = "layer"
MAX_CANDIDATES = 500
_CHOICE_ARRAY = "tuned_candidate"
_FOLDS_PER_BATCH = 10
"""The number of outer folds whose inner folds a candidate fits in one call, and so may train together."""


def parse_method(method_class: type[Method], values: Mapping[str, Any], parent_key: str) -> Method:
    """Return `values` validated as a `method_class`, or as a `TunedMethod` of that class if they include a grid."""
    if GRID_KEY in values and GRID_KEY not in method_class.model_fields:
        return TunedMethod.from_grid(method_class, values, parent_key)
    return method_class.parse(values, parent_key)


def get_untuned_method(method: Method) -> Method:
    """Return `method` or, if it is tuned, its first candidate."""
    return method.candidates[0] if isinstance(method, TunedMethod) else method


class TunedMethod(Method):
    """A method that fits, on each training set, the candidate with the best main metric in an inner cross-validation.

    It serializes as its candidates' common parameters and the grid, which `parse_method` accepts.
    """

    grid: dict[str, list[Any]]
    candidates: list[Method]
    """A method for each point of `grid`, with the last key varying fastest."""
    layers: tuple[int, ...] = ()
    """The candidate encoder layers, if `grid` has any."""

    @classmethod
    def from_grid(cls, method_class: type[Method], values: Mapping[str, Any], parent_key: str) -> Self:
        """Return the search over `values["tune"]`. The other `values` apply to every candidate."""
        grid = _parse_grid(values[GRID_KEY], f"{parent_key}.{GRID_KEY}")
        layers = () if LAYER_KEY in method_class.model_fields else tuple(grid.get(LAYER_KEY, ()))
        ignored_keys = {GRID_KEY, LAYER_KEY} if layers else {GRID_KEY}
        candidates = [
            method_class.parse({key: value for key, value in point.items() if key not in ignored_keys}, parent_key)
            for point in ({**values, **point} for point in _list_points(grid))
        ]
        if not all(type(layer) is int for layer in layers):
            raise UserError(f"{parent_key}: invalid layers {grid[LAYER_KEY]}: expected whole numbers, such as 4,8,-2")
        if layers and not any(candidate.needs().vectors for candidate in candidates):
            raise UserError(f"{parent_key}: cannot tune layer, since this method reads no encoder's vectors")
        _validate_same_inputs(candidates, parent_key)
        return cls(speech=candidates[0].speech, grid=grid, candidates=candidates, layers=layers)

    @model_serializer
    def _serialize(self, info: SerializationInfo) -> dict[str, Any]:
        values = self.candidates[0].model_dump(mode=info.mode, exclude_defaults=info.exclude_defaults)
        return {key: value for key, value in values.items() if key not in self.grid} | {GRID_KEY: self.grid}

    @override
    def __iter__(self) -> Generator[tuple[str, Any]]:
        yield from self.model_dump().items()

    @override
    def needs(self) -> Needs:
        needs = [candidate.needs() for candidate in self.candidates]
        return replace(
            needs[0],
            layers=self.layers,
            vectors=any(need.vectors for need in needs),
            parallel=any(need.parallel for need in needs),
            probabilities=all(need.probabilities for need in needs),
            pooled_only=all(need.pooled_only for need in needs),
        )

    @override
    def check(self, data: Dataset) -> None:
        for index, candidate in enumerate(self.candidates):
            candidate.check(self._select_inputs(index, data))

    @override
    def prepare(self, data: Dataset) -> Mapping[str, RowIndexable]:
        return {
            f"{index}{KEY_SEPARATOR}{name}": features
            for index, candidate in enumerate(self.candidates)
            for name, features in candidate.prepare(self._select_inputs(index, data)).items()
        }

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        data = prepare_dataset(self, data)
        inputs = [self._select_inputs(index, data) for index in range(len(self.candidates))]
        labels = [", ".join(map(_format_assignment, point.items())) for point in _list_points(self.grid)]
        for batch in batched(train_indices, _FOLDS_PER_BATCH, strict=False):
            inner_folds = [assign_inner_folds(data.take(rows), seed=0) for rows in batch]
            searches = [
                _cross_validate_candidate(candidate, candidate_data, batch, inner_folds)
                for candidate, candidate_data in zip(self.candidates, inputs)
            ]
            # Rounding makes equal results tie exactly, and a tie goes to the first candidate.
            signed_metrics = np.round([search["metric"] * data.target.main_metric_direction for search in searches], 12)
            choices = signed_metrics.argmax(0).tolist()
            models = {
                index: self.candidates[index].fit_folds(
                    inputs[index], [rows for rows, choice in zip(batch, choices) if choice == index]
                )
                for index in set(choices)
            }
            for position, choice in enumerate(choices):
                fitted = next(models[choice])
                fitted.arrays = fitted.arrays | {_CHOICE_ARRAY: np.array(choice)}
                fitted.log = fitted.log | {CHOICE_PREFIX + label: float(label == labels[choice]) for label in labels}
                if not isinstance(data.target, RegressionTarget):
                    # Folds that chose different candidates have margins of different scales, which the AUC pools.
                    fitted.spread *= float(searches[choice]["margin_scale"][position]) or 1.0
                yield fitted

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        candidate, candidate_model, candidate_data = self._select_chosen(fitted, data)
        return candidate.score(candidate_model, candidate_data)

    @override
    def contributions(self, fitted: Fitted, data: Dataset) -> dict[str, np.ndarray]:
        candidate, candidate_model, candidate_data = self._select_chosen(fitted, data)
        return candidate.contributions(candidate_model, candidate_data)

    @override
    def describe(self) -> str:
        descriptions = {candidate.describe() for candidate in self.candidates}
        return descriptions.pop() if len(descriptions) == 1 else ""

    def _select_chosen(self, fitted: Fitted, data: Dataset) -> tuple[Method, Fitted, Dataset]:
        """Return the candidate that `fitted` chose, with its model and its inputs."""
        arrays = dict(fitted.arrays)
        index = int(arrays.pop(_CHOICE_ARRAY))
        return self.candidates[index], replace(fitted, arrays=arrays), self._select_inputs(index, data)

    def _select_inputs(self, index: int, data: Dataset) -> Dataset:
        """Return `data` with the layer, the prepared features and the checkpoints of the candidate at `index`."""
        prefix = f"{index}{KEY_SEPARATOR}"
        prepared = {key.removeprefix(prefix): value for key, value in data.prepared.items() if key.startswith(prefix)}
        data = replace(data, prepared=prepared, checkpoints=data.checkpoints.get_child(f"candidate-{index}"))
        if not self.layers:
            return data
        positions = np.unravel_index(index, list(map(len, self.grid.values())))
        return data.select_layer(int(positions[list(self.grid).index(LAYER_KEY)]))


def _cross_validate_candidate(
    method: Method, data: Dataset, train_indices: Sequence[np.ndarray], inner_folds: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Return, for each training set, the mean "metric" over its `inner_folds` and the held-out "margin_scale"."""
    checkpoint_name = f"search-{hash_values([rows.tolist() for rows in train_indices])}"
    if saved := data.checkpoints.load(checkpoint_name):
        return saved
    splits = [
        [(rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds)]
        for rows, folds in zip(train_indices, inner_folds)
    ]
    models = method.fit_folds(data, [train for outer_splits in splits for train, _ in outer_splits])
    unlabelled, labels = select_scoring_inputs(method, data), data.labels
    weights = compute_person_weights(data.table["group"].to_numpy())

    def compute_metric(rows: np.ndarray, predictions: Predictions) -> float:
        return data.target.compute_main_metric(labels[rows], predictions["predicted"][None], weights[None, rows]).item()

    metrics, margin_scales = [], []
    for outer_splits in splits:
        tests = [(rows, compute_predictions(method, next(models), unlabelled.take(rows))) for _, rows in outer_splits]
        metrics.append(np.mean([compute_metric(*test) for test in tests]))
        margin_scales.append(np.concatenate([predictions["margin"] for _, predictions in tests]).std())
    search = {"metric": np.array(metrics), "margin_scale": np.array(margin_scales)}
    data.checkpoints.save(checkpoint_name, search)
    return search


def _parse_grid(raw_grid: Any, key: str) -> dict[str, list[Any]]:
    if not isinstance(raw_grid, Mapping) or not raw_grid:
        raise UserError(
            f"invalid {key}={raw_grid!r}: expected a mapping from parameters to values, as in {{c: [1, 10]}}"
        )
    grid = {str(name): parse_value_list(values, f"{key}.{name}") for name, values in raw_grid.items()}
    for name, values in grid.items():
        if len(values) < 2 or any(value in values[:index] for index, value in enumerate(values[:MAX_CANDIDATES])):
            raise UserError(
                f"invalid {key}.{name}={values}: expected two or more values, all different, as in 1,10; "
                "brackets enclose one value that is a list"
            )
    if (count := prod(map(len, grid.values()))) > MAX_CANDIDATES:
        raise UserError(f"{key} has {count:,} combinations, and the limit is {MAX_CANDIDATES}; list fewer values")
    return grid


def _validate_same_inputs(candidates: Sequence[Method], parent_key: str) -> None:
    """Raise unless one run can provide the inputs of all `candidates`."""
    combinable = ("vectors", "parallel", "probabilities", "pooled_only", "content_units")
    names = [field.name for field in fields(Needs) if field.name not in combinable]
    first, *others = (
        {"speech": candidate.speech} | {name: getattr(candidate.needs(), name) for name in names}
        for candidate in candidates
    )
    if different := [name for other in others for name in first if other[name] != first[name]]:
        raise UserError(
            f"{parent_key}: cannot tune {different[0]}, which determines the run's inputs; "
            "try its values with `dvc exp run -S`, and use `cookietheft compare`"
        )


def _list_points(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values)) for values in product(*grid.values())]


def _format_assignment(item: tuple[str, Any]) -> str:
    key, value = item
    return f"{key}={'/'.join(map(str, value)) if isinstance(value, list) else value}"
