"""The parts of a Generation that a classifier and a one-field extractor fill in alike."""

from guidegen.errors import InputError
from guidegen.extraction.classification.scorer import Verdict
from guidegen.programs.transcript import Transcript
from guidegen.records.json_text import JsonPath, pointer
from guidegen.records.outputs import Field, Usage


def confidences(verdict: Verdict, several: list[int] | None, path: JsonPath) -> dict[str, Field]:
    """Return the fields of the value at `path`: the likeliest label, or the list `several`.

    An empty list is as sure as it is that the likeliest label does not apply.
    """
    shares = verdict.probabilities
    if several:
        return {pointer((*path, at)): Field(shares[label]) for at, label in enumerate(several)}
    return {pointer(path): Field(max(shares) if several is None else 1 - max(shares))}


def usage_since(before: Usage, p: Transcript) -> Usage:
    """Return the work that a transcript has done since its usage was `before`."""
    now = p.usage
    return Usage(
        now.prompt_tokens - before.prompt_tokens,
        now.cached_tokens - before.cached_tokens,
        now.generated_tokens - before.generated_tokens,
        now.forward_passes - before.forward_passes,
        now.seconds - before.seconds,
    )


def cannot_give_probabilities() -> InputError:
    """Return the error for a threshold on a server that cannot score labels."""
    return InputError(
        "threshold needs each label's probability, which this server does not give. Leave it out, "
        "or use a local model or `guidegen serve`."
    )
