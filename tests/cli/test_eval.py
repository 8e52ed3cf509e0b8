"""`guidegen eval`, and files of labels, on a model that answers with a text's last word."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

import guidegen as gg
from tests.batch.command import in_folder, last_word_model

LABELS = "id,text,word\n1,red apple,Apple\n2,ripe pears,ripe\n3,two figs,figs\n"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    command = in_folder(tmp_path, monkeypatch, capsys)
    Path("labels.csv").write_text(LABELS)
    Path("rows.csv").write_text("text\nred apple\nripe pears\ntwo figs\n")
    return command


def evaluate(cli, *arguments):
    return cli("eval", "--schema", "schema.json", *arguments)


def scores(cli, *arguments):
    done = evaluate(cli, *arguments, "--json")
    assert done.status == 0, done.err
    return json.loads(done.out)


def test_the_table_shows_each_answer_and_ends_with_the_count_of_right_fields(cli):
    done = evaluate(cli, "labels.csv", "--show-rows")
    assert done.status == 0
    assert all(part in done.out for part in ("✗ pears", "→ ripe", "Value F1 is 0.667"))
    assert done.out.splitlines()[-1].startswith("2 of 3 fields are right")
    assert sorted(path.name for path in Path().iterdir()) == [
        "labels.csv",
        "rows.csv",
        "schema.json",
    ]


def test_a_sheet_a_workbook_and_json_lines_give_the_same_scores(cli):
    rows = list(csv.reader(LABELS.splitlines()))
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("labels.xlsx")
    Path("labels.tsv").write_text(LABELS.replace(",", "\t").replace("word", "Word"))
    lines = [{"body": text, "gold": {"word": word}} for _, text, word in rows[1:]]
    Path("labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for given in ("labels.xlsx", "labels.tsv", "labels.jsonl --column body --label-column gold"):
        assert scores(cli, *given.split())["value_f1"] == 2 / 3


@pytest.mark.parametrize("source", ["rows.csv", "labels.csv"])
@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_an_earlier_output_is_scored_without_a_model(cli, source, output):
    cli.extract(source, "-o", output)
    found = scores(cli, "labels.csv", "--results", output, "--show-rows")
    assert (found["value_f1"], found["rows_per_second"], cli.loads) == (2 / 3, None, 1)
    assert found["scored_rows"][1]["confidence"] == pytest.approx(1)


def test_results_with_texts_are_matched_in_any_order(cli):
    Path("out.csv").write_text("text,word\ntwo figs,figs\nmore,x\nred apple,red\nripe pears,ripe\n")
    found = scores(cli, "labels.csv", "--results", "out.csv")
    assert [(m["label"], m["answer"]) for m in found["mistakes"]] == [("Apple", "red")]


@pytest.mark.parametrize(
    ("texts", "output", "message"),
    [
        ("two figs\nripe pears\nred apple", "out.jsonl", "labels.csv:2 is that of another text"),
        ("red apple\nripe pears", "out.jsonl", "has 2 results, and labels.csv has 3 rows"),
        ("red apple\nripe pears", "out.csv", "no result for labels.csv:4, 'two figs'"),
    ],
)
def test_the_results_of_other_rows_are_refused(cli, texts, output, message):
    Path("other.csv").write_text(f"text\n{texts}\n")
    cli.extract("other.csv", "-o", output)
    done = evaluate(cli, "labels.csv", "--results", output)
    assert (done.status, done.out) == (1, "")
    assert message in done.err


def test_results_without_spans_need_their_input_to_be_named_if_it_was_another_file(cli):
    cli.model = lambda: last_word_model(answer=lambda text: {"word": text.split()[-1].upper()})
    Path("other.csv").write_text("text\ntwo figs\nripe pears\nred apple\n")
    cli.extract("other.csv", "-o", "out.jsonl")
    given = ("labels.csv", "--results", "out.jsonl")
    assert "made from another file" in evaluate(cli, *given).err
    assert "not made from the rows of rows.csv" in evaluate(cli, *given, "--texts", "rows.csv").err
    assert scores(cli, *given, "--texts", "other.csv")["value_f1"] == 2 / 3
    Path("out.jsonl.resume").unlink()
    assert "by position alone" in evaluate(cli, *given).err


def test_a_kept_run_is_resumed_and_survives_a_corrected_label(cli):
    evaluate(cli, "labels.csv", "-o", "run.jsonl")
    for path, kept in ((Path("run.jsonl"), 2), (Path("run.jsonl.resume"), 3)):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:kept]))
    assert "no result for labels.csv:4" in evaluate(cli, "labels.csv", "--results", "run.jsonl").err
    cli.asked.clear()
    Path("labels.csv").write_text(LABELS.replace(",ripe\n", ",pears\n"))
    assert scores(cli, "labels.csv", "-o", "run.jsonl")["value_f1"] == 1
    assert cli.asked & {"red apple", "ripe pears", "two figs"} == {"two figs"}
    assert scores(cli, "labels.csv", "--results", "run.jsonl")["value_f1"] == 1
    assert scores(cli, "labels.csv", "--results", "run.jsonl", "--limit", 2)["rows"] == 2


def test_a_run_with_a_limit_is_continued_without_it(cli):
    assert scores(cli, "labels.csv", "-o", "run.jsonl", "--limit", 2)["value_f1"] == 1 / 2
    assert scores(cli, "labels.csv", "--results", "run.jsonl", "--limit", 2)["value_f1"] == 1 / 2
    assert "2 of 3 rows were done" in evaluate(cli, "labels.csv", "-o", "run.jsonl").err
    assert scores(cli, "labels.csv", "-o", "run.jsonl", "--limit", 1)["rows"] == 1


def test_two_runs_are_compared(cli):
    evaluate(cli, "labels.csv", "-o", "a.jsonl")
    cli.model = lambda: last_word_model(answer=lambda text: {"word": text.split()[0]})
    live = scores(cli, "labels.csv", "--results", "a.jsonl", "-o", "b.csv")["comparison"]
    both = ("labels.csv", "--results", "a.jsonl", "--results", "b.csv")
    assert live == scores(cli, *both)["comparison"]
    assert (live["baseline_f1"], live["value_f1"]) == (2 / 3, 1 / 3)
    assert (live["rows_better"], live["rows_worse"]) == (1, 2)
    assert "Too few rows differ" in evaluate(cli, *both).out


def test_a_failed_row_is_a_miss(cli):
    Path("gap.csv").write_text(LABELS.replace("two figs", "two figs" + " more" * 9))
    cli.model = lambda: gg.scripted({"value": lambda p: {"word": 1 if "more" in p else "apple"}})
    found = scores(cli, "gap.csv", "-o", "out.csv")
    assert (found["failed"], found["precision"], found["recall"]) == (1, 1 / 2, 1 / 3)
    assert scores(cli, "gap.csv", "--results", "out.csv")["errors"] == found["errors"]


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_a_templates_captures_are_scored_live_or_from_the_output_of_run(cli, output):
    cli.model = lambda: gg.scripted({"word": "figs"})
    Path("t.j2").write_text("{{ tone }} {{ text }} {{ gen('word') }}")
    given = ("eval", "labels.csv", "--template", "t.j2", "-v", "tone=Dry", "--json")
    cli("run", "t.j2", "--inputs", "labels.csv", "-v", "tone=Dry", "-o", output)
    for more in ((), ("--results", output)):
        assert json.loads(cli(*given, *more).out)["value_f1"] == 1 / 3


@pytest.mark.parametrize(
    "given", ["out.csv", "out.tsv", "out.jsonl --texts mixed.csv", "joined.jsonl"]
)
def test_guidegens_own_output_serves_as_labels_and_as_examples(cli, given):
    Path("mixed.csv").write_text("text,word\ncall +44x,old\n,old\n=sum figs,old\n")
    for output in ("out.csv", "out.tsv", "out.jsonl"):
        cli.extract("mixed.csv", "-o", output)
    lines = zip(
        ("call +44x", "", "=sum figs"), Path("out.jsonl").read_text().splitlines(), strict=True
    )
    Path("joined.jsonl").write_text(
        "\n".join(json.dumps({"text": t} | json.loads(x)) for t, x in lines)
    )
    name, *more = given.split()
    done = evaluate(cli, name, *more, "--examples", name, "--show-rows", "--json")
    found = json.loads(done.out)
    assert [(row["inputs"]["text"], row["label"]["word"]) for row in found["scored_rows"]] == [
        ("call +44x", "+44x"),
        ("=sum figs", "figs"),
    ]
    assert len(found["also_examples"]) == 2
    assert "Left out 1 row that has an error" in done.err


def test_examples_as_a_sheet_are_the_same_job_as_with_a_value_column(cli):
    Path("a.jsonl").write_text('{"text": "some figs", "value": {"word": "figs"}}')
    Path("b.csv").write_text("id,Text,word\n9,some figs,figs\n")
    cli.extract("rows.csv", "--examples", "a.jsonl", "-o", "out.jsonl")
    assert (
        "3 of 3 rows were done"
        in cli.extract("rows.csv", "--examples", "b.csv", "-o", "out.jsonl").err
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "labels.csv -f word:figs|ripe",
            'labels.csv:2: The label does not fit the schema. In "word"',
        ),
        ("labels.csv -f words", 'Is "word" meant to be "words"'),
        ("labels.csv -f word -f size", 'no column for the field "size"'),
        ("labels.csv -f word --column body", 'labels.csv: There is no column "body"'),
        ("labels.csv -f word --label-column gold", 'has no "gold"'),
        ("empty.csv -f word", "empty.csv: There are no labelled rows"),
        ("out.jsonl -f word", "has no texts. Name the file"),
        (
            "labels.csv -f word --results rows.csv",
            'rows.csv:2: The row is no result: it has no "word"',
        ),
        ("labels.csv -f word --results a --results b -o c", "Two runs can be compared"),
        ("labels.csv -f word -o labels.csv --overwrite", "uses this file already"),
        ("labels.csv -f word --template classify", "--template takes no --schema"),
        ("labels.csv -f word -v a=b", "goes with --template"),
    ],
)
def test_bad_input_gets_one_message_before_the_model_loads(cli, arguments, message):
    Path("empty.csv").write_text("text,word\n")
    Path("out.jsonl").write_text('{"row": 0, "value": {"word": "a"}, "finish_reason": "complete"}')
    done = cli("eval", *arguments.split())
    assert (done.status, done.out, cli.loads) == (1, "", 0)
    assert message in done.err
