"""Runs a sentence-transformers model through transformers alone."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.utils.hub import cached_file

_LONGEST_WINDOW = 256  # Sentence models are seldom trained on more tokens, and attention is costly.
_PASS_TOKENS = 1024


class SentenceEncoder:
    """A text encoder on the CPU, which pools its last hidden states into a unit vector.

    A text that is longer than the model's window gets the mean of its windows' vectors.
    """

    def __init__(self, source: str) -> None:
        automatic: Any = transformers.AutoTokenizer
        self._model, report = transformers.AutoModel.from_pretrained(
            source, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        # transformers fills missing weights with random numbers. BERT's pooler is not used here.
        if missing := [name for name in report["missing_keys"] if "pooler" not in name]:
            raise ValueError(f"it lacks the weights {min(missing)}")
        self._tokenizer = automatic.from_pretrained(source, trust_remote_code=False)
        self._window = min(self._tokenizer.model_max_length, _LONGEST_WINDOW)
        self._takes_first_token = _pooling(source).get("pooling_mode_cls_token", False)

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a unit vector for each of one or more texts."""
        encoded = self._tokenizer(
            list(texts),
            truncation=True,
            max_length=self._window,
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )
        # Windows of one length share a pass, so there is no padding for a vector to depend on.
        by_length: dict[int, list[int]] = {}
        for index, window in enumerate(encoded["input_ids"]):
            by_length.setdefault(len(window), []).append(index)
        by_length.pop(0, None)
        sums = np.zeros((len(texts), self._model.config.hidden_size), np.float32)
        for length, indexes in by_length.items():
            step = max(_PASS_TOKENS // length, 1)
            for start in range(0, len(indexes), step):
                batch = indexes[start : start + step]
                owners = [encoded["overflow_to_sample_mapping"][index] for index in batch]
                pooled = self._pooled([encoded["input_ids"][index] for index in batch])
                np.add.at(sums, owners, length * pooled)
        vectors: NDArray[np.float32] = sums / np.linalg.norm(sums, axis=1)[:, None].clip(1e-12)
        return vectors

    def _pooled(self, windows: list[list[int]]) -> NDArray[np.float32]:
        with torch.inference_mode():
            states = self._model(torch.tensor(windows)).last_hidden_state  # [batch, length, width]
            pooled = states[:, 0] if self._takes_first_token else states.mean(dim=1)
            vectors: NDArray[np.float32] = torch.nn.functional.normalize(pooled, dim=1).numpy()
        return vectors


def _pooling(source: str) -> dict[str, Any]:
    """Return the model's pooling settings. A plain encoder has none, and is pooled by the mean."""
    try:
        path = cached_file(source, "1_Pooling/config.json")
    except OSError:
        return {}
    return dict(json.loads(Path(path).read_text(encoding="utf-8"))) if path else {}
