#include "probe/python/lines.h"

/* Pairs of steps, in bytes and in lines. */
static int64_t from_lnotab(struct cursor in, int64_t line, int64_t position)
{
    for (int64_t start = 0; cursor_left(&in) && (start += cursor_u8(&in)) <= position;)
        line += cursor_int(&in, 1);
    return line;
}

/* Pairs of a range's length and its step in lines, which is -128 if it has no line. */
static int64_t from_ranges(struct cursor in, int64_t line, int64_t position)
{
    for (int64_t end = 0; cursor_left(&in) && end <= position;) {
        end += cursor_u8(&in);
        int64_t step = cursor_int(&in, 1);
        line += step == -128 ? 0 : step;
    }
    return line;
}

static int64_t take_signed_varint(struct cursor *in)
{
    uint64_t value = 0;
    uint8_t byte = 0x40;
    for (unsigned shift = 0; (byte & 0x40) && shift < 36; shift += 6) {
        byte = cursor_u8(in);
        value |= (uint64_t)(byte & 0x3f) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* Entries whose first byte, the only one with its top bit set, has a form and a length. */
static int64_t from_locations(struct cursor in, int64_t line, int64_t position)
{
    enum {
        ONE_LINE = 10,
        NO_COLUMNS = 13,
        LONG_FORM = 14
    };
    for (int64_t end = 0; cursor_left(&in) && end <= position;) {
        uint8_t first = cursor_u8(&in), form = first >> 3 & 15;
        if (!(first & 0x80))
            continue;
        end += 2L * ((first & 7) + 1);
        if (form == NO_COLUMNS || form == LONG_FORM)
            line += take_signed_varint(&in);
        else if (form >= ONE_LINE && form < NO_COLUMNS)
            line += form - ONE_LINE;
    }
    return line;
}

int32_t python_line_at(unsigned minor, struct cursor table, int32_t first_line, int32_t position)
{
    int64_t line = minor >= 11   ? from_locations(table, first_line, position)
                   : minor == 10 ? from_ranges(table, first_line, position)
                                 : from_lnotab(table, first_line, position);
    if (line <= 0) /* A module starts on line 0. */
        line = first_line;
    return line > 0 && line <= INT32_MAX ? (int32_t)line : 0;
}
