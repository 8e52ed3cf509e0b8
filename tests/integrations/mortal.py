"""A scripted model for Ray's workers, which says where it was loaded and can be killed mid-run."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from tests.batch.command import last_word_model


@dataclass(frozen=True)
class Mortal:
    """Loads the model. The first `deaths` processes to read the word "fatal" are killed."""

    folder: Path
    deaths: int = 0

    def __call__(self, *_):
        self._mark("loaded")
        return last_word_model(answer=self._answer)

    def pids(self, event):
        return [int(path.stem) for path in self.folder.glob(f"*.{event}")]

    def _answer(self, text):
        self._mark("worked")
        if "fatal" in text and len(self.pids("killed")) < self.deaths:
            self._mark("killed")
            os.kill(os.getpid(), signal.SIGKILL)
        return {"word": text.split()[-1]}

    def _mark(self, event):
        (self.folder / f"{os.getpid()}.{event}").touch()
