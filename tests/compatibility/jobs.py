"""Command-line jobs that write resume journals. Add jobs, but do not edit a recorded one."""

import json
import os
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest import mock

import guidegen as gg

from .command import guidegen
from .models import byte_model

TEXTS = ["Ada met Bo.", "Cy, in Köln", 'Di said "hi"', "", "Ed left early", "Flo has 3 cats"]
SCHEMA = {
    "type": "object",
    "properties": {"who": {"type": "string", "x-quote": True}, "n": {"enum": [1, 2, 3]}},
    "required": ["who", "n"],
}
INPUTS = {
    "rows.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in TEXTS),
    "rows.csv": "id,body\n"
    + "".join(f'{row},"{text.replace(chr(34), 2 * chr(34))}"\n' for row, text in enumerate(TEXTS)),
    "schema.json": json.dumps(SCHEMA),
    "examples.jsonl": '{"text": "Al ran.", "value": {"who": "Al", "n": 1}}\n',
    "main.j2": '{{ tone }} {{ text }}: {{ gen("reply") }} {% include "part.j2" %}',
    "part.j2": '{{ select("kind", ["x", "y"]) }}',
    "hub/models--example--small/refs/main": "0123456789abcdef0123456789abcdef01234567",
    "model.gguf": "A model file is known by its name, size and date.",
    "model/config.json": "{}",
    "model/model.safetensors": "So is each file of a model's folder.",
}
_MODIFIED_NS = 1_700_000_000 * 10**9  # whole seconds, which every file system can store

# Each job's arguments, by the name of its output file.
JOBS = {
    "extract.jsonl": "extract rows.jsonl --schema schema.json -m example/small",
    "extract.csv": "extract rows.csv --column body -f who:quote -f n:bool? -m model.gguf --context 2048",
    "examples.tsv": "extract rows.jsonl --schema schema.json --examples examples.jsonl "
    "--instructions Who? --max-tokens 40 -m model --dtype float32 --quantize int8 --heads 2",
    "run.jsonl": "run main.j2 --inputs rows.jsonl -v tone=Dry -m example/small "
    "--seed 5 --temperature 0.9 --max-tokens 6",
    "run.csv": "run main.j2 --inputs rows.jsonl -v tone:=3 -m model --overflow slide --max-tokens 4",
    "remote.jsonl": "run main.j2 --inputs rows.jsonl -v tone=Dry -m http://127.0.0.1:1 "
    "--remote-model small --server vllm --temperature 1 --seed 0 --max-tokens 4",
}


def write_inputs(folder):
    for name, text in INPUTS.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        os.utime(path, ns=(_MODIFIED_NS, _MODIFIED_NS))


def run_job(output, folder, *more_arguments):
    """Run a job in `folder`. Return its exit status, its standard error, and the texts it ran."""
    prompts = []
    with chdir(folder), _stand_in_model(prompts):
        status, _, err = guidegen(*JOBS[output].split(), "-o", output, *more_arguments)
    return status, err, [t for t in TEXTS if t and any(t.encode() in p for p in prompts)]


@contextmanager
def _stand_in_model(prompts):
    """Make `gg.load` give the hashed model whatever it is asked for, so that nothing is opened."""

    def load(*_, **__):
        return byte_model(on_call=lambda tokens: prompts.append(bytes(tokens)))

    with (
        mock.patch.object(sys.modules[gg.load.__module__], "load", load),
        mock.patch.object(gg, "load", load),
        mock.patch("huggingface_hub.constants.HF_HUB_CACHE", "hub"),
    ):
        yield
