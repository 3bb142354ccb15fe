PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
INSTALL = "$(BIN)/python" -m pip install --disable-pip-version-check -c requirements.txt
PYTEST = "$(BIN)/pytest" -q -n auto --maxprocesses=4 --dist=loadfile

.PHONY: install quickstart test test-all test-weights lint docs benchmarks

install: $(VENV)/.installed

quickstart: install
	"$(BIN)/ood-jax" linear --config=quick

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow and not weights"

# The last tier checks numbers under XLA's own settings. The others compile in a quicker way.
test-all: test
	$(PYTEST) -m "slow and not numbers and not weights"
	$(PYTEST) -m numbers --xla-defaults

# Downloads 150 MB of published weights from the Hugging Face hub.
test-weights: $(VENV)/.installed-dev
	"$(BIN)/pytest" -q -m weights tests/pretrained

# Installs PyTorch as the baseline. OPTIONS are those of benchmarks/run.py.
benchmarks: install
	$(INSTALL) -e '.[benchmark]'
	"$(BIN)/python" benchmarks/run.py $(OPTIONS)

# Writes the API reference and the text of --help, both of which tests hold to the source.
docs: $(VENV)/.installed-dev
	"$(BIN)/python" tools/api_reference.py
	"$(BIN)/python" tools/help_text.py

# mypy and import-linter need launch/ and configs/ where an installation puts them.
lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -R ood_jax pyproject.toml build/lint && cp -R launch configs build/lint/ood_jax
	cd build/lint && "$(BIN)/mypy" --cache-dir=../../.mypy_cache ood_jax && "$(BIN)/lint-imports"

$(VENV)/.installed: pyproject.toml requirements.txt setup.py
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) -e '.[dev]'
	touch $@
