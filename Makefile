# A thin front for CMake. Pass CMake options as CMAKE_FLAGS="-D...".
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

# $(call build,FOLDER,CMAKE OPTIONS,TARGETS)
define build
	@cmake -S . -B $(1) -DCMAKE_RULE_MESSAGES=OFF $(2) $(CMAKE_FLAGS) >/dev/null
	@cmake --build $(1) -j $(JOBS) --target $(3)
endef

define test_with_sanitizers
	@tools/packages install build test sanitizers
	$(call build,$(BUILD)/$(1),-DMOONWIRE_TESTS=ON -DMOONWIRE_SANITIZE=$(2),all)
	@cd $(BUILD)/$(1) && ctest --output-on-failure
	@tools/count-cases $(BUILD)/$(1)
endef

COMMA := ,
DEMO := $(BUILD)/bin/moonwire bench --model=llama3-8b --operation=write --buffer_size=512M

.PHONY: all demo test test-asan test-tsan test-all lint format bench install clean

all:
	@tools/packages check build
	$(call build,$(BUILD),,all)

demo:
	@tools/packages install build
	$(call build,$(BUILD),,all)
	@echo; echo "Ten prompts' KV caches, from one process to another over TCP:"
	@$(DEMO) --protocol=tcp
	@echo; echo "The same, by the best path:"
	@$(DEMO)

test:
	@tools/packages install build test
	$(call build,$(BUILD),-DMOONWIRE_TESTS=ON,all)
	@cd $(BUILD) && ctest --output-on-failure
	@tools/count-cases $(BUILD)

test-asan:
	$(call test_with_sanitizers,asan,address$(COMMA)undefined)

test-tsan:
	$(call test_with_sanitizers,tsan,thread)

test-all:
	@$(MAKE) test
	@$(MAKE) test-asan
	@$(MAKE) test-tsan

lint:
	@tools/packages install build test lint
	@tools/lint $(BUILD)

format:
	@tools/packages install lint
	@tools/lint $(BUILD) --fix

bench:
	@tools/packages install build bench
	@bench/install-peers $(BUILD)/peers
	$(call build,$(BUILD),-DUCX_ROOT=$(abspath $(BUILD))/peers/ucx,bench_drivers)
	@python3 bench/compare.py --build=$(BUILD) $(BENCH_FLAGS)

install: all
	@cmake --install $(BUILD) --prefix "$(PREFIX)"

clean:
	rm -rf $(BUILD)
