"""The docs site's hooks. `make docs` builds the site itself, and fails on a broken link."""

import re

import guidegen as gg
from scripts.site_hooks import api_reference, on_page_markdown


def test_the_api_reference_has_every_export_once():
    assert sorted(re.findall(r"(?m)^::: guidegen\.(\w+)$", api_reference())) == sorted(gg.__all__)


def test_the_api_reference_shows_the_keys_that_an_options_dict_inherits():
    entry = api_reference().split("::: guidegen.RunOptions\n")[1].split(":::")[0]
    assert set(re.findall(r"(?m)^\| `(\w+)`", entry)) == gg.RunOptions.__optional_keys__
    assert "| `top_k` | `int` | `0` |" in entry


def test_markdown_for_a_repository_host_is_adapted_for_mkdocs():
    page = "```sh no-run\n```\n[a file](../Makefile), [a page](chat.md)\n| `a\\|b` | c\\|d |"
    assert on_page_markdown(page) == "```sh\n```\na file, [a page](chat.md)\n| `a|b` | c\\|d |"
