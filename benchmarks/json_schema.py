"""Measures how many valid JSON values a model can write, and whether any invalid one gets out.

Scripted byte models run through the public API, and the `jsonschema` package judges each value.
"""

import json
import re
import warnings
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jsonschema
import jsonschema_rs
import numpy as np

import guidegen as gg
from benchmarks.json_schema_cases import SchemaCase, argument_parser, json_bytes, load_cases

END = 256
RANDOM_TOKENS = 1024
SPARE_TOKENS = 512
FAILED = object()

NextLogits = Callable[[list[int]], Any]


def preferring(text: bytes) -> NextLogits:
    """Return a model that prefers each byte of `text` at its position, and else to finish."""
    otherwise = np.zeros(257)
    otherwise[[*b'"]}', END]] = 1

    def next_logits(tokens: list[int]) -> Any:
        logits = otherwise.copy()
        logits[text[len(tokens)] if len(tokens) < len(text) else END] = 20
        return logits

    return next_logits


def at_random(seed: int) -> NextLogits:
    generator = np.random.default_rng(seed)
    return lambda tokens: generator.normal(size=257)


class Scorecard:
    """Runs the cases, and counts how often each measure is met. `notes` names the misses."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self._error = ""
        self._next_logits: NextLogits = at_random(0)
        self._lm = gg.from_function(lambda tokens: self._next_logits(tokens), context=1 << 20)

    def needs_another_document(self, case: SchemaCase) -> bool:
        """Return whether the schema refers to a remote document, which guidegen never fetches."""
        self._run(case, preferring(b""), 1)
        declared = case.schema.get("$schema", "") if isinstance(case.schema, dict) else ""
        return "never fetched" in self._error or "localhost" in declared

    def instances(self, case: SchemaCase) -> None:
        """Check that each valid instance can be written, and that no invalid one can."""
        faults = []
        for wanted in case.valid:
            if not same(self._run(case, preferring(json_bytes(wanted)), _budget(wanted)), wanted):
                faults.append(f"did not get {json_bytes(wanted)[:60]!r}")
        for wanted in case.invalid:
            value = self._run(case, preferring(json_bytes(wanted)), _budget(wanted))
            if same(value, wanted):
                faults.append(f"got {json_bytes(wanted)[:60]!r}")
            if case.has_small_instance:
                self._count("steered to a valid value", value is not FAILED, case, self._error)
        if not case.valid and not case.invalid and self._run(case, preferring(b""), 1024) is FAILED:
            faults.append(self._error)  # With no instance to aim for, any valid value will do.
        self._count("schemas wholly right", not faults, case, faults[0] if faults else "")

    def random(self, case: SchemaCase, seed: int) -> None:
        """Check that a random model ends with a valid value."""
        if case.has_small_instance:
            value = self._run(case, at_random(seed), RANDOM_TOKENS)
            self._count("random runs that end valid", value is not FAILED, case, self._error)

    def _run(self, case: SchemaCase, next_logits: NextLogits, budget: int) -> Any:
        self._next_logits, self._error = next_logits, ""
        try:
            generation = self._lm.generate("", schema=case.schema, max_tokens=budget)
        except gg.GuidegenError as error:
            self._error = str(error)[:200]
            return FAILED
        complaint = validation_error(case.schema, json.loads(generation.text))
        self._count("values returned that are valid", not complaint, case, complaint)
        return generation.value

    def _count(self, measure: str, is_met: bool, case: SchemaCase, note: str) -> None:
        self.counts[measure] += 1
        self.counts[f"{measure}, met"] += is_met
        if not is_met:
            self.notes.append(f"{measure}: {case.name}: {note}")


def _budget(wanted: Any) -> int:
    return len(json_bytes(wanted)) + SPARE_TOKENS


def same(left: Any, right: Any) -> bool:
    """Return whether two values are equal as JSON, where 1 is 1.0 and is not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def validation_error(schema: Any, value: Any) -> str:
    """Return why `value` is invalid, or "". `multipleOf` is judged exactly, not in floats."""
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    exact = jsonschema.validators.extend(draft, {"multipleOf": _multiple_of})
    errors = exact(schema, format_checker=_FORMATS).iter_errors(value)
    try:
        return next((f"{error.json_path}: {error.message[:200]}" for error in errors), "")
    except re.error:  # Such as for \p{Letter}, which Python's patterns lack.
        return "" if jsonschema_rs.is_valid(schema, value) else "jsonschema-rs refuses it"


def _multiple_of(validator: Any, step: float, value: Any, _: Any) -> Any:
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


_FORMATS = jsonschema.Draft202012Validator.FORMAT_CHECKER


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--list", action="store_true", help="name each miss")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases, scorecard = load_cases(options), Scorecard()
    for seed, case in enumerate(cases):
        if not (options.data.is_dir() and scorecard.needs_another_document(case)):
            scorecard.instances(case)
            scorecard.random(case, seed)
    if options.list:
        print(*sorted(scorecard.notes), sep="\n")
    for measure, count in sorted(scorecard.counts.items()):
        if not measure.endswith(", met"):
            met = scorecard.counts[f"{measure}, met"]
            print(f"{measure:32} {met:6} of {count:6}  {met / count:.1%}")


if __name__ == "__main__":
    main()
