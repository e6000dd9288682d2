# The fleet simulator, which benchmarks and tests of scale run.

FLEET_OBJECTS := $(patsubst %.c,$(BUILD)/release/%.o,$(wildcard tests/fleet/*.c))

$(BUILD)/fleet: $(FLEET_OBJECTS) $(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LINK $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -Wl,--wrap=batch_encode,--wrap=pack_events -o $@ $^ $(LINK)

.PHONY: fleet
fleet: $(BUILD)/fleet

bench interop interop-full: fleet
