"""Writing the page. Users' text enters it only as JSON data, which the script shows as text."""

import base64
import hashlib
import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template

from guidegen.batch.file_io import holds_data, writing
from guidegen.batch.report.entries import entry
from guidegen.batch.row_results import RowResult
from guidegen.batch.rows import Row
from guidegen.errors import InputError


def check_report(path: Path, job: str) -> None:
    """Raise if `path` holds anything but an earlier report of the job with this digest."""
    if holds_data(path):
        with writing(path), path.open("rb") as file:
            if job.encode() not in file.read(1024):
                raise InputError("The file exists already. Name another, or give --overwrite.").at(
                    str(path)
                )


def write_report(path: Path, rows: Iterable[tuple[Row, RowResult]], column: str, job: str) -> None:
    style, script = _part("page.css"), _part("page.js")
    policy = f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'"
    page = Template(_part("page.html"))
    top, bottom = page.substitute(job=job, policy=policy, style=style, script=script).split(
        "[ROWS]"
    )
    with writing(path), path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(top)
        for row, result in rows:
            data = json.dumps(entry(row, result, column), ensure_ascii=False, separators=(",", ":"))
            # With no `<` in it, no text can end the element that holds it.
            file.write(data.replace("<", "\\u003c") + "\n")
        file.write(bottom)


def _part(name: str) -> str:
    return files("guidegen.batch.report").joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
