# Tests, benchmarks and the demo. Pass pytest its own flags with PYTEST_FLAGS.

PYTEST = TEST_BINARY=$(BUILD)/rankscope $(TOOLS)/bin/pytest $(PYTEST_FLAGS)
DEMO = $(BUILD)/rankscope $(1) --data $(BUILD)/demo --key $(BUILD)/demo.key

.PHONY: test e2e e2e-unprivileged interop interop-full bench demo tools-present

test: unit e2e

tools-present:
	@test -x $(TOOLS)/bin/pytest || { echo "The test tools are missing: run make setup" >&2; exit 1; }

e2e: $(BUILD)/rankscope tools-present
	$(PYTEST) tests/e2e

e2e-unprivileged: $(BUILD)/rankscope tools-present
	TEST_UNPRIVILEGED=1 $(PYTEST) tests/e2e

interop: $(BUILD)/rankscope tools-present peers
	$(PYTEST) tests/interop -m "not full"

interop-full: $(BUILD)/rankscope tools-present peers
	$(PYTEST) tests/interop

bench: $(BUILD)/rankscope tools-present peers
	PYTHONPATH=tests $(TOOLS)/bin/python tests/bench/main.py $(BENCH_FLAGS)

demo: $(BUILD)/rankscope
	@rm -rf $(BUILD)/demo
	$(call DEMO,run) --job demo --stall-after 2s -- python3 examples/demo.py
	$(call DEMO,profile) --ranks 2 --against 0-1,3 -o $(BUILD)/demo.txt
	@sed '/CALL TREE/,$$d' $(BUILD)/demo.txt
	$(call DEMO,profile) --type wall --format svg -o $(BUILD)/demo.svg
	$(call DEMO,why) || test $$? = 4
	@echo "Rank 2 was slow in decode_record, then hung in load_batch. See also $(BUILD)/demo.svg."
