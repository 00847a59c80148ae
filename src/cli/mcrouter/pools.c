#include "cli/mcrouter/pools.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/values.h"
#include "net/address.h"
#include "ring/mcrouter.h"

#define MISSING_WEIGHT 0.5
#define NEGLIGIBLE 1e-9

static void refuse_protocol(struct document *document, const char *protocol, int line)
{
    if (protocol && *protocol && strcasecmp(protocol, "ascii") != 0)
        document_error(document, line,
                       "these servers speak %s, and mcring speaks only memcached's protocol",
                       protocol);
}

/* HOST:PORT, [V6]:PORT or unix:PATH, and then perhaps :PROTOCOL:SECURITY:COMPRESSION. */
static void read_address(struct document *document, const char *text, struct destination *server)
{
    bool is_path = strncmp(text, "unix:", 5) == 0;
    char *written = xstrdup(is_path ? text + 5 : text);
    char *bracket = written[0] == '[' ? strchr(written, ']') : NULL;
    char *rest = strchr(bracket ? bracket : written, ':');
    if (rest && !is_path)
        rest = strchr(rest + 1, ':');
    if (rest)
        *rest++ = '\0';

    struct address address;
    const char *problem = value_word(written) ? "it must be one word" : NULL;
    if (!problem)
        problem = address_parse(&address, written);
    if (!problem && is_path && address.port)
        problem = "a socket's path must start with /";
    if (problem)
        document_error(document, server->line, "bad address \"%s\": %s", text, problem);
    else
        server->address = document_keep(document, xstrdup(address.text));

    refuse_protocol(document, strsep(&rest, ":"), server->line);
    const char *security = strsep(&rest, ":");
    if (security && *security)
        server->has_tls = strcmp(security, "plain") != 0;
    free(written);
}

/* What all the pool's servers have in common. */
static struct destination read_settings(struct document *document, const char *name, json_t *pool)
{
    document_report_unread(document, pool,
                           "servers weights hash protocol use_ssl security_mech server_timeout");
    const json_t *protocol = document_member(document, pool, "protocol", JSON_STRING);
    refuse_protocol(document, json_string_value(protocol), document_line(document, protocol));

    const json_t *hash = json_object_get(pool, "hash");
    if (hash && !(json_is_string(hash) && strcasecmp(json_string_value(hash), "ch3") == 0))
        document_error(document, document_line(document, hash),
                       "current releases of mcrouter ignore a pool's own hash: remove it, or if "
                       "yours obeys it, move it to the PoolRoute");

    const char *security =
        json_string_value(document_member(document, pool, "security_mech", JSON_STRING));
    return (struct destination){
        .address = "",
        .pool = name,
        .has_tls = security ? strcmp(security, "plain") != 0 : flag_in(pool, "use_ssl"),
        .timeout_ms =
            json_integer_value(document_member(document, pool, "server_timeout", JSON_INTEGER)),
    };
}

/* A route may define a pool, and the name then stands for it in the whole file. */
static json_t *inline_pool(struct document *document, const char *name, json_t *definition,
                           int line)
{
    json_t *earlier = json_object_get(document->inline_pools, name);
    if (!earlier)
        json_object_set(document->inline_pools, name, definition);
    else if (json_object_get(definition, "servers") && !json_equal(earlier, definition))
        document_error(document, line,
                       "another pool is named \"%s\" on line %d, and mcrouter uses just one of "
                       "them: keep that one",
                       name, document_line(document, earlier));
    return earlier ? earlier : definition;
}

struct listed_pool pool_read(struct document *document, const char *name, json_t *definition,
                             int line)
{
    json_t *pool = json_object_get(json_object_get(document->root, "pools"), name);
    pool = pool ? pool : inline_pool(document, name, definition, line);
    const json_t *listed = json_object_get(pool, "servers");
    if (!pool) {
        document_error(document, line, "pool \"%s\" is not among the file's pools", name);
        return (struct listed_pool){0};
    }
    struct destination common = read_settings(document, name, pool);
    if (!json_is_array(listed))
        document_error(document, document_line(document, pool),
                       "pool \"%s\" needs a list of servers", name);

    size_t count = json_array_size(listed);
    struct destination *servers = document_keep(document, xcalloc(count, sizeof *servers));
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_array_get(listed, i);
        servers[i] = common;
        servers[i].line = document_line(document, entry);
        if (json_is_string(entry))
            read_address(document, json_string_value(entry), &servers[i]);
        else
            document_error(document, servers[i].line,
                           "a server of pool \"%s\" is not an address, and has no counterpart",
                           name);
    }
    return (struct listed_pool){servers, count, json_object_get(pool, "weights")};
}

static uint64_t read_weight(struct document *document, const json_t *listed, int line)
{
    double weight = listed ? json_number_value(listed) : MISSING_WEIGHT;
    if ((listed && !json_is_number(listed)) || weight < 0 || weight > 1) {
        document_error(document, line, "a weight must be a number from 0 to 1");
        return WEIGHT_UNIT;
    }
    uint64_t thousandths = (uint64_t)(weight * WEIGHT_UNIT + 0.5);
    double excess = weight - (double)thousandths / WEIGHT_UNIT;
    if (excess > NEGLIGIBLE || excess < -NEGLIGIBLE)
        document_error(document, line,
                       "the weight %.9g has over three decimals, and rounding it would move keys: "
                       "round it under mcrouter first",
                       weight);
    return thousandths;
}

static void read_weights(struct sharding *sharding, struct document *document, const json_t *listed)
{
    int line = document_line(document, listed);
    uint64_t *weights = document_keep(document, xcalloc(sharding->count, sizeof *weights));
    double mean = 0;
    bool has_zero = false;
    for (size_t i = 0; i < sharding->count; i++) {
        weights[i] = read_weight(document, json_array_get(listed, i), line);
        mean += (double)weights[i] / WEIGHT_UNIT / (double)sharding->count;
        has_zero |= weights[i] == 0;
        if (weights[i] != WEIGHT_UNIT)
            sharding->weights = weights;
    }
    if (has_zero && mcrouter_ch3_share_unplaced(mean) > NEGLIGIBLE)
        document_error(document, line,
                       "with weights this low mcrouter stores some keys on servers of weight 0, "
                       "and mcring never does: give those the weight 0.001 under mcrouter first");
}

void sharding_read_hash(struct sharding *sharding, struct document *document, const char *function,
                        const json_t *weights, int line)
{
    bool is_crc32 = strcasecmp(function, "Crc32") == 0;
    sharding->distribution = is_crc32 ? DISTRIBUTION_MCROUTER_CRC32 : DISTRIBUTION_CH3;
    if (is_crc32 || strcasecmp(function, "Ch3") == 0)
        return;
    if (!value_is_among(function, (const char *const[]){"WeightedCh3", "wch3", NULL}))
        document_error(
            document, line,
            "the hash function %s has no counterpart: only Ch3, WeightedCh3 and Crc32 do",
            function);
    else if (!json_is_array(weights))
        document_error(document, line, "WeightedCh3 needs a list of weights");
    else
        read_weights(sharding, document, weights);
}

bool sharding_equals(const struct sharding *a, const struct sharding *b)
{
    if (a->count != b->count || a->distribution != b->distribution || !a->weights != !b->weights)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (strcmp(a->servers[i]->address, b->servers[i]->address) != 0 ||
            (a->weights && a->weights[i] != b->weights[i]))
            return false;
    return true;
}
