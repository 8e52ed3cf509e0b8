"""What lookup drafts, with no model."""

import guidegen as gg
from tests.byte_models import replying, wanting
from tests.engine.drafting.support import RECORD


def test_text_copied_from_the_prompt_takes_few_passes():
    text = "The quick brown fox jumps over the lazy dog, twice."
    prompt = f"Copy this. {text}\nCopy: "
    generation = wanting(text, prompt).generate(prompt)
    assert generation.text == text
    assert generation.usage.tokens_per_pass > 3
    assert [token.origin for token in generation.tokens[-20:]].count("drafted") >= 17


def test_one_pass_settles_several_fields_once_a_program_has_written_them():
    lm = replying('{"name": "Bo", "kind": "abc", "tags": [12, 1]}')
    first, *_, last = (lm.generate(f"Row {row}.", schema=RECORD) for row in range(4))
    assert last.value == first.value == {"name": "Bo", "kind": "abc", "tags": [12, 1]}
    assert first.usage.forward_passes > 6
    assert last.usage.forward_passes <= 2
    assert [token.origin for token in last.tokens].count("sampled") <= 2


def test_a_constraints_few_alternatives_are_drafted_with_no_history():
    generation = wanting("yes or no").generate("", regex="(yes|no) or (yes|no)!?")
    assert generation.text == "yes or no"
    assert generation.usage.forward_passes < 3


def test_a_string_copied_from_the_users_text_is_drafted_from_its_start_to_its_end():
    schema = {"type": "object", "properties": {"who": {"type": "string"}, "n": {"enum": [1, 2]}}}
    lm = replying('{"who": "Jo Anne Li", "n": 2}')
    generation = lm.generate(
        "we met Jo Anne Li today\n", schema=schema | {"required": ["who", "n"]}
    )
    assert generation.value == {"who": "Jo Anne Li", "n": 2}
    assert "".join(t.text for t in generation.tokens if t.origin == "drafted").count("Anne") == 1
    assert generation.usage.forward_passes <= 6


def test_drafts_can_be_turned_off_for_one_run_which_leaves_no_history():
    lm, program = replying("Some words."), gg.Program("Go: {{ gen('x') }}")
    passes = [lm.run(program, draft=draft).usage.forward_passes for draft in (False, True, True)]
    assert passes[:2] == [12, 12] and passes[2] < 6
    assert lm.run(program, draft=False).usage.forward_passes == 12
