#include "tests/fuzz/fuzz.h"

#include <json-c/json.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct fuzz_target *fuzz_targets;
static const struct fuzz_target *chosen;

void fuzz_require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "does not hold: %s\n", what);
    abort();
}

void fuzz_require_json(struct buffer *text)
{
    struct json_tokener *tokener = json_tokener_new_ex(4096);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    struct json_object *root =
        json_tokener_parse_ex(tokener, buffer_text(text), (int)text->size + 1);
    fuzz_require(root != NULL, buffer_text(text));
    json_object_put(root);
    json_tokener_free(tokener);
    buffer_free(text);
}

void fuzz_require_equal(struct buffer *first, struct buffer *second)
{
    REQUIRE(first->size == second->size &&
            !memcmp(buffer_text(first), buffer_text(second), first->size));
    buffer_free(first);
    buffer_free(second);
}

int LLVMFuzzerInitialize(int *count __attribute__((unused)),
                         char ***arguments __attribute__((unused)))
{
    const char *name = getenv("FUZZ_TARGET");
    for (chosen = fuzz_targets; chosen; chosen = chosen->next)
        if (name && !strcmp(name, chosen->name))
            return 0;
    for (chosen = fuzz_targets; chosen; chosen = chosen->next)
        puts(chosen->name);
    exit(name != NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen->run((struct span){data, size});
    return 0;
}
