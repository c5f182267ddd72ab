"""Tests of the time of each visit."""

import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cookietheft.corpora.metadata.dates import parse_date_column
from cookietheft.errors import UserError
from tests.support.factories import load_corpus, make_chat, make_sentence, write_files

DATE_FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y%m%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%B %d, %Y",
]
DATE_FORMATS += ["%Y-%m-%d 00:00:00", "%Y-%m-%dT09:30:00Z", "%d/%m/%Y 09:30", "%Y年%m月%d日"]


@settings(max_examples=10)
@given(st.lists(st.dates(datetime.date(1985, 1, 1), datetime.date(2030, 1, 1)), max_size=4))
@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_every_spelling_gives_the_same_dates(date_format, dates):
    dates = [datetime.date(2021, 3, 4), *dates, datetime.date(2020, 1, 25)]
    cells = [date.strftime(date_format) for date in dates]
    assert parse_date_column(cells, cells, "date").dt.date.tolist() == dates


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2021", "05/06/2021"], "day or the month first"),
        (["13/04/2021", "05/16/2021"], "day first for a, and the month first for b"),
        (["2021-03-04", "44268"], "no valid date for b"),
        (["2021-03-04", "2021-02-30"], "no valid date for b"),
        (["2021-03-04", "March 4"], "no valid date for b"),
        (["2021-03-04", "today"], "no valid date for b"),
    ],
)
def test_ambiguous_or_invalid_dates_are_rejected(cells, message):
    with pytest.raises(UserError, match=message):
        parse_date_column(cells, ["a", "b"], "date")


def load_speech_table(directory, columns, **options):
    """Return a corpus of two people with three rows each. `columns` gives the three cells of each other column."""
    rows = [
        ",".join(
            [
                f"P{row // 3}",
                ("AD", "HC")[row // 3],
                make_sentence(row),
                *(cells[row % 3] for cells in columns.values()),
            ]
        )
        for row in range(6)
    ]
    text = "\n".join([",".join(["person,diagnosis,text", *columns]), *rows])
    return load_corpus(write_files(directory, {"t.csv": text}) / "t.csv", **options)


@pytest.mark.parametrize(
    ("columns", "scale", "times", "follow_ups"),
    [
        (
            {"Seen": ["2022-01-01", "2020-01-01", "NA"], "age": ["70", "71", "72"]},
            ("date", "year"),
            [2, 0, -1],
            [1, 0, -1],
        ),
        ({"age": ["72", "70", "70"], "visit": "321"}, ("age", "year"), [2, 0, 0], [2, 1, 0]),
        ({"age": ["70;06.", "70;00.", "71;00."]}, ("age", "year"), [0.5, 0, 1], [1, 0, 2]),
        ({"age": ["70"] * 3, "visit": ["V4", "V1", "V2"]}, ("visit", "visit"), [3, 0, 1], [2, 0, 1]),
        ({"visit": ["month 18", "baseline", "month 6"]}, ("visit", "year"), [1.5, 0, 0.5], [2, 0, 1]),
        ({"visit": ["post", "pre", "other"]}, ("visit", "visit"), [1, 0, -1], [1, 0, -1]),
    ],
)
def test_time_comes_from_dates_then_ages_then_visits(tmp_path, columns, scale, times, follow_ups):
    corpus = load_speech_table(tmp_path, columns, date_column="seen" if "Seen" in columns else None)
    assert (corpus.time_scale.source, corpus.time_scale.unit) == scale
    rows = corpus.table[corpus.table["speaker"] == "P0"]
    assert rows["time_since_first"].fillna(-1).tolist() == pytest.approx(times, abs=0.01)
    assert rows["follow_up"].fillna(-1).tolist() == follow_ups


def test_row_order_is_not_a_time(tmp_path):
    corpus = load_speech_table(tmp_path, {"date": ["2020-01-01", "2021-01-01", "2022-01-01"]})
    assert corpus.time_scale is None and "follow_up" not in corpus.table
    assert any("--date-column 'date'" in note for note in corpus.notes)


def test_date_column_must_exist_and_vary(tmp_path):
    for name, message in (("when", "correct --date-column"), ("date", "one date for all visits")):
        with pytest.raises(UserError, match=message):
            load_speech_table(tmp_path, {"date": ["2020-01-01"] * 3, "visit": "123"}, date_column=name)


def test_file_names_give_visit_numbers_but_serial_numbers_do_not(tmp_path):
    for name, get_number, expected in (("visits", lambda row: row % 2, [0, 1] * 4), ("serial", int, None)):
        files = {
            f"{('AD', 'HC')[row // 4]}/P{row // 2 + 10}_{get_number(row)}.txt": make_sentence(row) for row in range(8)
        }
        table = load_corpus(write_files(tmp_path / name, files), speaker_id="^(.*)_").table
        assert (table["time_since_first"].tolist() if "time_since_first" in table else None) == expected


def test_chat_date_header_gives_the_time(tmp_path):
    files = {
        f"{person}-{visit}.cha": make_chat(
            make_sentence(2 * person + visit), label, "Pitt", f"@Date:\t01-JUL-199{3 * visit}\n"
        )
        for person, label in enumerate(("Control", "ProbableAD"))
        for visit in (0, 1)
    }
    corpus = load_corpus(write_files(tmp_path, files), date_column="@Date")
    assert corpus.table["time_since_first"].tolist() == pytest.approx([0, 3, 0, 3], abs=0.01)
    assert corpus.time_scale.person_pattern == r"^(\d+)-"


@pytest.mark.parametrize(
    ("last_date", "message"), [("2061-01-01", "more than 30 years after"), ("2020-06-01", "lower visit number")]
)
def test_implausible_date_is_rejected(tmp_path, last_date, message):
    with pytest.raises(UserError, match=message):
        load_speech_table(
            tmp_path, {"date": ["2020-01-01", "2021-01-01", last_date], "visit": "123"}, date_column="date"
        )
