# The everyday commands. CMake does the building; CMAKE_FLAGS passes it further options.
PREFIX ?= /usr/local
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory

# $(call build,FOLDER,OPTIONS) and $(call check,FOLDER,JOBS)
build = cmake -S . -B $(1) --log-level=NOTICE $(2) $(CMAKE_FLAGS) && cmake --build $(1) -j $(JOBS)
check = ctest --test-dir $(1) -j $(2) --output-on-failure --no-tests=error

# The tests of the Python package run in an environment that tools/setup.sh makes.
PYTEST = -DMOORAGE_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.deps/test/bin/python"

# Programs that need a real kernel, and examples that ctest runs if they could be built.
GUEST_PIN = $(BUILD)/tests/pin/test_pin_kernel
GUEST_RDMA = $(addprefix $(BUILD)/tests/transport/test_,keys_verbs keys_provider provider_cache \
	stale pinning) \
	$(BUILD)/examples/one_sided_verbs
HOST_RDMA = $(addprefix $(BUILD)/examples/,one_sided_fabric mpi_window)
# After a command whose status 77 means that it has said what it skipped. NO_SKIP=1 makes that fail.
MAY_SKIP = $(if $(NO_SKIP),,|| [ $$? = 77 ])

.PHONY: all python demo test test-torch test-wheel test-gpu test-vm test-rdma test-arm sanitize \
	fuzz bench charts wheel lint install clean
.NOTPARALLEL:

# What only builds or installs Moorage changes nothing else on the machine.
all:
	@tools/setup.sh --check build
	$(call build,$(BUILD),-DMOORAGE_TESTS=OFF)

# The package without pip: PYTHONPATH=build/python finds it.
python:
	@tools/setup.sh --check build python-headers
	$(call build,$(BUILD),-DMOORAGE_TESTS=OFF -DMOORAGE_PYTHON=ON)

demo:
	@tools/setup.sh build
	$(call build,$(BUILD),-DMOORAGE_TESTS=OFF)
	$(BUILD)/moorage replay traces/llama_lora.csv.gz

test:
	@tools/setup.sh build test c++ pytest
	@tools/setup.sh vm transports || true
	$(call build,$(BUILD),-DMOORAGE_TESTS=ON $(PYTEST))
	$(call check,$(BUILD),$(JOBS))
	@tests/guest/run.sh $(GUEST_PIN) $(GUEST_RDMA) $(MAY_SKIP)
	@tests/support/built.sh $(GUEST_RDMA) $(HOST_RDMA) $(MAY_SKIP)
	@tests/support/with_readers.sh -c '' || true
	@if lack=$$(tools/find_gpu.sh); then $(MAKE) test-gpu; \
	else echo "Skipped the hardware tests (make test-gpu): $$lack."; fi

# Compiles the adapter against PyTorch's oldest known and newest releases, which it downloads.
test-torch:
	@tools/setup.sh build test c++ pytest
	$(call build,$(BUILD),-DMOORAGE_TESTS=ON $(PYTEST)) --target moorage_python
	PYTHONPATH=$(BUILD)/python .deps/test/bin/python tools/check_torch.py

# WHEEL=FILE tests that wheel, in place of one that is built for this machine.
test-wheel:
	@tools/setup.sh build test c++ pytest
	$(call build,$(BUILD),-DMOORAGE_TESTS=ON $(PYTEST)) --target cuda_stand_in
	tests/install/test_wheel.sh .deps/test/bin/python $(BUILD)/tests/backend/cuda_stand_in $(WHEEL)

# The wheel of a release, for manylinux. It needs micromamba.
wheel:
	rm -rf $(BUILD)-wheel
	tools/build_wheel.sh $(BUILD)-wheel
	$(MAKE) test-wheel WHEEL="$$(echo $(BUILD)-wheel/*.whl)"

# One test at a time, since they share the device. Those in Python use your own python3, with its
# pytest and whichever frameworks it has.
test-gpu:
	@lack=$$(tools/find_gpu.sh) || { echo "Cannot run the hardware tests: $$lack." >&2; exit 1; }
	@tools/setup.sh build c++ python-headers
	$(call build,$(BUILD)-gpu,-DMOORAGE_GPU_TESTS=ON -DMOORAGE_PYTHON=ON)
	$(call check,$(BUILD)-gpu,1)

# Under a real kernel with two NUMA nodes, in QEMU. The first run downloads that kernel.
test-vm:
	@tools/setup.sh build test vm
	$(call build,$(BUILD),-DMOORAGE_TESTS=ON) --target test_pin_kernel
	tests/guest/run.sh $(GUEST_PIN)

# libfabric and MPI on this machine, and verbs on soft-RoCE in that guest.
test-rdma:
	@tools/setup.sh build test vm transports
	$(call build,$(BUILD),-DMOORAGE_TESTS=ON) --target transport
	@tests/support/built.sh $(GUEST_RDMA) $(HOST_RDMA)
	$(call check,$(BUILD),$(JOBS)) -L transport
	tests/guest/run.sh $(GUEST_RDMA)

# The core on aarch64 with pages of 64 KiB, under qemu-user.
ARM_TESTS = ranges range_map tracker_model tracker_readers tracker_table conformance host capture \
	faults fences order random shortage sleep threads address fixed limits sources symmetric \
	pin_pools pin_holds pin_boundaries copy_random rdma_cache rdma_pools sweep torture \
	preload_lookup
test-arm:
	@tools/setup.sh build arm
	$(call build,$(BUILD)-arm,-DMOORAGE_TESTS=ON --toolchain cmake/aarch64-64k.cmake) \
		--target $(addprefix test_,$(ARM_TESTS))
	$(call check,$(BUILD)-arm,$(JOBS)) -R '^test_($(subst $() ,|,$(ARM_TESTS)))$$'

# A comma cannot stand in an argument of call.
ASAN = address,undefined
# Left out under TSan: slow tests with one thread, slow ones that sim covers, and older drivers.
LONE = ^test_(command|endurance|faults|keys_fabric|random|range_map|ranges|sweep|traces?|tracker_model)
TWICE = (faults|lost_device|readers|sleep)_(cuda|hip|ascend)|_(hip_[56]|hip_7_15|ascend_24)$$
sanitize:
	@tools/setup.sh build test c++ pytest
	$(call build,$(BUILD)-asan,-DMOORAGE_TESTS=ON -DMOORAGE_SANITIZE=$(ASAN) $(PYTEST))
	$(call check,$(BUILD)-asan,$(JOBS))
	$(call build,$(BUILD)-tsan,-DMOORAGE_TESTS=ON -DMOORAGE_SANITIZE=thread)
	$(call check,$(BUILD)-tsan,$(JOBS)) -E '$(LONE)(_cuda|_hip_.|_ascend_..)?$$|$(TWICE)'

# FUZZ_SECONDS=300 runs each reader that long, in place of the short run.
fuzz:
	@tools/setup.sh build test fuzz
	tools/fuzz.sh $(BUILD)-fuzz $(JOBS) $(FUZZ_SECONDS)

bench:
	@tools/setup.sh build c++ python
	@tools/setup.sh ucx || true
	@tools/setup.sh charts || true
	python3 bench/run.py $(BENCH_FLAGS)

# From saved results: make charts RESULTS="a.json b.json" CHARTS=docs/charts
RESULTS ?= build-bench/bench.json
CHARTS ?= build-bench/charts
charts:
	@tools/setup.sh charts
	.deps/charts/bin/python bench/charts.py $(RESULTS) --output "$(CHARTS)"

lint:
	@tools/setup.sh build test c++ lint
	tools/lint.sh $(BUILD)-lint $(JOBS)

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

clean:
	rm -rf $(addprefix $(or $(BUILD),build),/ -gpu -arm -asan -tsan -fuzz -lint -bench -wheel)
