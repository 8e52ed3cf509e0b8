"""MkDocs hooks that build the docs site from pages that are written for a repository host.

They make the README the home page, adapt what MkDocs reads differently, and fill the API reference
with everything that guidegen exports.
"""

import re
import sys
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))  # MkDocs imports a hook by its path, and not as part of a package.

import guidegen  # noqa: E402
from scripts.option_tables import option_table  # noqa: E402

# An export goes in the section with the longest prefix of its module's name.
_SECTIONS = {
    "Loading and running a model": ("guidegen.loading", "guidegen.model"),
    "Programs and extraction": ("guidegen",),
    "Results": ("guidegen.records",),
    "Integrations": ("guidegen.integrations",),
    "Errors": ("guidegen.errors",),
    "Options": ("guidegen.records.options",),
    "Type aliases and constants": ("",),  # These belong to no module of ours.
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README as the home page, with its links made relative to docs/."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    home = re.sub(r"\]\((?!https?:|#)", "](../", readme).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=home))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Return a page's Markdown in the form that MkDocs needs."""
    markdown = re.sub(r"(?m)^(```\w+) no-run$", r"\1", markdown)  # a mark for tests/test_manual.py
    # The site holds no file from outside docs/, so a link to one becomes its text.
    markdown = re.sub(r"\[([^][]+)\]\(\.\./[^)]+\)", r"\1", markdown)
    markdown = re.sub(r"<!-- exports -->", lambda _: api_reference(), markdown)
    return re.sub(r"(?m)^\|.*", _with_plain_bars_in_code, markdown)


def api_reference() -> str:
    """Return the Markdown that documents each of guidegen's exports."""
    sections: dict[str, list[str]] = {title: [] for title in _SECTIONS}
    for name in sorted(guidegen.__all__, key=lambda name: (name[0].isupper(), name)):
        title = _section_of(getattr(getattr(guidegen, name), "__module__", ""))
        entry = f"::: guidegen.{name}"
        if title == "Errors":
            entry += "\n    options: {show_bases: true, inherited_members: false}"
        elif title == "Options":  # One table reads better than a heading for each key.
            entry += "\n    options: {members: false, inherited_members: false}"
            entry += f"\n\n{option_table(name, with_types=True)}"
        sections[title].append(entry)
    return "\n\n".join(f"## {title}\n\n" + "\n\n".join(body) for title, body in sections.items())


def _section_of(module: str) -> str:
    titles = {prefix: title for title, prefixes in _SECTIONS.items() for prefix in prefixes}
    return titles[max((prefix for prefix in titles if module.startswith(prefix)), key=len)]


def _with_plain_bars_in_code(row: re.Match[str]) -> str:
    """In a table's code spans, a repository host needs `|` escaped, and MkDocs shows the escape."""
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])
