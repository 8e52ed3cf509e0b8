"""The compute floor as in `floor`, by llama-cpp-python on the GGUF file."""

from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from benchmarks.restaurants.engines.llama_cpp_python import load
from benchmarks.restaurants.workload import PASS_TOKENS, Extract, Workload


def prepare(workload: Workload) -> Extract:
    llama = load(workload.gguf)
    render = Jinja2ChatFormatter(llama.metadata["tokenizer.chat_template"], "", "")

    def encode(text: str, answer: str) -> list[int]:
        prompt = render(messages=workload.messages(text)).prompt
        return list(llama.tokenize((prompt + answer).encode(), add_bos=False, special=True))

    tokens = workload.distinct_tokens(encode)

    def prefill(texts: list[str]) -> list[str]:
        share = tokens[: len(tokens) * len(texts) // len(workload.texts)]  # the warm-up's is small
        for start in range(0, len(share), PASS_TOKENS):
            llama.reset()
            llama.eval(share[start : start + PASS_TOKENS])
        return []

    return prefill
