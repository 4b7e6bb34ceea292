BIN := .venv/bin
READY := .venv/.installed
# uv finds or downloads the Python of .python-version. If uv is absent, any python3 installs it.
LOCAL_UV := .uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
# Without bytecode, each process that cannot write its own takes seconds more to import torch.
INSTALL := $(UV) pip install --quiet --only-binary :all: --compile-bytecode --constraint constraints.txt
# The tests' tensors are tiny, so further threads only add overhead. Many tests start a process, so
# bytecode is cached. glibc keeps freed memory, which saves a sixth of the time in page faults.
TEST_ENVIRONMENT := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	MALLOC_TRIM_THRESHOLD_=1000000000 MALLOC_MMAP_THRESHOLD_=1000000000

.PHONY: demo notebooks test test-wheel lint docs bench constraints

demo: $(READY)
	$(BIN)/isp demo $(if $(IMAGE),"$(IMAGE)") --overwrite

notebooks: $(READY)
	$(INSTALL) --python .venv --editable ".[examples]"
	$(BIN)/jupyter lab notebooks

test: $(READY)
	$(TEST_ENVIRONMENT) $(BIN)/pytest -q -n 2 --dist worksteal

test-wheel: | $(UV)
	.ci/test-wheel "$(abspath $(UV))"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/build_api.py

bench: $(READY)
	$(BIN)/python -m benchmarks.speed

constraints: | $(UV)
	$(UV) pip compile pyproject.toml --quiet --upgrade --all-extras --universal --only-binary :all: \
		--no-annotate --custom-compile-command "make constraints" --output-file constraints.txt

$(READY): .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --python .venv --editable ".[dev]"
	touch $@

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

$(LOCAL_UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet --only-binary :all: uv
