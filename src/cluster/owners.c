#include "cluster/owners.h"

size_t handover_previous_owners(const struct handover *handover, const struct command *command,
                                const struct member *owners[HANDOVER_OWNERS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < handover->previous_count; i++) {
        const struct pool *pool =
            layout_pool_for_key(handover->previous[i], command->key, command->key_length);
        if (pool)
            count += pool_replicas(pool, pool_position(pool, command->key, command->key_length),
                                   owners + count);
    }
    return count;
}

bool handover_concerns(const struct view *view, const struct pool *pool, const struct member *owner,
                       const struct command *command)
{
    const struct handover *handover = &view->snapshot->handovers[pool->index];
    if (handover->forgotten_count > 0 && command->traits & TRAIT_WRITES)
        return true;
    const struct member *owners[HANDOVER_OWNERS_MAX];
    /* Another spelling of the owner counts too: it has its own connections and records. */
    for (size_t i = handover_previous_owners(handover, command, owners); i > 0; i--)
        if (owners[i - 1]->server != owner->server)
            return true;
    return false;
}
