"""The methods as scikit-learn estimators: `Classifier`, `Regressor`, and their base class."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from cookietheft.corpora.validation import duplicates
from cookietheft.errors import UserError
from cookietheft.estimators.class_order import recover_original_labels, sort_by_impairment
from cookietheft.estimators.inputs import Inputs, build_input_table
from cookietheft.features import hub
from cookietheft.features.embedding import MemoryCache, compute_token_vectors
from cookietheft.features.encoder import Encoder
from cookietheft.methods.base import Dataset, Method
from cookietheft.methods.fitting import compute_predictions
from cookietheft.methods.registry import CUSTOM_METHODS_PACKAGE, get_default_settings, load_method
from cookietheft.methods.tuning import get_untuned_method, parse_method
from cookietheft.params import EncoderSpec
from cookietheft.runtime.hashing import hash_text
from cookietheft.targets import BINARY_TARGET, BinaryTarget, MulticlassTarget, RegressionTarget, Target

EncoderChoice = str | Path | Mapping[str, Any]
_NUMERIC_DTYPES = ("integer", "floating", "mixed-integer-float", "decimal")
EMBEDDING_CACHE = MemoryCache(max_bytes=2 << 30)
"""The cache shared by all folds and clones, so that a process embeds each text once."""


class Estimator(BaseEstimator):
    """The base class of `Classifier` and `Regressor`, which builds the method and embeds the inputs."""

    def __init__(
        self, method: str | Method, language: str | None = None, encoder: EncoderChoice = "auto", **settings: Any
    ) -> None:
        self.method = method
        self.language = language
        self.encoder = encoder
        self._settings = settings

    @override
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters.

        With `deep`, include the method's default settings. A clone omits those, so that its method can be changed.
        """
        explicit_params = self._settings | super().get_params(deep=False)
        if not deep:
            return explicit_params
        try:
            return dict(self._build_method({})) | explicit_params
        except UserError:  # `fit` reports an invalid method name
            return explicit_params

    @override
    def set_params(self, **params: Any) -> Self:
        constructor_params = self._get_param_names()
        for name, value in params.items():
            if name in constructor_params:
                setattr(self, name, value)
            else:
                self._settings = self._settings | {name: value}
        return self

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def _build_method(self, settings: Mapping[str, Any]) -> Method:
        if isinstance(self.method, Method):
            method_class = type(get_untuned_method(self.method))
            return parse_method(method_class, {**dict(self.method), **settings}, method_class.__name__)
        if not isinstance(self.method, str):
            raise UserError(f"invalid method={self.method!r}: expected a name, such as 'tfidf', or a Method instance")
        return load_method(
            self.method, get_default_settings(self.method) | dict(settings), Path(CUSTOM_METHODS_PACKAGE)
        )

    def _fit(self, inputs: Inputs, labels: np.ndarray, target: Target) -> None:
        self.__dict__.pop("fitted_", None)  # a failed fit must not leave attributes of two models in use
        self.method_ = self._build_method(self._settings)
        if self.method_.needs().source:
            raise UserError(
                "this method uses cross-lingual transfer from a source corpus; run it in a study, with --source"
            )
        if self.method_.needs().two_classes and not isinstance(target, BinaryTarget):
            raise UserError("this method needs two classes; choose one that supports any target, such as 'ensemble'")
        self.target_ = target
        table = build_input_table(inputs, self.language)
        if len(table) != len(labels):
            raise UserError(f"X has {len(table)} transcripts, but y has {len(labels)} labels; pass one for each")
        self.language_ = table["language"].iloc[0]
        self.encoder_ = self._resolve_encoder_spec()
        self._seen = TrainingPeople.from_table(table)
        data = self._build_dataset(_add_speaker_groups(table).assign(label=labels))
        self.method_.check(data)
        self.fitted_ = self.method_.fit(data)

    def _compute_predictions(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """Return the arrays that the pipeline stores for a test fold."""
        check_is_fitted(self)
        table = build_input_table(inputs, self.language_)
        self._seen.warn_on_overlap(table)
        return compute_predictions(self.method_, self.fitted_, self._build_dataset(table))

    def _resolve_encoder_spec(self) -> EncoderSpec | None:
        needs = self.method_.needs()
        if not needs.vectors:
            return None

        values = dict(self.encoder) if isinstance(self.encoder, Mapping) else {"encoder": str(self.encoder)}
        encoder_name = values.get("encoder", "auto")
        values["encoder"] = needs.encoder if encoder_name == "auto" else str(encoder_name)
        values |= {"layer": needs.layers} if needs.layers else {}
        return pin_encoder_spec(EncoderSpec.parse(values, "encoder"), self.language_)

    def _build_dataset(self, table: pd.DataFrame) -> Dataset:
        if self.encoder_ is None:
            return Dataset(table, target=self.target_)

        speech = self.method_.speech
        vectors = compute_token_vectors(
            open_encoder(self.encoder_, self.language_),
            table[speech].tolist(),
            EMBEDDING_CACHE,
            self.method_.needs().pooled_only,
        )
        return Dataset(table, {speech: vectors}, target=self.target_)


def _add_speaker_groups(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the `group` column that inner folds split by. Without ids, each row is its own speaker."""
    if "group" in table:
        return table
    speakers = [str(speaker) for speaker in table.get("speaker", table.index)]
    return table.assign(
        speaker=speakers, group=duplicates.compute_speaker_groups(speakers, table["participant"].tolist())
    )


class Classifier(ClassifierMixin, Estimator):
    """A method as a scikit-learn classifier. `settings` are the method's hyperparameters, such as `c` for `tfidf`.

    `encoder` is a model name, a directory, or a mapping such as `{"encoder": name, "layer": 6}`.
    If the order of the labels is ambiguous, `classes` lists them from least to most impaired, or `case` is the label
    of the case class.
    """

    def __init__(
        self,
        method: str | Method,
        language: str | None = None,
        encoder: EncoderChoice = "auto",
        case: Any = None,
        classes: Sequence[Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(method, language, encoder, **settings)
        self.case = case
        self.classes = classes

    def fit(self, X: Inputs, y: ArrayLike) -> Self:
        """Fit the method on the transcripts `X` and the labels `y`, and return the estimator."""
        labels = np.asarray(y)
        if labels.ndim != 1 or pd.isna(np.asarray(y, dtype=object)).any():
            raise UserError("y must contain one label for each transcript, with none missing")
        classes, class_indices = np.unique(labels, return_inverse=True)
        original_labels = recover_original_labels(labels, X, self.classes)
        ordered_labels = sort_by_impairment(original_labels, self.case, self.classes)
        codes = np.array([ordered_labels.index(name) for name in original_labels])
        target = BINARY_TARGET if len(ordered_labels) == 2 else MulticlassTarget(names=tuple(map(str, ordered_labels)))
        self._fit(X, codes[class_indices], target)
        self.classes_, self.case_ = classes, classes.tolist()[codes.argmax()]
        self._codes = codes  # the method's class index for each of classes_
        return self

    def predict(self, X: Inputs) -> np.ndarray:
        """Return each transcript's class, of shape (transcripts,).

        The method's threshold decides, so the class is not necessarily the one with the highest score.
        """
        predicted = self._compute_predictions(X)["predicted"].astype(int)
        return self.classes_[self._codes.argsort()[predicted]]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Return the scores, of shape (transcripts, classes), with columns in the order of `classes_`."""
        score = self._compute_predictions(X)["score"]
        scores_by_code = np.column_stack([1 - score, score]) if score.ndim == 1 else score
        return scores_by_code[:, self._codes]

    def decision_function(self, X: Inputs) -> np.ndarray:
        """Return margins that are comparable across folds.

        For two classes, the shape is (transcripts,), and a positive margin means `classes_[1]`. For more, it is
        (transcripts, classes).
        """
        margin = self._compute_predictions(X)["margin"]
        if margin.ndim > 1:
            return margin[:, self._codes]
        return margin if self.classes_[1] == self.case_ else -margin


class Regressor(RegressorMixin, Estimator):
    """A method as a scikit-learn regressor. `settings` are the method's hyperparameters, such as `c` for `tfidf`.

    `encoder` is a model name, a directory, or a mapping such as `{"encoder": name, "layer": 6}`.
    """

    def fit(self, X: Inputs, y: ArrayLike) -> Self:
        """Fit the method on the transcripts `X` and the continuous outcome `y`, and return the estimator."""
        raw_values = np.asarray(y, dtype=object)
        if raw_values.ndim != 1 or pd.isna(raw_values).any():
            raise UserError("y must contain one number for each transcript, with none missing; drop incomplete rows")
        if (
            pd.api.types.infer_dtype(raw_values) not in _NUMERIC_DTYPES
            or not np.isfinite(raw_values.astype(float)).all()
        ):
            raise UserError("y must contain finite numbers; for classes, use Classifier")
        values = raw_values.astype(float)
        if np.ptp(values) == 0:
            raise UserError("y is the same for every transcript; pass a continuous outcome that varies")
        self._fit(X, values, RegressionTarget(name=str(getattr(y, "name", None) or "y")))
        return self

    def predict(self, X: Inputs) -> np.ndarray:
        """Return the predictions, of shape (transcripts,), in the unit of `y` and not clipped to its range."""
        return self._compute_predictions(X)["predicted"]


class SamePersonWarning(UserWarning):
    """A model is scoring a new transcript of a participant in its training data."""


@dataclass(frozen=True)
class TrainingPeople:
    """The training participants and transcripts, as hashes, so that a pickle contains no id and no text."""

    people: frozenset[str]
    transcripts: frozenset[str]

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        """Return the hashes of the participants and transcripts in `table`."""
        rows = list(_iter_row_hashes(table))
        return cls(frozenset(person for person, _ in rows), frozenset(transcript for _, transcript in rows))

    def warn_on_overlap(self, table: pd.DataFrame) -> None:
        """Warn if `table` has a new transcript of a training participant. Training rows raise no warning."""
        if any(
            person in self.people and transcript not in self.transcripts
            for person, transcript in _iter_row_hashes(table)
        ):
            warnings.warn(
                "X contains a new transcript of a participant in the training data, so the scores are optimistic; "
                'split by participant, with cv=StratifiedGroupKFold() and groups=X["group"]',
                SamePersonWarning,
                stacklevel=4,
            )


def _iter_row_hashes(table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Yield the hashes of each row's participant and transcript, or nothing if `table` has no speaker ids."""
    column = next((name for name in ("group", "speaker") if name in table), None)
    if column:
        files = table.get("id", [""] * len(table))
        for person, file, text in zip(table[column], files, table["dialogue"]):
            yield hash_text(str(person)), hash_text(f"{file}\n{text}")


def pin_encoder_spec(spec: EncoderSpec, language: str) -> EncoderSpec:
    """Return `spec` with its resolved model name and revision, so that a fitted estimator always uses that model."""
    model = open_encoder(spec, language).model
    return spec.model_copy(update={"encoder": model.name, "revision": model.revision})


def open_encoder(spec: EncoderSpec, language: str) -> Encoder:
    """Return the encoder for `spec` and `language`, from a cache of recently loaded encoders."""
    files = hub.list_model_files(Path(spec.encoder).expanduser())
    return _load_encoder(spec, language, tuple((path.resolve(), path.stat().st_mtime_ns) for path in files))


@lru_cache(maxsize=4)
def _load_encoder(spec: EncoderSpec, language: str, local_files: tuple) -> Encoder:
    """Load an encoder. `local_files` is part of the cache key, so that a replaced local model is reloaded."""
    return Encoder(spec, language)
