#include "map/naming.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/json.h"

typedef bool likeness(const json_t *a, const json_t *b);

static bool have_one_name(const json_t *a, const json_t *b)
{
    return strcmp(naming_name(a), naming_name(b)) == 0;
}

static bool overlap(const json_t *a, const json_t *b)
{
    for (size_t i = 0; i < json_array_size(a); i++)
        for (size_t j = 0; j < json_array_size(b); j++)
            if (json_equal(json_array_get(a, i), json_array_get(b, j)))
                return true;
    return false;
}

static bool share_a_server(const json_t *a, const json_t *b)
{
    return overlap(json_object_get(a, "servers"), json_object_get(b, "servers"));
}

static bool share_keys(const json_t *a, const json_t *b)
{
    a = json_object_get(a, "prefixes");
    b = json_object_get(b, "prefixes");
    return json_array_size(a) + json_array_size(b) == 0 || overlap(a, b);
}

bool naming_has_pool(const json_t *pools, const char *name)
{
    for (size_t i = 0; i < json_array_size(pools); i++)
        if (strcmp(naming_name(json_array_get(pools, i)), name) == 0)
            return true;
    return false;
}

bool naming_has_same_pool(const json_t *pools, const json_t *pool)
{
    const char *discover = text_in(pool, "discover");
    FOR_EACH_ELEMENT (other, pools)
        if (have_one_name(other, pool))
            return share_a_server(other, pool) ||
                   (*discover && strcmp(discover, text_in(other, "discover")) == 0);
    return false;
}

/* Gives the pools that lack a counterpart the first that is like them, and takes it off `left`. */
static void pair_off(const json_t *pools, json_t **counterparts, json_t *left, likeness *are_alike)
{
    for (size_t i = 0; i < json_array_size(pools); i++) {
        for (size_t j = 0; !counterparts[i] && j < json_array_size(left); j++) {
            if (are_alike(json_array_get(pools, i), json_array_get(left, j))) {
                counterparts[i] = json_array_get(left, j);
                json_array_remove(left, j);
            }
        }
    }
}

static void name_apart(json_t *pool, const json_t *file, const json_t *named)
{
    while (naming_has_pool(file, naming_name(pool)) || naming_has_pool(named, naming_name(pool)))
        json_object_set_new(pool, "name", json_sprintf("%s~", naming_name(pool)));
}

static void take_own_settings(json_t *pool, const json_t *counterpart)
{
    static const char *const settings[] = {"name", "handover_ms", "sweep", "failover_ms",
                                           "lease_ms"};
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++)
        json_object_set(pool, settings[i], json_object_get(counterpart, settings[i]));
}

json_t *naming_localise(const json_t *pools, const json_t *wanted, const json_t *file,
                        bool port_only)
{
    json_t **counterparts = xcalloc(json_array_size(pools), sizeof(json_t *));
    json_t *left = allocated(json_copy((json_t *)wanted));
    pair_off(pools, counterparts, left, have_one_name);
    pair_off(pools, counterparts, left, port_only ? share_a_server : share_keys);
    pair_off(pools, counterparts, left, port_only ? share_keys : share_a_server);

    json_t *localised = allocated(json_array());
    for (size_t i = 0; i < json_array_size(pools); i++) {
        json_t *pool = allocated(json_copy(json_array_get(pools, i)));
        json_object_del(pool, "failover_ms");
        json_object_set_new(pool, "port_only", json_boolean(port_only));
        if (port_only)
            json_object_set_new(pool, "prefixes", json_array());
        if (counterparts[i])
            take_own_settings(pool, counterparts[i]);
        else
            name_apart(pool, file, localised);
        /* A stand-in is only for a key without replicas. */
        if (json_integer_value(json_object_get(pool, "replicas")) > 1)
            json_object_del(pool, "failover_ms");
        json_array_append_new(localised, pool);
    }
    json_decref(left);
    free(counterparts);
    return localised;
}
