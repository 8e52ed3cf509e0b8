"""The compute floor as in `floor`, by llama-cpp-python on the GGUF file."""

from typing import Any

from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from benchmarks.restaurants.engines.llama_cpp_python import load
from benchmarks.restaurants.workload import Extract, Workload


def prepare(workload: Workload) -> Extract:
    llama = load(workload.gguf)

    def prefill(tokens: list[int]) -> None:
        llama.reset()
        llama.eval(tokens)

    return workload.floor(distinct_tokens(workload, llama), prefill)


def distinct_tokens(workload: Workload, llama: Any) -> list[int]:
    render = Jinja2ChatFormatter(llama.metadata["tokenizer.chat_template"], "", "")

    def encode(text: str, answer: str) -> list[int]:
        prompt = render(messages=workload.messages(text)).prompt
        return list(llama.tokenize((prompt + answer).encode(), add_bos=False, special=True))

    return workload.distinct_tokens(encode)
