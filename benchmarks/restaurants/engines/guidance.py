"""guidance, one row at a time: it has no batches.

- The shared prefix is one state that every row extends, so its cache is reused.
- A row's prompt and its JSON are appended as one grammar. With role blocks, each opening and
  closing costs a model pass of its own, five more for each row, for the same tokens.
- `json.dumps` separators and no flexible whitespace, so keys and punctuation are fast-forwarded.
- `echo=False` turns off display, token probabilities and top-k; monitoring is off too.
- transformers is held at 4.53.3, because guidance 0.3.1 crashes on 5.27.
"""

import warnings

import guidance
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.restaurants.workload import MAX_TOKENS, Extract, Workload


def prepare(workload: Workload) -> Extract:
    # The prompts come from the tokenizer's chat template, so guidance need not know it.
    warnings.filterwarnings("ignore", message="Chat template")
    tokenizer = AutoTokenizer.from_pretrained(workload.model)
    network = AutoModelForCausalLM.from_pretrained(workload.model, torch_dtype=torch.float32)
    model = guidance.models.Transformers(network, tokenizer, echo=False, enable_monitoring=False)
    prefix = tokenizer.apply_chat_template(workload.shared_messages(), tokenize=False)
    shared = model + guidance.string(prefix)
    value = guidance.json(
        "value",
        schema=workload.schema,
        temperature=0,
        max_tokens=MAX_TOKENS,
        separators=(", ", ": "),
    )

    def answer(text: str) -> str:
        prompt = tokenizer.apply_chat_template(
            workload.messages(text), tokenize=False, add_generation_prompt=True
        )
        state = shared + (guidance.string(prompt.removeprefix(prefix)) + value)
        return state["value"]

    return lambda texts: [answer(text) for text in texts]
