#include "map/list_holders.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "base/json.h"
#include "map/list_index.h"
#include "map/list_reader.h"

enum { LISTS_WANTED = 3, MARK_LEASES = 4, MARK_SIZE = 24 };

size_t list_holders_count(const struct site *needy)
{
    size_t count = 0;
    FOR_EACH_READER (needy->tracker)
        count += list_reader_takes_records(reader, needy);
    return count;
}

/* If nobody empties a list, whoever reaches the server may be cut off from the list's holder. */
static bool may_be_read(const struct site *needy)
{
    const struct tracker *tracker = needy->tracker;
    FOR_EACH_READER (tracker)
        if (list_reader_takes_records(reader, needy) &&
            (reader->size == 0 || clock_now() < reader->filled_at + tracker->map->lease / 2))
            return true;
    return false;
}

static bool is_candidate(const struct site *site, const struct site *needy)
{
    return site_can_hold_lists(site) && site->index.state != INDEX_UNREAD &&
           !server_is_same(site->server, needy->server) &&
           !list_index_find(site, needy->server->address.text);
}

/* A server with a mark that none of the present holders has, or NULL. */
static struct site *choose_marked(const struct site *needy)
{
    json_t *covered = allocated(json_object());
    FOR_EACH_SITE (needy->tracker)
        if (site_can_hold_lists(site) && list_index_find(site, needy->server->address.text))
            json_object_update(covered, site->index.lists);
    struct site *chosen = NULL;
    FOR_EACH_SITE (needy->tracker) {
        const char *name;
        json_t *id;
        json_object_foreach (site->index.lists, name, id)
            if (!chosen && list_holders_is_mark(name) && !json_object_get(covered, name) &&
                is_candidate(site, needy) && !site->index.is_refused)
                chosen = site;
    }
    json_decref(covered);
    return chosen;
}

/* One that has refused its index is the last resort. */
static struct site *choose_any(const struct site *needy)
{
    struct site *chosen = NULL;
    FOR_EACH_SITE (needy->tracker)
        if ((!chosen || (chosen->index.is_refused && !site->index.is_refused)) &&
            is_candidate(site, needy))
            chosen = site;
    return chosen;
}

struct site *list_holders_next(const struct site *needy)
{
    if (may_be_read(needy))
        return NULL;
    struct site *marked = choose_marked(needy);
    return marked || list_holders_count(needy) >= LISTS_WANTED ? marked : choose_any(needy);
}

/* Returns false if this proxy needs none. */
static bool name_own_mark(const struct tracker *tracker, char mark[MARK_SIZE])
{
    uint64_t digest = 0;
    size_t count = 0;
    FOR_EACH_SITE (tracker) {
        if (!site->is_in_map || site_can_hold_lists(site))
            continue;
        const char *address = site->server->address.text;
        digest ^= XXH3_64bits(address, strlen(address));
        count++;
    }
    snprintf(mark, MARK_SIZE, "*%016" PRIx64, digest);
    return count >= LISTS_WANTED;
}

/* Beside a list they stay, or a writer might choose another holder before they are back. */
static bool has_old_marks(struct site *site)
{
    uint32_t oldest = 0;
    bool has_list = false;
    const char *name;
    json_t *id;
    json_object_foreach (site->index.lists, name, id) {
        has_list |= !list_holders_is_mark(name);
        oldest = oldest ? oldest : list_index_find(site, name);
    }
    if (has_list || oldest != site->mark.id)
        site->mark = (struct site_mark){oldest, clock_now()};
    return clock_now() >= site->mark.since + MARK_LEASES * site->tracker->map->lease;
}

/* Nobody knows whether a mark is still wanted, so all go now and then, and their proxies renew
 * them. */
void list_holders_mark(struct tracker *tracker)
{
    char own[MARK_SIZE];
    bool is_cut_off = name_own_mark(tracker, own);
    FOR_EACH_SITE (tracker) {
        if (!site_counts(site) || !site_can_hold_lists(site))
            continue;
        bool is_old = has_old_marks(site);
        const char *name;
        json_t *id;
        json_object_foreach (site->index.lists, name, id)
            if (is_old)
                list_index_remove(site, name);
        if (is_cut_off && (is_old || !list_index_find(site, own)))
            list_index_add(site, own);
    }
}
