"""The mapping from a corpus's labels to class indices, such as 0 for controls and 1 for cases."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cache

from cookietheft.errors import UserError
from cookietheft.params import CorpusSpec

_DEFAULT_LABELS = {
    0: "control conrol ctrl ctl hc cc cn nc healthy healthycontrol normal controle 对照 对照组 正常 0",
    1: "ad probablead possiblead probable alzheimer alzheimersdisease dementia cd case 痴呆 1",
}
_BOOLEAN_LABELS = {0: "no n false", 1: "yes y true"}
_OTHER_DIAGNOSES = "mci amci namci scd sci vascular vad ftd bvftd dlb lbd ppa parkinson depression memory other"

_SHORT_LABELS = {
    word for words in (*_DEFAULT_LABELS.values(), _OTHER_DIAGNOSES) for word in words.split() if len(word) > 1
}
_SIGN_SPELLINGS = str.maketrans({"≥": ">=", "≤": "<=", "−": "-", "–": "-"})
_IGNORED_PUNCTUATION = re.compile(
    r"(?:(?<!\d)|(?!.\d))(?:[^\w+?<>=≠±%~*-]|_|(?<=\w)-(?=[^\W\d])(?![^\W\d_][+-])|(?<=[^\W\d])-(?=\d))"
)
"""Spaces and punctuation, except for signs (`A-T+`) and for any character between two digits (`0.5`, `3/4`)."""


@cache
def normalize_label(label: str) -> str:
    """Return the canonical form of `label`.

    It is equal for `AD`, ` ad `, `ADs` and `A.D.`, and for `1` and `1.0`. Signs and digits are kept, so it differs for
    `?AD`, for `CDR<1` and `CDR≥1`, and for `CDR 0.5` and `CDR 0-5`.
    """
    text = unicodedata.normalize("NFKC", label).strip().translate(_SIGN_SPELLINGS)
    normalized = re.sub(r"(?<=\d)[.,]0+$", "", text.casefold())
    if is_number(normalized):  # removing punctuation would turn 0.5 into 05
        return normalized.replace(",", ".")
    letters = _IGNORED_PUNCTUATION.sub("", normalized.replace(",", "."))
    # The last letter of an abbreviation such as `CBS` is not a plural ending.
    is_plural = len(letters) > 4 or letters[:-1] in _SHORT_LABELS or re.fullmatch(r"[A-Z]{2,}s", text)
    return letters.removesuffix("s") if is_plural else letters


def get_default_class(label: str) -> int | None:
    """Return 0 for a default control label, 1 for a default case label, and None for any other."""
    return next((index for index, words in _DEFAULT_LABELS.items() if normalize_label(label) in words.split()), None)


def is_other_diagnosis(label: str) -> bool:
    """Return whether `label` is a known diagnosis that belongs to neither class by default, such as MCI."""
    return normalize_label(label) in _OTHER_DIAGNOSES.split()


def is_number(label: str) -> bool:
    """Return whether `label` is an integer, or a decimal number with a point or a comma."""
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?", label.strip()))


class ClassMapping:
    """The labels of each class: those that the user requested, or else the defaults for cases and controls."""

    def __init__(self, cases: Sequence[str], controls: Sequence[str], ordered_classes: Sequence[str] = ()) -> None:
        """Map `cases` and `controls`, or else `ordered_classes`, in which `+` joins the labels of one class."""
        self.requested_labels = [re.split(r"(?<=\w)\+(?=\w)", name) for name in ordered_classes] or [
            list(controls),
            list(cases),
        ]
        self.option_names = ["--classes"] * len(ordered_classes) or ["--controls", "--cases"]
        self.class_by_label = {
            label: index
            for index, words in _DEFAULT_LABELS.items()
            if not self.requested_labels[index]
            for label in words.split()
        }
        self._class_by_exact_label: dict[str, int] = {}
        self._requested_spellings: dict[str, dict[int, str]] = defaultdict(dict)
        for index, names in enumerate(self.requested_labels):
            for label in names:
                self._requested_spellings[normalize_label(label)][index] = label
                if self._class_by_exact_label.setdefault(label, index) != index:
                    raise UserError(
                        f"the label {label!r} is in two classes; "
                        f"remove it from one class in {' or '.join(dict.fromkeys(self.option_names))}"
                    )
        self.class_by_label |= {label: min(spellings) for label, spellings in self._requested_spellings.items()}

    @classmethod
    def from_spec(cls, spec: CorpusSpec) -> ClassMapping:
        """Return a corpus's mapping. In a `--label-column` such as `Converted`, `yes` is a case and `no` a control."""
        classes = cls(spec.cases, spec.controls, spec.classes)
        if spec.label_column and not any(classes.requested_labels):
            classes.class_by_label |= {
                normalize_label(label): index for index, words in _BOOLEAN_LABELS.items() for label in words.split()
            }
        return classes

    def get_class(self, label: str | None) -> int | None:
        """Return the class index of `label`, or None if it belongs to no class. An exact match takes precedence."""
        if not label or label in self._class_by_exact_label:
            return self._class_by_exact_label.get(label or "")
        if len(spellings := self._requested_spellings.get(normalize_label(label), {})) > 1:
            candidates = " or ".join(map(repr, spellings.values()))
            raise UserError(f"the label {label!r} could be {candidates}; spell it exactly like one of them")
        return self.class_by_label.get(normalize_label(label))

    def is_requested_label(self, label: str) -> bool:
        """Return whether `label` appears in `--cases`, `--controls` or `--classes`."""
        return any(normalize_label(label) == normalize_label(name) for names in self.requested_labels for name in names)

    def has_multiple_classes(self, labels: Iterable[str | None]) -> bool:
        """Return whether `labels` cover at least two classes."""
        return len(set(map(self.get_class, set(labels))) - {None}) > 1

    def get_class_or_default(self, label: str | None) -> int | None:
        """Return the class index of `label`, falling back on the default labels so that conflicts can be detected."""
        class_index = self.get_class(label)
        if class_index is not None or not label or (default_class := get_default_class(label)) is None:
            return class_index
        if len(self.requested_labels) == 2:
            return default_class
        matches = (
            index for index, names in enumerate(self.requested_labels) if default_class in map(get_default_class, names)
        )
        return next(matches, None) if not is_number(label) else None

    def find_similar_label(self, label: str) -> str | None:
        """Return the class label of which `label` may be a misspelling, or None."""
        close_matches = get_close_matches(normalize_label(label), self.class_by_label, n=1, cutoff=0.8)
        contained_labels = [word for word in re.findall(r"[^\W\d_]+", label) if self.get_class(word) is not None]
        return next(iter(close_matches + contained_labels), None)

    def validate_numeric_codes(self, labels: Iterable[str | None]) -> None:
        """Raise if the codes go beyond 0 and 1 and no case label was requested: among 0, 1 and 2, 1 may mean MCI."""
        codes = sorted({label for label in set(labels) if label and is_number(label)})
        if not self.requested_labels[1] and {"0", "1"} < set(map(normalize_label, codes)):
            code_list = ", ".join(codes[:12])
            raise UserError(f"the labels are the numeric codes {code_list}; map them with --cases and --controls")

    def validate_labels_present(self, labels: Iterable[str | None]) -> None:
        """Raise if a class is empty, or if a requested label is unused: a typo would silently shrink its class."""
        raw_labels = sorted(set(filter(None, labels)))
        normalized_labels = set(map(normalize_label, raw_labels))
        label_list = ", ".join(label[:30] for label in raw_labels[:12]) or "none"
        for index, option in reversed(list(enumerate(self.option_names))):
            unused = [
                name
                for name in self.requested_labels[index]
                if normalize_label(name) not in normalized_labels and get_default_class(name) != index
            ]
            if unused or index not in map(self.get_class, raw_labels):
                missing = unused[0] if unused else " or ".join(self.requested_labels[index]) or f"as a {option[2:-1]}"
                raise UserError(
                    f"no transcript is labelled {missing}; set {option} or --labels (labels found: {label_list})"
                )
