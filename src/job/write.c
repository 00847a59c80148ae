#include "job/write.h"

#include "job/flushes.h"
#include "job/invalidate.h"
#include "job/item.h"
#include "job/records.h"
#include "job/repair.h"

static bool has_trait(const struct job *job, unsigned traits)
{
    return job->command.traits & traits;
}

static bool is_follower(const struct place *place)
{
    return place->role == ROLE_HOME && place != place->job->chosen;
}

static bool is_empty_stray(const struct place *place)
{
    return place->role == ROLE_STRAY && place_is_usable(place) && place->lacks_item;
}

/* Records for a server that was emptied and then switched off would crowd out those that matter. */
static bool may_hold_item(const struct place *place)
{
    return place->role == ROLE_HOME || place->dirty || !handover_is_swept(place->job->handover);
}

static void clear(struct place *place)
{
    if (place_is_usable(place))
        job_ask(place, VERB_MD, "");
    else if (may_hold_item(place))
        job_record_missed(place);
}

static void on_spread(struct job *job)
{
    /* What was fetched before a flush must not outlive it. */
    bool outdated = job->item.value && flushes_since(job->flushes_seen, job->view);
    FOR_EACH_PLACE (job)
        if (place->asked && place->up &&
            (reply_is_error(place->call.kind) || (outdated && is_follower(place))))
            job_record_missed(place);
    /* Another proxy may have refilled one replica from another that was still to be cleared. */
    bool again = has_trait(job, TRAIT_DELETES) && job->home_count > 1;
    FOR_EACH_PLACE (job)
        if (again && place->role == ROLE_HOME && place_is_usable(place))
            job_ask(place, VERB_MD, "");
    job_then(job, job_end);
}

static bool can_be_replayed(const struct job *job)
{
    return job->chosen && call_succeeded(&job->chosen->call) && has_trait(job, TRAIT_REPEATABLE);
}

static void spread(struct job *job)
{
    FOR_EACH_PLACE (job) {
        bool follows = is_follower(place) && place_is_usable(place);
        /* Whatever has arrived there since is this very lock, moved by another proxy. */
        if (is_empty_stray(place) && has_trait(job, TRAIT_ONLY_CREATES))
            continue;
        if (follows && job->item.value)
            item_set(place);
        else if (follows && can_be_replayed(job))
            job_forward(place);
        else if (place != job->chosen)
            clear(place);
    }
    job_then(job, on_spread);
}

/* An `add` that found the item, or failed, is not allowed to disturb it. Nor is a refused flag. */
static bool changed_nothing(const struct job *job)
{
    const struct place *decider = job->chosen;
    if (has_trait(job, TRAIT_NEWER) && decider && place_answered(decider, REPLY_CLIENT_ERROR))
        return true;
    return has_trait(job, TRAIT_ONLY_CREATES) &&
           (!decider || !call_succeeded(&decider->call) || decider->call.kind == REPLY_NS ||
            decider->call.kind == REPLY_NOT_STORED ||
            (job->command.verb == VERB_MG && decider->has_item));
}

/* A result that was lost with the decider can be told neither to the others nor to the client. */
static void spread_fetched(struct job *job)
{
    if (!job->chosen->up) {
        job->request->call.outcome = (uint8_t)job->failure;
        job_record_missed(job->chosen);
    }
    spread(job);
}

static void conclude(struct job *job)
{
    item_drop(job);
    if (changed_nothing(job)) {
        job_end(job);
        return;
    }
    /* Recording it anew condemns what a stand-in took, which this write has outdated. */
    if (job->chosen && job->chosen->dirty)
        job_record_missed(job->chosen);
    if (job->absent_owner)
        records_add(job->view, job->pool, job->absent_owner, &job->command, false,
                    job->places[0].server);

    bool followed = false;
    FOR_EACH_PLACE (job)
        followed |= is_follower(place) && place_is_usable(place);
    if (followed && job->chosen && job->chosen->up && !has_trait(job, TRAIT_REPEATABLE))
        item_fetch(job->chosen, spread_fetched);
    else
        spread(job);
}

/* A home that cannot be cleaned yet may still take a command that ignores what it holds. */
static struct place *choose_decider(struct job *job)
{
    struct place *fallback = NULL;
    for (struct place *home = job->places; home < job->places + job->home_count; home++) {
        if (place_is_usable(home))
            return home;
        if (home->up && !fallback && has_trait(job, TRAIT_OVERWRITES | TRAIT_DELETES))
            fallback = home;
    }
    return fallback;
}

/* If the item had left its home, the rival was that very item, moved by another proxy. */
static void on_withdrawn(struct job *job)
{
    if (!place_answered(job->chosen, REPLY_NF))
        job->request->reply_override = job->command.verb == VERB_ADD
                                           ? "NOT_STORED\r\n"
                                           : "SERVER_ERROR another proxy is creating this item\r\n";
    job_end(job);
}

static void on_rivals_sought(struct job *job)
{
    bool rivalled = false;
    FOR_EACH_PLACE (job)
        rivalled |= place_answered(place, REPLY_ME);
    if (!rivalled) {
        conclude(job);
        return;
    }
    job_ask(job->chosen, VERB_MD, "");
    job_then(job, on_withdrawn);
}

/* Under `handover_with`, a proxy with the other placement may be taking the same lock there. */
static void seek_rivals(struct job *job)
{
    FOR_EACH_PLACE (job)
        if (is_empty_stray(place))
            job_ask(place, VERB_ME, "");
    job_then(job, on_rivals_sought);
}

static job_step decide;

static void on_decided(struct job *job)
{
    struct place *decider = job->chosen;
    if (!decider->up && (has_trait(job, TRAIT_REPEATABLE) || !decider->call.sent)) {
        decide(job);
        return;
    }
    job_take_reply(decider);
    if (job->handover->held_open && has_trait(job, TRAIT_ONLY_CREATES) && !changed_nothing(job))
        seek_rivals(job);
    else
        conclude(job);
}

static void decide(struct job *job)
{
    job->chosen = choose_decider(job);
    if (!job->chosen) {
        job->request->call.outcome = (uint8_t)job->failure;
        conclude(job);
        return;
    }
    job_forward(job->chosen);
    job_then(job, on_decided);
}

/*
 * Another proxy may be copying the item from a previous owner right now. Deleting it there first
 * makes that proxy take its copy back.
 */
static void clear_strays(struct job *job)
{
    FOR_EACH_PLACE (job)
        if (place->role == ROLE_STRAY && place_is_usable(place) && !place->lacks_item &&
            !has_trait(job, TRAIT_ONLY_CREATES))
            job_ask(place, VERB_MD, "");
    job_then(job, decide);
}

static void gather(struct job *job)
{
    if (has_trait(job, TRAIT_OVERWRITES))
        decide(job);
    else
        gather_item(job, clear_strays);
}

void write_begin(struct job *job)
{
    clean_places(job, gather);
}
