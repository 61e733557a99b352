# Each target first installs what it needs into .venv and compiles what has changed.
PYTHON ?= python3
VENV ?= .venv
PYTEST_FLAGS ?= --numprocesses=logical --maxprocesses=4 --dist=worksteal

export PATH := $(abspath $(VENV))/bin:$(PATH)
export PYTHONPATH := $(CURDIR)/src

RUN := $(VENV)/bin/python
SOURCES := $(shell find src include -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

.PHONY: demo test test-all lint bench sanitize api build clean
.NOTPARALLEL:

demo: build $(VENV)/has-plot
	$(RUN) examples/tour.py

test: build $(VENV)/has-test
	$(RUN) -m pytest -m "not slow" $(PYTEST_FLAGS) $(TESTS)

test-all: build $(VENV)/has-test
	$(RUN) -m pytest $(PYTEST_FLAGS) $(TESTS)

lint: $(VENV)/has-build $(VENV)/has-lint $(VENV)/has-test
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	cython-lint $(filter-out %.h,$(SOURCES))
	$(RUN) -m mypy

bench: build $(VENV)/has-bench
	$(RUN) -m benchmarks $(SUITES)

# Linux and GCC. Python itself is not instrumented, so the runtimes are preloaded and leaks are not sought.
# An index out of bounds in a noexcept function reaches pytest as an unraisable exception.
sanitize: export PYTHONPATH := $(CURDIR)/build/checked/lib
sanitize: $(VENV)/has-build $(VENV)/has-test
	ESTIMIX_CHECKED=1 CC=gcc CFLAGS="$(SANITIZERS)" $(RUN) setup.py --quiet \
		build --build-base=build/checked --build-lib=build/checked/lib
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc \
		$(RUN) -m pytest --capture=sys -W error::pytest.PytestUnraisableExceptionWarning $(PYTEST_FLAGS) $(TESTS)

api: build $(VENV)/has-sklearn
	$(RUN) tools/api_reference.py

build: build/compiled

build/compiled: $(SOURCES) setup.py $(VENV)/has-build
	@echo "Compiling the core. The first time takes a minute or two."
	ESTIMIX_JOBS=2 $(RUN) setup.py --quiet egg_info build_ext --inplace
	touch $@

# The .pth file lets .venv/bin/python import the checkout outside make as well.
$(VENV)/has-build: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(call install,build run)
	$(RUN) -c "import os, site; print(os.path.abspath('src'), file=open(site.getsitepackages()[0] + '/estimix.pth', 'w'))"
	touch $@

$(VENV)/has-%: $(VENV)/has-build
	$(call install,run $*)
	touch $@

install = $(RUN) tools/requirements.py $(1) > $@.txt && $(RUN) -m pip install --quiet -r $@.txt

clean:
	rm -rf build dist src/*.egg-info src/estimix/_core/*.so src/estimix/_core/*/*.so
