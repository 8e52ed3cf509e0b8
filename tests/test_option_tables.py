"""The manual's option tables say what the declarations say."""

import pytest

from scripts.option_tables import ROOT, with_current_tables


@pytest.mark.parametrize("page", sorted((ROOT / "docs").glob("*.md")), ids=lambda path: path.name)
def test_a_pages_option_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("<!-- option") == text.count("<!-- end -->")
    assert text == with_current_tables(text), "Run `make option-tables`."


def test_a_stale_table_is_rewritten_with_each_keys_default_and_docstring():
    page = "Before\n<!-- option table: ListOptions join -->\n| stale |\n<!-- end -->\nAfter"
    assert with_current_tables(page).splitlines() == [
        "Before",
        "<!-- option table: ListOptions join -->",
        "",
        "| Option | Default | Meaning |",
        "|---|---|---|",
        '| `join` | `", "` | The text between two items. |',
        "",
        "<!-- end -->",
        "After",
    ]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("", "`followed_by`, `min`, `max`, `join`"),
        (" join * -min", "`join`, `followed_by`, `max`"),
        (" -GenOptions", "`min`, `max`, `join`"),
    ],
)
def test_the_words_of_a_marker_pick_and_order_the_keys(words, names):
    opening = f"<!-- option names: ListOptions{words} -->"
    assert with_current_tables(f"{opening}<!-- end -->") == f"{opening}{names}<!-- end -->"


def test_the_support_table_says_which_server_refuses_a_sampling_option():
    rows = with_current_tables("<!-- option support: vllm openai --><!-- end -->").splitlines()
    assert "| `top_k` | Yes | Refused |" in rows
    assert "| `top_p` | Yes | Yes |" in rows


def test_a_marker_that_names_no_option_is_an_error():
    with pytest.raises(LookupError, match="jion"):
        with_current_tables("<!-- option table: ListOptions jion --><!-- end -->")
