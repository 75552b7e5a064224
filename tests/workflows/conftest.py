import pytest

from mca_mpi.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(line, code=0):
        assert main(line.split()) == code, capsys.readouterr()
        return "".join(capsys.readouterr())

    return command
