import gc
import re
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest

from guidegen.constraints import languages
from guidegen.constraints.languages import CACHE_SIZE, prepare
from guidegen.errors import ConstraintError
from guidegen.records.calls import Constraint
from guidegen.text.vocabulary import byte_vocabulary
from tests.constraints.probes import BYTES, accepts, grammar, regex, sample


def schema(source, whitespace=None):
    return prepare(Constraint("schema", source, whitespace))


def test_equal_content_shares_one_language():
    shared = {"type": "string"}
    assert schema({"anyOf": [shared, shared]}) is schema({"anyOf": [{**shared}, {**shared}]})
    assert schema(list[int]) is schema(list[int])
    assert regex("a+") is regex("a+")


def test_content_that_differs_in_any_way_does_not():
    sources = [
        *({"const": value} for value in (1, 1.0, True, "1")),
        {"properties": {"a": {}, "b": {}}},
        {"properties": {"b": {}, "a": {}}},
        Literal[1, 2],
        Literal[2, 1],
    ]
    assert len({id(schema(source)) for source in sources}) == len(sources)
    assert schema({}, "compact") is not schema({})
    assert regex(re.compile("a")) is not regex(re.compile("a", re.IGNORECASE))


def test_a_changed_dict_or_file_is_compiled_again(tmp_path):
    source, path = {"enum": [1]}, tmp_path / "word.lark"
    for number in (1, 2):
        source["enum"][0] = number
        path.write_text(f'start: "{number}"')
        assert schema(source).value(str(number)) == number
        assert accepts(grammar(path), str(number))


def test_sources_too_large_for_a_key_are_not_hashed_without_end():
    ring, wide = {}, {}
    ring["not"] = ring
    for _ in range(60):
        wide = {"allOf": [wide, wide]}
    for source in (ring, wide):
        with pytest.raises(ConstraintError):
            grammar(source)


def test_rows_share_one_compile_which_blocks_no_other(monkeypatch):
    started, release, compiled = threading.Event(), threading.Event(), []
    compile_regex = languages.compile_regex

    def slowly(pattern):
        compiled.append(pattern)
        if pattern == "slow":
            started.set()
            assert release.wait(30)
        return compile_regex(pattern)

    monkeypatch.setattr(languages, "compile_regex", slowly)
    with ThreadPoolExecutor(4) as pool:
        rows = [pool.submit(regex, "slow") for _ in range(4)]
        assert started.wait(30)
        assert accepts(regex("quick"), "quick")
        release.set()
        assert len({id(row.result()) for row in rows}) == 1
    assert compiled == ["slow", "quick"]


def test_threads_share_a_language():
    source = 'root ::= "[" (root | [a-z]{1,300})* "]"'
    serial = [sample(grammar(source), seed, 200) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: sample(grammar(source + " "), n, 200), range(8))) == serial


def test_old_languages_and_vocabularies_are_freed():
    vocabulary = byte_vocabulary()
    regex("kept").matcher(vocabulary).allowed(b" ")
    vocabulary = weakref.ref(vocabulary)
    gc.collect()
    assert vocabulary() is None

    alive = weakref.WeakSet()
    for number in range(500):
        alive.add(language := regex(f"a{number}"))
        language.matcher(BYTES).closing()
    assert len(alive) <= CACHE_SIZE


def test_a_regex_needs_no_schema_library():
    script = (
        "import sys; from guidegen.constraints.languages import Constraint, prepare;"
        "prepare(Constraint('regex', 'a'));"
        "assert not {'pydantic', 'guidegen.constraints.json_schema'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
