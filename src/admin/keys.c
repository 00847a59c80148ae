/* GET /locate and GET /hotkeys, which speak of single keys. */
#include <math.h>
#include <stdlib.h>

#include "admin/fleet.h"
#include "admin/routes.h"
#include "protocol/longkey.h"
#include "stats/hotkeys.h"

enum { HOT_KEYS_SHOWN = 20 };

static json_t *describe_replica(const struct node *node)
{
    return json_pack("{s:o, s:o, s:o, s:s}", "server", response_string(node->name), "address",
                     response_string(node->address.text), "zone", response_string(node->zone),
                     "health", fleet_health(node->server));
}

static void send_location(struct evhttp_request *request, const struct layout *layout,
                          const char *pool_name, const char *key, size_t length)
{
    char folded[FOLDED_KEY_LENGTH];
    struct span stored = {key, length};
    if (length > sizeof folded && longkey_needs_folding(key, length)) {
        longkey_fold(folded, key, length);
        stored = (struct span){folded, sizeof folded};
    }
    const struct pool *pool = pool_name ? layout_pool_named(layout, pool_name)
                                        : layout_pool_for_key(layout, stored.start, stored.length);
    if (!pool) {
        response_send_error(request, HTTP_NOTFOUND,
                            pool_name ? "there is no such pool" : "no pool takes this key");
        return;
    }
    if (!pool->ring) {
        response_send_error(request, HTTP_SERVUNAVAIL, "this key's pool has no servers yet");
        return;
    }

    const struct node *nodes[REPLICAS_MAX];
    size_t count = pool_replicas(pool, pool_position(pool, stored.start, stored.length), nodes);
    json_t *replicas = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(replicas, describe_replica(nodes[i]));

    json_t *location = response_key(key, length);
    put(location, "pool", response_string(pool->config->name));
    json_object_update(location, json_array_get(replicas, 0));
    put(location, "replicas", replicas);
    response_send_json(request, HTTP_OK, location);
}

void keys_serve_locate(struct evhttp_request *request, const struct admin *admin)
{
    size_t length = 0;
    char *key = query_value(request, "key", &length);
    char *pool_name = query_value(request, "pool", NULL);
    if (length == 0)
        response_send_error(request, HTTP_BADREQUEST, "name a key: /locate?key=KEY");
    else if (length > KEY_MAX)
        response_send_error(request, HTTP_BADREQUEST, "a key has at most 250 bytes");
    else
        send_location(request, admin->status->snapshot->layout, pool_name, key, length);
    free(pool_name);
    free(key);
}

static json_t *describe_with_owner(const struct layout *layout, uint32_t space, const char *key,
                                   size_t length)
{
    const struct pool *pool = layout_pool_for(layout, space, key, length);
    const struct node *owner = pool ? pool_owner(pool, pool_position(pool, key, length)) : NULL;

    json_t *entry = response_key(key, length);
    put(entry, "pool", response_string(pool ? pool->config->name : NULL));
    put(entry, "server", response_string(owner ? owner->name : NULL));
    put(entry, "estimate", json_true());
    return entry;
}

static json_t *describe_top(const struct layout *layout, enum key_order order)
{
    struct key_ranking top = hotkeys_top(order);
    json_t *keys = json_array();
    for (size_t i = 0; i < top.count && i < HOT_KEYS_SHOWN; i++) {
        const struct ranked_key *key = &top.keys[i];
        json_t *entry = describe_with_owner(layout, key->space, key->key, key->length);
        put(entry, order == KEYS_BY_BYTES ? "bytes_per_second" : "per_second",
            json_real(ceil(key->rate)));
        if (order == KEYS_BY_BYTES) {
            put(entry, "size", json_integer(key->size));
            put(entry, "client", json_string(peer_address(&key->client).text));
        }
        json_array_append_new(keys, entry);
    }
    return keys;
}

void keys_serve_hottest(struct evhttp_request *request, const struct admin *admin)
{
    const struct layout *layout = admin->status->snapshot->layout;
    response_send_json(request, HTTP_OK,
                       json_pack("{s:o, s:o}", "keys", describe_top(layout, KEYS_BY_REQUESTS),
                                 "heaviest", describe_top(layout, KEYS_BY_BYTES)));
}
