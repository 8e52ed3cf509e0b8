"""The compute floor: stock transformers prefills as many tokens as the run has distinct ones.

The shared prefix is not counted, since every engine's warm-up may leave it in a cache. Each pass
starts from an empty cache and gives logits for one token only.
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.restaurants.workload import PASS_TOKENS, Extract, Workload


def prepare(workload: Workload) -> Extract:
    tokenizer = AutoTokenizer.from_pretrained(workload.model)
    network = AutoModelForCausalLM.from_pretrained(workload.model, dtype=torch.float32)

    def encode(text: str, answer: str) -> list[int]:
        prompt = tokenizer.apply_chat_template(
            workload.messages(text), tokenize=False, add_generation_prompt=True
        )
        return tokenizer.encode(prompt + answer, add_special_tokens=False)

    tokens = torch.tensor([workload.distinct_tokens(encode)])

    @torch.inference_mode()
    def prefill(texts: list[str]) -> list[str]:
        share = tokens.numel() * len(texts) // len(workload.texts)  # the warm-up's is small
        for chunk in tokens[:, :share].split(PASS_TOKENS, dim=1):
            network(chunk, logits_to_keep=1)
        return []

    return prefill
