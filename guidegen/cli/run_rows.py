"""`guidegen run --inputs`: a template, once for each row of some files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from guidegen.batch.job_kinds import template_job
from guidegen.batch.rows import Reading, Table, column_key
from guidegen.cli.batch import Target, run_job
from guidegen.cli.identity import template_identity
from guidegen.cli.options import ModelChoice
from guidegen.errors import InputError
from guidegen.programs.program import Program


def run_rows(
    program: Program,
    path: Path,
    variables: Mapping[str, Any],
    files: list[Path],
    reading: Reading,
    target: Target,
    model: ModelChoice,
    settings: Mapping[str, Any],
    in_full: bool,
) -> None:
    if not reading.names:
        raise InputError("The template has no input left for the rows to fill.").at(str(path))
    target.check([*files, path])
    job = template_job(program, variables, {"template": template_identity(path)}, in_full)
    with Table(files, reading, own=[path, *target.paths]) as table:
        if len(table):
            inputs = {column_key(name): name for name in reading.names}
            columns = [inputs.get(column_key(column), column) for column in table.columns]
            program.check_inputs([*variables, *columns])
        run_job(job, table, target, model, settings)
