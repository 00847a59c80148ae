#include "config/access_settings.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "config/pool_access.h"

/* A restart may come from another working directory. */
static void encode_path(struct encoder *out, const char *path)
{
    char folder[PATH_MAX];
    char *absolute = path && path[0] != '/' && getcwd(folder, sizeof folder)
                         ? xasprintf("%s/%s", folder, path)
                         : NULL;
    encode_text(out, absolute ? absolute : path);
    free(absolute);
}

void access_settings_encode(struct encoder *out, const struct pool_config *pool)
{
    encode_number(out, pool->tls);
    encode_text(out, pool->tls_server_name);
    const char *paths[] = {pool->tls_ca, pool->tls_cert, pool->tls_key, pool->auth_file};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++)
        encode_path(out, paths[i]);
}

bool access_settings_load(struct span stored, struct source *source, struct access **access)
{
    struct decoder in = {.rest = stored};
    struct pool_config pool = {.tls = decode_number(&in)};
    char **texts[] = {&pool.tls_server_name, &pool.tls_ca, &pool.tls_cert, &pool.tls_key,
                      &pool.auth_file};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        *texts[i] = decode_text(&in);
    struct draft draft = {.source = *source,
                          .config = &(struct config){.pools = &pool, .pool_count = 1},
                          .pools = &(struct section){.kind = SECTION_POOL}};
    pool_access_load(&draft, 0);
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        free(*texts[i]);
    bool loaded = draft.source.error_count == source->error_count;
    *source = draft.source;
    *access = loaded ? pool.access : NULL;
    if (!loaded)
        access_release(pool.access);
    return loaded;
}
