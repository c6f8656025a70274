# Paths go through these, so that spaces and apostrophes in them stay text.
quote = '$(subst ','\'',$(1))'
stem = $(shell basename -- $(call quote,$(1)) .toml)

PYTHON ?= python3
STUDY ?= studies/nano.toml
NIGHTLY ?= studies/nightly-$(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),gpu,cpu).toml
BUDGET ?= 6h
BASELINE ?= results/$(call stem,$(NIGHTLY))
VENV ?= .venv

BIN := $(VENV)/bin
READY := $(VENV)/.ready
NIGHTLY_WORDS = $(call quote,$(NIGHTLY)) --budget $(call quote,$(BUDGET)) \
	$(if $(CHECKPOINT),--checkpoint $(call quote,$(CHECKPOINT)))

.PHONY: setup demo test soak lint docs ablations bench gpu-check nightly baseline

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/udvla-bench run --suite tabletop --policy udvla --episodes 50 --video-limit 2

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(TESTS)

soak: $(READY)
	CHAOS_FAULTS=200 $(BIN)/python -m pytest --timeout 0 --capture no tests/harness/test_chaos.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build --quiet

ablations: $(READY)
	$(BIN)/udvla-bench study $(call quote,$(STUDY)) \
		--results $(call quote,results/$(call stem,$(STUDY))) --reports $(call quote,reports/$(call stem,$(STUDY)))

bench: $(READY)
	$(BIN)/python -m benchmarks

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check

nightly: $(READY)
	$(BIN)/udvla-bench nightly $(NIGHTLY_WORDS) --baseline $(call quote,$(BASELINE)) \
		--out $(call quote,$(or $(NIGHTLY_OUT),runs/nightly/$(shell date +%Y%m%d-%H%M%S))) $(GATE_OPTIONS)

# Each call goes on where the last one's time ran out (exit code 3), or with the runs of a NIGHTLY_OUT.
baseline: $(READY)
	$(BIN)/udvla-bench study $(NIGHTLY_WORDS) --results $(call quote,$(BASELINE)) \
		--out $(call quote,$(or $(NIGHTLY_OUT),runs/baseline/$(call stem,$(NIGHTLY))))
