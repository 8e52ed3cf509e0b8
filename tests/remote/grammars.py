"""Reads back the GBNF that a server is sent."""

from guidegen.constraints.languages import prepare
from guidegen.errors import ConstraintError
from guidegen.records.calls import Constraint


def accepts(gbnf, text):
    language = prepare(Constraint("grammar", gbnf))
    try:
        return language.value(text) == text
    except ConstraintError:
        return False
