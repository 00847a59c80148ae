#include "job/invalidate.h"

#include "job/records.h"

enum { KEYS_PER_ROUND = 256 };

static bool can_be_cleaned(const struct server *server)
{
    return server_is_up(server) && server->abandoned == 0;
}

static void on_cleaned(struct job *job)
{
    FOR_EACH_PLACE (job) {
        if (!place->asked || !call_succeeded(&place->call))
            continue;
        /* First, so that no write can pass the record while the stand-in's copy still counts. */
        records_recall(job->view, job->pool, place->record.stand_in, &job->command);
        missed_remove(&place->server->missed, job->command.key, job->command.key_length,
                      place->record.stamp);
        count_one(COUNTER_MISSED_CLEANED);
        place->dirty = false;
        place->lacks_item = true;
    }
    job->after_cleaning(job);
}

void clean_places(struct job *job, job_step *then)
{
    job->after_cleaning = then;
    FOR_EACH_PLACE (job)
        if (place->dirty && place->up && can_be_cleaned(place->server))
            job_ask(place, VERB_MD, "");
    job_then(job, on_cleaned);
}

static void clean_and_end(struct job *job)
{
    clean_places(job, job_end);
}

static void on_key_done(void *context, bool complete)
{
    (void)complete;
    struct server *server = context;
    if (--server->upkeep.keys_cleaning == 0 && server->missed.count < server->upkeep.keys_dirty)
        clean_server(server);
}

static void clean_key(const char *key, size_t length, struct missed_record record, void *context)
{
    (void)record;
    struct server *server = context;
    const struct layout *layout = current_view->layout;
    const struct pool *pool = layout_pool_for_key(layout, key, length);
    struct command command = command_make(VERB_MD, key, length, "");
    struct job *job = job_new(current_view, pool ? pool : layout->pools, &command, server);
    /* The job may know the server by another spelling, which has records of its own. */
    FOR_EACH_PLACE (job)
        if (server_is_same(place->server, server))
            place->server = server;
    job->on_end = on_key_done;
    job->context = server;
    server->upkeep.keys_cleaning++;
    job_start(job, true, clean_and_end);
}

void clean_server(struct server *server)
{
    if (server->missed.count == 0 || server->upkeep.keys_cleaning > 0 || !can_be_cleaned(server) ||
        !current_view || !snapshot_server(current_view->snapshot, server->id))
        return;
    server->upkeep.keys_dirty = server->missed.count;
    missed_visit(&server->missed, KEYS_PER_ROUND, clean_key, server);
}
