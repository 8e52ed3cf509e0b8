"""`--limit` does the first rows, and a later run goes on from them."""

from pathlib import Path

import pytest

from guidegen.errors import ModelError
from tests.batch.command import in_folder, last_word_model


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    command = in_folder(tmp_path, monkeypatch, capsys)
    Path("rows.csv").write_text('id,text\n0,ant\n1,bee\n2,cat\n3,""\n4,eel\n')
    return command


def test_the_model_sees_only_the_first_rows(cli):
    done = cli.extract("rows.csv", "--limit", 2)
    assert (done.status, done.words, cli.asked) == (0, ["ant", "bee"], {"ant", "bee"})
    assert "2 of 5 rows" in done.err


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_larger_limits_end_with_the_file_of_one_run(cli, name):
    cli.extract("rows.csv", "-o", f"whole-{name}")
    steps = [(["--limit", 1], {"ant"}, 0), (["--limit", 3], {"bee", "cat"}, 0), ([], {"eel"}, 1)]
    for limit, asked, status in steps:
        cli.asked.clear()
        assert cli.extract("rows.csv", "-o", name, *limit).status == status
        assert cli.asked == asked
    assert Path(name).read_bytes() == Path(f"whole-{name}").read_bytes()


def test_a_smaller_limit_removes_rows_only_with_overwrite(cli):
    cli.extract("rows.csv", "-o", "out.jsonl", "--limit", 3)
    assert cli.extract("rows.csv", "-o", "out.jsonl", "--limit", 2).status == 0
    assert (cli.loads, Path("out.jsonl").read_text().count("\n")) == (1, 3)
    cli.extract("rows.csv", "-o", "out.jsonl", "--limit", 2, "--overwrite")
    assert (cli.loads, Path("out.jsonl").read_text().count("\n")) == (2, 2)


def test_the_report_grows_with_the_output(cli):
    for limit, texts in [(2, 2), (99, 5)]:
        cli.extract("rows.csv", "-o", "out.csv", "--report", "page.html", "--limit", limit)
        assert Path("page.html").read_text().count('"place":"rows.csv:') == texts


def test_rows_that_a_broken_model_failed_are_tried_again(cli):
    def down(_):
        raise ModelError("The server is down.")

    working, cli.model = cli.model, lambda: last_word_model(answer=down)
    failed = cli.extract("rows.csv", "-o", "out.jsonl", "--limit", 2)
    assert (failed.status, Path("out.jsonl").read_text()) == (1, "")
    assert "The server is down." in failed.err
    cli.model = working
    assert cli.extract("rows.csv", "-o", "out.jsonl", "--limit", 2).status == 0


def test_a_template_takes_a_limit_only_with_inputs(cli):
    Path("t.j2").write_text("{{ text }}!")
    done = cli("run", "t.j2", "--inputs", "rows.csv", "--limit", 2)
    assert [line["text"] for line in done.lines] == ["ant!", "bee!"]
    assert "go with --inputs" in cli("run", "t.j2", "-v", "text=a", "--limit", 2).err
    assert cli.extract("rows.csv", "--limit", 0).status == 2
