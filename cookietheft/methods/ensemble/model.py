"""The recommended detector: linear models on several views of the participant's speech, weighted and calibrated."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, override

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from cookietheft.methods.base import Dataset, Fitted, Method, Needs
from cookietheft.methods.ensemble.calibration import ViewCalibrator, build_target_coding
from cookietheft.methods.ensemble.ridge import InnerFolds
from cookietheft.methods.ensemble.views import VIEW_WEIGHT_PREFIX, VIEWS, TrainingContext, ViewFeatures
from cookietheft.methods.splitting import assign_stratified_group_folds
from cookietheft.runtime.checkpoints import flatten_arrays, unflatten_arrays
from cookietheft.settings import AsList, NameList, format_suggestion
from cookietheft.targets import Target

_DEFAULT_VIEWS = ["words", "stems", "agreement", "vectors", "summary", "measures"]


class Ensemble(Method):
    """A calibrated, weighted sum of linear models, one for each view of the participant's speech."""

    speech: Literal["participant"] = "participant"
    """Whose speech the method reads. The ensemble supports only `participant`."""
    views: Annotated[list[str], AsList, Field(min_length=1)] = _DEFAULT_VIEWS
    """The feature sets to combine: `words`, `characters`, `stems`, `agreement`, `vectors`, `summary` or `measures`."""
    content_units: NameList = []
    """The content units to count, each as `name|synonym`. The default is those of the Cookie Theft picture."""
    penalty: PositiveFloat = 2.0
    """The L2 penalty of each view's ridge regression."""
    seed: NonNegativeInt = 0
    """The random seed for the inner cross-validation folds."""

    @field_validator("views")
    @classmethod
    def _validate_views(cls, views: list[str]) -> list[str]:
        if unknown := [view for view in views if view not in VIEWS]:
            raise ValueError(f"unknown view {unknown[0]!r}; {format_suggestion(unknown[0], VIEWS)}")
        return views

    @override
    def needs(self) -> Needs:
        vectors = any(VIEWS[view].needs_vectors for view in self.views)
        pooled_only = type(self) is Ensemble  # a subclass may read every token
        return Needs(
            vectors=vectors,
            pooled_only=pooled_only,
            two_classes=False,
            probabilities=True,
            content_units=self.content_units,
        )

    @override
    def prepare(self, data: Dataset) -> Mapping[str, ViewFeatures]:
        return data.prepared or {view: VIEWS[view].extract_features(data, self.content_units) for view in self.views}

    @override
    def fit_folds(self, data: Dataset, train_indices: Sequence[np.ndarray]) -> Iterator[Fitted]:
        views, labels = self.prepare(data), data.labels
        groups = data.table["group"].factorize()[0]
        for train_rows in train_indices:
            person_ids = np.unique(groups[train_rows], return_inverse=True)[1]
            yield self._fit_fold(
                {view: views[view][train_rows] for view in self.views}, labels[train_rows], person_ids, data.target
            )

    def _fit_fold(
        self, views: Mapping[str, ViewFeatures], labels: np.ndarray, person_ids: np.ndarray, target: Target
    ) -> Fitted:
        coding = build_target_coding(target, labels, person_ids)
        folds = InnerFolds.from_fold_indices(
            assign_stratified_group_folds(person_ids, target.compute_strata(labels), coding.fold_count, [self.seed]),
            labels,
            target,
        )
        calibrator = ViewCalibrator.from_codes(coding.codes, labels, person_ids, target)
        context = TrainingContext(coding, folds, person_ids, target.is_reference(labels), self.penalty)
        view_arrays, view_stds = {}, {}
        evidence = np.zeros(coding.codes.shape)
        offset = np.zeros(coding.codes.shape[1])
        for view, features in views.items():
            scaling = features.fit()
            model = VIEWS[view].fit_model(features.transform(scaling), context)
            calibration = calibrator.fit_calibration(model.held_out_scores, VIEWS[view].prior_scale)
            view_evidence = calibration.slope * (model.held_out_scores - calibration.midpoint)
            evidence += view_evidence
            view_stds[view] = float(np.sqrt(view_evidence.var(0).sum()))
            neutral = calibration.slope * (calibration.midpoint - model.bias)
            offset -= neutral
            view_arrays[view] = scaling | {"weights": calibration.slope * model.weights, "neutral": neutral}
        # The stored weights have no bias term, so the held-out evidence is shifted to match their output.
        evidence -= offset
        # The views are correlated, so their summed evidence is overconfident and needs a second calibration.
        coefficients, threshold, margin_std = coding.compute_readout(calibrator.fit_calibration(evidence), evidence)
        held_out = target.from_linear(evidence @ coefficients[:-1] + coefficients[-1])
        return Fitted(
            flatten_arrays(view_arrays) | {"line": coefficients},
            {f"{VIEW_WEIGHT_PREFIX}{view}": std / (sum(view_stds.values()) or 1) for view, std in view_stds.items()},
            threshold=threshold,
            spread=margin_std,
            held_out=held_out,
        )

    @override
    def score(self, fitted: Fitted, data: Dataset) -> np.ndarray:
        contributions = self.contributions(fitted, data)
        return data.target.from_linear(np.sum(list(contributions.values()), 0))

    @override
    def contributions(self, fitted: Fitted, data: Dataset) -> dict[str, np.ndarray]:
        """Return each view's contribution and a "baseline", each in the shape of the scores.

        They sum to the log-odds for two classes, to the logits for several, or to the continuous outcome. A view's
        contribution is zero for a row where it provides no evidence.
        """
        view_arrays, views = unflatten_arrays(fitted.arrays), self.prepare(data)
        slopes, baseline = view_arrays["line"][:-1], view_arrays["line"][-1]
        contributions = {}
        for view in dict.fromkeys(self.views):
            arrays = view_arrays[view]
            # A saved binary model may store its single column of weights as a 1-D array.
            evidence = (views[view].transform(arrays) @ arrays["weights"]).reshape(len(data), -1)
            contributions[view] = (evidence - arrays["neutral"]) @ slopes
            baseline = baseline + arrays["neutral"] @ slopes
        return contributions | {"baseline": np.repeat([baseline], len(data), 0)}
