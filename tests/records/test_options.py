"""Each option has one declaration, and the signatures that name an option agree with it."""

import ast
import inspect
from collections import Counter
from itertools import pairwise
from typing import get_type_hints, is_typeddict

import pytest

import guidegen as gg
from guidegen.records.options import calls, loading
from guidegen.records.options.declaration import declarations
from tests.byte_models import wanting


def keys_written_in(module):
    """Yield each key of the module's TypedDicts, and whether a docstring stands under it."""
    for node in ast.parse(inspect.getsource(module)).body:
        body = node.body if isinstance(node, ast.ClassDef) else []
        for statement, following in pairwise([*body, None]):
            if isinstance(statement, ast.AnnAssign):
                yield statement.target.id, isinstance(following, ast.Expr)


@pytest.mark.parametrize("module", [calls, loading])
def test_each_option_is_declared_once_with_a_docstring(module):
    keys = list(keys_written_in(module))
    assert set(Counter(name for name, _ in keys).values()) == {1}
    assert [name for name, is_documented in keys if not is_documented] == []


@pytest.mark.parametrize("module", [calls, loading])
def test_each_default_passes_its_own_check(module):
    for options in filter(is_typeddict, vars(module).values()):
        for name, option in declarations(options).items():
            assert option.default is None or option.check.accepts(option.default), name


@pytest.mark.parametrize(
    ("function", "options"),
    [(gg.load, loading.LoadSettings), (gg.extractor, calls.ExtractorArguments)],
)
def test_a_signature_has_the_declared_types_and_defaults(function, options):
    _, *named, rest = inspect.signature(function).parameters.values()
    declared, types = declarations(options), get_type_hints(options)
    assert [(p.default, p.annotation) for p in named] == [
        (declared[p.name].default, types[p.name]) for p in named
    ]
    (unpacked,) = rest.annotation.__args__
    assert {*(p.name for p in named), *declarations(unpacked)} == set(declared)


@pytest.mark.parametrize("name", declarations(calls.SamplingOptions))
def test_a_sampling_option_is_checked_wherever_it_applies(name):
    lm, wrong = wanting(""), {name: "high"}
    for use in (
        lambda: lm.generate("", **wrong),
        lambda: lm.run("", **wrong),
        lambda: lm.extract("", int, **wrong),
        lambda: gg.Program(f"{{{{ quote('x', 'y', {name}='high') }}}}"),
    ):
        with pytest.raises(gg.GuidegenError, match=f"{name} must be .*, not 'high'"):
            use()
