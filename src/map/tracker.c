#include "map/tracker.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"

/* A longer name of a group, or one that no key could hold, goes by its hash. */
enum { GROUP_MAX = 100 };

void tracker_key(char key[OWN_KEY_SIZE], const char *suffix)
{
    size_t length = strlen(identity.group);
    if (length <= GROUP_MAX && !text_needs_base64(identity.group, length))
        snprintf(key, OWN_KEY_SIZE, OWN_MAP_PREFIX "%.*s%s", GROUP_MAX, identity.group, suffix);
    else
        snprintf(key, OWN_KEY_SIZE, OWN_MAP_PREFIX "%016" PRIx64 "%s",
                 XXH3_64bits(identity.group, length), suffix);
}

void tracker_forget_packed(struct tracker *tracker)
{
    free(tracker->packed[0].bytes);
    free(tracker->packed[1].bytes);
    memset(tracker->packed, 0, sizeof tracker->packed);
}

struct site *site_retain(struct site *site)
{
    site->references++;
    return site;
}

bool site_release(struct site *site)
{
    if (--site->references > 0)
        return site->tracker != NULL;
    free(site->roll.text);
    json_decref(site->index.lists);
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

struct site *tracker_site(const struct tracker *tracker, const struct address *server)
{
    struct site **found = tracker->site_count == 0
                              ? NULL
                              : bsearch(server->text, tracker->sites, tracker->site_count,
                                        sizeof(struct site *), compare_with_site);
    return found ? *found : NULL;
}

void tracker_drop_sites(struct tracker *tracker)
{
    FOR_EACH_SITE (tracker) {
        site->tracker = NULL;
        site_release(site);
    }
    free(tracker->sites);
    tracker->sites = NULL;
    tracker->site_count = 0;
}

/* By address, each with its ledger's id and whether the file has it. */
static void list_servers(json_t *servers, const struct pool *pool, bool is_wanted)
{
    for (size_t i = 0; i < pool->node_count; i++)
        json_object_set_new(servers, pool->nodes[i].address.text,
                            json_pack("[Ib]", (json_int_t)pool->nodes[i].ledger_id, is_wanted));
}

static json_t *servers_of(const struct tracker *tracker)
{
    const struct history *history = &tracker->part->history;
    json_t *servers = allocated(json_object());
    for (size_t i = 0; i < history->other_count; i++)
        for (size_t j = 0; j < history->others[i]->pool_count; j++)
            list_servers(servers, &history->others[i]->pools[j], false);
    FOR_EACH_POOL (tracker, current_view->layout)
        list_servers(servers, pool, false);
    FOR_EACH_POOL (tracker, current_view->snapshot->wanted)
        list_servers(servers, pool, true);
    return servers;
}

static void find_sites(struct tracker *tracker)
{
    const struct snapshot *snapshot = current_view->snapshot;
    json_t *servers = servers_of(tracker);
    struct site **sites = xcalloc(json_object_size(servers) + 1, sizeof(struct site *));
    size_t count = 0;
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        const json_t *entry = json_object_get(servers, server->address.text);
        if (!entry)
            continue;
        struct site *site = tracker_site(tracker, &server->address);
        site = sites[count++] = site_retain(site ? site : xcalloc(1, sizeof *site));
        site->server = server;
        site->ledger_id = (uint32_t)json_integer_value(json_array_get(entry, 0));
        site->is_wanted = json_is_true(json_array_get(entry, 1));
    }
    json_decref(servers);
    tracker_drop_sites(tracker);
    qsort(sites, count, sizeof(struct site *), compare_sites);
    tracker->sites = sites;
    tracker->site_count = count;
    FOR_EACH_SITE (tracker)
        site->tracker = tracker;
}

void tracker_mark_sites_in_map(struct tracker *tracker)
{
    json_t *addresses = tracker->map ? map_addresses(tracker->map) : NULL;
    size_t count = 0;
    FOR_EACH_SITE (tracker) {
        bool is_in_map = json_object_get(addresses, site->server->address.text) != NULL;
        site->has_left = !is_in_map && (site->is_in_map || site->has_left);
        site->is_in_map = is_in_map;
        count += site->is_in_map;
    }
    tracker->has_all_sites = count == json_object_size(addresses);
    json_decref(addresses);
}

/* A wanted placement that the main thread has replaced already comes with the next view. */
static void take_wanted(struct tracker *tracker)
{
    struct domain *domain = tracker->domain;
    pthread_mutex_lock(&domain->mutex);
    bool is_new = domain->wanted.count == tracker->part->wanted_count &&
                  domain->wanted.count != tracker->wanted.count;
    if (is_new) {
        json_decref(tracker->wanted.pools);
        tracker->wanted = domain->wanted;
        tracker->wanted.pools = allocated(json_deep_copy(domain->wanted.pools));
    }
    pthread_mutex_unlock(&domain->mutex);
    if (!is_new)
        return;
    tracker->wanted_id = placement_routing_id(tracker->wanted.pools, true);
    tracker->file_id = placement_routing_id(tracker->wanted.pools, false) + tracker->wanted.lease;
    tracker->was_wanted_reached = false;
    tracker->change.eager_until = 0;
}

void tracker_adopt_part(struct tracker *tracker, const struct domain_part *part)
{
    tracker->part = part;
    tracker->change.gains_purpose = 0;
    take_wanted(tracker);
    find_sites(tracker);
    tracker_mark_sites_in_map(tracker);
    tracker_hurry(tracker, 0);
}

struct map *tracker_edit(struct tracker *tracker)
{
    if (!tracker->draft)
        tracker->draft = map_share(tracker->map);
    return tracker->draft;
}

void tracker_hurry(struct tracker *tracker, uint64_t by)
{
    tracker->next_round = MIN(tracker->next_round, by);
}

void tracker_wait_for(struct tracker *tracker, bool is_proxy, const char *name, const char *reason,
                      ...)
{
    struct waits *waits = &tracker->status.waits;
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
