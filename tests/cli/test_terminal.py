import logging
import sys
import types

from camshaft.cli import terminal
from camshaft.core.progress import stage


def test_without_a_terminal_progress_is_occasional_lines(monkeypatch, capsys):
    clock = iter(range(100))
    monkeypatch.setattr(terminal, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    with terminal.reporting_to_stderr(logging.INFO), stage("Tuning", 25) as advance:
        for _ in range(25):
            advance(1)
    lines = [
        "Tuning: 0/25",
        "Tuning: 10/25 after 10 s",
        "Tuning: 20/25 after 20 s",
        "Tuning: 25/25 after 25 s",
    ]
    assert capsys.readouterr() == ("", "\n".join(lines) + "\n")


def test_on_a_terminal_names_are_not_markup(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.reporting_to_stderr(logging.INFO):
        for _ in range(2):
            with stage("[/outer]", 2), stage("inner", 1) as advance:
                logging.getLogger("camshaft.test").warning("node [/bold] :smile:")
                advance(1)
    out, err = capsys.readouterr()
    assert out == "" and "[/outer]" in err
    assert err.count("Warning: node [/bold] :smile:") == 2
