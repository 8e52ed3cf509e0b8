"""Stores the model's answers with their features, in one append-only file."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from guidegen.batch.file_io import write_all, writing

# Each record is this header (the length and `first`), then int32 tokens, then bfloat16 features.
_HEADER = struct.Struct("<ii")


@dataclass(frozen=True, slots=True)
class TrainingExample:
    """A prompt and its answer, with the model's feature for each token."""

    tokens: Tensor
    features: Tensor
    """[tokens, hidden]"""
    first: int
    """The index of the answer's first token. The head learns the features from there on."""


class AnswerCorpus:
    """The file of examples. They are read on demand, so memory does not grow with the file."""

    def __init__(self, path: Path, width: int) -> None:
        """Open or create the file, and index its records. `width` is the model's hidden size."""
        self._path = path
        self._width = width
        self._starts: list[int] = []
        self.answer_tokens = 0
        self.bytes = 0
        with writing(path):
            self._file = path.open("a+b", buffering=0)
            size = path.stat().st_size
            while self.bytes + _HEADER.size <= size:
                length, first = self._header(self.bytes)
                if not 0 < first < length or self.bytes + self._size(length) > size:
                    break
                self._count(length, first)
            self._file.truncate(self.bytes)  # A killed run may have left half a record.

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> TrainingExample:
        length, first = self._header(self._starts[index])
        tokens = torch.from_numpy(np.fromfile(self._file, "<i4", length)).long()
        bits = torch.from_numpy(np.fromfile(self._file, np.int16, length * self._width))
        return TrainingExample(tokens, bits.view(torch.bfloat16).view(length, -1), first)

    def answer(self, index: int) -> Tensor:
        """Return an example's tokens from `first` on, without reading its features."""
        length, first = self._header(self._starts[index])
        return torch.from_numpy(np.fromfile(self._file, "<i4", length)[first:]).long()

    def append(self, example: TrainingExample) -> None:
        length = len(example.tokens)
        tokens = example.tokens.numpy().astype("<i4")
        bits = example.features.bfloat16().cpu().view(torch.int16).numpy()
        with writing(self._path):
            header = _HEADER.pack(length, example.first)
            write_all(self._file, header + tokens.tobytes() + bits.tobytes())
        self._count(length, example.first)

    def close(self) -> None:
        self._file.close()

    def _header(self, start: int) -> tuple[int, ...]:
        self._file.seek(start)
        return _HEADER.unpack(self._file.read(_HEADER.size))

    def _size(self, length: int) -> int:
        return _HEADER.size + length * (4 + 2 * self._width)

    def _count(self, length: int, first: int) -> None:
        self._starts.append(self.bytes)
        self.answer_tokens += length - first
        self.bytes += self._size(length)
