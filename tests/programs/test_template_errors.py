import pytest

import guidegen as gg
from tests.byte_models import CHAT, END, scripted


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (
            "{{ gen('a', stop_regx='x') }}",
            gg.TemplateError,
            'no argument "stop_regx". Did you mean "stop_regex"',
        ),
        ("{{ gen('a', 'b') }}", gg.TemplateError, "only name by position"),
        ("{{ gen('a', max_tokens=-1) }}", gg.TemplateError, "max_tokens must be"),
        ("{{ select('a') }}", gg.TemplateError, "needs a name and options"),
        ("{{ select('a', []) }}", gg.ConstraintError, "no options"),
        ("{{ gen('a', regex='(') }}", gg.ConstraintError, "regex"),
        ("{{ gen('a', schema={'type': 'nope'}) }}", gg.ConstraintError, "type"),
        ("{{ gen('a', stop_regex='(') }}", gg.ConstraintError, "stop regex"),
        ("{{ gen('a') | upper }}", gg.TemplateError, "must stand alone"),
        ("{{ 'x' ~ select('a', ['b']) }}", gg.TemplateError, "must stand alone"),
        (
            "{% filter upper %}{{ gen('a') }}{% endfilter %}",
            gg.TemplateError,
            "prompt at that point is unknown",
        ),
        ("{% set x %}{{ gen('a') }}{% endset %}", gg.TemplateError, "is unknown"),
        (
            "{% macro m() %}{{ gen() }}{% endmacro %}{% set x = m() %}",
            gg.TemplateError,
            "is unknown",
        ),
        (
            "{% geneach 'a' %}{{ loop.last }}{% endgeneach %}",
            gg.TemplateError,
            "loop.last is unknown",
        ),
        ("{% geneach 'a', mx=3 %}{% endgeneach %}", gg.TemplateError, 'Did you mean "max"'),
        ("{% asistant %}", gg.TemplateError, 'Did you mean "assistant"'),
        ("{% extends 'typo.j2' %}", gg.TemplateError, 'no template "typo.j2"'),
        ("{% user %}", gg.TemplateError, "enduser"),
        ("{{ a | uper }}", gg.TemplateError, 'Did you mean "upper"'),
        ("{{ a", gg.TemplateError, "end of print statement"),
    ],
)
def test_a_broken_template_fails_to_compile_with_its_line(source, error, message):
    with pytest.raises(error, match=rf"(?s)^t\.j2:2: .*{message}"):
        gg.Program("line one\n" + source, name="t.j2")


@pytest.fixture(scope="module")
def lm():
    return scripted(lambda _: END, chat_template=CHAT)


def test_a_path_among_the_inputs_is_no_way_to_the_disk(lm):
    with pytest.raises(gg.TemplateError, match="sandboxed"):
        lm.run("{{ path.read_text() }}", {"path": gg.bundled("json")})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% if text %}{{ txet }}{% endif %}", '"txet" has no value. Did you mean "text"'),
        ("{% if text %}{{ select('a', kinds) }}{% endif %}", '"kinds" has no value'),
        ("{{ text.nothing }}", "has no attribute 'nothing'"),
        ("{{ 1 / 0 }}", "ZeroDivisionError"),
        ("{% include text %}", 'no template "x"'),
        (
            "{% set l = [0] * 10**6 %}{% do l.extend(range(9)) %}{% do l.extend('x' * 49999999) %}",
            "50,000,000",
        ),
        ("{% user %}{% system %}{% endsystem %}{% enduser %}", "inside a user block"),
        (
            "{% macro m() %}{{ caller() | upper }}{% endmacro %}{% call m() %}{{ gen() }}{% endcall %}",
            "is unknown",
        ),
        ("{{ text.__class__.__mro__ }}", "sandboxed"),
        ("{{ gen(schema=dict['str', '1 / 0']) }}", "cannot make a Python type"),
        ("{{ gen(schema=dict.print) }}", "cannot make a Python type"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "1,000,000 loop turns",
        ),
        (
            "{% for a in range(9999) %}{% for b in range(9999) if not b %}{% endfor %}{% endfor %}",
            "loop turns",
        ),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "more than 100 deep"),
        ("{% for a in range(999) %}{{ 'x' * 999999 }}{% endfor %}", "50,000,000 characters"),
        ("{{ 'x' * 10**12 }}", "50,000,000 characters"),
        ("{{ 'x' | center(10**12) }}", "50,000,000 characters"),
        ("{{ 'x'.ljust(10**12) }}", "50,000,000 characters"),
        ("{{ '%999999999999s' % 1 }}", "50,000,000 characters"),
        ("{{ ('x' * 10**6).replace('x', 'y' * 10**6) }}", "50,000,000 characters"),
        (
            "{% set n = namespace(s='x') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "50,000,000",
        ),
        ("{{ 9 ** (9 ** 99) }}", "100,000 bits"),
    ],
)
def test_a_fault_at_run_time_has_its_line(lm, source, message):
    with pytest.raises(gg.TemplateError, match=rf"^t\.j2:2: .*{message}"):
        lm.run(gg.Program("{# one #}\n" + source, name="t.j2"), {"text": "x"})


def test_a_missing_input_fails_before_any_model_work():
    seen = []
    lm = scripted(lambda _: END, seen)
    with pytest.raises(gg.TemplateError, match=r'<template>:2: .*"ticket" is missing.*"tickets"'):
        lm.run("{{ gen() }}\n{{ ticket }}", {"tickets": 1})
    assert not seen
    assert lm.run("{% if a is defined %}{{ a }}{% endif %}{{ b | default(2) }}").text == "2"


def test_includes_stay_in_their_folder_and_report_their_own_lines(lm, tmp_path):
    folder = tmp_path / "templates"
    folder.mkdir()
    (tmp_path / "secret.txt").write_text("secret")
    (folder / "link.j2").symlink_to(tmp_path / "secret.txt")
    (folder / "self.j2").write_text("{% include 'self.j2' %}")
    (folder / "broken.j2").write_text("\n\n{% if %}")
    (folder / "failing.j2").write_text("\n{{ 1 / 0 }}")
    expected = {
        "../secret.txt": "outside of",
        str(tmp_path / "secret.txt"): "outside of",
        "link.j2": "outside of",
        "self.j2": "includes itself",
        "broken.j2": "^broken.j2:3: ",
        "failing.j2": "^failing.j2:2: ",
    }
    for name, message in expected.items():
        for source in ("{% include name %}", f"{{% include '{name}' %}}"):
            with pytest.raises(gg.TemplateError, match=message):
                lm.run(gg.Program(source, folder=folder), {"name": name})


def test_half_a_surrogate_pair_is_refused(lm):
    with pytest.raises(gg.InputError, match="surrogate"):
        lm.run("{{ text }}", {"text": "a\udfff"})
