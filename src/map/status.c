#include "map/status.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/log.h"

static void log_news(const struct domain_status *before, const struct domain_status *now)
{
    if (now->refusal[0] && strcmp(before->refusal, now->refusal) != 0)
        log_error("cannot serve: %s", now->refusal);
    for (size_t i = 0; i < MIN(now->waits.count, WAITS_MAX); i++) {
        const struct wait *wait = &now->waits.list[i];
        bool is_known = false;
        for (size_t j = 0; j < MIN(before->waits.count, WAITS_MAX); j++)
            is_known |= memcmp(wait, &before->waits.list[j], sizeof *wait) == 0;
        if (!is_known)
            log_warning("waiting for %s %s, which %s", wait->is_proxy ? "proxy" : "server",
                        wait->name, wait->reason);
    }
}

static bool say_the_same(const struct domain_status *a, const struct domain_status *b)
{
    return a->file_differs == b->file_differs && a->is_cleaning == b->is_cleaning &&
           a->has_news == b->has_news && strcmp(a->leader, b->leader) == 0 &&
           strcmp(a->silent_leader, b->silent_leader) == 0 &&
           strcmp(a->awaited_by, b->awaited_by) == 0 && strcmp(a->refusal, b->refusal) == 0 &&
           a->waits.count == b->waits.count &&
           memcmp(a->waits.list, b->waits.list, sizeof a->waits.list) == 0;
}

/* A round that decides nothing has not looked for news. */
static bool may_have_news(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site->server->ledger->missed.count > 0 || ledger_has_untold_loss(site->server->ledger))
            return true;
    return tracker_has_lease(tracker);
}

/* Only the janitor writes the domain's status, so it may read that without the mutex. */
void status_publish(struct tracker *tracker, bool is_complete)
{
    struct domain *domain = tracker->domain;
    struct domain_status status = is_complete ? tracker->status : domain->status;
    memcpy(status.refusal, tracker->status.refusal, sizeof status.refusal);
    if (tracker->part->lacks_secret && tracker_view_is_current(tracker))
        snprintf(status.refusal, sizeof status.refusal,
                 "the map needs a hash_key that this proxy's file lacks");
    status.has_news |= !is_complete && may_have_news(tracker);
    domain->lease.is_refused = status.refusal[0] != '\0';
    if (!say_the_same(&status, &domain->status)) {
        log_news(&domain->status, &status);
        pthread_mutex_lock(&domain->mutex);
        domain->status = status;
        pthread_mutex_unlock(&domain->mutex);
        domains_notify();
    }
    domain->status_at = tracker->round_began;
}
