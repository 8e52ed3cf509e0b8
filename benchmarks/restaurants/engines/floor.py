"""The compute floor: stock transformers prefills as many tokens as the run has distinct ones.

The shared prefix is not counted, since every engine's warm-up may leave it in a cache. Each pass
starts from an empty cache and gives logits for one token only.
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.restaurants.workload import Extract, Workload


def prepare(workload: Workload) -> Extract:
    network = AutoModelForCausalLM.from_pretrained(workload.model, dtype=workload.dtype)

    @torch.inference_mode()
    def prefill(tokens: list[int]) -> None:
        network(torch.tensor([tokens]), logits_to_keep=1)

    return workload.floor(distinct_tokens(workload), prefill)


def distinct_tokens(workload: Workload) -> list[int]:
    """Return the workload's distinct tokens, by the model's tokenizer and chat template."""
    tokenizer = AutoTokenizer.from_pretrained(workload.model)

    def encode(text: str, answer: str) -> list[int]:
        prompt = tokenizer.apply_chat_template(
            workload.messages(text), tokenize=False, add_generation_prompt=True
        )
        return tokenizer.encode(prompt + answer, add_special_tokens=False)

    return workload.distinct_tokens(encode)
