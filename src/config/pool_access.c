#include "config/pool_access.h"

#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "auth/users.h"
#include "base/alloc.h"
#include "config/named_file.h"

enum { CA, CERT, KEY, LOGIN, FILE_COUNT };

static void check_name(const struct pool_config *pool, const struct section *section)
{
    const char *name = pool->tls_server_name;
    if (name) {
        struct address address;
        char *text = xasprintf(strchr(name, ':') ? "[%s]:1" : "%s:1", name);
        if (address_parse(&address, text) || !address.port)
            section_error(section, "tls_server_name",
                          "tls_server_name: \"%s\" is not a host's name or IP address", name);
        free(text);
        return;
    }
    for (size_t i = 0; i < pool->server_count; i++)
        if (!pool->servers[i].address.port)
            report_error(section->source, pool->servers[i].line,
                         "a unix socket has no host to verify its certificate against: set "
                         "tls_server_name");
}

/* An error and no warning, since whoever wrote the line believes that the traffic is encrypted. */
static void refuse_idle_settings(const struct pool_config *pool, const struct section *section)
{
    const char *name = pool->tls_ca            ? "tls_ca"
                       : pool->tls_server_name ? "tls_server_name"
                       : pool->tls_cert        ? "tls_cert"
                       : pool->tls_key         ? "tls_key"
                                               : NULL;
    if (name && !section_has(section, "tls"))
        section_error(section, name,
                      "%s has no effect without tls = yes: add that, or remove this line", name);
}

static void add_to_digest(crypto_generichash_state *state, const char *text)
{
    const char *part = text ? text : "";
    crypto_generichash_update(state, (const unsigned char *)part, strlen(part) + 1);
}

static void set_digest(struct access *access, bool tls, const struct named_file files[FILE_COUNT])
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof access->digest);
    add_to_digest(&state, tls ? "tls" : NULL);
    add_to_digest(&state, access->server_name);
    for (size_t i = 0; i < FILE_COUNT; i++)
        add_to_digest(&state, files[i].text);
    crypto_generichash_final(&state, access->digest, sizeof access->digest);
}

static char *login_of(const struct named_file *file)
{
    if (!file->text)
        return NULL;
    const char *fault =
        strchr(file->text, '\n') ? "has more" : login_check(file->text, strlen(file->text));
    if (fault) {
        named_file_accept(file, xasprintf("must hold one line, user:password, but it %s", fault));
        return NULL;
    }
    char *login = xstrdup(file->text);
    login[strcspn(login, ":")] = ' ';
    return login;
}

/* Pools with the same settings share one, because the system's authorities are slow to load. */
static SSL_CTX *context_of(const struct config *config, const struct pool_config *pool,
                           const struct named_file files[FILE_COUNT])
{
    for (const struct pool_config *other = config->pools; other < pool; other++)
        if (access_equals(other->access, pool->access))
            return tls_context_retain(other->access->tls);
    SSL_CTX *context = tls_context_new(TLS_CONNECTS);
    if (files[CA].text || !pool->tls_ca)
        named_file_accept(&files[CA], tls_context_trust(context, files[CA].text));
    named_files_identify(context, &files[CERT], &files[KEY]);
    return context;
}

void pool_access_load(const struct config *config, struct pool_config *pool,
                      const struct section *section)
{
    bool tls = pool->tls;
    if (tls) {
        check_name(pool, section);
        named_files_check_pair(section, pool->tls_cert, pool->tls_key);
    } else {
        refuse_idle_settings(pool, section);
    }
    if (!tls && !pool->auth_file)
        return;

    struct named_file files[FILE_COUNT] = {
        [CA] = named_file_read(section, "tls_ca", tls ? pool->tls_ca : NULL),
        [CERT] = named_file_read(section, "tls_cert", tls ? pool->tls_cert : NULL),
        [KEY] = named_file_read(section, "tls_key", tls ? pool->tls_key : NULL),
        [LOGIN] = named_file_read(section, "auth_file", pool->auth_file),
    };
    struct access *access = pool->access = access_retain(xcalloc(1, sizeof *access));
    access->server_name = tls && pool->tls_server_name ? xstrdup(pool->tls_server_name) : NULL;
    access->login = login_of(&files[LOGIN]);
    set_digest(access, tls, files);
    access->tls = tls ? context_of(config, pool, files) : NULL;
    for (size_t i = 0; i < FILE_COUNT; i++)
        free(files[i].text);
}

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

void pool_access_encode(struct encoder *out, const struct pool_config *pool)
{
    encode_number(out, pool->tls);
    encode_text(out, pool->tls_server_name);
    const char *paths[] = {pool->tls_ca, pool->tls_cert, pool->tls_key, pool->auth_file};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++)
        encode_path(out, paths[i]);
}

bool pool_access_decode(struct span stored, struct source *source, struct access **access)
{
    struct decoder in = {.rest = stored};
    struct pool_config pool = {.tls = decode_number(&in)};
    char **texts[] = {&pool.tls_server_name, &pool.tls_ca, &pool.tls_cert, &pool.tls_key,
                      &pool.auth_file};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        *texts[i] = decode_text(&in);
    size_t errors_before = source->error_count;
    pool_access_load(&(struct config){.pools = &pool}, &pool,
                     &(struct section){.source = source, .kind = SECTION_POOL});
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        free(*texts[i]);
    bool loaded = source->error_count == errors_before;
    *access = loaded ? pool.access : NULL;
    if (!loaded)
        access_release(pool.access);
    return loaded;
}
