"""`--show-prompt` prints what the model was given, and changes nothing else."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.batch.command import in_folder, last_word_model

ROOT = Path(__file__).parents[2]
TEMPLATE = (
    "{% user %}{{ text }}{% enduser %}{% assistant %}{{ gen('first') }}{% endassistant %}"
    "{% user %}again{% enduser %}{% assistant %}{{ gen() }}{% endassistant %}"
)
NOTHING = "There is no prompt to show"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    command = in_folder(tmp_path, monkeypatch, capsys)
    command.model = lambda: last_word_model(answer=lambda text: text.split()[-1])
    Path("t.j2").write_text(TEMPLATE)
    Path("rows.csv").write_text("id,text\n0,\n1,a fig\n2,a plum\n")
    return command


def shown(text):
    """Each printed prompt, by its heading."""
    return dict(
        re.findall(r"(?s)--- Prompt of (.*?) ---\n(.*?)\n--- End of the prompt ---\n", text)
    )


def test_a_single_run_shows_each_calls_exact_prompt(cli):
    command = ["run", "t.j2", "-v", "text=\x1b[2J [red] fig"]
    plain, done = cli(*command), cli(*command, "--show-prompt")
    first = "<user>\x1b[2J [red] fig</user><assistant>"
    assert shown(done.err) == {
        'call 1, "first"': first,
        "call 2": f'{first}"fig"</assistant><user>again</user><assistant>',
    }
    assert (done.status, done.out, plain.err) == (0, plain.out, "")


def test_json_and_an_output_file_get_no_prompt(cli):
    done = cli("run", "t.j2", "-v", "text=fig", "--json", "-o", "out.json", "--show-prompt")
    assert (len(shown(done.err)), done.out) == (2, "")
    assert "<user>" not in Path("out.json").read_text()


def test_a_job_shows_its_first_row_that_has_a_prompt_and_writes_the_same_files(cli):
    seen = []
    cli.model = lambda: last_word_model(seen=seen)
    cli.extract("rows.csv", "-o", "plain.csv")
    done = cli.extract("rows.csv", "-o", "shown.csv", "--show-prompt")
    ((heading, prompt),) = shown(done.err).items()
    assert heading == 'call 1, "value", for row 1'
    assert prompt.endswith("<user>a fig</user><assistant>")
    assert any(given.startswith(prompt) for given in seen)
    for suffix in ("csv", "csv.resume"):
        assert Path(f"shown.{suffix}").read_bytes() == Path(f"plain.{suffix}").read_bytes()


def test_a_row_that_fails_in_its_run_is_passed_over(cli):
    Path("t.j2").write_text("{{ '' * (1 // id|int) }}" + TEMPLATE)
    done = cli("run", "t.j2", "--inputs", "rows.csv", "--show-prompt")
    assert "error" in done.lines[0]
    assert list(shown(done.err)) == ['call 1, "first", for row 1', "call 2, for row 1"]


def test_a_resumed_job_shows_the_first_row_that_it_runs(cli):
    cli.model = last_word_model
    command = ["rows.csv", "-o", "out.jsonl"]
    cli.extract(*command)
    for path in Path().glob("out.jsonl*"):
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    assert list(shown(cli.extract(*command, "--show-prompt").err)) == ['call 1, "value", for row 2']
    assert NOTHING in cli.extract(*command, "--show-prompt").err


def test_a_run_without_calls_says_so(cli):
    Path("t.j2").write_text("Hello")
    done = cli("run", "t.j2", "--show-prompt")
    assert (done.out, NOTHING in done.err) == ("Hello\n", True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("command", ["extract rows.csv -f word", "run t.j2 -v text@=text.txt"])
def test_a_terminal_gets_the_prompt_whole_and_without_control_characters(cli, command):
    text = f"\x1b]0;title\x07 \x9b2J [bold] {'long ' * 40}fig"
    Path("text.txt").write_text(text, encoding="utf-8")
    Path("rows.csv").write_text(f"text\n{text}\nplum\n", encoding="utf-8")
    reader, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "tests.batch.command", *command.split(), "--show-prompt"],
        env=os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm", "PYTHONUTF8": "1"},
        stdout=terminal,
        stderr=terminal,
    ):
        os.close(terminal)
        data = b""
        with contextlib.suppress(OSError):
            while more := os.read(reader, 65536):
                data += more
    os.close(reader)
    screen = data.decode().replace("\r\n", "\n")
    prompt, *_ = shown(screen).values()
    assert f"<user>\\x1b]0;title\\x07 \\x9b2J [bold] {'long ' * 40}fig</user>" in prompt
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", prompt)
    # It starts a line: a new one after streamed text, or the one from which the bar was erased.
    assert screen[: screen.index("--- Prompt")].endswith(("\n", "\n\x1b[0m", "\x1b[2K"))


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_run_that_fails_shows_its_prompts_up_to_the_failed_call(cli, flags):
    Path("t.j2").write_text(TEMPLATE.replace("gen()", "gen(regex='a{9}', max_tokens=1)"))
    done = cli("run", "t.j2", "-v", "text=fig", "--show-prompt", *flags)
    first = "<user>fig</user><assistant>"
    assert shown(done.err) == {
        'call 1, "first"': first,
        "call 2": f'{first}"fig"</assistant><user>again</user><assistant>',
    }
    assert done.status
    assert "Raise max_tokens" in f"{done.err}{done.status}"
    assert not (flags and done.out)
