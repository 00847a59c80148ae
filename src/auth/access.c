#include "auth/access.h"

#include <stdlib.h>
#include <string.h>

struct access *access_retain(struct access *access)
{
    if (access)
        access->references++;
    return access;
}

void access_release(struct access *access)
{
    if (!access || --access->references > 0)
        return;
    tls_context_release(access->tls);
    free(access->server_name);
    free(access->login);
    free(access);
}

bool access_equals(const struct access *a, const struct access *b)
{
    return a && b ? memcmp(a->digest, b->digest, sizeof a->digest) == 0 : a == b;
}
