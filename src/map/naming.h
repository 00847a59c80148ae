/* Proxies may call a pool by different names. This finds the file's pool for each of a map's. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The name of a pool in the JSON form of placement.h, which all these functions take. */
static inline const char *naming_name(const json_t *pool)
{
    return json_string_value(json_object_get(pool, "name"));
}

bool naming_has_pool(const json_t *pools, const char *name);

/* Whether one of `pools` has its name, and a `server` line or the `discover` in common with it. */
bool naming_has_same_pool(const json_t *pools, const json_t *pool);

/*
 * A new array like `pools`, in which each has the name and the own settings of its counterpart
 * among `wanted`. One without a counterpart gets a name that no pool in `file` has.
 */
json_t *naming_localise(const json_t *pools, const json_t *wanted, const json_t *file,
                        bool port_only);
