"""Loading through the public API: bad files, options, and a caller's own Llama."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import guidegen as gg
from tests.backends.llama.process import run_python
from tests.backends.llama.tiny import TOKENS, stock, stock_logprobs, write_adapter, write_model
from tests.llama_files import gguf, vendor

PLAIN = {"token_healing": False, "max_tokens": 6, "min_tokens": 6}


def assert_agrees_with(llama, generation, prompt="ab"):
    start, ids = llama.tokenize(prompt.encode()), [token.id for token in generation.tokens]
    rows = stock_logprobs(llama, start + ids)[len(start) - 1 : -1]
    expected = [row[token] for row, token in zip(rows, ids, strict=True)]
    assert ids
    assert [token.logprob for token in generation.tokens] == pytest.approx(expected, abs=5e-3)


def test_a_run_imports_no_torch_prints_nothing_and_ends_while_work_is_under_way():
    code = """
        import sys, guidegen as gg
        lm = gg.load(sys.argv[1])
        print(lm.select([{"role": "user", "content": "Is fire hot?"}], ["Yes", "Zebra"]).value)
        print(lm.extract("Ann is 30.", {"type": "boolean"}).value in (True, False))
        print(lm.embed(["a", "b"]).shape, {"torch", "transformers"} & set(sys.modules))
        next(iter(lm.stream('Go{{ gen("x", min_tokens=4000) }}')))
    """
    assert run_python(code, gguf(kind="q8_0")) == ("Yes\nTrue\n(2, 576) set()\n", "")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a GGUF file"),
        (lambda data: b"version https://git-lfs", "is not a GGUF file.*Git LFS"),
        (lambda data: data[:300], "cut short"),
        (lambda data: data[:-1000], "not within the file bounds.*cut short"),
        (lambda data: data[:4] + b"\x63" + data[5:], "version 99"),
        (lambda data: data.replace(b"llama", b"yacht", 1), "yacht.*upgrade llama-cpp-python"),
    ],
)
def test_a_cut_or_foreign_file_says_what_to_do(tiny, tmp_path, capfd, damage, message):
    (tmp_path / "bad.gguf").write_bytes(damage(tiny().read_bytes()))
    with pytest.raises(gg.ModelError, match=message):
        gg.load(tmp_path / "bad.gguf")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"llama.block_count": 100_000}, r"crashed in a trial \(GGML_ASSERT.*n_layer"),
        ({"llama.attention.causal": False}, "Use a causal language model"),
        ({"tokenizer.ggml.model": "none", "llama.vocab_size": len(TOKENS)}, "has no tokenizer"),
    ],
)
def test_a_model_that_llama_cpp_would_abort_on_is_an_error(tmp_path, changes, message):
    with pytest.raises(gg.ModelError, match=message):
        gg.load(write_model(tmp_path / "bad.gguf", changes=changes))


def test_a_missing_file_an_adapter_and_a_bare_vocabulary_are_errors(tmp_path):
    with pytest.raises(gg.ModelError, match="No such file"):
        gg.load(tmp_path / "absent.gguf")
    for path in (write_adapter(tmp_path / "a.gguf"), vendor() / "models/ggml-vocab-llama-spm.gguf"):
        with pytest.raises(gg.ModelError, match=r"llama\.cpp cannot load"):
            gg.load(path)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"quantize": "int8"}, gg.InputError),
        ({"dtype": "int4"}, gg.InputError),
        ({"device": "tpu"}, gg.InputError),
        ({"context": 10**12}, gg.ModelError),
    ],
)
def test_an_option_that_cannot_apply_is_refused_by_name(tiny, options, error):
    with pytest.raises(error, match=next(iter(options))):
        gg.load(tiny(), **options)


@pytest.mark.parametrize("options", [{"context": 8}, {"cache_bytes": 0}, {"cache_bytes": 10**30}])
def test_extreme_sizes_still_run(tiny, options):
    with gg.load(tiny(), **options) as lm:
        assert_agrees_with(stock(tiny()), lm.generate("ab", **PLAIN))


def test_a_long_context_takes_no_memory_until_it_is_used(tmp_path):
    path = write_model(tmp_path / "m.gguf", changes={"llama.context_length": 2**23})  # 4 GiB
    code = """
        import resource, sys, guidegen as gg
        gg.load(sys.argv[1]).generate("a" * 3000, max_tokens=1)
        print(int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize())
    """
    assert int(run_python(code, path, MALLOC_ARENA_MAX="1")[0]) < 2**31


@pytest.mark.parametrize("overflow", ["slide", "sinks"])
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "lfm2", "gpt2"])
def test_generation_goes_on_past_the_context(tiny, architecture, overflow):
    with gg.load(tiny(architecture), context=32, overflow=overflow) as lm:
        generation = lm.generate("ab", regex="[a-z]{320}", max_tokens=400)
    assert len(generation.tokens) >= 5 * 32


def test_a_callers_llama_goes_on_as_if_nothing_had_happened(tiny):
    llama = stock(tiny())
    expected = stock_logprobs(llama, [1, 5, 6, 7])[-1]
    stock_logprobs(llama, [1, 5, 6])
    with gg.from_llama_cpp(llama) as lm:
        generation = lm.generate("ab", **PLAIN)
        lm.embed(["ab"])
    llama.eval([7])
    assert llama.logits_to_logprobs(llama.scores[3]) == pytest.approx(expected, abs=1e-4)
    assert_agrees_with(llama, generation)


def test_a_callers_adapter_and_rope_settings_hold_also_after_the_pool_grows(tiny, tmp_path):
    adapter = str(write_adapter(tmp_path / "adapter.gguf"))
    settings = {"lora_path": adapter, "lora_scale": 0.5, "rope_freq_base": 50.0}
    with gg.from_llama_cpp(stock(tiny(), **settings)) as lm:
        gc.collect()
        lm.generate("x" * 3000, max_tokens=1)
        assert_agrees_with(stock(tiny(), **settings), lm.generate("ab", **PLAIN))


def test_a_llama_that_is_closed_under_a_run_gives_errors(tiny):
    llama = stock(tiny())
    with gg.from_llama_cpp(llama) as lm, ThreadPoolExecutor(1) as thread:
        stream = lm.stream('ab{{ gen("x", min_tokens=4000) }}')
        next(chunk for chunk in stream if chunk.name)
        thread.submit(llama.close).result()
        for use in (stream.result, lambda: lm.generate("ab"), lambda: lm.embed(["ab"])):
            with pytest.raises(gg.ModelError, match="closed"):
                use()
    with pytest.raises(gg.ModelError, match="The Llama is closed"):
        gg.from_llama_cpp(llama)


def test_only_a_llama_is_taken_for_one(tiny):
    with pytest.raises(gg.InputError, match=r"needs a llama_cpp\.Llama, not str"):
        gg.from_llama_cpp(str(tiny()))


def test_a_callers_verbose_llama_still_prints(tiny):
    code = """
        import sys, llama_cpp, guidegen as gg
        gg.load(sys.argv[1]).generate("ab", max_tokens=2)
        print("now the caller", file=sys.stderr, flush=True)
        llama_cpp.Llama(sys.argv[1], verbose=True)
    """
    errors = run_python(code, tiny())[1]
    assert errors.startswith("now the caller")
    assert "llama_model_loader" in errors
