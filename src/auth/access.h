/* The TLS context and the login with which a pool's servers are reached. Immutable, and for any
 * thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "net/tls_context.h"

enum { ACCESS_DIGEST_SIZE = 16 };

/* NULL stands for plain text without a login, in every function here. */
struct access {
    _Atomic unsigned references;
    SSL_CTX *tls;                       /* or NULL */
    char *server_name;                  /* to verify in place of a server's host, or NULL */
    char *login;                        /* `USER PASSWORD`, or NULL */
    uint8_t digest[ACCESS_DIGEST_SIZE]; /* of the settings, and of what their files hold */
};

struct access *access_retain(struct access *access);
void access_release(struct access *access);

bool access_equals(const struct access *a, const struct access *b);

static inline bool access_has_tls(const struct access *access)
{
    return access && access->tls;
}
