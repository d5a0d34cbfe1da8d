PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
C_SOURCES := $(wildcard service/jitserve/wire/compiled/*.[ch])
PADDLE2 := .cache/paddle-2.6.2
PADDLE3 := .cache/paddle-3.3.1
EARLIER := .cache/paddle-3.0.0 .cache/paddle-3.1.1 .cache/paddle-3.2.2
GPU := .cache/gpu
GPU_WHEEL := .cache/gpu-wheel
GPU_PIP := -m pip install --quiet --disable-pip-version-check -c constraints.txt -c deploy/image/constraints-gpu.txt
ARM := .cache/arm
ARM_TESTS := tests/engines tests/op_cases tests/test_readme.py tests/service/test_compiled.py tests/service/test_templates.py
UV := .cache/uv/bin/uv
# The newest that onnxruntime has wheels for.
NEWEST_PYTHON ?= python3.14

export ORT_DISABLE_TELEMETRY := 1
# Each of pytest's processes would rewrite every test module's assertions again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test slow-test lint format op-cases docs differential vision-models architectures verify-test digits
.PHONY: release-cases earlier-releases conformance extremes third-party constraints

serve: $(VENV)/.runtime ## Serve the examples, or what ARGS names
	$(BIN)/jitserve serve $(ARGS)

test: $(VENV)/.dev ## Run the tests
	$(BIN)/python -m tests.published >/dev/null
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'not slow' $(ARGS)

slow-test: $(VENV)/.dev ## Run the tests that take long
	$(BIN)/python -m tests.published >/dev/null
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow $(ARGS)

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

docs: $(VENV)/.dev ## Write the generated parts of docs/reference again
	$(BIN)/python -m tests.manual

differential: SAVED := random_layers
vision-models: SAVED := vision_models
architectures: SAVED := architectures
differential vision-models architectures: $(VENV)/.dev $(PADDLE2)/.ready $(PADDLE3)/.ready ## Compare with Paddle
	rm -rf .cache/$@
	$(PADDLE2)/bin/python -m tests.differential.$(SAVED) .cache/$@ $(ARGS)
	$(PADDLE3)/bin/python -m tests.differential.$(SAVED) .cache/$@ $(ARGS)
	$(BIN)/python -m tests.differential.compare .cache/$@

verify-test: $(VENV)/.dev $(PADDLE2)/.ready $(PADDLE3)/.ready ## Test `jitserve verify` and the guide with Paddle
	PADDLE2_PYTHON=$(PADDLE2) PADDLE3_PYTHON=$(PADDLE3) $(BIN)/pytest -q tests/service/test_verify*.py tests/manual/test_guide.py

release-cases: $(EARLIER:=/.ready) ## Store the cases that differ between releases, with 3.0 to 3.2
	for paddle in $(EARLIER); do $$paddle/bin/python -m tests.op_cases.generate releases $(ARGS) || exit; done
	FLAGS_enable_pir_api=0 $(firstword $(EARLIER))/bin/python -m tests.op_cases.generate releases $(ARGS)

earlier-releases: $(VENV)/.dev $(EARLIER:=/.ready) ## Compare the op cases and random layers with 3.0 to 3.2
	rm -rf .cache/$@
	for paddle in $(EARLIER); do $$paddle/bin/python -m tests.differential.op_cases .cache/$@/op_cases || exit; done
	$(firstword $(EARLIER))/bin/python -m tests.differential.random_layers .cache/$@/random $(ARGS)
	$(BIN)/python -m tests.differential.compare .cache/$@

conformance: $(VENV)/.dev ## Run all op cases and ONNX's backend tests on every back end
	LD_PRELOAD=libc_malloc_debug.so.0 MALLOC_CHECK_=3 $(BIN)/python -m tests.conformance $(ARGS)

extremes: $(VENV)/.dev ## Give every op empty axes and extreme numbers
	$(BIN)/python -m tests.extremes --devices openvino $(ARGS)

third-party: $(VENV)/.dev ## Run perf_analyzer and KServe's client against a server
	$(BIN)/python -m tests.third_party

constraints: $(VENV)/.dev ## Pin the versions that are installed
	echo "# The versions that the tests last passed with, on Python 3.11." > constraints.txt
	$(BIN)/python -m pip freeze --all --exclude pip --exclude-editable >> constraints.txt

digits: $(PADDLE3)/.ready ## Train the bundled example again
	$(PADDLE3)/bin/python models/train_digits.py

.PHONY: deploy-tools image-check

deploy-tools: ## Install the programs that tests/deploy runs, into .cache/tools
	deploy/install-tools.sh

image-check: $(VENV)/.dev ## Build the image with buildah and run it; needs root
	deploy/image/build-with-buildah.sh
	$(BIN)/pytest -q -s tests/deploy/image_checks.py

.PHONY: arm-test gpu-wheel-test gpu-check lowest-versions newest-python

arm-test: $(VENV)/.dev $(ARM)/.ready ## Run the engine tests, op cases and a server on aarch64, under qemu
	$(BIN)/python -m tests.published >/dev/null
	PYTHONPATH=$(CURDIR)/service:$(CURDIR)/engines TEST_PATIENCE=3000 JITSERVE_TIMEOUT=3000 \
		$(ARM)/root/usr/bin/python -m pytest -q $(or $(ARGS),$(ARM_TESTS))

gpu-wheel-test: $(GPU_WHEEL)/.ready ## Run the engine tests under onnxruntime-gpu; needs no GPU
	$(GPU_WHEEL)/bin/python -c "import onnxruntime; assert onnxruntime.get_device() == 'GPU'"
	$(GPU_WHEEL)/bin/python -m tests.published >/dev/null
	$(GPU_WHEEL)/bin/pytest -q -n 2 --dist loadfile $(or $(ARGS),tests/engines)

gpu-check: $(GPU)/.ready ## Run the op cases and published models on each GPU, beside the CPU
	$(GPU)/bin/python -m tests.gpu $(ARGS)

lowest-versions: $(UV) ## Run the tests with each dependency at its lower bound
	$(PYTHON) -m tests.lowest_versions > .cache/$@.txt
	$(call test-in-new-environment,$(PYTHON),-c .cache/$@.txt)

newest-python: $(UV) ## Run the tests on NEWEST_PYTHON, with the newest dependencies
	$(call test-in-new-environment,$(NEWEST_PYTHON),--upgrade)

# Its arguments are a Python, and options for the resolver.
define test-in-new-environment
	$(1) -m venv --clear .cache/$@
	$(UV) pip install --quiet --python .cache/$@ $(2) -e '.[dev]'
	.cache/$@/bin/python -m tests.published >/dev/null
	.cache/$@/bin/pytest -q -n 2 --dist loadfile $(ARGS)
endef

$(ARM)/.ready: pyproject.toml constraints.txt $(C_SOURCES) tests/arm/install.sh | $(BIN)/python
	tests/arm/install.sh $(ARM) $(BIN)/python
	touch $@

$(UV):
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install --quiet uv

# As in docs/reference/gpu.md, the GPU build goes on top of the one for CPUs.
$(GPU)/.ready: PACKAGES := -e '.[dev,gpu]' 'tensorrt-cu13==10.*'
$(GPU_WHEEL)/.ready: PACKAGES := -e '.[dev]'
$(GPU)/.ready $(GPU_WHEEL)/.ready: pyproject.toml constraints.txt deploy/image/constraints-gpu.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(GPU_PIP) $(PACKAGES)
	$(@D)/bin/python $(GPU_PIP) --force-reinstall --no-deps onnxruntime-gpu
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt $(C_SOURCES) | $(BIN)/python
	$(PIP) -e '.[grpc,remote,text,vision]'
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt $(C_SOURCES) | $(BIN)/python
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

$(EARLIER:=/.ready): .cache/paddle-%/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet paddlepaddle==$* setuptools
	touch $@
