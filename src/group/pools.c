#include "group/pools.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "map/naming.h"

static uint64_t lease_of(const char *pool, const struct config *own)
{
    for (size_t i = 0; i < own->pool_count; i++)
        if (strcmp(own->pools[i].name, pool) == 0)
            return own->pools[i].lease;
    return own->pools[0].lease;
}

json_t *pools_to_share(const json_t *pools, const struct config *own)
{
    json_t *shared = allocated(json_array());
    for (size_t i = 0; i < json_array_size(pools); i++) {
        const char *name = naming_name(json_array_get(pools, i));
        const struct pool_config *source = config_source_of(own, name);
        if (source && naming_has_pool(pools, source->name))
            continue;
        json_t *pool = allocated(json_copy(json_array_get(pools, i)));
        json_object_set_new(pool, "lease_ms",
                            json_integer((json_int_t)(lease_of(name, own) / MILLISECOND)));
        json_array_append_new(shared, pool);
    }
    return shared;
}

struct layout *pools_build(const json_t *shared, const struct layout *file)
{
    json_t *pools = allocated(json_copy((json_t *)shared));
    json_t *own = placement_of(file);
    for (size_t i = 0; i < file->pool_count; i++) {
        const char *name = file->pools[i].config->name;
        const struct pool_config *source = config_source_of(file->config, name);
        if (source && naming_has_pool(shared, source->name) && !naming_has_pool(shared, name))
            json_array_append(pools, json_array_get(own, i));
    }
    struct layout *layout = placement_build(pools, file->config);
    json_decref(own);
    json_decref(pools);
    return layout;
}
