#include "mesh/key.h"

#include "base/memory.h"
#include "base/text.h"
#include "mesh/secret.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <string.h>

const char *key_role_name(enum key_role role)
{
    return role == KEY_AGENT ? "agent" : "admin";
}

static bool derive(const struct buffer *master, enum key_role role, uint8_t out[KEY_SIZE])
{
    static const unsigned char salt[] = "rankscope mesh 1";
    const char *name = key_role_name(role);
    size_t size = KEY_SIZE;
    EVP_PKEY_CTX *hkdf = EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, NULL);
    bool done = hkdf && EVP_PKEY_derive_init(hkdf) > 0 &&
                EVP_PKEY_CTX_set_hkdf_md(hkdf, EVP_sha256()) > 0 &&
                EVP_PKEY_CTX_set1_hkdf_salt(hkdf, salt, sizeof(salt) - 1) > 0 &&
                EVP_PKEY_CTX_set1_hkdf_key(hkdf, (void *)master->data, (int)master->size) > 0 &&
                EVP_PKEY_CTX_add1_hkdf_info(hkdf, (const void *)name, (int)strlen(name)) > 0 &&
                EVP_PKEY_derive(hkdf, out, &size) > 0;
    EVP_PKEY_CTX_free(hkdf);
    return done;
}

int key_load(struct key *key, const char *path, bool create, struct error *err)
{
    const char *home = getenv("HOME");
    if (!path && (!home || !*home)) {
        fail_because(err, -ENOENT, "cannot find the key file: HOME is not set");
        error_advise(err, "Name one with --key.");
        return -ENOENT;
    }
    char *file = path ? xstrdup(path) : xasprintf("%s/.config/rankscope/key", home);
    struct buffer master = {0};
    TEXT_COPY(key->path, file);
    int rc = secret_load(file, "key", create, &master, err);
    if (rc == -ENOENT && !create)
        error_advise(err, "Copy the coordinator's key file there, or name it with --key.");
    else if (rc < 0 && rc != -EINVAL)
        error_advise(err, "Check its permissions, or name another file with --key.");
    for (enum key_role role = 0; rc == 0 && role < KEY_ROLES; role++)
        if (!derive(&master, role, key->roles[role]))
            rc = fail_because(err, -ENOTSUP, "cannot derive keys: OpenSSL has no HKDF-SHA256");
    if (master.data)
        OPENSSL_cleanse(master.data, master.size);
    buffer_free(&master);
    free(file);
    return rc;
}
