/* Turns a linker's symbol into the name that a programmer wrote. */
#pragma once

#include "base/buffer.h"

#define SYMBOL_NAME_MAX 4096 /* Bytes read of a mangled name. */

/*
 * Appends the name without parameters, version or a compiler's suffix, so that `f.cold` is `f`.
 * If it is long, template arguments become `<...>`. It may overwrite `symbol`.
 */
void demangle(char *symbol, struct buffer *out);
