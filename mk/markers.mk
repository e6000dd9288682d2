# The program behind tests/bench/markers_bench.py.

bench: $(BUILD)/markers_cost

$(BUILD)/markers_cost: $(BUILD)/release/tests/bench/markers_cost.o $(filter-out %/cli/main.o,$(OBJECTS))
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LINK)
