"""`guidegen extract` on dates, with a model that copies the last word of each text."""

import csv
import json
from pathlib import Path

import pytest

from tests.batch.command import in_folder

SCHEMA = {"properties": {"word": {"type": "string", "format": "date"}}, "required": ["word"]}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    command = in_folder(tmp_path, monkeypatch, capsys)
    Path("rows.csv").write_text("text\nPaid 14/01/2018\nPaid 03/04/2021\n")
    Path("schema.json").write_text(json.dumps(SCHEMA))
    return command


def test_the_flag_settles_the_order(cli):
    done = cli.extract("rows.csv", "--date-order", "month-first")
    assert done.words == ["2018-01-14", "2021-03-04"]
    assert "ambiguous" not in done.out


def test_an_ambiguous_date_is_marked_and_ranks_low(cli):
    lines = cli.extract("rows.csv").lines
    assert [line["fields"]["/word"].get("ambiguous") for line in lines] == [None, True]
    cli.extract("rows.csv", "-o", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert [row["confidence"] for row in csv.DictReader(file)] == ["1.0", "0.4"]


def test_a_job_does_not_resume_in_another_order(cli):
    cli.extract("rows.csv", "-o", "out.jsonl")
    again = cli.extract("rows.csv", "-o", "out.jsonl", "--date-order", "month-first")
    assert again.status != 0
    assert "changed" in again.err
