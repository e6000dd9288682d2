/* A code object's line table, in the formats of 3.8, 3.10 and 3.11. */
#pragma once

#include "base/cursor.h"

/* The line of the instruction `position` bytes in. One with no line gets the line before it. */
int32_t python_line_at(unsigned minor, struct cursor table, int32_t first_line, int32_t position);
