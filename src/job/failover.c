#include "job/failover.h"

#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "job/records.h"

static bool is_up(const struct member *member)
{
    return server_is_up(member->server);
}

void failover_divert(struct job *job)
{
    struct place *home = &job->places[0];
    if (job->home_count == 0 || job->absent_owner || is_up(home->member))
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
    home->alias = NULL;
    /* The stand-in is often the previous owner too, and must not be cleared as one. */
    for (size_t i = job->place_count - 1; i > 0; i--) {
        struct place *place = &job->places[i];
        if (server_is_same(place->server, home->server)) {
            home->alias = place->server != home->server ? place->server : place->alias;
            *place = job->places[--job->place_count];
        }
    }

    uint64_t seconds = job->pool->config->failover / SECOND;
    command_cap_lifetime(&job->command, (int32_t)seconds, time(NULL), job->flags);
}

struct loan {
    uint32_t stand_in;
    uint8_t length;
    char key[];
};

struct recall {
    struct view *former; /* holding it keeps the jobs of later placements parked */
    struct event *timer;
};

struct search {
    const struct layout *layout;
    const struct server *former_owner;
    struct loan **loans;
    size_t count;
};

static void note_if_moved(const char *key, size_t length, struct missed_record record,
                          void *context)
{
    struct search *search = context;
    const struct pool *pool =
        record.stand_in ? layout_pool_for_key(search->layout, key, length) : NULL;
    if (!pool || !pool->ring)
        return;
    const struct server *owner = pool_owner(pool, pool_position(pool, key, length))->server;
    if (owner == search->former_owner)
        return;
    struct loan *loan = xmalloc(sizeof *loan + length);
    *loan = (struct loan){record.stand_in, (uint8_t)length};
    memcpy(loan->key, key, length);
    search->loans = xreallocarray(search->loans, search->count + 1, sizeof(struct loan *));
    search->loans[search->count++] = loan;
}

static void recall_from(const struct view *view, struct server *former_owner)
{
    /* In two steps, because recalling a copy may need the lock that the visit holds. */
    struct search search = {.layout = view->layout, .former_owner = former_owner};
    missed_visit(&former_owner->missed, SIZE_MAX, note_if_moved, &search);
    for (size_t i = 0; i < search.count; i++) {
        struct loan *loan = search.loans[i];
        struct command command = command_make(VERB_MD, loan->key, loan->length, "");
        records_recall(view, layout_pool_for_key(view->layout, loan->key, loan->length),
                       loan->stand_in, &command);
        free(loan);
    }
    free(search.loans);
}

static void on_recall_due(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct recall *recall = context;
    struct view *former = recall->former;
    clock_refresh();
    if (!view_is_held_alone(former)) {
        loop_timer_start(recall->timer, MILLISECOND);
        return;
    }
    for (size_t i = 0; i < former->snapshot->server_count; i++)
        recall_from(former->newer, former->snapshot->servers[i]);
    view_release(former);
    event_free(recall->timer);
    free(recall);
}

void failover_recall_moved(void)
{
    struct recall *recall = xmalloc(sizeof *recall);
    *recall = (struct recall){view_acquire(), loop_timer(on_recall_due, recall)};
    loop_timer_start(recall->timer, 0);
}
