/* The secret that a mesh's members share. Each role's key derives from the one in the key file. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define KEY_SIZE 32

enum key_role {
    KEY_AGENT, /* Sends telemetry and answers dumps. */
    KEY_ADMIN, /* Reads, asks for dumps and imports. */
    KEY_ROLES,
};

struct key {
    uint8_t roles[KEY_ROLES][KEY_SIZE];
    char path[256]; /* For messages, and cut to fit. */
};

/*
 * Reads the key file, by default ~/.config/rankscope/key when `path` is NULL. With `create`, a
 * missing one is made, with mode 0600 and atomically, since daemons start together. Without it, a
 * missing one is -ENOENT.
 */
int key_load(struct key *key, const char *path, bool create, struct error *err);

const char *key_role_name(enum key_role role);
