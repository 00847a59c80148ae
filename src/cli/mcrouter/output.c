#include "cli/mcrouter/output.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/ini_writer.h"
#include "cli/mcrouter/selectors.h"
#include "config/values.h"

enum { USUAL_PORT = 5000 };
#define SHARE_MIN 0.001

struct output {
    struct ini_writer ini;
    struct document *document;
    json_t *names;     /* of the pools so far */
    json_t *addresses; /* of all servers that serve clients, and of the mirrors' so far */
};

/* Several routes may use one of mcrouter's pools, each in its own way. */
static const char *claim_name(struct output *output, const struct sharding *sharding)
{
    const char *wanted = sharding->servers[0]->pool;
    const char *name = wanted;
    for (unsigned number = 2; line_claim(output->names, name, 0) >= 0; number++)
        name = document_keep(output->document, xasprintf("%s-%u", wanted, number));
    return name;
}

static void claim_addresses(struct output *output, const struct sharding *sharding)
{
    for (size_t i = 0; i < sharding->count; i++)
        line_claim(output->addresses, sharding->servers[i]->address, 0);
}

static bool uses_claimed_address(const struct output *output, const struct sharding *sharding)
{
    for (size_t i = 0; i < sharding->count; i++)
        if (json_object_get(output->addresses, sharding->servers[i]->address))
            return true;
    return false;
}

/* The server lines go through the copies in turn, as ch3_replicated wants them. */
static const struct destination *server_at(const struct storage *storage, size_t index)
{
    return storage->copies[index % storage->copy_count].servers[index / storage->copy_count];
}

static void write_connection(struct output *output, const struct storage *storage, size_t count)
{
    const struct destination *first = server_at(storage, 0);
    json_int_t timeout_ms = 0;
    bool is_mixed = false;
    for (size_t i = 0; i < count; i++) {
        timeout_ms = MAX(timeout_ms, server_at(storage, i)->timeout_ms);
        is_mixed |= server_at(storage, i)->has_tls != first->has_tls;
    }
    if (timeout_ms)
        ini_set_and_free(&output->ini, "timeout",
                         xasprintf("%" JSON_INTEGER_FORMAT "ms", timeout_ms));
    if (is_mixed) {
        draft_error(&output->ini.draft,
                    "only some of this route's servers use TLS, and a pool has it for all or none");
    } else if (first->has_tls) {
        ini_set(&output->ini, "tls", "yes");
        document_warning(output->document, first->line,
                         "mcrouter has its certificates on its command line: add tls_ca, and "
                         "perhaps tls_cert and tls_key");
    }
}

static void write_storage(struct output *output, const struct storage *storage)
{
    struct ini_writer *ini = &output->ini;
    const struct sharding *first = &storage->copies[0];
    size_t count = first->count * storage->copy_count;
    ini->draft.line = storage->line;
    if (first->count > 1)
        ini_set(ini, "distribution",
                distribution_names[storage->copy_count > 1 ? DISTRIBUTION_CH3_REPLICATED
                                                           : first->distribution]);
    if (storage->copy_count > 1)
        ini_set_and_free(ini, "replicas", xasprintf("%zu", storage->copy_count));
    if (storage->failover_ttl)
        ini_set_and_free(ini, "failover",
                         xasprintf("%" JSON_INTEGER_FORMAT "s", storage->failover_ttl));
    write_connection(output, storage, count);

    if (first->count > 1)
        fputs("# The order of these lines decides where keys go.\n", ini->out);
    for (size_t i = 0; i < count; i++) {
        const struct destination *server = server_at(storage, i);
        ini->draft.line = server->line;
        if (first->weights && first->weights[i] != WEIGHT_UNIT)
            ini_set_and_free(ini, "server",
                             xasprintf("%s weight=%g", server->address,
                                       (double)first->weights[i] / WEIGHT_UNIT));
        else
            ini_set(ini, "server", server->address);
    }
}

/* The first shadow that can be a mirror, or NULL. */
static const struct shadow *choose_mirror(struct output *output, const struct storage *storage)
{
    const struct shadow *chosen = NULL;
    for (const struct shadow *shadow = storage->shadows; shadow; shadow = shadow->next) {
        const char *pool = shadow->target.servers[0]->pool;
        if (chosen || !storage_has(storage, shadow->source) ||
            uses_claimed_address(output, &shadow->target)) {
            document_warning(output->document, shadow->line,
                             "a shadow on pool \"%s\" is left out: a pool has one mirror, with "
                             "servers of its own",
                             pool);
            continue;
        }
        document_warning(output->document, shadow->line,
                         "pool \"%s\" becomes a mirror, which gets reads and writes of its own "
                         "share of the keys, starts cold, and cannot be read by clients",
                         pool);
        chosen = shadow;
    }
    return chosen;
}

static void write_mirror(struct output *output, const struct shadow *shadow)
{
    const char *name = claim_name(output, &shadow->target);
    claim_addresses(output, &shadow->target);
    char *quoted = value_quote(name);
    output->ini.draft.line = shadow->line;
    ini_set_and_free(&output->ini, "mirror",
                     xasprintf("%s share=%.3f", quoted, MAX(shadow->share, SHARE_MIN)));
    free(quoted);
    ini_heading(&output->ini, "pool", name);
    struct storage storage = {.copy_count = 1, .line = shadow->line};
    storage.copies[0] = shadow->target;
    write_storage(output, &storage);
}

static void write_class(struct output *output, const struct key_class *class)
{
    struct ini_writer *ini = &output->ini;
    ini->draft.line = class->storage.line;
    ini_heading(ini, "pool", claim_name(output, &class->storage.copies[0]));
    const char *prefix;
    json_t *line;
    json_object_foreach (class->prefixes, prefix, line) {
        ini->draft.line = (int)json_integer_value(line);
        ini_set_and_free(ini, "prefix", value_quote(prefix));
    }
    write_storage(output, &class->storage);
    const struct shadow *mirror = choose_mirror(output, &class->storage);
    if (mirror)
        write_mirror(output, mirror);
}

static bool is_a_servers_port(const struct output *output, long port)
{
    const char *address;
    json_t *line;
    json_object_foreach (output->addresses, address, line) {
        const char *colon = strrchr(address, ':');
        if (colon && strtol(colon + 1, NULL, 10) == port)
            return true;
    }
    return false;
}

static void write_proxy(struct output *output)
{
    struct ini_writer *ini = &output->ini;
    long port = USUAL_PORT;
    while (is_a_servers_port(output, port))
        port++;
    ini_heading(ini, "proxy", "");
    fputs("# mcrouter has its port on its command line: put it here.\n", ini->out);
    ini_set_and_free(ini, "listen", xasprintf("127.0.0.1:%ld", port));
    fputs("# mcrouter refuses flush_all by default. With yes, any client can empty every server.\n",
          ini->out);
    ini_set(ini, "flush_all", "no");
}

static bool takes_key(const struct key_classes *classes, const char *key)
{
    for (size_t i = 0; i < classes->count; i++) {
        if (json_object_size(classes->list[i].prefixes) == 0)
            return true;
        const char *prefix;
        json_t *line;
        json_object_foreach (classes->list[i].prefixes, prefix, line)
            if (strncmp(key, prefix, MIN(strlen(key), strlen(prefix))) == 0)
                return true;
    }
    return false;
}

/* A key that no pool takes gets an error anyway. */
static void refuse_routing_prefixes(struct ini_writer *ini, const struct key_classes *classes)
{
    if (!takes_key(classes, "/"))
        return;
    ini_heading(ini, "rule", "routing-prefixes");
    fputs(
        "# mcrouter strips /REGION/CLUSTER/ from a key. mcring would take it for another key, so "
        "a\n"
        "# delete would leave the old value. Add mcrouter's --route-prefix if it is missing here.\n"
        "# This rule also refuses flush_all. Remove it if no client sends such keys.\n",
        ini->out);
    const char *prefix;
    json_t *unused;
    json_object_foreach (classes->routing_prefixes, prefix, unused)
        ini_set_and_free(ini, "prefix", value_quote(prefix));
    ini_set(ini, "access", "none");
}

static char *write_file(struct document *document, const struct key_classes *classes)
{
    struct output output = {
        .document = document,
        .names = document_object(document),
        .addresses = document_object(document),
    };
    for (size_t i = 0; i < classes->count; i++)
        for (size_t j = 0; j < classes->list[i].storage.copy_count; j++)
            claim_addresses(&output, &classes->list[i].storage.copies[j]);

    ini_start(&output.ini, document->source->path, document->source->report);
    fputs("# Places keys as mcrouter does.\n", output.ini.out);
    write_proxy(&output);
    refuse_routing_prefixes(&output.ini, classes);
    for (size_t i = 0; i < classes->count; i++)
        write_class(&output, &classes->list[i]);
    return ini_finish(&output.ini, "file");
}

char *mcrouter_import(struct source *source, char *text, size_t length, const char *routing_prefix)
{
    struct document document;
    struct key_classes classes = {0};
    if (document_read(&document, source, text, length))
        classes = key_classes_read(&document, routing_prefix);
    char *result = source->error_count ? NULL : write_file(&document, &classes);
    document_free(&document);
    return result;
}
