# The scripted agent that the fault test breaks.

$(BUILD)/sealer: $(BUILD)/release/tests/faults/sealer.o $(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LINK $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LINK)

interop interop-full: $(BUILD)/sealer
