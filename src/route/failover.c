#include "route/failover.h"

#include <sys/param.h>
#include <time.h>

#include "base/clock.h"
#include "route/records.h"

static bool is_up(const struct member *member)
{
    return server_is_up(member->server);
}

void failover_divert(struct job *job)
{
    struct place *home = &job->places[0];
    if (job->absent_owner || is_up(home->member))
        return;
    /* A copy that is not on record would still be there for the next outage. */
    if (job->command.traits & TRAIT_WRITES && !records_have_room(home->server, &job->command))
        return;
    const struct member *stand_in = pool_first_accepted(job->pool, job->position, is_up);
    if (!stand_in || stand_in->server == home->server)
        return;

    count_one(COUNTER_FAILOVERS);
    job->absent_owner = home->server;
    home->member = stand_in;
    home->server = stand_in->server;
    /* The stand-in is often the previous owner too, and must not be cleared as one. */
    for (size_t i = job->place_count - 1; i > 0; i--)
        if (job->places[i].server == stand_in->server)
            job->places[i] = job->places[--job->place_count];

    uint64_t seconds = MIN(MAX(job->pool->config->failover / SECOND, 1), RELATIVE_EXPTIME_MAX);
    command_cap_lifetime(&job->command, (int32_t)seconds, time(NULL), job->flags);
}
