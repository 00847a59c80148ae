#include "state/recorder.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "map/maps.h"
#include "state/journal.h"
#include "state/old_release.h"

enum { SLACK = 1 << 20 };

typedef void entry_taker(const struct entry *entry);

/* As of the last time that each was stated. */
static struct {
    uint64_t map_ids;
    size_t map_bytes;
    uint64_t old_copies;
    _Atomic bool has_dropped_records;
} stated;

static struct entry record_entry(const struct ledger *ledger, struct span key,
                                 const struct missed_record *record)
{
    if (!record)
        return (struct entry){ENTRY_CLEANED, ledger->id, .bytes = key};
    return (struct entry){ENTRY_RECORD, ledger->id, record->origin == MISSED_LOCAL,
                          .second = (uint64_t)record->space << 32 | record->expires_by,
                          .bytes = key};
}

/*
 * A removal is awaited like a record. Otherwise:
 * 1. the key is deleted and its record goes, but only in memory;
 * 2. a client takes a lock on that key;
 * 3. after a crash the record is back, and the lock is deleted.
 */
static void on_record(const struct missed *missed, const char *key, size_t length,
                      const struct missed_record *record)
{
    struct entry entry = record_entry(CONTAINER_OF(missed, struct ledger, missed),
                                      (struct span){key, length}, record);
    journal_add_awaited(&entry, entry.bytes);
}

static struct entry loss_entry(const struct ledger *ledger, bool is_untold)
{
    return (struct entry){ENTRY_LOSS, ledger->id, is_untold, .second = ledger->losses.has_flush};
}

static void on_loss(const struct ledger *ledger, bool is_untold)
{
    struct entry entry = loss_entry(ledger, is_untold);
    journal_add_awaited(&entry, (struct span){0});
    if (!is_untold)
        stated.has_dropped_records = true;
}

static void state_server(const struct server *server, const struct ledger *ledger,
                         const struct endpoint *endpoint, entry_taker *add)
{
    struct address resolved = {0};
    if (endpoint->length > 0)
        address_from_endpoint(&resolved, endpoint);
    struct encoder out = {0};
    encode_text(&out, server->address.text);
    encode_text(&out, resolved.text);
    encode_raw(&out, encoder_span(&server->access_origin.settings));
    add(&(struct entry){ENTRY_SERVER, server->id, ledger->id,
                        server->map.is_trusted && server_is_admitted(server), encoder_span(&out)});
    add(&(struct entry){ENTRY_MACHINE, server->id, server->machine,
                        .second = server->admitted_at != 0});
    encoder_free(&out);
}

static void on_server(const struct server *server, const struct ledger *ledger,
                      const struct endpoint *endpoint)
{
    state_server(server, ledger, endpoint, journal_add);
}

const struct observer recorder = {.record = on_record, .loss = on_loss, .server = on_server};

void recorder_add_servers(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->server_count; i++) {
        const struct server *server = snapshot->servers[i];
        on_server(server, server->ledger, &server->endpoint);
    }
}

/* A domain can pass to another pool with its map unchanged, so the pool's name counts too. */
static uint64_t sum_map_ids(const struct snapshot *snapshot)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < snapshot->part_count; i++) {
        struct domain *domain = snapshot->parts[i].domain;
        const char *name = domain->port_pool ? domain->port_pool : "";
        pthread_mutex_lock(&domain->mutex);
        sum += domain->map ? XXH3_64bits_withSeed(name, strlen(name), domain->map->id) : 0;
        pthread_mutex_unlock(&domain->mutex);
    }
    return sum;
}

/* Only a round can tell the next program that a server has another pool's map. */
static uint64_t lease_to_pass_on(const struct snapshot *snapshot, const struct domain *domain)
{
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (snapshot->servers[i]->map.is_contested)
            return 0;
    return domain->lease.until[domain->lease.term % 2];
}

static void state_maps(const struct snapshot *snapshot, entry_taker *add)
{
    /* First, so that a map that changes meanwhile is stated again. */
    stated.map_ids = sum_map_ids(snapshot);
    stated.map_bytes = 0;
    for (size_t i = 0; i < snapshot->part_count; i++) {
        struct domain *domain = snapshot->parts[i].domain;
        struct map *map = maps_copy(domain);
        if (!map)
            continue;
        struct encoder out = {0};
        char *text = map_write(map);
        encode_text(&out, domain->port_pool);
        encode_raw(&out, (struct span){text, strlen(text)});
        add(&(struct entry){ENTRY_MAP, .first = lease_to_pass_on(snapshot, domain),
                            .bytes = encoder_span(&out)});
        stated.map_bytes += out.length;
        encoder_free(&out);
        free(text);
        map_free(map);
    }
}

void recorder_add_maps(const struct snapshot *snapshot)
{
    if (sum_map_ids(snapshot) != stated.map_ids)
        state_maps(snapshot, journal_add);
}

struct walk {
    struct ledger *ledger;
    entry_taker *add;
};

static void state_record(const char *key, size_t length, struct missed_record record, void *context)
{
    const struct walk *walk = context;
    struct entry entry = record_entry(walk->ledger, (struct span){key, length}, &record);
    walk->add(&entry);
}

static void state_ledger(struct ledger *ledger, entry_taker *add)
{
    pthread_mutex_lock(&ledger->missed.mutex);
    struct entry loss = loss_entry(ledger, ledger_has_untold_loss(ledger));
    add(&loss);
    pthread_mutex_unlock(&ledger->missed.mutex);
    struct walk walk = {ledger, add};
    for (size_t cursor = 0; missed_walk(&ledger->missed, &cursor, state_record, &walk);)
        continue;
}

static bool is_first_alias(const struct server *server)
{
    const struct server *first = servers_next(NULL);
    while (first->ledger != server->ledger)
        first = servers_next(first);
    return first == server;
}

/* It covers the servers that only earlier snapshots hold too, since the next may take them back. */
void recorder_state_all(const struct snapshot *snapshot, entry_taker *add)
{
    stated.has_dropped_records = false;
    add(&(struct entry){ENTRY_PROXY, .subject = identity.id});
    state_maps(snapshot, add);
    for (struct server *server = NULL; (server = servers_next(server));)
        state_server(server, server->ledger, &server->endpoint, add);
    stated.old_copies = old_copies_review();
    char *text = old_copies_write();
    if (text)
        add(&(struct entry){ENTRY_OLD_COPIES, .bytes = {text, strlen(text)}});
    stated.map_bytes += text ? strlen(text) : 0;
    free(text);
    for (struct server *server = NULL; (server = servers_next(server));)
        if (is_first_alias(server))
            state_ledger(server->ledger, add);
}

bool recorder_is_misleading(void)
{
    return stated.old_copies != old_copies_review() || stated.has_dropped_records;
}

/* A record takes less room in the file than in memory. */
bool recorder_is_bloated(void)
{
    return journal_size() > SLACK + 4 * stated.map_bytes + 2 * missed_bytes();
}
