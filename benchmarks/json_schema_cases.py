"""Schemas with valid and invalid instances, for the JSON Schema benchmarks."""

import argparse
import gzip
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SAMPLES = Path(__file__).with_name("json_schema_samples.jsonl")
_SUITE_DRAFTS = {
    "draft4": "http://json-schema.org/draft-04/schema#",
    "draft6": "http://json-schema.org/draft-06/schema#",
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2019-09": "https://json-schema.org/draft/2019-09/schema",
}


@dataclass(frozen=True)
class SchemaCase:
    name: str
    schema: Any
    valid: list[Any]
    invalid: list[Any]

    @property
    def has_small_instance(self) -> bool:
        return any(len(json_bytes(value)) < 512 for value in self.valid)


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        default=_SAMPLES,
        help="MaskBench as JSON lines, or one draft's folder of the official test suite",
    )
    parser.add_argument("--part", default="1/1", help="K/N takes every Nth schema, from the Kth")
    return parser


def load_cases(options: argparse.Namespace) -> list[SchemaCase]:
    first, step = map(int, options.part.split("/"))
    path = options.data
    return (_suite(path) if path.is_dir() else _lines(path))[first - 1 :: step]


def _case(name: str, schema: Any, tests: list[dict[str, Any]]) -> SchemaCase:
    valid = [test["data"] for test in tests if test["valid"]]
    return SchemaCase(name, schema, valid, [test["data"] for test in tests if not test["valid"]])


def _lines(path: Path) -> list[SchemaCase]:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [_case(**json.loads(line)) for line in data.splitlines()]


def _suite(folder: Path) -> list[SchemaCase]:
    """Read a folder of the official test suite. For older drafts, its name gives `$schema`."""
    cases = []
    for path in sorted(folder.glob("*.json")):
        for group in json.loads(path.read_bytes()):
            schema = group["schema"]
            if folder.name in _SUITE_DRAFTS and isinstance(schema, dict):
                schema = {"$schema": _SUITE_DRAFTS[folder.name]} | schema
            cases.append(_case(f"{path.stem}: {group['description']}", schema, group["tests"]))
    return cases
