import pytest

from tests.byte_models import CHAT, wanting

WORD = "{{ gen(regex='[a-z]+') }}"


@pytest.mark.parametrize(
    ("arguments", "wanted", "items"),
    [
        ("", "a, bb, c.", ["a", "bb", "c"]),
        (", max=2", "a, bb, c.", ["a", "bb"]),
        ("", ".", []),
        (", min=2", "a.", ["a", "a"]),
        (", max=0", "a.", []),
    ],
)
def test_the_model_ends_the_list_between_its_bounds(arguments, wanted, items):
    source = (
        f"{{% geneach 'x', join=', '{arguments} %}}{WORD}{{% endgeneach %}}.{{{{ x | length }}}}"
    )
    result = wanting(wanted).run(source)
    assert result["x"] == items
    assert result.text == f"{', '.join(items)}.{len(items)}"
    assert len(result.generations) == len(items)


@pytest.mark.parametrize(
    ("loop", "wanted"),
    [
        (f"{{% geneach 'x', join='' %}}\n- {WORD}\n{{% endgeneach %}}", "- a\n- b\nThat is all."),
        (f"{{% geneach 'x', join='\\n' %}}{WORD}{{% endgeneach %}}", "a\nb\n\nDone"),
        (f"{{% geneach 'x', join='\\n' %}}{WORD}{{% endgeneach %}}", "a\nb"),
        (f"{{% geneach 'x', join=' ' %}}{WORD}{{% endgeneach %}} END", "a b END"),
        (f"[{{% geneach 'x', join=', ' %}}'{WORD}'{{% endgeneach %}}]", "['a', 'b']"),
        (
            f"{{% geneach 'x', join='' %}}{{{{ loop.index }}}}. {WORD};{{% endgeneach %}}",
            "1. a;2. b;That is all.",
        ),
        (f"{{% geneach 'x' %}}{WORD}{{% endgeneach %}}, and more", "a, b, and more"),
        (
            f"{{% geneach 'x', join=',' %}}{WORD}{{% if x %}}{{% break %}}{{% endif %}}{{% endgeneach %}}",
            "a,b,c",
        ),
    ],
)
def test_common_list_layouts(loop, wanted):
    assert wanting(wanted).run(loop)["x"] == ["a", "b"]


def test_an_item_of_several_calls_is_a_dict_and_lists_nest():
    source = (
        "{% geneach 'rows', join=';' %}{{ gen('key', regex='[a-z]') }}="
        "{% geneach 'digits', join=',', min=1 %}{{ gen(regex='[0-9]') }}{% endgeneach %}"
        "{% endgeneach %}"
    )
    assert wanting("a=1,2;b=3").run(source)["rows"] == [
        {"key": "a", "digits": ["1", "2"]},
        {"key": "b", "digits": ["3"]},
    ]


def test_the_body_may_append_to_the_lists_own_name():
    source = (
        "{% geneach 'x', join=',' %}{{ gen('x', regex='[a-z]', list_append=true) }}{% endgeneach %}"
    )
    assert wanting("a,b").run(source)["x"] == ["a", "b"]


def test_python_programs_have_the_same_loop():
    async def listing(p):
        return await p.geneach("x", lambda: p.gen(regex="[a-z]+"), join=", ")

    result = wanting("a, bb.").run(listing)
    assert result["x"] == result.returned == ["a", "bb"]


@pytest.mark.parametrize(
    ("body", "item"),
    [
        ("{{ gen('a', regex='a') }}-{{ gen(regex='b') }}", "a-b"),
        (
            "{{ gen('a', regex='a', list_append=true) }}{{ gen('a', regex='b', list_append=true) }}",
            {"a": ["a", "b"]},
        ),
        ("{% hidden %}secret{% endhidden %}x", "x"),
        ("{{ gen(regex='a', hidden=true) }}{{ gen(regex='b') }}", "b"),
    ],
)
def test_an_item_loses_no_value_and_holds_no_hidden_text(body, item):
    source = f"{{% geneach 'x', min=1, max=1 %}}{body}{{% endgeneach %}}"
    assert wanting("").run(source)["x"] == [item]


def test_a_reasoning_model_thinks_before_its_list():
    lm = wanting("<think>Hm.</think>- a\n- b\n", "<user>U</user><assistant>", chat_template=CHAT)
    loop = f"{{% geneach 'x', join='' %}}- {WORD}\n{{% endgeneach %}}"
    result = lm.run(
        f"{{% user %}}U{{% enduser %}}{{% assistant %}}{loop}{{% endassistant %}}", think=50
    )
    assert (result["x"], result.generations[0].thinking) == (["a", "b"], "Hm.")
