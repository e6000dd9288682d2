# C for wire/proto/*.proto. Only the files of that folder and their test include it.

PROTO_HEADERS := $(patsubst wire/proto/%.proto,$(BUILD)/generated/%.pb-c.h,$(wildcard wire/proto/*.proto))
PROTO_USERS := $(basename $(wildcard wire/proto/*.c)) tests/unit/export_test

$(BUILD)/generated/%.pb-c.h: wire/proto/%.proto
	@mkdir -p $(@D) && echo "  GEN  $<"
	@protoc-c --proto_path=wire/proto --c_out=$(@D) $<

$(foreach kind,release sanitized,$(PROTO_USERS:%=$(BUILD)/$(kind)/%.o)): $(PROTO_HEADERS)
$(PROTO_USERS:%=$(BUILD)/tidy/%.ok): $(PROTO_HEADERS)
