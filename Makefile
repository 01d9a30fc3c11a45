PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := tests/in_memory.sh $(BIN)/pytest --no-loadscope-reorder

# The tests start hundreds of processes, and each would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run setup test test-slow test-slurm test-long test-versions gpu-check lint bench docs

run: setup
	$(BIN)/snakemake --cores all train_rnnt

setup: .venv/installed

test: .venv/installed-dev
	$(PYTEST) -n 2 --dist loadfile -m "not slow and not slurm and not versions"

test-slow: .venv/installed-dev
	$(PYTEST) -n 2 --dist loadgroup -m slow

# Needs root, and Debian's slurm-wlm, munge and iproute2.
test-slurm: .venv/installed-dev
	tests/cluster/with_slurm.sh $(BIN)/pytest -m slurm

# Both of those, side by side. The cluster's tests mostly wait, hence a third worker.
# The cluster has no network, so the published models that the tests use are downloaded first.
test-long: .venv/installed-dev
	$(BIN)/python -c 'import sys; from stapes.pretrained.hub import find_snapshot; [*map(find_snapshot, sys.argv[1:])]' \
	  openai/whisper-tiny facebook/wav2vec2-base-960h
	tests/cluster/with_slurm.sh $(PYTEST) -n 3 --dist loadgroup -m "slow or slurm"

# Stapes with the lowest versions that it allows, and its exports under older torch. Those come from
# conda-forge, and their tests are skipped without micromamba.
test-versions: .venv/installed-versions
	$(PYTEST) -n 2 -m versions tests/test_versions.py

# Whether Stapes works on this machine's GPUs, and how fast. With none, it runs on a stand-in.
gpu-check: .venv/installed-dev
	$(PYTEST) -n auto --maxprocesses 8 tests/gpu
	mkdir -p exp
	$(BIN)/python -m benchmarks.gpu --json exp/gpu-check.json

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakemake --lint

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

# The manual as a website, in site/. To read and search it: .venv/bin/mkdocs serve
docs: .venv/installed-docs
	$(BIN)/mkdocs build

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Stapes needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time, torch takes a few minutes."
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@

.venv/installed-versions: .venv/installed-dev
	rm -rf .venv/versions
	$(BIN)/uv venv --quiet --python $(BIN)/python .venv/versions/lowest
	$(BIN)/uv pip install --quiet --python .venv/versions/lowest --resolution lowest-direct --editable '.[onnx]'
	if command -v micromamba >/dev/null; then for version in 2.1.2 2.3.1; do \
	  micromamba create --quiet --yes --channel conda-forge --prefix $(CURDIR)/.venv/versions/torch-$$version \
	    python=3.11 "pytorch=$$version=cpu*" || exit; done; fi
	touch $@

.venv/installed-docs: .venv/installed
	$(PIP) --editable '.[docs]'
	touch $@
