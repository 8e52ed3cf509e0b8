"""Rewrite the manual's option tables from their declarations in guidegen/records/options.

`make option-tables` runs this. It fills each marked region of the pages under docs/:

    <!-- option table: RunControls -->
    <!-- end -->

`option table` gives a table of names, defaults and docstrings. `option names` gives only the names,
on one line, for use inside a sentence or a table's cell. `option support` is followed by kinds of
server, and gives a table of the sampling options that each supports.

For the first two, the first word after the colon is a TypedDict of options, and by default all its
keys are shown. Further words pick among them, in order. Each is a key, another TypedDict (its
keys), or `*` (all keys), and a leading `-` leaves those keys out:

    <!-- option table: LocalOptions draft_depth draft_width -->
    <!-- option table: GenArguments name schema * -SamplingOptions -->
"""

import json
import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path

import griffe

from guidegen.records.options.calls import SamplingOptions
from guidegen.records.options.declaration import declarations
from guidegen.remote.loading import DIALECTS

ROOT = Path(__file__).parents[1]
_PACKAGE = "guidegen.records.options"
_REGION = re.compile(
    r"(<!-- option (table|names|support): ([^>]+) -->).*?(<!-- end -->)", re.DOTALL
)


def with_current_tables(page: str) -> str:
    """Return the text of a page with each marked region written anew."""

    def fill(region: re.Match[str]) -> str:
        opening, kind, selection, closing = region.groups()
        if kind == "names":
            return opening + _names(selection) + closing
        table = option_table(selection) if kind == "table" else _support_table(selection.split())
        return f"{opening}\n\n{table}\n\n{closing}"

    return _REGION.sub(fill, page)


def option_table(selection: str, with_types: bool = False) -> str:
    """Return the Markdown table of the options that the words of a marker select."""
    options, *words = selection.split()
    declared, members = declarations(_typed_dict(options)), _source(options).all_members
    headings = ["Option", *["Type"] * with_types, "Default", "Meaning"]
    rows = [_row(headings), "|---" * len(headings) + "|"]
    for key in _selected_keys(options, words):
        docstring = members[key].docstring
        if docstring is None:
            raise LookupError(f"{options} has no docstring under {key}.")
        type_ = members[key].annotation.slice.elements[0]  # the T of Annotated[T, Option(...)]
        default, meaning = _default(declared[key].default), " ".join(docstring.value.split())
        rows.append(_row([f"`{key}`", *[f"`{type_}`"] * with_types, default, meaning]))
    return "\n".join(rows)


def _support_table(servers: list[str]) -> str:
    rows = [_row(["Option", *(f"`{kind}`" for kind in servers)]), "|---" * (1 + len(servers)) + "|"]
    for key in declarations(SamplingOptions):
        cells = ["Yes" if key in DIALECTS[kind].sampling_table else "Refused" for kind in servers]
        rows.append(_row([f"`{key}`", *cells]))
    return "\n".join(rows)


def _row(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _names(selection: str) -> str:
    options, *words = selection.split()
    return ", ".join(f"`{key}`" for key in _selected_keys(options, words))


def _selected_keys(options: str, words: list[str]) -> list[str]:
    declared = declarations(_typed_dict(options))

    def keys_of(word: str) -> Iterable[str]:
        if word == "*":
            return declared
        if word in declared:
            return [word]
        return [key for key in declarations(_typed_dict(word)) if key in declared]

    wanted = [word for word in words if not word.startswith("-")] or ["*"]
    left_out = {key for word in words if word.startswith("-") for key in keys_of(word[1:])}
    keys = dict.fromkeys(key for word in wanted for key in keys_of(word))
    return [key for key in keys if key not in left_out]


def _default(value: object) -> str:
    if value in (None, (), {}):
        return ""
    return f"`{json.dumps(value) if isinstance(value, str) else value}`"


def _typed_dict(name: str) -> type:
    return getattr(import_module(_source(name).module.path), name)


def _source(name: str) -> griffe.Class:
    """Return a TypedDict as griffe reads it from the source. Python drops its keys' docstrings."""
    for module in _package().modules.values():
        if name in module.members and not module[name].is_alias:
            return module[name]
    raise LookupError(f"{name} is neither an option of this table nor a TypedDict in {_PACKAGE}.")


@cache
def _package() -> griffe.Module:
    return griffe.load(_PACKAGE, search_paths=[ROOT])


if __name__ == "__main__":
    for path in sorted((ROOT / "docs").glob("*.md")):
        text = path.read_text(encoding="utf-8")
        if (current := with_current_tables(text)) != text:
            path.write_text(current, encoding="utf-8")
            print(f"Rewrote {path.relative_to(ROOT)}")
