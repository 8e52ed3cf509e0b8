"""`guidegen run --inputs`, on a model that answers with the last word that the user wrote."""

import csv
import io
from pathlib import Path

import pytest

from tests.batch.command import in_folder, last_word_model

TEMPLATE = (
    "{% user %}{% include 'greeting.j2' %} {{ due_date }} {{ fruit }}{% enduser %}"
    "{% assistant %}{{ gen('answer') }}{% endassistant %}"
)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    command = in_folder(tmp_path, monkeypatch, capsys)
    command.model = lambda: last_word_model(command.asked, lambda text: text.split()[-1])
    Path("t.j2").write_text(TEMPLATE)
    Path("greeting.j2").write_text("Hello")
    Path("rows.csv").write_text("Due Date;Fruit;id\nMay;fig;1\nJune;{{7*7}};2\n")
    return command


def test_columns_are_the_inputs(cli):
    done = cli("run", "t.j2", "--inputs", "rows.csv")
    assert done.lines[0] == {
        "row": 0,
        "values": {"answer": '"fig"'},
        "text": 'Hello May fig"fig"',
        "finish_reason": "endoftext",
    }
    assert (done.status, cli.asked) == (0, {"Hello May fig", "Hello June {{7*7}}"})


def test_a_variable_holds_for_every_row(cli):
    cli("run", "t.j2", "--inputs", "rows.csv", "-v", "fruit=plum")
    assert cli.asked == {"Hello May plum", "Hello June plum"}


def test_a_text_file_fills_the_one_open_input(cli):
    Path("a.txt").write_text("a kiwi\n")
    cli("run", "t.j2", "--inputs", "a.txt", "-v", "due_date=May")
    assert cli.asked == {"Hello May a kiwi"}


def test_json_gives_each_calls_details(cli):
    line = cli("run", "t.j2", "--inputs", "rows.csv", "--json").lines[0]
    assert line["generations"][0]["choices"][0]["text"] == '"fig"'


def test_csv_output_has_a_column_for_each_capture(cli):
    done = cli("run", "t.j2", "--inputs", "rows.csv", "--to", "csv", "--max-tokens", 7)
    rows = csv.DictReader(io.StringIO(done.out))
    assert [(row["id"], row["answer"]) for row in rows] == [("1", '"fig"'), ("2", '"{{7*7}')]
    assert "1 cut by" in done.err


def test_a_missing_column_is_named_before_the_model_loads(cli):
    Path("rows.csv").write_text("due_date,fruits\nMay,fig\n")
    done = cli("run", "t.j2", "--inputs", "rows.csv")
    assert 'The input "fruit" is missing. Did you mean "fruits"?' in done.err
    assert (done.status, cli.loads) == (1, 0)


def test_a_row_without_an_input_gets_an_error_line(cli):
    Path("rows.jsonl").write_text('{"fruit": "fig"}\n{"due_date": 5, "fruit": "fig"}\n')
    done = cli("run", "t.j2", "--inputs", "rows.jsonl")
    assert '"due_date" is missing' in done.lines[0]["error"]
    assert (done.status, cli.asked) == (1, {"Hello 5 fig"})


@pytest.mark.parametrize("name", ["t.j2", "greeting.j2"])
def test_a_changed_template_is_not_continued(cli, name):
    command = ["run", "t.j2", "--inputs", "rows.csv", "-o", "out.jsonl"]
    assert [cli(*command).status, cli(*command).status, cli.loads] == [0, 0, 1]
    Path(name).write_text(Path(name).read_text() + "!")
    assert "as the template changed" in cli(*command).err


def test_a_single_run_replaces_a_file_only_when_asked(cli):
    command = ["run", "t.j2", "-v", "fruit=fig", "-v", "due_date=May", "-o", "rows.csv"]
    assert "exists already" in cli(*command).err
    assert cli(*command, "--overwrite").status == 0
    assert '"fig"' in Path("rows.csv").read_text()
