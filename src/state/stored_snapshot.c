#include "state/stored_snapshot.h"

#include <stdlib.h>

#include "base/alloc.h"

/* Things that are shared, numbered from 0. */
struct table {
    void **items;
    size_t count;
};

struct tables {
    struct table layouts;
    struct table eras;
};

/* Adds the item if it is new. */
static size_t table_number(struct table *table, void *item)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->items[i] == item)
            return i;
    table->items = xreallocarray(table->items, table->count + 1, sizeof *table->items);
    table->items[table->count] = item;
    return table->count++;
}

static void encode_servers(struct encoder *out, struct server *const *servers, size_t count)
{
    encode_number(out, count);
    for (size_t i = 0; i < count; i++)
        encode_number(out, servers[i]->id);
}

static void encode_previous(struct encoder *out, struct tables *tables,
                            struct layout *const *previous, size_t count)
{
    encode_number(out, count);
    for (size_t i = 0; i < count; i++)
        encode_number(out, table_number(&tables->layouts, previous[i]));
}

static void encode_era(struct encoder *out, struct tables *tables, const struct era *era)
{
    encode_number(out, table_number(&tables->layouts, era->layout));
    for (size_t i = 0; i < era->layout->pool_count; i++)
        encode_previous(out, tables, era->pools[i].previous, era->pools[i].previous_count);
}

static void encode_handover(struct encoder *out, struct tables *tables,
                            const struct handover *handover)
{
    const struct handover_progress *progress = handover->progress;
    encode_number(out, progress != NULL);
    if (!progress)
        return;
    encode_previous(out, tables, handover->previous, handover->previous_count);
    encode_servers(out, handover->forgotten, handover->forgotten_count);
    encode_servers(out, handover->servers, handover->server_count);
    encode_number(out, handover->held_open);
    encode_number(out, handover->started);
    encode_number(out, handover->moves_until);
    encode_number(out, handover->deletes_until);
    encode_number(out, progress->keys_moved);
    encode_number(out, progress->keys_scanned);
    encode_number(out, progress->keys_lost);
    /* A sweep that is not done starts again. */
    encode_number(out, handover_is_swept(handover) ? progress->servers_swept : 0);
}

static void encode_marks(struct encoder *out, struct tables *tables,
                         const struct regained *regained)
{
    encode_number(out, regained->ledger->id);
    encode_number(out, regained->count);
    for (size_t i = 0; i < regained->count; i++) {
        const struct regained_mark *mark = &regained->marks[i];
        encode_number(out, mark->watermark->id);
        encode_number(out, mark->era != NULL);
        if (mark->era)
            encode_number(out, table_number(&tables->eras, mark->era));
    }
}

/* Each part is encoded before those that it refers to, which fills their table, but stored after.
 */
void stored_snapshot_encode(struct encoder *out, const struct snapshot *snapshot)
{
    struct tables tables = {0};
    table_number(&tables.layouts, snapshot->layout);
    struct encoder rest = {0};
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        encode_handover(&rest, &tables, &snapshot->handovers[i]);
    for (size_t i = 0; i < snapshot->server_count; i++)
        encode_marks(&rest, &tables, &snapshot->regained[i]);
    struct encoder eras = {0};
    encode_number(&eras, tables.eras.count);
    for (size_t i = 0; i < tables.eras.count; i++)
        encode_era(&eras, &tables, tables.eras.items[i]);

    encode_servers(out, snapshot->servers, snapshot->server_count);
    encode_number(out, tables.layouts.count);
    for (size_t i = 0; i < tables.layouts.count; i++)
        stored_layout_encode(out, tables.layouts.items[i]);
    encode_raw(out, encoder_span(&eras));
    encode_raw(out, encoder_span(&rest));
    encoder_free(&eras);
    encoder_free(&rest);
    free(tables.layouts.items);
    free(tables.eras.items);
}

/* Whatever is built from it stays fit to be freed, wherever the decoder fails. */
struct source {
    struct decoder in;
    struct revival *revival;
    struct tables tables;
};

static void *decode_item(struct source *source, const struct table *table)
{
    uint64_t number = decode_number(&source->in);
    return decoder_expect(&source->in, number < table->count) ? table->items[number] : NULL;
}

static void decode_previous(struct source *source, struct handover *handover)
{
    for (size_t left = decode_at_most(&source->in, HANDOVER_LAYOUTS_MAX); left > 0; left--) {
        struct layout *layout = decode_item(source, &source->tables.layouts);
        if (layout)
            handover->previous[handover->previous_count++] = layout_retain(layout);
    }
}

static void decode_era(struct source *source)
{
    struct layout *layout = decode_item(source, &source->tables.layouts);
    if (!layout)
        return;
    struct handover *handovers = xcalloc(layout->pool_count, sizeof *handovers);
    for (size_t i = 0; i < layout->pool_count; i++)
        decode_previous(source, &handovers[i]);
    table_number(&source->tables.eras, era_new(layout, handovers));
    for (size_t i = 0; i < layout->pool_count; i++)
        handover_destroy(&handovers[i]);
    free(handovers);
}

static struct server **decode_servers(struct source *source, size_t *count)
{
    *count = decode_count(&source->in);
    struct server **servers = xcalloc(*count, sizeof *servers);
    for (size_t i = 0; i < *count; i++) {
        servers[i] = revival_server(source->revival, decode_number(&source->in));
        decoder_expect(&source->in, servers[i]);
    }
    return servers;
}

static void decode_handover(struct source *source, struct handover *handover)
{
    struct decoder *in = &source->in;
    if (!decode_at_most(in, 1))
        return;
    decode_previous(source, handover);
    handover->forgotten = decode_servers(source, &handover->forgotten_count);
    handover->servers = decode_servers(source, &handover->server_count);
    handover->held_open = decode_at_most(in, 1);
    handover->started = decode_number(in) + source->revival->clock_shift;
    handover->moves_until = revival_instant(source->revival, decode_number(in));
    handover->deletes_until = revival_instant(source->revival, decode_number(in));

    struct handover_progress *progress = handover->progress = xcalloc(1, sizeof *progress);
    progress->references = 1;
    progress->keys_moved = decode_number(in);
    progress->keys_scanned = decode_number(in);
    progress->keys_lost = decode_number(in);
    progress->servers_to_sweep = progress->servers_swept = (unsigned)decode_at_most(in, UINT32_MAX);
    progress->sweep = progress->servers_swept > 0 ? SWEEP_DONE : SWEEP_OFF;
}

static void decode_marks(struct source *source, struct regained *regained)
{
    struct decoder *in = &source->in;
    uint32_t ledger_id = (uint32_t)decode_at_most(in, UINT32_MAX);
    /* Marks in a ledger that the server has left since are void: the new one has a blanket. */
    bool valid = revival_ledger(source->revival, ledger_id) == regained->ledger;
    size_t count = decode_at_most(in, REGAINED_ALL_MARKS_MAX);
    regained->marks = xcalloc(count, sizeof *regained->marks);
    for (size_t i = 0; i < count; i++) {
        uint32_t id = (uint32_t)decode_at_most(in, UINT32_MAX);
        struct era *era = decode_at_most(in, 1) ? decode_item(source, &source->tables.eras) : NULL;
        if (!valid)
            continue;
        struct watermark *watermark = revival_make_watermark(source->revival, ledger_id, id);
        watermark->references++;
        regained->marks[regained->count++] =
            (struct regained_mark){.watermark = watermark, .era = era_retain(era)};
    }
}

/* Of generation 0. The new ids of its servers rise as the old ones did. */
static struct snapshot *assemble(struct source *source, const struct table *servers)
{
    struct snapshot *snapshot = xcalloc(1, sizeof *snapshot);
    struct layout *layout = snapshot->layout = layout_retain(source->tables.layouts.items[0]);
    snapshot->rerouted_at = xcalloc(layout->pool_count, sizeof *snapshot->rerouted_at);
    snapshot->handovers = xcalloc(layout->pool_count, sizeof *snapshot->handovers);
    for (size_t i = 0; i < layout->pool_count; i++) {
        decode_handover(source, &snapshot->handovers[i]);
        for (size_t j = 0; j < layout->pools[i].member_count; j++)
            decoder_expect(&source->in, layout->pools[i].members[j].server);
    }
    snapshot->server_count = servers->count;
    snapshot->servers = xcalloc(servers->count, sizeof *snapshot->servers);
    snapshot->regained = xcalloc(servers->count, sizeof *snapshot->regained);
    for (size_t i = 0; i < servers->count; i++) {
        snapshot->servers[i] = server_retain(servers->items[i]);
        regained_init(&snapshot->regained[i], snapshot->servers[i]->ledger, NULL, NULL);
        decode_marks(source, &snapshot->regained[i]);
    }
    if (decoder_expect(&source->in, source->in.rest.length == 0))
        return snapshot;
    snapshot_free(snapshot);
    return NULL;
}

struct snapshot *stored_snapshot_decode(struct span bytes, struct revival *revival,
                                        struct keyring *keyring)
{
    struct source source = {.in.rest = bytes, .revival = revival};
    struct decoder *in = &source.in;
    struct tables *tables = &source.tables;
    struct table servers = {0};
    for (size_t left = decode_count(in); left > 0; left--) {
        struct server *server = revival_make_server(revival, (uint32_t)decode_number(in));
        if (decoder_expect(in, server))
            table_number(&servers, server);
    }
    for (size_t left = decode_count(in); left > 0; left--) {
        struct layout *layout = stored_layout_decode(in, revival, keyring);
        if (layout)
            table_number(&tables->layouts, layout);
    }
    for (size_t left = decode_count(in); left > 0; left--)
        decode_era(&source);
    struct snapshot *snapshot = tables->layouts.count > 0 ? assemble(&source, &servers) : NULL;

    for (size_t i = 0; i < tables->eras.count; i++)
        era_release(tables->eras.items[i]);
    for (size_t i = 0; i < tables->layouts.count; i++)
        layout_release(tables->layouts.items[i]);
    free(tables->eras.items);
    free(tables->layouts.items);
    free(servers.items);
    return snapshot;
}
