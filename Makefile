PYTHON ?= python3

.PHONY: demo test lint bench

demo: .venv-demo/ready
	.venv-demo/bin/stream-kde demo $(ARGS)

test: .venv/ready
	.venv/bin/pytest $(ARGS)

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: .venv/ready
	.venv/bin/pip install --quiet --editable '.[bench]'
	.venv/bin/python benchmarks/speed.py $(ARGS)

.venv-demo/ready: EXTRAS = demo
.venv/ready: EXTRAS = test,lint
%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
