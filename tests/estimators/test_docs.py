"""The manual's Python examples, its lists of columns, options and parameters, and its links."""

import re

import pytest

from cookietheft.corpora.loader import read_corpus
from cookietheft.corpora.synthetic import write_synthetic_corpus
from cookietheft.evaluation.crossval import cross_validate
from cookietheft.evaluation.folds import iter_folds, make_folds
from cookietheft.methods.base import Dataset
from cookietheft.methods.baselines import Tfidf
from cookietheft.params import CorpusSpec, CVConfig
from docs import generate
from tests.support.factories import TESTS_DIRECTORY

ROOT = TESTS_DIRECTORY.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.filterwarnings("error::UserWarning")
def test_docs_python_examples_run(tmp_path, monkeypatch):
    write_synthetic_corpus(tmp_path / "corpus", "en", 24)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.S):
        exec(block, namespace)
    assert len(namespace["search"].cv_results_["params"]) == 3


def test_docs_columns_match_stored_tables(tmp_path):
    write_synthetic_corpus(tmp_path, "en", 12)
    corpus = read_corpus(CorpusSpec(path=tmp_path))
    folds = make_folds(corpus.table, CVConfig(folds=2, repeats=1))
    scores = cross_validate(Tfidf(), Dataset(corpus.table), list(iter_folds(folds))).scores
    sections = (ROOT / "docs/reference/outputs.md").read_text().split("\n### ")[1:]
    for section, table in zip(sections, (corpus.table, corpus.build_utterance_table(), folds, scores), strict=True):
        first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
        assert sorted(re.findall(r"`(\w+)`", first_cells)) == sorted(table.columns)


def test_docs_generated_lists_are_current():
    for path, text in generate.pages().items():
        assert "`--" in text or "`cv`" in text
        assert path.read_text() == text, "run python docs/generate.py"


def get_anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_docs_links_resolve_and_cover_every_page():
    linked_pages = set()
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), f"{page}: {file}"
            assert not anchor or anchor in get_anchors(target), f"{page}: {file}#{anchor}"
            linked_pages.add(target)
    assert linked_pages >= set(PAGES[1:])
    for source in ROOT.glob("cookietheft/**/*.py"):
        assert all((ROOT / name).exists() for name in re.findall(r"docs/[\w/-]+\.md", source.read_text())), source
