#include "route/mirror.h"

#include "base/clock.h"
#include "cluster/mirror.h"
#include "job/records.h"
#include "route/mirror_errand.h"
#include "route/mirror_guard.h"
#include "route/mirror_keys.h"
#include "route/mirror_servers.h"

static bool is_in_share(const struct request *request)
{
    return mirror_share_has(request->pool->mirror->mirroring.share, request->command.key,
                            request->command.key_length);
}

static void on_view_left(const struct view *left)
{
    mirror_guards_review();
    errands_review(left);
}

void mirror_note_start(const struct request *request)
{
    view_watch(on_view_left);
    const struct pool *mirror = request->pool->mirror;
    if (request->command.traits & TRAIT_WRITES && is_in_share(request))
        mirror_key_begin_write(mirror_key_of(mirror, &request->command),
                               !view_is_settled(request->view, mirror));
}

static struct mirror_lane *lane_of(const struct request *request)
{
    return &request->pool->mirror->mirroring.counts->lanes[loop_index()];
}

static bool was_answered(const struct request *request)
{
    return call_succeeded(&request->call) && !request->reply_override;
}

static bool has_flag(const struct command *command, char letter)
{
    return reply_find_flag((struct span){command->flags, command->flags_length}, letter, NULL);
}

static void note_source_read(struct errand *errand, const struct request *request)
{
    errand->source_hit = !reply_is_miss(request->call.kind);
    errand->source_latency = clock_now() - request->call.queued_at;
    errand->may_copy = !request->call.marked;
}

/* It goes as a plain read, since a token or a right to refill would mean nothing there. */
static void follow_read(const struct request *request)
{
    const struct command *asked = &request->command;
    if (request->repeated || asked->verb == VERB_ME || !was_answered(request))
        return;
    bool is_meta = asked->verb == VERB_MG;
    struct command command = command_make(is_meta ? VERB_MG : VERB_GET, asked->key,
                                          asked->key_length, has_flag(asked, 'v') ? " v" : "");
    const struct pool *mirror = mirror_if_unchanged(request->view, request->pool->mirror);
    struct errand *errand =
        mirror && mirror_servers_state(current_view, mirror, &command) == MIRROR_READY
            ? errand_new(mirror, &command, MIRROR_READ, block_footprint(request->call.reply))
            : NULL;
    tally_add(
        errand ? &lane_of(request)->sent[MIRROR_READ] : &lane_of(request)->dropped[MIRROR_READ], 1);
    if (!errand)
        return;
    note_source_read(errand, request);
    errand_read(errand, &command);
}

enum effect {
    EFFECT_NONE,
    EFFECT_REMOVES, /* or finds the item missing, so that the application may count on that */
    EFFECT_REPEATABLE,
    EFFECT_UNKNOWN,
};

static enum effect effect_of(const struct request *request)
{
    const struct command *command = &request->command;
    enum reply_kind kind = request->call.kind;
    bool not_stored = kind == REPLY_NOT_STORED || kind == REPLY_NS;
    int32_t exptime;
    if (request->call.outcome != OUTCOME_ANSWERED)
        return request->call.outcome == OUTCOME_TOO_OLD ? EFFECT_NONE : EFFECT_REMOVES;
    if (!was_answered(request))
        return EFFECT_UNKNOWN;
    if (request->call.marked || reply_is_miss(kind) || kind == REPLY_NOT_FOUND || kind == REPLY_NF)
        return EFFECT_REMOVES;
    if (kind == REPLY_EXISTS || kind == REPLY_EX ||
        (command->traits & TRAIT_ONLY_CREATES && (not_stored || command->verb == VERB_MG)))
        return EFFECT_NONE;
    if (not_stored || command->verb == VERB_DELETE || command->verb == VERB_MD)
        return EFFECT_REMOVES;
    /* Whether a date was capped depends on the clock of the source's server. */
    if (command->traits & (TRAIT_COMPARES | TRAIT_NEWER) ||
        (request->pool->config->max_ttl && command_has_date(command)))
        return EFFECT_UNKNOWN;
    return command->traits & TRAIT_OVERWRITES || records_is_touch(command, &exptime)
               ? EFFECT_REPEATABLE
               : EFFECT_UNKNOWN;
}

static void replay(struct errand *errand, const struct request *request, uint64_t flushes_seen)
{
    struct command command = request->command;
    char flags[META_FLAGS_MAX];
    uint64_t max_ttl = request->pool->config->max_ttl;
    if (max_ttl)
        command_cap_lifetime(&command, (int32_t)(max_ttl / SECOND), (struct server_time){0}, flags);
    errand->expires = command.exptime != 0 || has_flag(&command, 'T');
    errand->true_at = request->call.queued_at;
    errand->flushes_seen = flushes_seen;
    errand_replay(errand, &command, request->call.value);
}

/* Tells the mirror of `source`, by the view that the write went by and by the current one. */
static void record_write(const struct request *request, const struct view *view,
                         const struct pool *source)
{
    const struct command *command = &request->command;
    if (source->mirror)
        mirror_servers_record(view, source->mirror, command);
    if (!current_view || current_view == view)
        return;
    const struct layout *layout = current_view->layout;
    const struct pool *former =
        source->mirror ? layout_pool_in_space(layout, source->mirror->space) : NULL;
    const struct pool *pool =
        layout_pool_for(layout, request->sequence->space, command->key, command->key_length);
    if (former)
        mirror_servers_record(current_view, former, command);
    if (pool && pool->mirror && pool->mirror != former)
        mirror_servers_record(current_view, pool->mirror, command);
}

static void drop_write(const struct request *request)
{
    tally_add(&lane_of(request)->dropped[MIRROR_WRITE], 1);
    record_write(request, request->view, request->pool);
}

static void send_write(struct errand *errand, const struct request *request, enum effect effect,
                       uint64_t flushes_seen)
{
    errand->carries = errand->follows_write = true;
    if (effect == EFFECT_UNKNOWN) {
        errand_copy(errand);
        return;
    }
    errand->compares = request->command.traits & TRAIT_READS && was_answered(request);
    note_source_read(errand, request);
    if (effect == EFFECT_REMOVES)
        errand_delete(errand);
    else
        replay(errand, request, flushes_seen);
}

static void follow_write(const struct request *request)
{
    const struct command *command = &request->command;
    const struct pool *mirror = mirror_if_unchanged(request->view, request->pool->mirror);
    enum effect effect = effect_of(request);
    uint64_t key = mirror_key_of(request->pool->mirror, command);
    struct ended_write ended = mirror_key_end_write(key, effect != EFFECT_NONE && mirror);
    if (effect == EFFECT_NONE) {
        if (command->traits & TRAIT_READS)
            follow_read(request);
        return;
    }
    if (!mirror) {
        drop_write(request);
        return;
    }
    if (!ended.carries) {
        tally_add(&lane_of(request)->sent[MIRROR_WRITE], 1);
        return;
    }

    enum mirror_state state = mirror_servers_state(current_view, mirror, command);
    size_t size = block_footprint(request->call.value) + block_footprint(request->call.reply);
    struct errand *errand =
        state == MIRROR_AWAY ? NULL : errand_new(mirror, command, MIRROR_WRITE, size);
    if (!errand) {
        mirror_key_give_up(key);
        drop_write(request);
        return;
    }
    tally_add(&lane_of(request)->sent[MIRROR_WRITE], 1);
    bool is_sure = ended.alone && state == MIRROR_READY;
    send_write(errand, request, is_sure ? effect : EFFECT_UNKNOWN, ended.flushes_seen);
}

void mirror_follow(const struct request *request)
{
    if (!is_in_share(request))
        return;
    if (request->command.traits & TRAIT_WRITES)
        follow_write(request);
    else
        follow_read(request);
}

/* Whether the job waited through a reload that changed the mirror, and then went by that. */
static bool was_rerouted(const struct request *request, const struct mirror_guard *guard)
{
    const struct pool *before = request->pool->mirror;
    const struct pool *after = guard->pool->mirror;
    return !after || after->space != before->space ||
           view_rerouted_at(guard->view, after) != view_rerouted_at(request->view, before);
}

void mirror_follow_job(const struct request *request)
{
    struct mirror_guard *guard = request->guard;
    if (guard && was_rerouted(request, guard)) {
        if (is_in_share(request))
            mirror_key_end_write(mirror_key_of(request->pool->mirror, &request->command), false);
        record_write(request, guard->view, guard->pool);
    } else {
        mirror_follow(request);
    }
    mirror_guard_end(guard);
}
