"""Models that run on transformers. Only `tokenizer` can be imported without torch."""
