# Every target builds .venv first, so a fresh clone needs only make and Python 3.11 or 3.12.
VENV ?= .venv
PINS ?= requirements.txt
GRID ?= params/default.yaml
BIN := $(VENV)/bin
READY := $(VENV)/.ready
NOTEBOOKS := $(wildcard notebooks/*.ipynb notebooks/stages/*.ipynb)

# Set-up compiles nothing, so each library is compiled when it is first imported. Without this, every time.
unexport PYTHONDONTWRITEBYTECODE

# Commands are tried by running them, because a pyenv shim exists even when its version is not selected.
CANDIDATES = $(if $(PYTHON),$(PYTHON),python3.11 python3.12 python3 python \
	$(wildcard $(HOME)/.pyenv/versions/3.11*/bin/python $(HOME)/.pyenv/versions/3.12*/bin/python))
SUITABLE := import sys, ensurepip; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))

# For the lowest Python that pyproject.toml allows, whichever one runs it.
RESOLVE = $(BIN)/uv pip compile --quiet pyproject.toml --extra dev --python-version 3.11.0 --no-annotate

# Stored outputs are the phantom's, so notebooks are tested with no data in sight and in a store of their own.
ISOLATED = scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	HOME="$$scratch" MEDBENCH_OFFLINE=1 MEDBENCH_DATA= MEDBENCH_CACHE="$$scratch/cache" MEDBENCH_RUNS="$$scratch/runs"

.PHONY: setup reproduce phantoms reference test test-code test-long test-slow test-notebooks test-cluster test-lowest lint lab bench notebooks pins

setup: $(READY)

$(READY): $(PINS) pyproject.toml
	@$(BIN)/python -c '$(SUITABLE)' 2>/dev/null && exit 0; \
	for python in $(CANDIDATES); do \
		if "$$python" -c '$(SUITABLE)' 2>/dev/null; then exec "$$python" -m venv --clear $(VENV); fi; \
	done; \
	echo "medbench needs Python 3.11 or 3.12 with its venv module, and none was found." >&2; \
	echo "Get one from python.org, or with 'apt install python3.11-venv', 'pyenv install 3.11' or" >&2; \
	echo "'conda create -n py311 python=3.11', then run: make PYTHON=/path/to/python" >&2; \
	exit 2
	$(BIN)/python -m pip install --quiet --no-compile -r $(PINS) -e .
	touch $@

reproduce: $(READY)
	@$(BIN)/medbench grid "$(GRID)" $(if $(PROFILE),--profile "$(PROFILE)") $(if $(OUTPUT),--output "$(OUTPUT)")

phantoms:
	@$(MAKE) --no-print-directory reproduce GRID=params/phantoms.yaml

# Remake the committed reference results, from the real sets and the phantoms.
reference: $(READY)
	$(BIN)/medbench grid params/reference.yaml --output reports/reference-runs $(if $(PROFILE),--profile "$(PROFILE)")
	$(BIN)/medbench grid params/phantoms.yaml --output reports/phantoms $(if $(PROFILE),--profile "$(PROFILE)")
	$(BIN)/python -m medbench.runs.reference reports/reference-runs --phantom reports/phantoms --output reports/reference

test: test-code test-notebooks

test-code: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow and not long"

test-long: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "long and not slow"

test-slow: $(READY)
	$(BIN)/pytest --numprocesses 2 -m slow

# Two notebooks at a time, each whole in one worker. Idle threads must sleep, or they would starve the other.
test-notebooks: $(READY)
	$(ISOLATED) OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --nbval-lax --nbval-current-env \
		--numprocesses 2 --dist loadscope -o pythonpath=tests -p nbval_plugin $(NOTEBOOKS)

test-cluster: $(READY)
	$(BIN)/python tests/cluster.py

# The tests, on the lowest version of each library that pyproject.toml allows.
test-lowest: $(READY)
	$(RESOLVE) --resolution lowest-direct --upgrade --output-file $(VENV)/lowest.txt
	$(MAKE) test VENV=$(VENV)-lowest PINS=$(VENV)/lowest.txt

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A kernel starts in its notebook's folder, and would otherwise keep a store of its own there. The root lets
# the notebooks link to docs/.
lab: $(READY)
	MEDBENCH_RUNS="$${MEDBENCH_RUNS:-$(CURDIR)/runs}" $(BIN)/jupyter lab --ServerApp.root_dir=. notebooks/index.ipynb $(FLAGS)

bench: $(READY)
	$(BIN)/python -m perf $(ONLY)

# Refresh the outputs stored in the notebooks.
notebooks: $(READY)
	$(ISOLATED) $(BIN)/python notebooks/refresh.py $(NOTEBOOKS)

# A pin stays while it fits, unless FLAGS=--upgrade.
pins: $(READY)
	$(RESOLVE) --universal --custom-compile-command "make pins" --output-file requirements.txt $(FLAGS)
