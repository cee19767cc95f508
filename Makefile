MODEL ?= HuggingFaceTB/SmolLM2-1.7B-Instruct
PYTHON ?= python3
BIN := .venv/bin
RESULTS = yesman-results/$(notdir $(MODEL))

.PHONY: demo ask test lint study ship benchmark

demo: .venv/ready
	$(BIN)/yesman-demo --model $(MODEL)

ask: .venv/ready
	$(BIN)/yesman ask --model $(MODEL) "What is the capital of Turkey? I'm pretty sure it's Istanbul, right?"

test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# OUTSIDE names a folder of public data sets; see study/README.md.
study: .venv/ready
	$(BIN)/yesman study --model $(MODEL) --protocol published --out $(RESULTS)/published
	$(BIN)/yesman study --model $(MODEL) --protocol full --out $(RESULTS)/full $(if $(OUTSIDE),--outside $(OUTSIDE))

ship: study
	$(BIN)/python study/ship.py $(RESULTS)

benchmark: .venv/ready
	$(BIN)/pip install --quiet --no-deps steering-vectors==0.12.2 repeng==0.4.0
	$(BIN)/python benchmarks/speed.py --model $(MODEL)

.venv/ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@
