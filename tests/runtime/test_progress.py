"""Progress output."""

from itertools import count

from cookietheft.runtime.progress import ProgressBar


def test_progress_bar_writes_occasional_lines_to_log(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    for _, clock[0] in zip(ProgressBar(range(100), "train"), count(1)):
        pass
    output = capsys.readouterr().err
    assert [line.split()[2] for line in output.splitlines()] == ["30/100", "60/100", "90/100"]
    assert "\r" not in output
