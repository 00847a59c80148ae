#include "group/detour.h"

#include <string.h>

#include "base/alloc.h"
#include "group/roster.h"

static const char *const lists[] = {"servers", "discovered"};

static const char *name_of(const json_t *pool)
{
    return json_string_value(json_object_get(pool, "name"));
}

static const json_t *find_pool(const json_t *placement, const char *name)
{
    for (size_t i = 0; i < json_array_size(placement); i++)
        if (strcmp(name_of(json_array_get(placement, i)), name) == 0)
            return json_array_get(placement, i);
    return NULL;
}

static const char *address_of(const json_t *entry)
{
    return json_string_value(json_is_object(entry) ? json_object_get(entry, "address") : entry);
}

/* `pool` may be NULL. */
static bool has_server(const json_t *pool, const char *address)
{
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        const json_t *list = json_object_get(pool, lists[i]);
        for (size_t j = 0; j < json_array_size(list); j++)
            if (strcmp(address_of(json_array_get(list, j)), address) == 0)
                return true;
    }
    return false;
}

/* Whether the proposal gives `taker` a server that another pool has in `earlier`, and loses. */
static bool takes_from(const struct agreement *agreement, const json_t *earlier, const char *taker,
                       const char *address)
{
    const json_t *running = find_pool(agreement_placement(agreement, agreement->current), taker);
    if (has_server(running, address))
        return false;
    for (size_t i = 0; i < json_array_size(earlier); i++) {
        const json_t *giver = json_array_get(earlier, i);
        const json_t *heir = find_pool(agreement_goal(agreement), name_of(giver));
        bool is_renamed = !heir && !running;
        if (!is_renamed && has_server(giver, address) && !has_server(heir, address) &&
            (roster_has_port(taker) || roster_has_port(name_of(giver))))
            return true;
    }
    return false;
}

/*
 * The address of a server that the proposal takes from `earlier`, or NULL. All such are struck out
 * of `copy`, which is the proposal's, unless that is NULL.
 */
static const char *find_taken(const struct agreement *agreement, const json_t *earlier,
                              json_t *copy)
{
    const json_t *goal = agreement_goal(agreement);
    const char *found = NULL;
    for (size_t i = 0; i < json_array_size(goal); i++) {
        const json_t *pool = json_array_get(goal, i);
        for (size_t j = 0; j < ARRAY_LENGTH(lists); j++) {
            const json_t *list = json_object_get(pool, lists[j]);
            for (size_t k = json_array_size(list); k-- > 0;) {
                const char *address = address_of(json_array_get(list, k));
                if (!takes_from(agreement, earlier, name_of(pool), address))
                    continue;
                if (copy)
                    json_array_remove(json_object_get(json_array_get(copy, i), lists[j]), k);
                found = address;
            }
        }
    }
    return found;
}

json_t *detour_next(const struct agreement *agreement)
{
    json_t *next = json_deep_copy(agreement_goal(agreement));
    find_taken(agreement, agreement_placement(agreement, agreement->current), next);
    return next;
}

const char *detour_find_previous_owner(const struct agreement *agreement)
{
    const char *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(agreement->others); i++) {
        const json_t *id = json_array_get(agreement->others, i);
        found = find_taken(agreement, agreement_placement(agreement, id), NULL);
    }
    return found;
}
