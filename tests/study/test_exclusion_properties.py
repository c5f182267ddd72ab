"""A stateful property test: withdrawn speech never reaches a table, and no one else is dropped silently.

The state machine knows who spoke each transcript. It resolves each ambiguous match correctly.
"""

import random
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from cookietheft.corpora.loader import load_manifest, select_records
from cookietheft.study.exclusions.exclusion_list import Exclusion
from cookietheft.study.exclusions.resolver import AmbiguousExclusionError, ExclusionResolver
from tests.support.factories import make_sentence, write_files

PERSON_COUNT = 8
SPEAKER_ID_PATTERNS = [None, "file", r"^(P\d+)", r"_(v\d+)"]
"""The last pattern is a user's mistake: it groups the transcripts by visit."""
indices = st.integers(0, 10_000)


@dataclass
class Recording:
    """A transcript with its true speaker."""

    person: int
    name: str
    text: str


class ExclusionMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.corpora = {"first": [self.make_recording(person, 1, "first") for person in range(PERSON_COUNT)]}
        self.corpora["table"] = [self.make_recording(person, 1, "table") for person in range(100, 100 + PERSON_COUNT)]
        self.speaker_id, self.withdrawn, self.next_number = None, set(), 500

    def teardown(self):
        shutil.rmtree(self.root)

    def make_recording(self, person, visit, task):
        return Recording(person, f"P{person}_v{visit}", make_sentence(f"{person} {visit} {task}", 40))

    def choose_recording(self, index):
        """Return a corpus and one of its recordings. Half of the choices fall on withdrawn people."""
        pairs = [(name, recording) for name, recordings in self.corpora.items() for recording in recordings]
        withdrawn = [pair for pair in pairs if pair[1].person in self.withdrawn]
        candidates = withdrawn if withdrawn and index % 2 else pairs
        return candidates[index // 2 % len(candidates)]

    def allocate_name(self):
        self.next_number += 1
        return f"P{self.next_number}_v1"

    def get_paths(self, corpus):
        recordings = self.corpora[corpus]
        if corpus == "table":
            return {f"row{index + 2}": recording for index, recording in enumerate(recordings)}
        return {f"{'AD' if item.person % 2 else 'HC'}/{item.name}.txt": item for item in recordings}

    def open_resolver(self):
        """Write the corpora, and return a resolver that reads them."""
        params = {}
        for corpus, recordings in self.corpora.items():
            if corpus == "table":
                rows = "".join(f"{'AD' if item.person % 2 else 'HC'},{item.text}\n" for item in recordings)
                write_files(self.root, {"table.csv": f"label,text\n{rows}"})
                params[corpus] = {"path": "table.csv"}
            else:
                shutil.rmtree(self.root / corpus, ignore_errors=True)
                write_files(self.root / corpus, {path: item.text for path, item in self.get_paths(corpus).items()})
                params[corpus] = {"path": corpus, "speaker_id": self.speaker_id, "ids_restart": False}
        return ExclusionResolver(self.root, {"corpora": params})

    def run_study(self):
        resolver = self.open_resolver()
        for _ in range(20):
            try:
                excluded = resolver.resolve()
                break
            except AmbiguousExclusionError as error:
                for corpus, path in re.findall(r"^  (\w+): (\S+) ", str(error), re.M):
                    prefix = "" if self.get_paths(corpus)[path].person in self.withdrawn else "keep: "
                    resolver.exclusions.append(Exclusion(text=f"{prefix}{corpus}: file:{path}"))
        else:
            raise AssertionError("matches are still ambiguous after 20 rounds of correct answers")
        resolver.save()
        for corpus in self.corpora:
            records = select_records(load_manifest(resolver.specs[corpus]), excluded[corpus]).records
            actual = {str(record.path) for record in records if not record.exclusion}
            expected = {path for path, item in self.get_paths(corpus).items() if item.person not in self.withdrawn}
            assert actual == expected

    @initialize(index=indices)
    def withdraw_first(self, index):
        self.withdraw(index)

    @precondition(lambda self: len(self.withdrawn) < 3 and self.speaker_id != SPEAKER_ID_PATTERNS[-1])
    @rule(index=indices)
    def withdraw(self, index):
        corpus, recording = self.choose_recording(index)
        self.withdrawn.add(recording.person)
        resolver = self.open_resolver()
        for name in self.corpora:  # also withdraw the person's files that have a different id prefix
            for path, item in self.get_paths(name).items():
                is_related = item.name.partition("_")[0] == recording.name.partition("_")[0] and corpus != "table"
                if item is recording or (item.person == recording.person and not is_related):
                    resolver.add_withdrawal(f"file:{path}", name)
        resolver.save()
        self.run_study()

    @rule(index=indices, with_edit=st.booleans())
    def rename(self, index, with_edit):
        self.choose_recording(index)[1].name = self.allocate_name()
        self.edit(index) if with_edit else self.run_study()

    @rule(first=indices, second=indices)
    def exchange_names(self, first, second):
        corpus, one = self.choose_recording(first)
        other = self.corpora[corpus][second % len(self.corpora[corpus])]
        if self.speaker_id in (None, "file"):  # otherwise the corpus would state a wrong speaker
            one.name, other.name = other.name, one.name
        self.run_study()

    @rule(index=indices)
    def edit(self, index):
        recording = self.choose_recording(index)[1]
        words = recording.text.split()
        words[index % len(words)] = "corrected"
        recording.text = " ".join(words)
        self.run_study()

    @rule(index=indices, word_count=st.sampled_from([22, 39, 40]))
    def copy(self, index, word_count):
        corpus, recording = self.choose_recording(index)
        text = " ".join(recording.text.split()[:word_count])
        self.corpora[corpus].append(replace(recording, name=self.allocate_name(), text=text))
        self.run_study()

    @rule(index=indices)
    def delete(self, index):
        corpus, recording = self.choose_recording(index)
        if sum(item.person % 2 == recording.person % 2 for item in self.corpora[corpus]) > 1:
            self.corpora[corpus] = [item for item in self.corpora[corpus] if item is not recording]
        self.run_study()

    @rule(seed=indices)
    def shuffle_table(self, seed):
        random.Random(seed).shuffle(self.corpora["table"])
        self.run_study()

    @rule(index=indices)
    def add_visit(self, index):
        corpus, recording = self.choose_recording(index)
        if corpus != "table" and self.speaker_id == SPEAKER_ID_PATTERNS[2] and self.has_unique_id(corpus, recording):
            self.next_number += 1
            name = f"{recording.name.partition('_')[0]}_v{self.next_number}"
            self.corpora[corpus].append(Recording(recording.person, name, make_sentence(name, 40)))
        self.run_study()

    def has_unique_id(self, corpus, recording):
        recordings_with_same_id = [
            item for item in self.corpora[corpus] if item.name.split("_")[0] == recording.name.split("_")[0]
        ]
        return all(item.person == recording.person for item in recordings_with_same_id)

    @precondition(lambda self: len(self.corpora) < 4)
    @rule(has_new_speakers=st.booleans())
    def add_corpus(self, has_new_speakers):
        """Add another task under the same file names, by the same people or by others."""
        name, offset = f"task{len(self.corpora)}", 1000 * len(self.corpora) * has_new_speakers
        self.corpora[name] = [
            Recording(item.person + offset, item.name, make_sentence(f"{name} {item.name}", 40))
            for item in self.corpora["first"]
        ]
        self.run_study()

    @rule(pattern=st.sampled_from(SPEAKER_ID_PATTERNS))
    def change_speaker_id(self, pattern):
        self.speaker_id = pattern
        self.run_study()


TestExclusionMachine = ExclusionMachine.TestCase
TestExclusionMachine.settings = settings(max_examples=20, stateful_step_count=15, phases=[Phase.generate])
