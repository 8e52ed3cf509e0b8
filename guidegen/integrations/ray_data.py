"""A program as a stage of a Ray Data pipeline."""

import json
import os
from collections.abc import Callable
from typing import Any

from guidegen.batch.job import outcomes
from guidegen.batch.row_results import RowFailure, template_result
from guidegen.errors import InputError
from guidegen.integrations.ray_cluster import import_ray
from guidegen.loading import load
from guidegen.model import Model, Runnable, as_program
from guidegen.programs.arguments import checked

_COLUMNS = ("values", "finish_reason", "error")


class RayMapper:
    """The class for `Dataset.map_batches`. Each actor loads one model, and keeps it.

    `model` is what `load` takes, or a function that returns a Model. `settings` are a run's.
    Columns fill the program's inputs. Each row gains `values` (its captures as JSON text),
    `finish_reason` and `error`, with `prefix` before those names.
    """

    def __init__(
        self,
        program: Runnable,
        model: str | os.PathLike[str] | Callable[[], Model] | None = None,
        *,
        prefix: str = "",
        **settings: Any,
    ) -> None:
        import_ray()
        self._program = as_program(program)
        self._settings = checked("run", settings)
        self._prefix = prefix
        self._model = model() if callable(model) else load(model)
        if not isinstance(self._model, Model):
            raise InputError(f"The function must return a Model, not {self._model!r:.60}.")

    def __call__(self, batch: Any) -> Any:
        """A batch of any format gives an Arrow table, whose new columns are always strings."""
        import pyarrow  # type: ignore[import-untyped]
        from ray.data.block import BlockAccessor

        table = BlockAccessor.for_block(BlockAccessor.batch_to_block(batch)).to_arrow()
        if not table.num_rows:
            return table
        self._check(table.column_names)
        rows = table.to_pylist()
        cells = [
            _cells(outcome.result)
            for outcome in outcomes(
                self._model, self._program, rows, template_result, self._settings
            )
        ]
        for name, column in zip(_COLUMNS, zip(*cells, strict=True), strict=True):
            table = table.append_column(self._prefix + name, pyarrow.array(column, "string"))
        return table

    def _check(self, columns: list[str]) -> None:
        self._program.check_inputs(columns)
        for name in _COLUMNS:
            if self._prefix + name in columns:
                raise InputError(
                    f'The rows have a column "{self._prefix}{name}" already. '
                    "Give RayMapper a prefix for its own."
                )


def _cells(outcome: dict[str, Any] | RowFailure) -> tuple[str | None, str | None, str | None]:
    if isinstance(outcome, RowFailure):
        return None, None, outcome.message
    return json.dumps(outcome["values"], ensure_ascii=False), outcome["finish_reason"], None
