import asyncio
import threading

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import guidegen as gg
from tests.byte_models import CHAT, END, replying, scripted

FILES = {
    "part.j2": "<{{ n }}{% set inner = 1 %}>\n",
    "plain.j2": "plain{% if true %}!{% endif %}",
    "macros.j2": "dropped{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}{% set k = 5 %}",
    "base.j2": "[{% block body %}base {{ n }}{% endblock %}|{% block tail %}t{% endblock %}]",
    "asks.j2": "Q{{ gen('inner', max_tokens=1) }}",
}
INPUTS = {"n": 3, "word": "<b> & x", "items": ["a", "b"], "tree": [["x"], [], ["y"]]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def seen():
    return []


@pytest.fixture
def lm(seen):
    """Writes the last digit of its prompt's length."""
    with scripted(lambda text: str(len(text) % 10), seen, chat_template=CHAT) as lm:
        yield lm


LEAVES = st.sampled_from(
    [
        *("a", " ", "\n", "  b\n", "{# note #}", "{% raw %}{{ x }}{% endraw %}", "<i>"),
        *("{{ n }}", "{{ word }}", "{{- n -}}", "{{ items | join('-') }}", "{{ none }}"),
        *("{{ word ~ n }}", "{{ n * 2 + 1 }}", "{{ '%s!' % word }}", "{{ word.upper() }}"),
        *("{{ word | e }}", "{{ word | safe }}", "{{ x | default('d') }}", "{{ n if n > 3 }}"),
        *("{% set n = n + 1 %}", "{% set x, word = 1, 'w' %}", "{{ m(n) }}", "{{ m(1) | upper }}"),
        *("{% include 'part.j2' %}", "{% include 'plain.j2' without context %}"),
        *("{% import 'macros.j2' as lib %}{{ lib.twice(word) }}{{ lib.k }}", "{{ [m(2)] }}"),
        *("{% from 'macros.j2' import twice %}{{ twice(n) }}", "{% include 'no' ignore missing %}"),
        "{% for leaf in tree recursive %}({{ leaf if leaf is string else loop(leaf) }}){% endfor %}",
        "{% for leaf in [[[]]] recursive %}({{ loop(leaf) }}){% endfor %}",
    ]
)
BLOCKS = st.sampled_from(
    [
        "{% if n > 3 %}A{% else %}B{% endif %}",
        "  {% if n %}\nA\n  {% endif %}\nB",
        "{% for x in items %}A{{ loop.index }}{% else %}B{% endfor %}",
        "{% for n in range(3) if n %}A{% if n == 2 %}{% break %}{% endif %}B{% endfor %}",
        "{% filter upper %}A{% endfilter %}B",
        "{% set x | trim %}A{% endset %}B{{ x }}",
        "{% with n = 9 %}A{% endwith %}B",
        "{% call(x) wrap() %}A{{ x }}{% endcall %}B",
        "{% autoescape true %}A{% endautoescape %}B",
        "{% macro own(word='q') %}A{% endmacro %}{{ own() }}B{{ own('r') | length }}",
    ]
)
BODIES = st.recursive(
    st.lists(LEAVES, max_size=3).map("".join),
    lambda inner: st.builds(
        lambda block, a, b: block.replace("A", "\0").replace("B", b).replace("\0", a),
        BLOCKS,
        inner,
        inner,
    ),
    max_leaves=6,
)
PRELUDE = (
    "{% macro m(v) %}m{{ v }}<{% endmacro %}"
    "{% macro wrap() %}({{ caller(7) }}{{ caller(8) | trim }}){% endmacro %}"
)
FRAMES = st.sampled_from(
    [
        "@",
        "{% extends 'base.j2' %}lost{% block body %}@{{ super() }}{{ self.tail() }}{% endblock %}",
    ]
)


@pytest.fixture(scope="module")
def silent():
    return scripted(lambda _: END)


@settings(derandomize=True, deadline=None, max_examples=250)
@given(frame=FRAMES, body=BODIES)
def test_a_template_without_calls_renders_as_jinja_renders_it(silent, folder, frame, body):
    source = PRELUDE + frame.replace("@", body)
    stock = jinja2.Environment(
        loader=jinja2.DictLoader(FILES),
        extensions=["jinja2.ext.loopcontrols"],
        trim_blocks=True,
        lstrip_blocks=True,
        enable_async=True,  # Without it, Jinja misplaces an include without context.
    )
    expected = stock.from_string(source).render(INPUTS)
    assert silent.run(gg.Program(source, folder=folder), INPUTS).text == expected


G = "{{ gen('g', max_tokens=1) }}"


@pytest.mark.parametrize(
    ("source", "prompts", "text"),
    [
        (f"ab{G}c{{{{ g }}}}", ["ab"], "ab2c2"),
        (f"{{% for x in 'ab' %}}{{{{ x }}}}{G}{{% endfor %}}={{{{ g }}}}", ["a", "a1b"], "a1b3=3"),
        (
            f"{{% macro m(x) %}}{{{{ x }}}}{G}.{{% endmacro %}}a{{{{ m('b') }}}}{{{{ g }}}}",
            ["ab"],
            "ab2.2",
        ),
        ("a{% include 'asks.j2' %}{{ inner }}", ["aQ"], "aQ22"),
        ("a{% include 'asks.j2' without context %}{{ inner }}", ["aQ"], "aQ22"),
        (f"{{% extends 'base.j2' %}}{{% block body %}}x{G}{{% endblock %}}", ["[x"], "[x2|t]"),
        (
            f"{{% macro w() %}}({{{{ caller() }}}}){{% endmacro %}}{{% call w() %}}a{G}{{% endcall %}}",
            ["(a"],
            "(a2)",
        ),
        ("a{% set x = gen(max_tokens=1) %}{{ x | int + 1 }}", ["a"], "a12"),
        ("a{% if select('s', ['1', '2']) == '1' %}y{% endif %}{{ s }}", ["a"], "a1y1"),
        (f"{{% filter upper %}}a{{% endfilter %}}{G}", ["A"], "A1"),
        ("{{ gen('x' ~ 1, max_tokens=1) }}{{ x1 }}", [""], "00"),
    ],
)
def test_each_call_sees_the_text_before_it_and_its_capture_lasts(
    lm, seen, folder, source, prompts, text
):
    program = gg.Program(source, folder=folder)
    assert [lm.run(program).text for _ in range(2)] == [text] * 2
    assert seen == prompts * 2


def test_the_later_of_a_set_and_a_capture_wins_and_parameters_stay_local(lm):
    source = (
        f"{{{{ g }}}}{{% set g = 'old' %}}{{% for _ in [1] %}}{G}{{% endfor %}}{{{{ g }}}}"
        "{% for g in 'x' %}{{ g }}{% endfor %}{% set g = g ~ '!' %}{{ g }}"
    )
    result = lm.run(source, {"g": "in"})
    assert (result.text, result["g"]) == ("in22x2!", "2")


def test_values_and_generated_text_are_never_template_code():
    result = replying("{{ 7*7 }}").run("{{ a }}>{{ gen('b') }}{{ b }}", {"a": "{% x %}"})
    assert result.text == "{% x %}>{{ 7*7 }}{{ 7*7 }}"


def test_an_input_may_have_the_name_of_a_call(lm):
    assert lm.run("{{ select }}{{ select('s', ['b']) }}", {"select": "a"}).text == "ab"


def test_hidden_text_is_kept_in_the_result_and_out_of_later_prompts(lm, seen):
    source = (
        "a{{ gen('h', hidden=true) }}{% hidden %}bb{{ gen('i') }}{% endhidden %}"
        "c{{ i }}{{ gen('j') }}"
    )
    result = lm.run(source, max_tokens=1)
    assert dict(result) == {"h": "1", "i": "3", "j": "3"}
    assert (seen, result.text) == (["a", "abb", "ac3"], "ac33")
    assert [generation.name for generation in result.generations] == ["h", "i", "j"]


def test_a_hidden_block_can_hold_whole_turns(lm, seen):
    ask = "{% user %}@{% enduser %}{% assistant %}{{ gen() }}{% endassistant %}"
    lm.run(f"{{% hidden %}}{ask}{{% endhidden %}}{ask.replace('@', 'b')}", max_tokens=1)
    assert seen == ["<user>@</user><assistant>", "<user>b</user><assistant>"]


def test_a_set_inside_a_role_block_lasts_and_a_break_closes_the_block(lm, seen):
    source = (
        "{% for _ in 'ab' %}{% user %}u{% break %}{% enduser %}{% endfor %}\n\n"
        "{% user %}{% set x = 'v' %}{% enduser %}{% assistant %}{{ x }}{{ gen() }}{% endassistant %}"
    )
    lm.run(source, max_tokens=1)
    assert seen == ["<user>u</user><user></user><assistant>v"]


def test_list_append_collects_in_order(lm):
    source = "{% for _ in range(3) %}{{ gen('x', list_append=true) }}{% endfor %}{{ x | length }}"
    result = lm.run(source, max_tokens=1)
    assert (result["x"], result.text) == (["0", "1", "2"], "0123")


def test_the_callers_functions_run_in_the_middle_of_a_turn(lm, seen):
    threads = []

    def double(text):
        threads.append(threading.current_thread().name)
        return text * 2

    async def later(text):
        await asyncio.sleep(0)
        return f"<{text}>"

    source = "{{ gen('a') }}{{ double(a) }}{{ a | later }}{{ tool(a | double) }}{{ gen() }}"
    lm.run(
        gg.Program(source, functions={"double": double, "later": later}),
        {"tool": later},
        max_tokens=1,
    )
    assert seen[-1] == "000<0><00>"
    assert all(name.startswith("guidegen-function") for name in threads)


def test_a_blocking_function_stalls_no_other_run(lm):
    release = threading.Event()
    with lm.stream("{{ wait(10) }}", {"wait": lambda seconds: release.wait(seconds)}) as blocked:
        assert lm.generate("a", max_tokens=1).text == "1"
        release.set()
        assert blocked.result().text == "True"


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda t: t.encode("utf-8-sig"),
        lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_a_file_with_a_bom_or_crlf_behaves_as_the_clean_one(lm, tmp_path, encode):
    (tmp_path / "inner.j2").write_bytes(encode("é\nb\n"))
    (tmp_path / "main.j2").write_bytes(
        encode("{% if true %}\na\n{% endif %}\n{% include 'inner.j2' %}\n")
    )
    assert lm.run(gg.Program.from_file(tmp_path / "main.j2")).text == "a\né\nb"


def test_a_program_lists_its_inputs_and_captures(folder):
    program = gg.Program(
        "{% set text = text | trim %}{% for row in rows %}{{ row }}{{ loop.index }}{% endfor %}"
        "{% macro m(x) %}{{ x }}{{ late }}{% endmacro %}{% set late = range(2) %}{{ tone | default }}"
        "{{ select('kind', kinds) }}{{ kind }}{% include 'asks.j2' %}{% include 'part.j2' %}",
        folder=folder,
    )
    assert program.inputs == ("text", "rows", "tone", "kinds", "n")
    assert program.captures == ("kind", "inner")


def test_a_notebook_shows_a_result_escaped_with_generated_text_marked():
    lm = replying("<b>", chat_template=CHAT)
    source = "{% user %}{{ a }}{% enduser %}{% assistant %}{{ gen('\"x') }}{% endassistant %}"
    html = lm.run(source, {"a": "<script>"})._repr_html_()
    assert "&lt;script&gt;" in html
    assert 'title="&quot;x">&lt;b&gt;</mark>' in html
    assert "<script>" not in html


@pytest.mark.parametrize(
    "expression",
    [
        "items | map('upper') | sort(reverse=true) | join",
        "items | reject('eq', 'a') | max",
        "items | select | reverse | batch(1) | list",
        "'A' in items | map('upper')",
        "'-'.join(tree | selectattr('count') | select | map(attribute=0))",
        "1234567 | tojson",
        "'Order: 20240101 for %s' % n",
    ],
)
def test_ordinary_expressions_give_what_jinja_gives(silent, expression):
    source = f"{{{{ {expression} }}}}"
    assert silent.run(source, INPUTS).text == jinja2.Template(source).render(INPUTS)


def test_scopes_hold_around_a_capture(lm, folder):
    source = (
        "{% set n = 'old' %}{{ gen('n') }}{% for n in 'a' %}{% include 'part.j2' %}{% endfor %}"
        "{% macro m() %}{% set n = 'own' %}{{ n }}{% endmacro %}{{ m() }}{{ n }}"
    )
    assert lm.run(gg.Program(source, folder=folder), max_tokens=1).text == "0<a>own0"


@pytest.mark.parametrize(
    "source",
    [
        "{% block b %}{% set x = x | default('kind') %}{% endblock %}",
        "{{ x }}{{ gen('x') }}",
        "{% set t = x %}{{ t | default('a') }}",
    ],
)
def test_a_name_that_may_come_from_outside_is_an_input(source):
    program = gg.Program(source)
    assert program.inputs == ("x",)
    program.check_inputs([])
    assert gg.Program("{{ range }}{{ dict() }}").inputs == ("range",)
