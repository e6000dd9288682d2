#include "base/error.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define FORMAT_INTO(field, format)                                                                 \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(field, sizeof(field), format, arguments);                                        \
        va_end(arguments);                                                                         \
    } while (0)

int fail(struct error *err, int rc, const char *format, ...)
{
    char context[sizeof(err->message)], scratch[128];
    FORMAT_INTO(context, format);
    const char *cause = strerror_r(-rc, scratch, sizeof(scratch));
    return fail_because(err, rc, "%s: %c%s", context, tolower((unsigned char)cause[0]), cause + 1);
}

int fail_because(struct error *err, int rc, const char *format, ...)
{
    struct error fresh = {0}; /* The arguments may quote the old message. */
    FORMAT_INTO(fresh.message, format);
    if (err)
        *err = fresh;
    return rc;
}

void error_advise(struct error *err, const char *format, ...)
{
    if (err)
        FORMAT_INTO(err->remedy, format);
}
