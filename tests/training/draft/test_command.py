"""`guidegen train-draft` on a tiny random model, from prompts to a head that changes no output."""

import csv
import errno
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import guidegen as gg
from guidegen.cli.main import app
from guidegen.training.draft import run, task
from guidegen.training.draft.corpus import AnswerCorpus
from guidegen.training.draft.evaluation import HeadEvaluation
from guidegen.training.draft.trainer import Trainer
from tests.backends.hf.eagle.heads import CONFIG, random_tensors, save_head
from tests.backends.hf.tiny import tiny, tokenizer

PROMPTS = [f"Question {number} of the day" for number in range(20)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("training")
    tiny("llama", initializer_range=0.05).save_pretrained(home / "model")
    tokenizer().save_pretrained(home / "model")
    (home / "prompts.txt").write_text("\n".join(PROMPTS))
    return home


@pytest.fixture(scope="module", autouse=True)
def short_runs():
    """These runs end by their count of tokens, so that a slow machine changes nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("guidegen.training.draft.answers._MOST_ANSWERS", 2)
        patch.setattr("guidegen.training.draft.trainer._CPU_QUERIES", 100)
        patch.setattr(run, "_MOST_EPOCHS", 1)
        patch.setattr(run, "_FEWEST_TOKENS", 500)
        yield


def train(home, folder, *more, prompts=None):
    arguments = ["-m", home / "model", "--prompts", prompts or home / "prompts.txt", "-o", folder]
    command = [
        "train-draft",
        *map(str, [*arguments, "--max-tokens", 12, "--dtype", "float32", *more]),
    ]
    return CliRunner().invoke(app, command, catch_exceptions=False)


@pytest.fixture(scope="module")
def trained(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "_FEWEST_TOKENS", 15_000)
        patch.setattr("guidegen.training.draft.trainer._LEARNING_RATE", 2e-2)
        return json.loads(train(home, home / "head", "--json").stdout)


def test_it_leaves_a_head_in_the_published_layout_and_reports_on_held_out_prompts(home, trained):
    assert {path.name for path in (home / "head").iterdir()} == {"config.json", "model.safetensors"}
    config = json.loads((home / "head" / "config.json").read_text())
    shapes = {name: t.shape for name, t in load_file(home / "head" / "model.safetensors").items()}
    assert shapes == {name: t.shape for name, t in random_tensors(config).items()}
    assert trained["held_out_prompts"] == 2
    assert trained["with_head"]["generated_tokens"] == trained["without"]["generated_tokens"] > 0


def test_a_trained_head_saves_passes_and_no_head_changes_an_output(home, trained, tmp_path):
    program = "{{ text }}{{ gen('x', regex=regex, max_tokens=12, token_healing=False) }}"
    greedy_passes = []
    for head in (home / "head", save_head(tmp_path, config=CONFIG)):
        with gg.load(
            home / "model", draft=head, draft_lookup=False, draft_size=12, dtype="float32"
        ) as lm:
            for regex, temperature in [("[a-z ]{8}, [0-9]", 0), (None, 0.3), (None, 0)]:
                rows = [{"text": text, "regex": regex} for text in PROMPTS[:4]]
                drafted, plain = (
                    list(lm.map(program, rows, draft=draft, temperature=temperature, seed=1))
                    for draft in (True, False)
                )
                assert [result["x"] for result in drafted] == [result["x"] for result in plain]
        greedy_passes.append(sum(result.usage.forward_passes for result in drafted))
    assert greedy_passes[0] < greedy_passes[1] / 1.3


def test_a_stopped_run_leaves_a_usable_head_and_resumes(home, tmp_path, monkeypatch):
    step, seen = Trainer.step, []

    def interrupted(trainer):
        seen.append(trainer.tokens_seen)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", interrupted)
    assert train(home, tmp_path).exit_code == 130
    gg.load(home / "model", draft=tmp_path).close()
    with pytest.raises(gg.InputError, match="differs in its prompts"):
        train(home, tmp_path, "--system", "Be brief.")
    with pytest.raises(gg.ModelError):  # This starts nothing, so it removes nothing.
        train(home, tmp_path, "--overwrite", "-m", home / "mistyped")

    monkeypatch.setattr(AnswerCorpus, "append", None)  # Nothing is answered again.
    result = train(home, tmp_path)
    assert "going on from minute" in result.stderr
    assert "tokens a pass" in result.stdout
    assert seen[2] == seen[1] > 0

    with pytest.raises(gg.InputError, match=r"holds a head.*--overwrite"):
        train(home, tmp_path)


def test_the_answers_stay_within_their_disk_budget(home, tmp_path, monkeypatch):
    close, sizes = AnswerCorpus.close, []
    monkeypatch.setattr(
        AnswerCorpus, "close", lambda corpus: (sizes.append(corpus.bytes), close(corpus))
    )
    train(home, tmp_path, "--disk-gb", 5e-6)
    assert 5000 <= sizes[0] < 5000 + 40 * (4 + 2 * 32)


def test_a_template_takes_its_inputs_from_the_columns_and_bad_rows_are_named(home, tmp_path):
    (tmp_path / "t.j2").write_text("{{ city }}: {{ gen('x', regex='[a-z]{9}') }}")
    (tmp_path / "rows.jsonl").write_text('{"city": "A"}\n{"town": "B"}\n{"city": "C"}\n')
    options = "--template", tmp_path / "t.j2"
    result = train(home, tmp_path / "head", *options, prompts=tmp_path / "rows.jsonl")
    assert "Left out 1 of 3 rows" in result.stderr
    assert "rows.jsonl:2" in result.stderr
    assert "On 1 held-out prompt," in result.stdout


@pytest.mark.parametrize(
    ("content", "more", "error", "message"),
    [
        ('{"text": "A"}\n{"text": "A"}', [], gg.InputError, "2 different prompts"),
        ('{"question": "A"}', [], gg.InputError, 'no column "text".*--column'),
        (
            '{"text": 5}\n{"text": " "}',
            [],
            gg.InputError,
            "rows.jsonl:1: A prompt is a text or a list",
        ),
        ('{"messages": "[{"}', [], gg.InputError, "rows.jsonl.*: The messages are not JSON"),
        (None, ["--minutes", "0"], gg.InputError, "--minutes must be more than 0"),
        (None, ["--minutes", "nan"], gg.InputError, "--minutes must be more than 0"),
        (None, ["--template", "qa", "--system", "Hi"], gg.InputError, "do not go with --template"),
        (None, ["-m", "model.gguf"], gg.ModelError, "hidden states"),
        (None, ["--context", "2"], gg.ContextError, "context holds 2"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(home, tmp_path, content, more, error, message):
    if content:
        (tmp_path / "rows.jsonl").write_text(content)
    with pytest.raises(error, match=message):
        train(home, tmp_path / "head", *more, prompts=content and tmp_path / "rows.jsonl")
    assert not (tmp_path / "head").exists()


def test_a_models_folder_is_never_overwritten(home, tmp_path):
    shutil.copytree(home / "model", tmp_path / "model")
    with pytest.raises(gg.InputError, match="not a head's"):
        train(home, tmp_path / "model", "--overwrite")
    torch.save(tiny("llama").state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(gg.InputError, match=r"pytorch_model\.bin that is not a head's"):
        train(home, tmp_path, "--overwrite")


def test_a_replaced_head_leaves_none_of_its_weights(home, tmp_path):
    train(home, save_head(tmp_path, pickled=True), "--overwrite")
    assert {path.name for path in tmp_path.iterdir()} == {"config.json", "model.safetensors"}


def test_a_full_disk_stops_the_run_and_half_an_answer_spoils_no_other(home, tmp_path, monkeypatch):
    writes = []

    def fails_once(file, data):
        writes.append(data)
        file.write(data[:50] if len(writes) == 3 else data)
        if len(writes) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("guidegen.training.draft.corpus.write_all", fails_once)
    with pytest.raises(gg.InputError, match=r"answers\.bin: .*No space left"):
        train(home, tmp_path)
    assert len(writes) == 3
    assert "tokens a pass" in train(home, tmp_path).stdout


def test_a_cell_of_messages_is_read_as_json(home, tmp_path, monkeypatch):
    chats = [[{"role": "user", "content": text}] for text in "AB"]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages"], *([json.dumps(chat)] for chat in chats)])
    tasks = []
    monkeypatch.setattr(
        run.Training, "run", lambda self: tasks.append(self.task) or HeadEvaluation()
    )
    train(home, tmp_path / "head", prompts=tmp_path / "rows.csv")
    assert sorted((row["messages"] for row in tasks[0].rows + tasks[0].held_out), key=str) == chats


def test_held_out_prompts_are_not_trained_on_whatever_the_files_order(monkeypatch):
    monkeypatch.setattr(task, "_MOST_ROWS", 30)
    rows = [{"text": str(number % 100)} for number in range(300)]
    one, other = (task.TrainingTask.of(task.answering, given, 8) for given in (rows, rows[::-1]))
    assert one == other
    assert (len(one.held_out), len(one.rows)) == (3, 27)
    assert not any(row in one.rows for row in one.held_out)


def test_a_chat_is_answered_from_its_last_question():
    user, reply = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
    system = {"role": "system", "content": "Be brief."}
    inputs = task.prompt_inputs([user, reply, user, reply], "Be brief.")
    assert inputs == {"messages": [system, user, reply, user]}


@pytest.mark.parametrize(
    ("family", "width", "dtype"), [("gpt2", 36, "float32"), ("gemma3_text", 32, "bfloat16")]
)
def test_other_families_get_a_head_too(home, tmp_path, family, width, dtype):
    tiny(family, hidden_size=width).save_pretrained(tmp_path / "model")
    tokenizer().save_pretrained(tmp_path / "model")
    result = train(home, tmp_path / "head", "-m", tmp_path / "model", "--dtype", dtype, "--json")
    assert json.loads(result.stdout)["held_out_prompts"] == 2
