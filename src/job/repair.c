#include "job/repair.h"

#include "base/clock.h"
#include "job/flushes.h"
#include "job/item.h"

static bool is_readable(const struct place *place)
{
    const struct job *job = place->job;
    if (!place_is_usable(place) || place->role == ROLE_ORPHAN)
        return false;
    /* Nothing moves to a stand-in, where it could live only briefly. */
    return place->role == ROLE_HOME ||
           (!job->absent_owner && handover_phase(job->handover, clock_now()) == HANDOVER_MOVING);
}

static void on_looked(struct job *job)
{
    FOR_EACH_PLACE (job) {
        if (place_answered(place, REPLY_ME)) {
            place->has_item = true;
            item_note_size(place);
        }
        place->lacks_item |= place_answered(place, REPLY_EN);
    }
    job->after_looking(job);
}

void gather_look(struct job *job, job_step *then)
{
    job->after_looking = then;
    /* Unlike `mg`, `me` leaves the item exactly as it was. */
    FOR_EACH_PLACE (job)
        if (is_readable(place) && !place->has_item && !place->lacks_item)
            job_ask(place, VERB_ME, "");
    job_then(job, on_looked);
}

struct place *gather_holder(struct job *job)
{
    FOR_EACH_PLACE (job)
        if (place->has_item && place_is_usable(place))
            return place;
    return NULL;
}

static bool wants_copy(const struct place *place)
{
    return place->role == ROLE_HOME && place_is_usable(place) && place->lacks_item;
}

static void count_copy(struct job *job)
{
    job->copied = true;
    if (job->source->role == ROLE_HOME) {
        count_one(COUNTER_REPLICA_REPAIRS);
    } else {
        count_one(COUNTER_HANDOVER_MOVED);
        job->handover->progress->keys_moved++;
    }
}

static void on_verified(struct job *job)
{
    struct place *source = job->source;
    bool unchanged = place_answered(source, REPLY_HD) &&
                     (source->role != ROLE_HOME || item_cas_in_reply(source) == job->item.cas) &&
                     !flushes_since(job->flushes_seen, job->view);
    if (source->role != ROLE_HOME || !unchanged)
        source->has_item = false;
    if (unchanged)
        count_copy(job);
    FOR_EACH_PLACE (job) {
        if (!unchanged && place->has_copy) {
            item_delete_version(place, place->copy_cas, "");
            place->has_item = false;
        }
        place->has_copy = false;
    }
    job_then(job, job->after_gathering);
}

static void on_added(struct job *job)
{
    bool copied = false;
    FOR_EACH_PLACE (job) {
        place->has_copy = place_answered(place, REPLY_HD);
        if (place->has_copy || place_answered(place, REPLY_NS)) {
            place->copy_cas = item_cas_in_reply(place);
            place->has_item = true;
            place->lacks_item = false;
        }
        copied |= place->has_copy;
    }
    if (!copied) {
        job->after_gathering(job);
        return;
    }
    if (job->source->role == ROLE_HOME)
        job_ask(job->source, VERB_MG, " c");
    else
        item_delete_version(job->source, job->item.cas, "");
    job_then(job, on_verified);
}

static void on_fetched(struct job *job)
{
    FOR_EACH_PLACE (job)
        if (job->item.value && wants_copy(place))
            item_add(place);
    job_then(job, on_added);
}

static void fetch_if_wanted(struct job *job)
{
    bool wanted = false;
    FOR_EACH_PLACE (job)
        wanted |= wants_copy(place);
    struct place *holder = gather_holder(job);
    if (wanted && holder)
        item_fetch(holder, on_fetched);
    else
        job->after_gathering(job);
}

void gather_item(struct job *job, job_step *then)
{
    job->after_gathering = then;
    size_t readable = 0;
    FOR_EACH_PLACE (job)
        readable += is_readable(place);
    if (readable > 1)
        gather_look(job, fetch_if_wanted);
    else
        then(job);
}
