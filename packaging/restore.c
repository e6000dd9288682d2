/* Gives the tarball's program back the environment that its starter was given. See bundle.h. */
#include "base/text.h"
#include "packaging/bundle.h"

#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void restore_environment(void)
{
    for (char **entry = environ; *entry; entry++)
        if (text_starts_with(*entry, HIDDEN_PREFIX))
            *entry += strlen(HIDDEN_PREFIX);
}
