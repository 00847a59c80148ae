#include "job/read.h"

#include "job/invalidate.h"
#include "job/repair.h"

static bool is_in_own_zone(const struct place *place)
{
    const char *zone = place->job->view->layout->config->zone;
    return zone && place->member->zone && strcmp(zone, place->member->zone) == 0;
}

/* A CAS token must come from the home that will judge it, which is the first that is up. */
static struct place *choose_home(struct job *job)
{
    struct place *first = NULL;
    for (struct place *home = job->places; home < job->places + job->home_count; home++) {
        if (!home->up)
            continue;
        if (job->command.traits & TRAIT_VERSIONED || is_in_own_zone(home))
            return home;
        first = first ? first : home;
    }
    return first;
}

static job_step on_gathered;

static void on_asked_again(struct job *job)
{
    job_take_reply(job->chosen);
    if (job->chosen->up)
        job_end(job);
    else
        on_gathered(job);
}

static void on_gathered(struct job *job)
{
    struct place *home = choose_home(job);
    job->chosen = home && home->has_item && place_is_usable(home) ? home : gather_holder(job);
    if (!job->chosen) {
        job_end(job);
        return;
    }
    job_forward(job->chosen);
    job_then(job, on_asked_again);
}

static void look_again(struct job *job)
{
    gather_look(job, on_gathered);
}

static void gather(struct job *job)
{
    gather_item(job, look_again);
}

static void clean(struct job *job)
{
    clean_places(job, gather);
}

static void fail(struct job *job)
{
    job->request->call.outcome = (uint8_t)job->failure;
    job_end(job);
}

/* A home that has missed a write cannot vouch for a miss, if another has failed to answer. */
static bool no_home_answered(const struct job *job)
{
    bool failed = false;
    for (const struct place *home = job->places; home < job->places + job->home_count; home++) {
        if (home->lacks_item)
            return false;
        failed |= !home->up;
    }
    return failed;
}

static void on_looked(struct job *job)
{
    if (gather_holder(job))
        job_restart_exclusive(job, clean);
    else if (no_home_answered(job))
        fail(job);
    else
        job_end(job);
}

static void on_answered(struct job *job)
{
    struct place *home = job->chosen;
    if (!home->up) {
        read_begin(job);
        return;
    }
    job_take_reply(home);
    home->lacks_item = reply_is_miss(home->call.kind);
    if (home->lacks_item)
        gather_look(job, on_looked);
    else
        job_end(job);
}

void read_begin(struct job *job)
{
    job->chosen = choose_home(job);
    if (!job->chosen || job->chosen->dirty) {
        job->request->call.kind = REPLY_EN;
        gather_look(job, on_looked);
    } else {
        job_forward(job->chosen);
        job_then(job, on_answered);
    }
}
