"""The table that `extract` shows on a terminal."""

import io
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.console import Console

from guidegen.cli.result_table import ResultTable
from tests.batch.command import in_folder

STRING = {"type": "string"}
VENUE = {"properties": {"name": STRING, "kind": {"enum": ["pub", None]}, "tags": {"items": STRING}}}
ORDER = {"properties": {"lines": {"items": {"properties": {"item": STRING, "n": STRING}}}}}


def table_for(schema, width):
    return ResultTable(schema, 3, Console(file=io.StringIO(), width=width, color_system=None))


def result(value, row=0, **fields):
    return {"row": row, "value": value, "fields": {f"/{k}": v for k, v in fields.items()}}


def test_rows_line_up_under_one_header_and_values_wrap():
    table = table_for(VENUE, 55)
    drawn = [
        table.draw(
            "The Eagle is a pub\nby the river.",
            result({"name": "The Eagle", "kind": "pub", "tags": ["a", "b"]}),
        ),
        table.draw("", {"row": 1, "error": "rows.csv:3: There is no text."}),
        table.draw("Koi", result({"name": "The Golden Paper Koi", "kind": None}, 2)),
    ]
    assert "".join(drawn).splitlines() == [
        "#  text                name          kind   tags",
        "0  The Eagle is a pu…  The Eagle     pub    a, b",
        "1                      rows.csv:3: There is no text.",
        "2  Koi                 The Golden    null",
        "                       Paper Koi",
    ]


def test_nested_values_get_a_line_each():
    value = {"lines": [{"item": "tea", "n": "2"}]}
    drawn = table_for(ORDER, 80).draw("Two teas", result(value, **{"lines/0/n": {"filled": True}}))
    assert drawn.splitlines() == ["0  Two teas", "   lines[0].item  tea", "   lines[0].n     2 !"]


def test_doubtful_values_are_marked_and_the_legend_explains_only_those_marks():
    table = table_for(VENUE, 80)
    fields = {"name": {"confidence": 0.9}, "kind": {"confidence": 0.2}}
    drawn = table.draw("x", result({"name": "A", "kind": "pub"}, **fields))
    assert drawn.split()[-3:] == ["A", "pub", "?"]
    assert table.legend == ["A value with ? has a confidence below 0.5."]


@pytest.mark.parametrize("width", [12, 30, 80, 200])
@pytest.mark.parametrize("count", [1, 30])
def test_no_line_is_too_wide_and_no_value_is_lost(width, count):
    value = {f"field{n}": "文" * 25 for n in range(count)}
    schema = {"properties": dict.fromkeys(value, STRING)}
    drawn = table_for(schema, width).draw("long " * 100, result(value))
    assert max(map(cell_len, drawn.splitlines())) <= width
    assert drawn.count("文") == 25 * count


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (STRING, "pub"),
        ({"items": STRING}, ["pub"]),
        ({}, "pub"),
        (True, {"a": "pub"}),
        (VENUE, {"other": "pub"}),
    ],
)
def test_any_value_is_shown(schema, value):
    assert table_for(schema, 80).draw("x", result(value)).split()[-1] == "pub"


@pytest.mark.parametrize("width", [60, 400])
def test_users_text_is_neither_markup_nor_a_control_sequence(width):
    text = "[/b]:ok:\x1b[2J\u202e"
    schema = {"properties": {text: STRING, "a": STRING, "b": STRING, "c": STRING}}
    table = table_for(schema, width)
    drawn = table.draw(text, result({text: text})) + table.draw("", {"row": 1, "error": text})
    assert drawn.count("[/b]:ok:\\x1b[2J") == 4
    assert not {"\x1b", "\u202e"} & set(drawn)


@pytest.mark.parametrize(
    ("flags", "start"), [([], "#"), (["--to", "jsonl"], '{"row":'), (["-o", "-"], '{"row":')]
)
def test_a_terminal_gets_the_table_unless_a_format_is_asked_for(
    tmp_path, monkeypatch, capsys, flags, start
):
    cli = in_folder(tmp_path, monkeypatch, capsys)
    Path("rows.csv").write_text("text\nan ant\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    assert cli.extract("rows.csv", *flags).out.split()[0] == start
