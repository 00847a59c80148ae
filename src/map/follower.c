#include "map/follower.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"

/* A longer name of a group, or one that no key could hold, goes by its hash. */
enum { GROUP_MAX = 100 };

void follower_key(char key[OWN_KEY_SIZE], const char *suffix)
{
    size_t length = strlen(identity.group);
    if (length <= GROUP_MAX && !text_needs_base64(identity.group, length))
        snprintf(key, OWN_KEY_SIZE, OWN_MAP_PREFIX "%.*s%s", GROUP_MAX, identity.group, suffix);
    else
        snprintf(key, OWN_KEY_SIZE, OWN_MAP_PREFIX "%016" PRIx64 "%s",
                 XXH3_64bits(identity.group, length), suffix);
}

void follower_forget_packed(struct follower *follower)
{
    free(follower->packed[0].bytes);
    free(follower->packed[1].bytes);
    memset(follower->packed, 0, sizeof follower->packed);
}

struct site *site_retain(struct site *site)
{
    site->references++;
    return site;
}

bool site_release(struct site *site)
{
    if (--site->references > 0)
        return site->follower != NULL;
    free(site->roll.text);
    free(site);
    return false;
}

static int compare_sites(const void *left, const void *right)
{
    return strcmp((*(struct site *const *)left)->server->address.text,
                  (*(struct site *const *)right)->server->address.text);
}

static int compare_with_site(const void *text, const void *site)
{
    return strcmp(text, (*(struct site *const *)site)->server->address.text);
}

struct site *follower_site(const struct follower *follower, const struct address *server)
{
    struct site **found = follower->site_count == 0
                              ? NULL
                              : bsearch(server->text, follower->sites, follower->site_count,
                                        sizeof(struct site *), compare_with_site);
    return found ? *found : NULL;
}

void follower_drop_sites(struct follower *follower)
{
    FOR_EACH_SITE (follower) {
        site->follower = NULL;
        site_release(site);
    }
    free(follower->sites);
    follower->sites = NULL;
    follower->site_count = 0;
}

/* By address, each with its ledger's id and whether the file has it. */
static void list_servers(json_t *servers, const struct pool *pool, bool is_wanted)
{
    for (size_t i = 0; i < pool->member_count; i++)
        json_object_set_new(servers, pool->members[i].address.text,
                            json_pack("[Ib]", (json_int_t)pool->members[i].ledger_id, is_wanted));
}

static json_t *servers_of(const struct follower *follower)
{
    const struct history *history = &follower->part->history;
    json_t *servers = allocated(json_object());
    for (size_t i = 0; i < history->other_count; i++)
        for (size_t j = 0; j < history->others[i]->pool_count; j++)
            list_servers(servers, &history->others[i]->pools[j], false);
    FOR_EACH_POOL (follower, current_view->layout)
        list_servers(servers, pool, false);
    FOR_EACH_POOL (follower, current_view->snapshot->wanted)
        list_servers(servers, pool, true);
    return servers;
}

static void find_sites(struct follower *follower)
{
    const struct snapshot *snapshot = current_view->snapshot;
    json_t *servers = servers_of(follower);
    struct site **sites = xcalloc(json_object_size(servers) + 1, sizeof(struct site *));
    size_t count = 0;
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        const json_t *entry = json_object_get(servers, server->address.text);
        if (!entry)
            continue;
        struct site *site = follower_site(follower, &server->address);
        site = sites[count++] = site_retain(site ? site : xcalloc(1, sizeof *site));
        site->server = server;
        site->ledger_id = (uint32_t)json_integer_value(json_array_get(entry, 0));
        site->is_wanted = json_is_true(json_array_get(entry, 1));
    }
    json_decref(servers);
    follower_drop_sites(follower);
    qsort(sites, count, sizeof(struct site *), compare_sites);
    follower->sites = sites;
    follower->site_count = count;
    FOR_EACH_SITE (follower)
        site->follower = follower;
}

void follower_mark_members(struct follower *follower)
{
    json_t *addresses = follower->map ? map_addresses(follower->map) : NULL;
    size_t count = 0;
    FOR_EACH_SITE (follower) {
        bool is_member = json_object_get(addresses, site->server->address.text) != NULL;
        site->has_left = !is_member && (site->is_member || site->has_left);
        site->is_member = is_member;
        count += site->is_member;
    }
    follower->has_all_sites = count == json_object_size(addresses);
    json_decref(addresses);
}

/* A wish that the main thread has replaced already comes with the next view. */
static void take_wish(struct follower *follower)
{
    struct domain *domain = follower->domain;
    pthread_mutex_lock(&domain->mutex);
    bool is_new =
        domain->wish.count == follower->part->wish && domain->wish.count != follower->wish.count;
    if (is_new) {
        json_decref(follower->wish.pools);
        follower->wish = domain->wish;
        follower->wish.pools = allocated(json_deep_copy(domain->wish.pools));
    }
    pthread_mutex_unlock(&domain->mutex);
    if (!is_new)
        return;
    follower->wish_id = placement_routing_id(follower->wish.pools, true);
    follower->file_id = placement_routing_id(follower->wish.pools, false) + follower->wish.lease;
    follower->is_wish_spent = false;
    follower->change.eager_until = 0;
}

void follower_adopt_part(struct follower *follower, const struct domain_part *part)
{
    follower->part = part;
    follower->change.gains_purpose = 0;
    take_wish(follower);
    find_sites(follower);
    follower_mark_members(follower);
    follower_hurry(follower, 0);
}

struct map *follower_edit(struct follower *follower)
{
    if (!follower->draft)
        follower->draft = map_share(follower->map);
    return follower->draft;
}

void follower_hurry(struct follower *follower, uint64_t by)
{
    follower->next_round = MIN(follower->next_round, by);
}

void follower_wait_for(struct follower *follower, bool is_proxy, const char *name,
                       const char *reason, ...)
{
    struct waits *waits = &follower->status.waits;
    if (waits->count++ >= WAITS_MAX)
        return;
    struct wait *wait = &waits->list[waits->count - 1];
    wait->is_proxy = is_proxy;
    snprintf(wait->name, sizeof wait->name, "%s", name);
    va_list arguments;
    va_start(arguments, reason);
    vsnprintf(wait->reason, sizeof wait->reason, reason, arguments);
    va_end(arguments);
}
