PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PADDLE2 := .cache/paddle-2.6.2
PADDLE3 := .cache/paddle-3.3.1

export ORT_DISABLE_TELEMETRY := 1

.PHONY: serve test lint format op-cases op-table differential vision-models architectures verify-test digits
.PHONY: conformance third-party constraints

serve: $(VENV)/.runtime ## Serve the examples, or what ARGS names
	$(BIN)/jitserve serve $(ARGS)

test: $(VENV)/.dev ## Run the tests
	$(BIN)/python -m tests.published >/dev/null
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

op-cases: $(PADDLE2)/.ready $(PADDLE3)/.ready ## Store the op cases again, with real Paddle
	$(PADDLE2)/bin/python -m tests.op_cases.generate $(ARGS)
	$(PADDLE3)/bin/python -m tests.op_cases.generate $(ARGS)

op-table: $(VENV)/.dev ## Write the table in docs/ops.md again
	$(BIN)/python -m tests.op_table

differential: SAVED := random_layers
vision-models: SAVED := vision_models
architectures: SAVED := architectures
differential vision-models architectures: $(VENV)/.dev $(PADDLE2)/.ready $(PADDLE3)/.ready ## Compare with Paddle
	rm -rf .cache/$@
	$(PADDLE2)/bin/python -m tests.differential.$(SAVED) .cache/$@ $(ARGS)
	$(PADDLE3)/bin/python -m tests.differential.$(SAVED) .cache/$@ $(ARGS)
	$(BIN)/python -m tests.differential.compare .cache/$@

verify-test: $(VENV)/.dev $(PADDLE2)/.ready $(PADDLE3)/.ready ## Test `jitserve verify` with Paddle
	PADDLE2_PYTHON=$(PADDLE2) PADDLE3_PYTHON=$(PADDLE3) $(BIN)/pytest -q tests/service/test_verify.py

conformance: $(VENV)/.dev ## Run all op cases and ONNX's backend tests on every back end
	$(BIN)/python -m tests.conformance $(ARGS)

third-party: $(VENV)/.dev ## Run perf_analyzer and KServe's client against a server
	$(BIN)/python -m tests.third_party

constraints: $(VENV)/.dev ## Pin the versions that are installed
	echo "# The versions that the tests last passed with, on Python 3.11." > constraints.txt
	$(BIN)/python -m pip freeze --exclude-editable >> constraints.txt

digits: $(PADDLE3)/.ready ## Train the bundled example again
	$(PADDLE3)/bin/python models/train_digits.py

.PHONY: deploy-tools image-check

deploy-tools: ## Install the programs that tests/deploy runs, into .cache/tools
	deploy/install-tools.sh

image-check: $(VENV)/.dev ## Build the image with buildah and run it; needs root
	deploy/image/build-with-buildah.sh
	$(BIN)/pytest -q -s tests/deploy/image_checks.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e '.[dev]'
	touch $@ $(VENV)/.runtime

# Paddle is the tests' oracle. Each version has an environment of its own.
$(PADDLE2)/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet paddlepaddle==2.6.2 'numpy<2' setuptools
	touch $@

$(PADDLE3)/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet paddlepaddle==3.3.1 setuptools scikit-learn
	touch $@
