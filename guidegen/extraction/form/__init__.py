"""The layer between what the model writes and the user's value. `AnswerForm` is its door."""

from guidegen.extraction.form.form import AnswerForm, Checker

__all__ = ["AnswerForm", "Checker"]
