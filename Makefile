PYTHON ?= python3
CUDA ?= cuda12
BIN := .venv/bin

.PHONY: demo test lint docs calibrate oldest wheel pictures benchmark gpu

demo: .venv/has-demo
	$(BIN)/python examples/health_insurance.py
	$(BIN)/python examples/school_districts.py

test: .venv/has-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

calibrate: .venv/has-dev
	$(BIN)/python -m pytest -q -n auto -m slow

oldest:
	$(PYTHON) -m venv .venv-oldest
	$(PYTHON) tests/oldest.py > .venv-oldest/requirements.txt
	.venv-oldest/bin/python -m pip install --quiet -r .venv-oldest/requirements.txt --editable '.[dev]'
	.venv-oldest/bin/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

wheel: .venv/has-dev
	rm -rf dist .venv-wheel
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	$(PYTHON) -m venv .venv-wheel
	.venv-wheel/bin/python -m pip install --quiet dist/*.whl
	.venv-wheel/bin/python -I tests/installed.py

# From scratch, since Sphinx checks the links of only the pages that it reads again.
docs: .venv/has-docs
	rm -rf build/docs build/doctrees docs/reference
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/docs
	@echo "Open build/docs/index.html"

pictures: .venv/has-dev
	$(BIN)/python docs/pictures.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/has-peers
	$(BIN)/python benchmarks/glm_samplers.py --chart docs/images/glm_speed.png

# With a CUDA 13 driver: make gpu CUDA=cuda13
gpu:
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --editable '.[$(CUDA),demo]' arviz-stats pytest numpyro 'jax[$(CUDA)]'
	.venv-gpu/bin/python -m pytest -q -rs -m gpu tests/backends/test_cuda.py
	.venv-gpu/bin/python benchmarks/gpu.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
