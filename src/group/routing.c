#include "group/routing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "group/debts.h"
#include "group/marks.h"
#include "protocol/text.h"

#define NAME_PATIENCE SECOND

struct built {
    struct placement_id id;
    struct layout *layout;
    bool live; /* the snapshot holds its servers. Else it serves only eras, and is never rebound. */
    bool wanted;
    LIST_ENTRY(built) entry;
};

/* One of the agreement's watermarks, on one server. */
struct held_mark {
    json_int_t id;
    struct server *server;
    struct shared_mark mark;
    bool has_token; /* the group's, rather than one of this proxy's own */
};

struct servers {
    struct server **list;
    size_t count;
};

static struct {
    const struct group_host *host;
    LIST_HEAD(, built) layouts;
    struct held_mark *marks;
    size_t mark_count;
    json_int_t founded; /* of the agreement that they came from */
    json_t *asked_at;   /* when each name was first missed */
    struct layout *preview;
    struct servers preview_servers;
} routing;

void routing_start(const struct group_host *host)
{
    routing.host = host;
    routing.asked_at = json_object();
}

bool routing_has_names(const json_t *placement)
{
    json_t *addresses = json_object();
    placement_list_addresses(placement, addresses);
    bool ready = true;
    const char *text;
    json_t *unused;
    json_object_foreach (addresses, text, unused) {
        struct address address;
        address_parse(&address, text);
        if (routing.host->resolves(&address)) {
            json_object_del(routing.asked_at, text);
            continue;
        }
        if (!json_object_get(routing.asked_at, text))
            json_object_set_new(routing.asked_at, text, json_integer((json_int_t)clock_now()));
        uint64_t asked_at = (uint64_t)json_integer_value(json_object_get(routing.asked_at, text));
        ready &= clock_now() >= asked_at + NAME_PATIENCE;
    }
    json_decref(addresses);
    return ready;
}

static void servers_release(struct servers *servers)
{
    for (size_t i = 0; i < servers->count; i++)
        server_release(servers->list[i]);
    free(servers->list);
    *servers = (struct servers){0};
}

/* For a layout that no worker has seen. */
static void bind_members(struct layout *layout, struct servers *held)
{
    for (struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++) {
        held->list = xreallocarray(held->list, held->count + pool->member_count + 1,
                                   sizeof(struct server *));
        for (struct member *member = pool->members; member < pool->members + pool->member_count;
             member++) {
            member->server = held->list[held->count++] = server_acquire(&member->address);
            member->ledger_id = member->server->ledger->id;
        }
    }
}

const struct layout *routing_preview(const json_t *placement, struct config *own)
{
    /* Held until the next one: a new server that came and went would pass for one that returns. */
    struct servers earlier = routing.preview_servers;
    routing.preview_servers = (struct servers){0};
    layout_release(routing.preview);
    routing.preview = placement ? placement_build(placement, own) : NULL;
    if (routing.preview)
        bind_members(routing.preview, &routing.preview_servers);
    servers_release(&earlier);
    return routing.preview;
}

/* One application of an agreement. */
struct work {
    const struct agreement *agreement;
    struct config *own;
    struct servers held; /* until the snapshot has them */
};

enum use { USE_CURRENT, USE_OTHER, USE_ERA };

static struct layout *layout_for(struct work *work, const json_t *id, enum use use)
{
    struct built *built;
    LIST_FOREACH (built, &routing.layouts, entry)
        if (strcmp(built->id.text, json_string_value(id)) == 0 && (use == USE_ERA || built->live) &&
            (use != USE_CURRENT || built->layout->config->origin == work->own))
            break;
    if (!built) {
        struct layout *layout =
            placement_build(agreement_placement(work->agreement, id), work->own);
        if (!layout)
            return NULL;
        bind_members(layout, &work->held);
        built = xcalloc(1, sizeof *built);
        memcpy(built->id.text, json_string_value(id), sizeof built->id.text);
        built->layout = layout;
        LIST_INSERT_HEAD(&routing.layouts, built, entry);
    }
    built->wanted |= use != USE_ERA;
    return built->layout;
}

/* After a snapshot has been made of the wanted ones. */
static void prune_layouts(void)
{
    for (struct built *built = LIST_FIRST(&routing.layouts), *next; built; built = next) {
        next = LIST_NEXT(built, entry);
        built->live = built->wanted;
        built->wanted = false;
        if (!built->live && built->layout->references == 1) {
            LIST_REMOVE(built, entry);
            layout_release(built->layout);
            free(built);
        }
    }
}

/* NULL, which spares no key, if the mark spares none or a secret is missing. */
static struct era *era_for(struct work *work, const json_t *kept)
{
    struct layout *layouts[AGREEMENT_OTHERS_MAX + 1];
    size_t count = json_array_size(kept);
    for (size_t i = 0; i < count; i++) {
        layouts[i] = layout_for(work, json_array_get(kept, i), USE_ERA);
        if (!layouts[i])
            return NULL;
    }
    return count > 0 ? era_of_layouts(layouts, count) : NULL;
}

static struct held_mark *find_mark(json_int_t id, const char *address)
{
    for (size_t i = 0; i < routing.mark_count; i++) {
        struct held_mark *held = &routing.marks[i];
        if (held->id == id && strcmp(held->server->address.text, address) == 0)
            return held;
    }
    return NULL;
}

uint64_t routing_token(json_int_t mark_id, const char *address)
{
    const struct held_mark *held = find_mark(mark_id, address);
    return held ? held->mark.watermark->token : WATERMARK_PENDING;
}

static void release_marks(void)
{
    for (size_t i = 0; i < routing.mark_count; i++) {
        struct held_mark *held = &routing.marks[i];
        ledger_release_watermark(held->mark.ledger, held->mark.watermark);
        era_release(held->mark.era);
        server_release(held->server);
    }
    free(routing.marks);
    routing.marks = NULL;
    routing.mark_count = 0;
}

/* The history that replaces theirs knows nothing of the old copies that they hide. */
static void replace_marks_with_blankets(void)
{
    for (size_t i = 0; i < routing.mark_count; i++)
        if (routing.marks[i].mark.watermark->token != 0)
            ledger_lose_track(routing.marks[i].server->ledger);
}

static struct held_mark hold_mark(const struct held_mark *earlier, struct server *server,
                                  json_int_t id, const json_t *token)
{
    struct held_mark held = {.id = id, .server = server_retain(server)};
    if (earlier) {
        held.has_token = earlier->has_token;
        held.mark = earlier->mark;
        held.mark.watermark->references++;
    } else {
        held.mark.ledger = server->ledger;
        held.mark.watermark = ledger_add_watermark(held.mark.ledger);
        ledger_arm(held.mark.ledger, held.mark.watermark);
    }
    uint64_t number;
    if (!held.has_token && json_is_string(token) &&
        text_to_u64((struct span){json_string_value(token), json_string_length(token)}, &number)) {
        held.has_token = true;
        ledger_set_watermark(held.mark.ledger, held.mark.watermark, number);
    }
    return held;
}

/* Returns whether a watermark over all of a server's keys is among the new ones. */
static bool renew_marks(struct work *work)
{
    const struct agreement *agreement = work->agreement;
    bool same_history = routing.founded == agreement->founded;
    struct held_mark *marks = NULL;
    size_t count = 0;
    bool has_new_blanket = false;
    for (size_t i = 0; i < json_array_size(agreement->marks); i++) {
        json_t *mark = json_array_get(agreement->marks, i);
        struct era *era = NULL;
        marks =
            xreallocarray(marks, count + json_object_size(mark_tokens(mark)) + 1, sizeof *marks);
        const char *text;
        json_t *token;
        json_object_foreach (mark_tokens(mark), text, token) {
            struct server *server = server_find_by_text(text);
            if (!server)
                continue;
            const struct held_mark *earlier = same_history ? find_mark(mark_id(mark), text) : NULL;
            if (!era)
                era = earlier ? era_retain(earlier->mark.era) : era_for(work, mark_kept(mark));
            has_new_blanket |= !earlier && !era;
            marks[count] = hold_mark(earlier, server, mark_id(mark), token);
            marks[count++].mark.era = era_retain(era);
        }
        era_release(era);
    }
    if (!same_history)
        replace_marks_with_blankets();
    release_marks();
    routing.marks = marks;
    routing.mark_count = count;
    routing.founded = agreement->founded;
    return has_new_blanket;
}

static void note_losses(const struct agreement *agreement)
{
    const char *text;
    json_t *serial;
    json_object_foreach (agreement->losses, text, serial) {
        struct server *server = server_find_by_text(text);
        if (server)
            debts_note_loss(server, json_integer_value(serial), routing.founded == 0);
    }
}

static const struct snapshot *publish(struct shared_routing *shared,
                                      const struct agreement *agreement)
{
    struct shared_mark *marks = xcalloc(routing.mark_count + 1, sizeof *marks);
    for (size_t i = 0; i < routing.mark_count; i++)
        marks[i] = routing.marks[i].mark;
    shared->marks = marks;
    shared->mark_count = routing.mark_count;
    shared->history.change = (uint64_t)agreement->founded + (uint64_t)agreement->change;
    shared->history.held_open =
        agreement->stage == GROUP_LEARNING || agreement->stage == GROUP_SWITCHING;
    shared->history.moves = agreement->stage != GROUP_DELETING;
    shared->history.age =
        (uint64_t)MIN(MAX(time(NULL) - agreement->since - 1, 0), INT32_MAX) * SECOND;
    const struct snapshot *snapshot = routing.host->publish(shared);
    free(marks);
    return snapshot;
}

static bool has_secrets(const struct agreement *agreement, const json_t *id)
{
    char *lack = placement_find_lack(agreement_placement(agreement, id), NULL);
    bool has_all = lack == NULL;
    free(lack);
    return has_all;
}

const struct snapshot *routing_apply(const struct agreement *agreement, struct config *own,
                                     bool skips_next, bool sweeps)
{
    /* Before any server is made: one that came and went would pass for one that returns. */
    bool complete = has_secrets(agreement, agreement->current);
    for (size_t i = skips_next; i < json_array_size(agreement->others); i++)
        complete &= has_secrets(agreement, json_array_get(agreement->others, i));
    if (!complete)
        return NULL;

    struct work work = {.agreement = agreement, .own = own};
    struct layout *others[AGREEMENT_OTHERS_MAX];
    struct shared_routing shared = {.layout = layout_for(&work, agreement->current, USE_CURRENT),
                                    .history.others = others,
                                    .sweeps = sweeps};
    for (size_t i = skips_next; i < json_array_size(agreement->others); i++)
        others[shared.history.other_count++] =
            layout_for(&work, json_array_get(agreement->others, i), USE_OTHER);

    for (size_t i = 0; i < work.held.count; i++)
        debts_meet(work.held.list[i], routing.founded == 0);
    note_losses(agreement);
    bool has_new_blanket = renew_marks(&work);
    const struct snapshot *snapshot = publish(&shared, agreement);
    /* Whoever lost track of a server's missed writes has lost track of its stand-ins too. */
    for (size_t i = 0; has_new_blanket && i < snapshot->server_count; i++)
        ledger_note_outdated_write(snapshot->servers[i]->ledger);
    prune_layouts();
    servers_release(&work.held);
    return snapshot;
}

static bool reads(const struct snapshot *snapshot, const struct layout *layout)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        for (size_t j = 0; j < handover->previous_count && j < HANDOVER_LAYOUTS_READ; j++)
            if (handover->previous[j] == layout)
                return true;
    }
    return false;
}

bool routing_reads(const struct snapshot *snapshot, const json_t *id)
{
    const struct built *built;
    LIST_FOREACH (built, &routing.layouts, entry)
        if (strcmp(built->id.text, json_string_value(id)) == 0 && reads(snapshot, built->layout))
            return true;
    return false;
}

void routing_stop(void)
{
    routing_preview(NULL, NULL);
    release_marks();
    for (struct built *built; (built = LIST_FIRST(&routing.layouts));) {
        LIST_REMOVE(built, entry);
        layout_release(built->layout);
        free(built);
    }
    json_decref(routing.asked_at);
}
