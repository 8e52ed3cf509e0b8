"""Trains an EAGLE draft head on a model's own answers, for `guidegen train-draft`.

`run.Training` is the entry point. It takes a `task`, which is a program and rows of inputs, and
goes through three stages within a time limit:

- Collect: `answers` runs the model on the rows, while `recorder` captures each answer's features
  (last hidden states) and appends them to the `corpus` file.
- Train: `trainer` fits a `trainable_head` to the corpus, one `batch` at a time.
- Evaluate: `evaluation` runs held-out rows with the head and without it.

`workspace` owns the output folder, and saves what a stopped run needs to resume.
"""
