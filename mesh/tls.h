/*
 * TLS 1.3 with a pre-shared key and X25519. The client names its role, and both ends prove that
 * they hold that role's key. There are no certificates, no tickets and no early data.
 */
#pragma once

#include "mesh/key.h"

#include <openssl/ssl.h>

struct tls;

int tls_new_client(const struct key *key, enum key_role role, struct tls **tls, struct error *err);
int tls_new_server(const struct key *key, struct tls **tls, struct error *err);

/* After its sessions. Accepts NULL. */
void tls_free(struct tls *tls);

/* A session over a non-blocking socket, which stays the caller's. It never raises SIGPIPE. */
SSL *tls_session(struct tls *tls, int fd);

/* After the handshake: the role that the client proved, or KEY_ROLES if no key was used. */
enum key_role tls_role(SSL *session);

/* Says why a handshake with `peer` has just failed: -EKEYREJECTED, -EPROTO or -ECONNRESET. */
int tls_explain(const struct tls *tls, const char *peer, struct error *err);
