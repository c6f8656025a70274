# Paths go through these, so that spaces and apostrophes in them stay text.
quote = '$(subst ','\'',$(1))'
stem = $(shell basename -- $(call quote,$(1)) .toml)

PYTHON ?= python3
STUDY ?= studies/nano.toml
NIGHTLY ?= studies/nightly-$(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),gpu,cpu).toml
NIGHTLY_OUT ?= runs/nightly/$(shell date +%Y%m%d-%H%M%S)
NIGHTLY_OUT := $(NIGHTLY_OUT)
BASELINE ?= results/$(call stem,$(NIGHTLY))
VENV ?= .venv

BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup demo test soak lint ablations bench gpu-check nightly baseline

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

ablations: $(READY)
	$(BIN)/udvla-bench study $(call quote,$(STUDY)) \
		--results $(call quote,results/$(call stem,$(STUDY))) --reports $(call quote,reports/$(call stem,$(STUDY)))

bench: $(READY)
	$(BIN)/python -m benchmarks

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check

# An incomplete study (3) still goes to the gate, which says what is missing.
nightly: $(READY)
	$(BIN)/udvla-bench study $(call quote,$(NIGHTLY)) --out $(call quote,$(NIGHTLY_OUT)) $(if $(CHECKPOINT),--checkpoint $(call quote,$(CHECKPOINT))) \
		|| [ $$? -eq 3 ]
	$(BIN)/udvla-bench gate $(call quote,$(NIGHTLY_OUT)/runs) --baseline $(call quote,$(BASELINE)) \
		--summary $(call quote,$(NIGHTLY_OUT)/gate.md) --junit $(call quote,$(NIGHTLY_OUT)/gate.xml) $(GATE_OPTIONS)

# With the NIGHTLY_OUT of a finished nightly, this promotes its records and evaluates nothing.
baseline: $(READY)
	$(BIN)/udvla-bench study $(call quote,$(NIGHTLY)) --out $(call quote,$(NIGHTLY_OUT)) --results $(call quote,$(BASELINE)) \
		$(if $(CHECKPOINT),--checkpoint $(call quote,$(CHECKPOINT)))
