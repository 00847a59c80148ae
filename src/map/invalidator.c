#include "map/invalidator.h"

#include "job/invalidate.h"
#include "job/repair.h"
#include "job/runner.h"
#include "job/unplaced.h"

enum { KEYS_PER_ROUND = 256 };

/* A round that made no headway leaves the next one to the janitor's clock. */
static void on_key_done(void *context, struct job_result *result)
{
    (void)result;
    struct server *server = context;
    if (--server->invalidation.jobs == 0 &&
        server->ledger->missed.count < server->invalidation.records_before)
        invalidator_tick(server);
}

/* The other replicas may have a good item. */
static void invalidate_and_repair(struct job *job)
{
    if (job->replica_count > 1)
        job_then(job, repair_item);
    job_then(job, invalidate_targets);
}

static void invalidate_key(const char *key, size_t length, struct missed_record record,
                           void *context)
{
    struct server *server = context;
    struct command command = command_make(VERB_ME, key, length, "");
    command.space = record.space;
    server->invalidation.jobs++;
    job_start(&(struct job_order){.command = &command,
                                  .first = invalidate_and_repair,
                                  .exclusive = true,
                                  .extra = server,
                                  .done = on_key_done,
                                  .context = server});
}

void invalidator_tick(struct server *server)
{
    struct missed *missed = &server->ledger->missed;
    if (missed->count == 0 || server->invalidation.jobs > 0 || !invalidate_is_possible(server) ||
        !current_view || !snapshot_server(current_view->snapshot, server->id))
        return;
    server->invalidation.records_before = missed->count;
    missed_visit(missed, KEYS_PER_ROUND, invalidate_key, server);
}

static _Thread_local size_t keys_being_placed;

static void on_key_placed(void *context, struct job_result *result)
{
    (void)context, (void)result;
    keys_being_placed--;
}

static void place_key(const char *name, size_t length, struct missed_record record, void *context)
{
    (void)context;
    struct command command =
        command_make(VERB_ME, name + sizeof record.space, length - sizeof record.space, "");
    command.space = record.space;
    keys_being_placed++;
    job_start(&(struct job_order){.command = &command,
                                  .first = invalidate_targets,
                                  .exclusive = true,
                                  .done = on_key_placed});
}

void invalidator_tick_unplaced(void)
{
    if (unplaced_keys.count > 0 && keys_being_placed == 0)
        missed_visit(&unplaced_keys, KEYS_PER_ROUND, place_key, NULL);
}
