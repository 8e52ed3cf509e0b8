"""llama-cpp-python's `response_format`, a row at a time. It keeps the shared prefix by itself."""

from typing import Any

from llama_cpp import Llama

from benchmarks.restaurants.workload import MAX_TOKENS, Extract, Workload
from guidegen.backends.threads import thread_count


def load(gguf: str | None, **settings: Any) -> Any:
    """Load the file with every core and flash attention. By default it uses neither."""
    threads = {"n_threads": thread_count(), "n_threads_batch": thread_count()}
    return Llama(str(gguf), n_ctx=2048, flash_attn=True, verbose=False, **threads, **settings)


def prepare(workload: Workload) -> Extract:
    llama = load(workload.gguf)

    def answer(text: str) -> str:
        reply = llama.create_chat_completion(
            workload.messages(text),
            response_format={"type": "json_object", "schema": workload.schema},
            temperature=0,
            max_tokens=MAX_TOKENS,
        )
        return str(reply["choices"][0]["message"]["content"])

    return lambda texts: [answer(text) for text in texts]
