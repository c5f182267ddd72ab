"""Reading a study's stored inputs."""

from cookietheft.study.artifacts import read_word_vectors
from tests.support.factories import write_files


def test_read_word_vectors_does_not_split_on_no_break_space(tmp_path):
    path = write_files(tmp_path, {"v.txt": "\xa0 9 9\nthe\xa05 7 7\nthe 1 2\nboy\t3\t4\n"}) / "v.txt"
    vectors = read_word_vectors(path, {"the", "boy"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == {"the": [1, 2], "boy": [3, 4]}
