"""A linear-chain CRF, from CRFsuite. On sequences of one item it is logistic regression."""

import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

import pycrfsuite

Features = list[str]
"""The names of the features that one item has."""

_SETTINGS = {"c2": 0.05, "max_iterations": 50}


class Crf:
    """Gives each item of a sequence a probability for each label. Fitting is deterministic."""

    def __init__(self, sequences: Iterable[tuple[Sequence[Features], Sequence[int]]]) -> None:
        trainer = pycrfsuite.Trainer(params=_SETTINGS, verbose=False)
        for items, labels in sequences:
            trainer.append(items, [str(label) for label in labels])
        with tempfile.TemporaryDirectory() as folder:  # CRFsuite can only train into a file.
            trainer.train(str(path := Path(folder, "model")))
            self._model = path.read_bytes()  # The tagger reads these bytes in place.
        self._tagger = pycrfsuite.Tagger()
        self._tagger.open_inmemory(self._model)
        self._labels: list[str] = self._tagger.labels()
        self._lock = threading.Lock()

    def marginals(self, items: Sequence[Features]) -> dict[int, list[float]]:
        """Return each label's probability at each item, for the labels seen in fitting."""
        with self._lock:
            self._tagger.set(items)
            return {
                int(label): [self._tagger.marginal(label, at) for at in range(len(items))]
                for label in self._labels
            }
