"""Running the command line inside a test."""

import shlex

import pytest

from camshaft.cli.main import main


@pytest.fixture
def camshaft_command(tmp_path, monkeypatch, capsys):
    """Runs a line in an empty folder, and gives its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as raised:
            main(shlex.split(line.removeprefix("camshaft ")))
        return raised.value.code, *capsys.readouterr()

    return run
