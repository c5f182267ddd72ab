"""Synthetic repeat visits, as a visit table and as a corpus."""

import numpy as np
import pandas as pd

from cookietheft.evaluation.longitudinal.visits import build_visit_table
from cookietheft.schema import FOLLOW_UP_COLUMN, TIME_COLUMN
from cookietheft.targets import BINARY_TARGET
from tests.support.factories import WORDS, write_files


def make_visit_table(times, labels=0, target=BINARY_TARGET, **columns):
    """Return the visit table of `times`, of shape (people, visits), in which NaN is a missed visit.

    `labels` and each of `columns` broadcast to that shape.
    """
    times = np.asarray(times, float)
    person, follow_up = np.nonzero(~np.isnan(times))
    values = {TIME_COLUMN: times, "label": labels, "age": np.nan, "mmse": np.nan} | columns
    table = pd.DataFrame(
        {name: np.broadcast_to(array, times.shape)[person, follow_up] for name, array in values.items()}
    )
    return build_visit_table(table.assign(speaker=person, **{FOLLOW_UP_COLUMN: follow_up}), target)


def make_impaired_speech(severity, rng):
    """Return 120 words, of which a proportion that rises with `severity` is vague."""
    is_vague = rng.random(120) < 0.12 + 0.05 * severity
    return " ".join(np.where(is_vague, rng.choice(["thing", "stuff", "something"], 120), rng.choice(WORDS, 120)))


def write_longitudinal_corpus(directory, person_count=60):
    """Write `clinic/` and `visits.csv` with three visits a person, and a new person's visits in `new/`.

    Cases decline, and so do the controls who convert, whose speech is already worse at the first visit.
    """
    rng, files, rows = np.random.default_rng(0), {}, ["person,visit,date,diagnosis,mmse"]
    for person in range(person_count):
        kind = ("stable", "case", "stable", "converter")[person % 4]
        level = {"stable": 0, "converter": 1.8, "case": 3}[kind] + 0.5 * rng.normal()
        for visit, days in enumerate(np.append(0, rng.integers(200, 600, 2).cumsum())):
            severity = level + (kind != "stable") * 1.5 * days / 365
            is_case = kind == "case" or (kind == "converter" and visit > person % 8 // 4)
            date = (pd.Timestamp("2019-01-07") + pd.Timedelta(days=int(days + 5 * person))).date()
            files[f"clinic/P{person:02}_v{visit + 1}.txt"] = make_impaired_speech(severity, rng)
            mmse = int(np.clip(28 - 1.5 * severity + rng.normal(), 0, 30))
            rows.append(f"P{person:02},{visit + 1},{date},{'AD' if is_case else 'Control'},{mmse}")
    files |= {f"new/P99_v{visit}.txt": make_impaired_speech(level, rng) for visit, level in ((1, 0), (2, 0), (3, 7))}
    return write_files(directory, files | {"visits.csv": "\n".join(rows)})
