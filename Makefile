PYTHON ?= python3
PIP = .venv/bin/python -m pip install --quiet --constraint constraints.txt
VENUES = examples/venues

.PHONY: demo test lint installs

demo: .venv/base
	.venv/bin/guidegen extract $(VENUES)/rows.jsonl --schema $(VENUES)/schema.json \
		--examples $(VENUES)/examples.jsonl --instructions "$$(cat $(VENUES)/instructions.txt)"

test: .venv/all
	.venv/bin/pytest

lint: .venv/all
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

installs: .venv/all
	bash .ci/installs

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

# llama-cpp-python compiles llama.cpp, which takes some minutes the first time.
.venv/all: .venv/base
	$(PIP) --editable '.[dev,llama,quantize,ray,server]'
	touch $@
