import ast
import csv
import io
import json
import re
import sqlite3
from contextlib import closing

import pytest
from markdown_it import MarkdownIt

from guidegen.files import bundled
from tests.constraints.probes import accepts, after, grammar, sample


def check_json(text):
    json.dumps(json.loads(text), allow_nan=False, ensure_ascii=False).encode()


def check_csv(text):
    widths = {len(row) for row in csv.reader(io.StringIO(text, newline=""), strict=True)}
    assert len(widths) == 1 and min(widths) >= 2


def check_arithmetic(text):
    nodes = ast.walk(ast.parse(text, mode="eval").body)
    kinds = ast.BinOp, ast.UnaryOp, ast.Constant, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.USub
    assert all(isinstance(node, kinds) for node in nodes)


def check_sql(text):
    """The database is empty, so only what SQLite finds after parsing is let through."""
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("EXPLAIN " + text)
        except sqlite3.OperationalError as error:
            assert re.search("no such|no tables|ORDER BY term|result columns|returns", str(error))


def check_markdown_list(text):
    tokens = MarkdownIt().parse(text)
    outermost = [token.type for token in tokens if token.level == 0]
    assert len(outermost) == 2 and outermost[0].endswith("list_open")
    assert sum(token.type == "list_item_open" for token in tokens) >= len(text.splitlines())


CHECKS = {
    "json": check_json,
    "csv": check_csv,
    "arithmetic": check_arithmetic,
    "sql": check_sql,
    "markdown_list": check_markdown_list,
}


@pytest.mark.parametrize("name", CHECKS)
def test_random_output_passes_a_real_parser(name):
    language = grammar(bundled(name))
    for seed in range(150):
        CHECKS[name](sample(language, seed, seed))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("json", json.dumps({"a": [1, -2.5e-7, None, {}], "🦊": 'x"\n'}, indent=4)),
        ("json", json.dumps([True, {"晴": []}], ensure_ascii=False, separators=(",", ":"))),
        ("csv", 'name,note\nAda Lane,"one, ""two""\nthree"\n,\n'),
        ("arithmetic", "(1.5 + 2)*-3 - 4 / 0.5"),
        ("markdown_list", "- one *two*\n  - three\n- four\n"),
        ("markdown_list", "1. one\n   - two\n2. three"),
        ("sql", "SELECT * FROM orders WHERE total>=10 AND name LIKE 'O''%' LIMIT 5;"),
        ("sql", "SELECT a-1, -a FROM t WHERE a NOT IN (SELECT b FROM u) OR a IS NOT NULL"),
        (
            "sql",
            'SELECT DISTINCT u.Name, COUNT(*) AS n\nFROM users u\nLEFT JOIN "order" AS o ON '
            "o.user_id = u.id\nGROUP BY u.Name\nHAVING n BETWEEN 1 AND 9\nORDER BY n DESC, 1",
        ),
    ],
)
def test_everyday_text_is_allowed(name, text):
    CHECKS[name](text)
    assert accepts(grammar(bundled(name)), text)


@pytest.mark.parametrize(
    ("name", "start"),
    [("json", "["), ("csv", "a,"), ("csv", '"'), ("arithmetic", "1"), ("sql", "SELECT"),
     ("markdown_list", "- a")],
)  # fmt: skip
@pytest.mark.parametrize("space", " \n\t")
def test_whitespace_is_bounded(name, start, space):
    assert not after(grammar(bundled(name)), start).consume(space.encode() * 50)


def test_an_sql_name_is_any_word_but_a_reserved_one():
    language = grammar(bundled("sql"))
    reserved = re.findall(r"\w+", " ".join(re.findall("//   (.*)", bundled("sql").read_text())))
    words = {word[:cut] + end for word in reserved for cut in range(1, 18) for end in ("", "x")}
    assert {word for word in words if not accepts(language, f"SELECT 1 FROM {word}")} == {*reserved}
    for word in words - {*reserved}:
        check_sql(f"SELECT {word}(1), {word}.{word} FROM {word} {word}")
