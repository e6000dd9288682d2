#include "base/uuid.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

static const char digits[] = "0123456789abcdef";

void uuid_make(char text[UUID_SIZE])
{
    uint8_t bytes[16];
    while (getrandom(bytes, sizeof(bytes), 0) != sizeof(bytes))
        if (errno != EINTR)
            abort();
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    for (size_t i = 0; i < sizeof(bytes); i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *text++ = '-';
        *text++ = digits[bytes[i] >> 4];
        *text++ = digits[bytes[i] & 0x0f];
    }
    *text = '\0';
}

void uuid_advance(char text[UUID_SIZE])
{
    char *at = text + UUID_SIZE - 2;
    for (; *at == 'f'; at--)
        *at = '0';
    if (*at != '-')
        *at = strchr(digits, *at)[1];
}
