# The incident suite, and the recordings of it that the unit tests read.

$(BUILD)/record: $(BUILD)/release/tests/incidents/record.o $(filter-out %/cli/main.o,$(OBJECTS))
	@echo "  LINK $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LINK)

.PHONY: record-incidents
record-incidents: $(BUILD)/rankscope $(BUILD)/record tools-present peers
	INCIDENTS_RECORD=1 INCIDENTS_SAMPLERS=bpf PYTHONPATH=tests $(TOOLS)/bin/python tests/bench/main.py incidents
