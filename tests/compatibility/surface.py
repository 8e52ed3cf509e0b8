"""Reading the public surface: names, signatures, options, output keys, commands and routes."""

import inspect
import re
import warnings

import guidegen as gg

from .command import guidegen
from .models import byte_model

# Users are given these objects, and never make them.
_NOT_CONSTRUCTED = ("Model", "Result", "Stream", "Transcript")
# Templates call these on our behalf. No page names them, and they take a private type.
_INTERNAL = ("Transcript.list_turns", "Transcript.list_item")
_PROTOCOLS = (
    "call", "getitem", "setitem", "contains", "iter", "len", "aiter", "enter", "exit", "aenter", "aexit",
)  # fmt: skip
UNKNOWN = "zzqqzzqq"


def names():
    """Return what each export, and each public member of one, is: by its dotted name."""
    found = {}
    examples = _examples()
    for name in gg.__all__:
        found[name] = described(getattr(gg, name), with_signature=name not in _NOT_CONSTRUCTED)
    classes = {n: getattr(gg, n) for n in gg.__all__ if inspect.isclass(getattr(gg, n))}
    for name, cls in (classes | {"Field": type(examples["Field"])}).items():
        builtin = {m for base in cls.__mro__ if base.__module__ == "builtins" for m in vars(base)}
        protocols = [f"__{p}__" for p in _PROTOCOLS if f"__{p}__" in dir(cls)]
        public = [member for member in dir(examples.get(name, cls)) if member[0] != "_"]
        for member in sorted({*public, *protocols} - builtin):
            if (dotted := f"{name}.{member}") not in _INTERNAL:
                is_operator = member in protocols and member != "__call__"
                found[dotted] = described(getattr(cls, member, None), not is_operator)
    return found


def described(thing, with_signature):
    """Return what kind of thing it is, with each parameter as [name, kind, repr of default]."""
    if inspect.isclass(thing):
        bases = [b.__name__ for b in thing.__mro__[1:] if _is_public_base(b)]
        description = {"kind": "class", "bases": bases}
        with_signature &= not issubclass(thing, BaseException | str | dict)
    elif inspect.isroutine(thing) and callable(thing):
        description = {"kind": "async" if inspect.iscoroutinefunction(thing) else "function"}
    else:
        return {"kind": "value"}
    if with_signature:
        parameters = inspect.signature(thing).parameters.values()
        description["parameters"] = [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in parameters
            if p.name != "self"
        ]
    return description


def _is_public_base(base):
    return base.__name__ in gg.__all__ or base.__module__ in ("builtins", "collections.abc")


def _examples():
    """Return an object of each class that has attributes or a `to_dict`."""

    async def transcript(p):
        return p

    with byte_model() as lm:
        program = gg.Program('{{ gen("x", schema={"type": "boolean"}, logprobs=1) }}')
        with lm.stream(program) as stream:
            chunk, result = list(stream)[-1], stream.result()
        generation = result.generations[0]
        return {
            "Choice": generation.choices[0],
            "Chunk": chunk,
            "Field": generation.fields[""],
            "Generation": generation,
            "Model": lm,
            "Program": program,
            "Result": result,
            "Stream": stream,
            "TopLogprob": generation.tokens[0].top_logprobs[0],
            "Transcript": lm.run(transcript).returned,
            "Usage": result.usage,
        }


def dict_keys():
    """Return the keys that each record's `to_dict` gives."""
    return {n: list(x.to_dict()) for n, x in _examples().items() if hasattr(x, "to_dict")}


def option_takers(lm):
    """Return a way to pass keyword options to each function that takes any, by its name."""

    def in_program(call):
        async def program(p):
            await call(p)

        lm.run(program, max_tokens=1)

    def loader(function, *arguments):
        # A wrong value ends the call after the names are checked, and before anything is loaded.
        return lambda **o: function(*arguments, **{"overflow": UNKNOWN} | o)

    def template(text):
        return lambda **o: lm.run(text.replace("OPTION", f"{next(iter(o))}=none"), max_tokens=1)

    return {
        "load": loader(gg.load, "missing.gguf"),
        "from_function": loader(gg.from_function, len),
        "from_llama_cpp": loader(gg.from_llama_cpp, None),
        "from_transformers": loader(gg.from_transformers, None, None),
        "extractor": lambda **o: gg.extractor(bool, **o),
        "TransformersProcessor": lambda **o: gg.TransformersProcessor(None, None, **o),
        "LlamaCppProcessor": lambda **o: gg.LlamaCppProcessor(None, **o),
        "RayMapper": lambda **o: gg.RayMapper("a", lambda: lm, **o),
        "Model.run": lambda **o: lm.run("a", **o),
        "Model.stream": lambda **o: lm.stream("a", **o).result(),
        "Model.map": lambda **o: list(lm.map("a", [{}], **o)),
        "Model.generate": lambda **o: lm.generate("a", **{"max_tokens": 1} | o),
        "Model.select": lambda **o: lm.select("a", **{"options": ["b"]} | o),
        "Model.extract": lambda **o: lm.extract("a", **{"schema": bool} | o),
        "Transcript.gen": lambda **o: in_program(lambda p: p.gen(**o)),
        "Transcript.select": lambda **o: in_program(
            lambda p: p.select(**{"name": "x", "options": ["b"]} | o)
        ),
        "Transcript.quote": lambda **o: in_program(
            lambda p: p.quote(**{"name": "x", "source": "b"} | o)
        ),
        "Transcript.geneach": lambda **o: in_program(
            lambda p: p.geneach(**{"name": "x", "item": p.gen, "max": 1} | o)
        ),
        "gen in a template": template("{{ gen(OPTION) }}"),
        "select in a template": template('{{ select("x", ["b"], OPTION) }}'),
        "quote in a template": template('{{ quote("x", "b", OPTION) }}'),
    }


def accepts(taker, option):
    """Return whether a function knows an option's name, whatever it says about the value."""
    try:
        taker(**{option: None})
    except (gg.GuidegenError, TypeError) as error:
        return not re.search(f"(has no|unexpected keyword) argument ['\"]{option}", str(error))
    return True


def options():
    """Return each function's options, as its answer to an unknown one lists them."""
    found = {}
    with byte_model() as lm:
        for name, taker in option_takers(lm).items():
            try:
                taker(**{UNKNOWN: None})
            except gg.GuidegenError as error:
                listed = re.search(r"It takes: ([\w, ]+)", str(error))[1].split(", ")
                found[name] = [option for option in listed if accepts(taker, option)]
    return found


def commands():
    """Return each command's arguments and flags, as `--help` shows them."""
    listing = guidegen("--help")[1].partition("Commands:")[2]
    return {name: _flags(name) for name in re.findall(r"(?m)^  (\S+)", listing)}


def _flags(command):
    text = guidegen(command, "--help")[1]
    usage = text.partition("[OPTIONS]")[2].partition("\n\n")[0]
    found = {"arguments": {"usage": usage.split()}}
    for entry in re.split(r"\n  (?=-)", text.partition("Options:")[2])[1:]:
        head = re.split(r"  |\n", entry)[0]
        notes = re.findall(r"\[([^\[\]]*)\]", " ".join(entry[len(head) :].split()))
        notes = [note for listed in notes[-1:] for note in listed.split("; ")]
        choices = re.search(r"[\[<](\w+(?:\|\w+)+)[\]>]", head)
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", head):
            found[flag] = {
                "takes a value": not head.split()[-1].startswith("-"),
                "required": "required" in notes,
                "default": next((n[9:] for n in notes if n.startswith("default: ")), None),
                "variable": next((n[9:] for n in notes if n.startswith("env var: ")), None),
                "choices": choices[1].split("|") if choices else [],
            }
    return found


def routes():
    """Return the fields of each route's request, and whether each is required."""
    from guidegen.server.app import create_app  # Not public: the server serves no OpenAPI page.

    with byte_model() as lm, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate Operation ID")  # of GET and HEAD
        document = create_app(lm).openapi()
    known = document["components"]["schemas"]

    def fields(schema, path):
        if "$ref" in schema:
            schema = known[schema["$ref"].rpartition("/")[2]]
        for other in [*schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
            yield from fields(other, path)
        for name, field in schema.get("properties", {}).items():
            yield f"{path}{name}", name in schema.get("required", [])
            yield from fields(field, f"{path}{name}.")

    found = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            content = operation.get("requestBody", {}).get("content", {})
            body = content.get("application/json", {}).get("schema", {})
            found[f"{method.upper()} {path}"] = dict(fields(body, ""))
    return found
