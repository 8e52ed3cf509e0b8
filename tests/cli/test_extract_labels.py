"""`guidegen extract` with a schema that only asks for a label."""

import csv
from pathlib import Path

import pytest

from tests.batch.command import in_folder
from tests.extraction.test_classification import biased, model


@pytest.fixture
def extract(tmp_path, monkeypatch, capsys):
    (tmp_path / "rows.csv").write_text("id,text\n7,I paid.\n8,Hello.\n9,\n")
    cli = in_folder(tmp_path, monkeypatch, capsys)
    cli.model = lambda: model(biased)
    return lambda *flags: cli("extract", "rows.csv", "-f", "kind:bug|fee", *flags)


def test_a_row_has_its_probabilities_and_an_unsure_one_has_no_value(extract):
    sure, unsure, empty = extract("--threshold", 0.7).lines
    assert (sure["value"], sure["probabilities"]) == ({"kind": "fee"}, {"fee": 0.75, "bug": 0.25})
    assert (unsure["value"], unsure["probabilities"]) == (None, {"bug": 0.5, "fee": 0.5})
    assert "no text" in empty["error"]


def test_a_sheet_leaves_an_unsure_cell_blank_and_keeps_its_confidence(extract):
    extract("--threshold", 0.7, "-o", "out.csv", "--report", "out.html")
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["kind"], row["confidence"]) for row in rows[:2]] == [("fee", "0.75"), ("", "0.5")]
    assert "Hello." in Path("out.html").read_text("utf-8")


@pytest.mark.parametrize("flags", [("--threshold", 0.9), ("--embedder", "none")])
def test_a_job_does_not_resume_under_other_options(extract, flags):
    extract("-o", "out.jsonl")
    assert "--overwrite" in extract("-o", "out.jsonl", *flags).err
