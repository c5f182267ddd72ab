"""Reading a corpus with several classes, with a continuous outcome, and with covariates."""

import pytest

from cookietheft.errors import UserError
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.params import CVConfig
from tests.support.factories import load_corpus, make_chat, make_sentence, write_files

GROUPS = ["HC", "MCI", "ProbableAD", "PossibleAD"]


@pytest.fixture
def clinic_loader(tmp_path):
    """A function that loads a corpus of 24 participants after applying `edit_table` to its label table's text."""
    directory = write_files(tmp_path / "c", {f"p{n}.txt": make_sentence(n) for n in range(24)})

    def load_clinic(edit_table=lambda text: text, **options):
        rows = [f"p{n};{GROUPS[n % 4]};{30 - n};{n},5;{60 + n};{'North' if n % 3 else 'south '}\n" for n in range(24)]
        table_path = (
            write_files(tmp_path, {"l.csv": edit_table("file;dx;MMSE;BNT;age;Site\n" + "".join(rows))}) / "l.csv"
        )
        return load_corpus(directory, labels=table_path, **options)

    return load_clinic


def get_first_values(corpus, column="label"):
    """Return `column` for the first four participants, with None for any that is excluded."""
    return [corpus.table.set_index("id")[column].get(f"p{n}.txt") for n in range(4)]


def test_read_corpus_preserves_class_order(clinic_loader):
    corpus = clinic_loader(classes="HC,MCI,ProbableAD+PossibleAD")
    assert (get_first_values(corpus), corpus.target.names[1]) == ([0, 1, 2, 2], "MCI")
    assert get_first_values(clinic_loader(classes="MCI,PossibleAD")) == [None, 0, None, 1]
    with pytest.raises(UserError, match="no transcript is labelled SCD; set --classes"):
        clinic_loader(classes="HC,SCD,MCI")


def test_continuous_outcome_includes_all_labels_by_default(clinic_loader):
    assert get_first_values(clinic_loader(target="mmse")) == [30, 29, 28, 27]
    assert get_first_values(clinic_loader(target="bnt", cases="MCI")) == [0.5, 1.5, None, None]
    assert (
        get_first_values(clinic_loader(lambda text: text.replace(";dx;", ";note;").replace("HC", "x"), target="bnt"))[0]
        == 0.5
    )


def test_continuous_outcome_excludes_missing_and_rejects_invalid_values(clinic_loader):
    assert clinic_loader(lambda text: text.replace(";1,5;", ";NA;"), target="BNT").count_exclusions()[0] == {
        "no value of the target": 1
    }
    for target, old, new in (("BNT", ";1,5;", ";see notes;"), ("mmse", ";29;", ";99;")):
        with pytest.raises(UserError, match="p1.txt: the .* not a plausible number"):
            clinic_loader(lambda text, old=old, new=new: text.replace(old, new), target=target)
    with pytest.raises(UserError, match="no table or header has moca; .*BNT, age, Site"):
        clinic_loader(target="moca")


def test_covariates_are_numeric_or_categorical_and_omit_target(clinic_loader):
    assert clinic_loader().covariates == {"age": "age"} and clinic_loader(target="age").covariates == {}
    corpus = clinic_loader(covariates="mmse,site,BNT")
    values = [get_first_values(corpus, column) for column in corpus.covariates.values()]
    assert values == [[30, None, 28, 27], ["south", None, "north", "south"], [0.5, None, 2.5, 3.5]]
    with pytest.raises(UserError, match="is the target"):
        clinic_loader(target="MMSE", covariates="mmse")
    with pytest.raises(UserError, match="is numeric but has the value 'x'"):
        clinic_loader(lambda text: text.replace(";2,5;", ";x;"), covariates="BNT")


def test_read_corpus_detects_repeat_visits_with_continuous_outcome(tmp_path):
    rows = "".join(f"X{n // 2},{(n * 7) % 23},{make_sentence(n)}\n" for n in range(24))
    with pytest.raises(UserError, match="--person-column 'UID'"):
        load_corpus(write_files(tmp_path, {"a.csv": "UID,level,text\n" + rows}) / "a.csv", target="level")


def test_read_corpus_rejects_word_that_leaks_one_of_three_classes(tmp_path):
    write_files(tmp_path, {f"{GROUPS[n % 3]}/{n}.txt": make_sentence(n) + " mild" * (n % 3 == 1) for n in range(30)})
    with pytest.raises(UserError, match="'mild'.* 10 of 10 MCI and 0 of 20 others"):
        load_corpus(tmp_path, classes="HC,MCI,ProbableAD")


def test_adress_layout_uses_official_split_for_mmse(tmp_path):
    directories = ["train/transcription/cc"] * 5 + ["train/transcription/cd"] * 5 + ["test/transcription"] * 4
    files = {
        f"{directory}/S{n:03}.cha": make_chat(make_sentence(n), "", "Pitt", education_field="")
        for n, directory in enumerate(directories)
    }
    for group, start in (("cc", 0), ("cd", 5)):
        rows = "".join(f"S{n:03} ; 60 ; male ; {30 - n if n else 'NA'}\n" for n in range(start, start + 5))
        files[f"train/{group}_meta_data.txt"] = "ID ; age; gender ;mmse\n" + rows
    files["2020Labels.txt"] = "ID;age;gender;Label;mmse\n" + "".join(f"S0{n};70;1;{n % 2};{n}\n" for n in range(10, 14))
    corpus = load_corpus(write_files(tmp_path, files), target="mmse")
    [fold] = iter_folds(make_folds(corpus.table, CVConfig(split="official"), corpus.target))
    labels = corpus.table["label"].to_numpy()
    assert (labels[fold.test].tolist(), labels[fold.train].tolist()) == ([10, 11, 12, 13], list(range(29, 20, -1)))
