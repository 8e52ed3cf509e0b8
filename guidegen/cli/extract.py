"""`guidegen extract`: read a value of a schema from each row of some files."""

import csv
import io
import json
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from guidegen.cli import options
from guidegen.errors import BudgetWarning, InputError
from guidegen.files import read_text


def extract(
    files: Annotated[list[Path], Argument(help="JSON Lines or CSV files.")],
    schema: Annotated[Path, Option(help="A JSON Schema file.")],
    model: options.ModelName = None,
    column: Annotated[str, Option(help="The column that holds the text.")] = "text",
    instructions: Annotated[str | None, Option(help="What to tell the model.")] = None,
    examples: Annotated[Path | None, Option(help="Rows with a text and its value.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write to this file.")] = None,
    max_tokens: options.MaxTokens = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    quantize: options.Quantize = None,
    context: options.Context = None,
) -> None:
    """Extract a value of a schema from each row of some files."""
    from rich.console import Console
    from rich.progress import track

    from guidegen.extraction.extractor import extractor
    from guidegen.records.outputs import jsonable

    shown = _read(examples, "value") if examples else []
    program = extractor(schema, instructions=instructions, examples=shown, max_tokens=max_tokens)
    rows = [{"text": row.get(column)} for path in files for row in _read(path, column)]
    warnings.simplefilter("ignore", BudgetWarning)
    failed = 0
    with (
        output.open("x", encoding="utf-8") if output else nullcontext(sys.stdout) as file,
        options.load_model(model, device, dtype, quantize, context) as lm,
    ):
        results = lm.map(program, rows, errors="return")
        hidden = not sys.stderr.isatty() or file.isatty()
        bar = track(results, "Extracting", len(rows), console=Console(stderr=True), disable=hidden)
        for number, result in enumerate(bar):
            line: dict[str, Any] = {"row": number}
            if result.error:
                failed += 1
                line["error"] = str(result.error)
            else:
                answer = result.generations[0]
                line["value"], line["finish_reason"] = answer.value, answer.finish_reason
                line["fields"] = answer.fields
            print(json.dumps(jsonable(line), ensure_ascii=False), file=file, flush=True)
    print(f"{len(rows)} rows, {failed} failed.", file=sys.stderr)
    raise Exit(1 if failed else 0)


def _read(path: Path, column: str) -> list[dict[str, Any]]:
    text = read_text(path)
    try:
        if path.suffix.lower() == ".csv":
            rows = list(csv.DictReader(io.StringIO(text)))
        else:
            rows = [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot read the rows: {error}.").at(str(path)) from None
    if not any(column in row for row in rows):
        raise InputError(f'There is no column "{column}". Name one with --column.').at(str(path))
    return rows
