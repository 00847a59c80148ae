#include "state/replay.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "map/maps.h"
#include "state/old_journal.h"
#include "state/old_release.h"

struct stored_ledger {
    uint32_t id;
    struct ledger *ledger;
};

struct stored_server {
    struct address address;
    struct address resolved;
    bool is_trusted;
    bool was_admitted;
    uint64_t machine; /* or 0 */
    struct ledger *ledger;
    struct encoder access_settings;
    struct server *server; /* once it has been made */
};

struct stored_map {
    char *port_pool;
    struct map *map;
    uint64_t lease_until;
};

static struct {
    uint32_t proxy_id;
    struct stored_ledger *ledgers;
    size_t ledger_count;
    size_t last_ledger;
    struct stored_server *servers;
    size_t server_count;
    struct stored_server *last_server;
    struct stored_map *maps;
    size_t map_count;
    json_t *old_copies;
    bool is_old; /* of version 1 */
} replay;

/* Makes it if it is new. Most entries are about the same one as the last. */
static struct ledger *ledger_of(uint32_t id)
{
    for (size_t left = replay.ledger_count; left > 0; left--) {
        if (replay.ledgers[replay.last_ledger].id == id)
            return replay.ledgers[replay.last_ledger].ledger;
        replay.last_ledger = (replay.last_ledger + 1) % replay.ledger_count;
    }
    replay.last_ledger = replay.ledger_count++;
    replay.ledgers = xreallocarray(replay.ledgers, replay.ledger_count, sizeof *replay.ledgers);
    replay.ledgers[replay.last_ledger] = (struct stored_ledger){id, ledger_new()};
    return replay.ledgers[replay.last_ledger].ledger;
}

/*
 * The other proxies may not have heard of a failed write, whoever made it. Version 1 does not tell
 * one from a write that only skipped this server, whose good copies must not be deleted with it.
 */
static bool read_record(struct missed *missed, const struct entry *entry)
{
    struct span key = entry->bytes;
    struct missed_record record = {.space = (uint32_t)(entry->second >> 32),
                                   .expires_by = (uint32_t)entry->second,
                                   .origin =
                                       entry->first || replay.is_old ? MISSED_LOCAL : MISSED_OWN};
    if (key.length == 0 || key.length > KEY_MAX)
        return false;
    if (entry->kind == ENTRY_RECORD)
        missed_add(missed, key.start, key.length, record);
    else if (missed_find(missed, key.start, key.length, &record))
        missed_remove(missed, key.start, key.length, record.stamp);
    return true;
}

static void read_loss(struct ledger *ledger, const struct entry *entry)
{
    if (!entry->first)
        ledger_note_told(ledger, ledger->losses.count);
    else if (entry->second)
        ledger_miss_flush(ledger);
    else
        ledger_lose_track(ledger);
}

static bool read_server(const struct entry *entry)
{
    struct stored_server read = {.is_trusted = entry->second,
                                 .ledger = ledger_of((uint32_t)entry->first)};
    struct decoder in = {.rest = entry->bytes};
    decoder_expect(&in, decode_address(&in, &read.address));
    decode_address(&in, &read.resolved);
    if (in.failed)
        return false;
    encode_raw(&read.access_settings, in.rest);
    size_t i = 0;
    while (i < replay.server_count &&
           strcmp(replay.servers[i].address.text, read.address.text) != 0)
        i++;
    if (i < replay.server_count)
        encoder_free(&replay.servers[i].access_settings);
    else
        replay.servers = xreallocarray(replay.servers, ++replay.server_count, sizeof read);
    replay.servers[i] = read;
    replay.last_server = &replay.servers[i];
    return true;
}

static bool read_map(const struct entry *entry)
{
    struct decoder in = {.rest = entry->bytes};
    struct stored_map read = {.port_pool = decode_text(&in), .lease_until = entry->first};
    read.map = map_parse(in.rest, &(enum map_fault){0});
    replay.maps = xreallocarray(replay.maps, replay.map_count + 1, sizeof read);
    replay.maps[replay.map_count++] = read;
    return read.map != NULL;
}

static bool read_entry(const struct entry *entry, void *context)
{
    (void)context;
    switch (entry->kind) {
    case ENTRY_RECORD:
    case ENTRY_CLEANED:
        if (replay.is_old)
            old_journal_read(entry);
        return read_record(&ledger_of(entry->subject)->missed, entry);
    case ENTRY_SERVER:
        return read_server(entry);
    case ENTRY_MACHINE:
        if (replay.last_server) {
            replay.last_server->machine = entry->first;
            replay.last_server->was_admitted = entry->second;
        }
        return replay.last_server != NULL;
    case ENTRY_PROXY:
        replay.proxy_id = entry->subject;
        return true;
    case ENTRY_LOSS:
        read_loss(ledger_of(entry->subject), entry);
        return true;
    case ENTRY_MAP:
        return read_map(entry);
    case ENTRY_OLD_COPIES:
        json_decref(replay.old_copies);
        replay.old_copies = json_loadb(entry->bytes.start, entry->bytes.length, 0, NULL);
        return replay.old_copies != NULL;
    default:
        return replay.is_old && old_journal_read(entry);
    }
}

bool replay_read(FILE *file, const struct seal *seal)
{
    replay.is_old = seal->version == 1;
    if (replay.is_old)
        old_journal_begin(seal, ledger_of);
    /* They fitted once. As after a reload, a lower limit only keeps new ones out. */
    missed_set_limit(SIZE_MAX);
    return format_read_entries(file, seal, read_entry, NULL);
}

uint32_t replay_proxy_id(void)
{
    return replay.proxy_id;
}

static void make_server(struct stored_server *stored)
{
    struct endpoint endpoint;
    bool is_resolved = *stored->resolved.text && address_to_endpoint(&stored->resolved, &endpoint);
    stored->server =
        server_restore(&stored->address, is_resolved ? &endpoint : NULL, stored->ledger);
    stored->server->map.is_trusted = stored->is_trusted;
    server_restore_admission(stored->server, stored->machine, stored->was_admitted);
    if (stored->is_trusted)
        server_set_admission(stored->server, ADMISSION_GRANTED);
    encode_raw(&stored->server->access_origin.settings, encoder_span(&stored->access_settings));
}

bool replay_apply(const struct config *config, uint64_t boot, bool keeps_leases)
{
    for (size_t i = 0; i < replay.server_count; i++)
        if (!server_find(&replay.servers[i].address))
            make_server(&replay.servers[i]);
    for (size_t i = 0; i < replay.map_count; i++) {
        if (replay.maps[i].map)
            maps_remember(replay.maps[i].port_pool, replay.maps[i].map,
                          keeps_leases ? replay.maps[i].lease_until : 0);
        replay.maps[i].map = NULL;
    }
    old_copies_read(replay.old_copies);
    bool makes_sense = !replay.is_old || old_journal_apply(config, boot);

    /* A frozen server may yet run a write from a connection of the earlier process. */
    for (size_t i = 0; i < replay.ledger_count; i++) {
        struct ledger *ledger = replay.ledgers[i].ledger;
        if (ledger->missed.count > 0 || ledger_has_untold_loss(ledger))
            ledger_inherit_abandoned(ledger);
    }
    return makes_sense;
}

void replay_end(void)
{
    for (size_t i = 0; i < replay.server_count; i++) {
        if (replay.servers[i].server)
            server_release(replay.servers[i].server);
        encoder_free(&replay.servers[i].access_settings);
    }
    for (size_t i = 0; i < replay.ledger_count; i++)
        ledger_release(replay.ledgers[i].ledger);
    for (size_t i = 0; i < replay.map_count; i++) {
        free(replay.maps[i].port_pool);
        map_free(replay.maps[i].map);
    }
    json_decref(replay.old_copies);
    old_journal_end();
    free(replay.servers);
    free(replay.ledgers);
    free(replay.maps);
    memset(&replay, 0, sizeof replay);
}
