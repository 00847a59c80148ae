#include "actors.h"

#include "globals.h"
#include "proxies.h"
#include "random.h"
#include "replies.h"
#include "requests.h"
#include "setup.h"
#include "sockets.h"
#include "verdict.h"

/* Leaves room in the history for the longest pipeline, and for reading every key. */
enum { OPERATIONS_WANTED = OPERATIONS_MAX / 2, READS_WANTED = OPERATIONS_MAX * 2 / 3 };

struct actor {
    struct end *end;
    unsigned connection;
    unsigned process;
    struct awaited awaited;
    uint64_t last_answer;
    unsigned pipelines_left;
    unsigned keys_to_read; /* a bit for each */
    unsigned keys_to_write;
    unsigned keys_written; /* by the pipeline that it waits for. All read them next. */
    request_writer *write; /* for each of those keys */
    bool stores_all;
    bool flushes;
    struct alarm turn;
};

static WORLD struct {
    struct actor all[ACTORS_MAX];
    unsigned connections;
    unsigned processes;
    struct key *focus;
    unsigned favoured;
    bool is_quiet;
} actors;

static bool is_waiting(const struct actor *actor)
{
    return actor->awaited.count > 0 || actor->awaited.end_is_due;
}

static struct key *any_key(void)
{
    return &history.keys[random_below(setup.key_count)];
}

static void compose(struct actor *actor, struct bytes *out)
{
    if (actor->stores_all) {
        for (unsigned i = 0; i < setup.key_count; i++)
            request_store(out, actor->connection, &history.keys[i]);
        actor->stores_all = false;
        return;
    }
    if (actor->flushes) {
        request_flush(out, actor->connection);
        actor->flushes = false;
        actor->keys_written = ~0U;
        return;
    }
    if (actor->keys_to_write) {
        for (unsigned i = 0; i < setup.key_count; i++)
            if (actor->keys_to_write >> i & 1)
                actor->write(out, actor->connection, &history.keys[i]);
        actor->keys_written = actor->keys_to_write;
        actor->keys_to_write = 0;
        return;
    }
    if (actor->keys_to_read) {
        for (unsigned i = 0; i < setup.key_count; i++)
            if (actor->keys_to_read >> i & 1)
                request_read(out, actor->connection, &history.keys[i]);
        actor->keys_to_read = 0;
        return;
    }
    actor->pipelines_left--;
    if (history.operation_count >= OPERATIONS_WANTED || (actors.is_quiet && !one_in(16)))
        return;
    if (setup.hot_cache && one_in(16))
        request_many_reads(out, actor->connection, actors.focus);
    for (uint64_t i = ONE_OF(1, 1, 1, 2, 3, 6); i > 0; i--)
        request_anything(out, actor->connection, one_in(2) ? actors.focus : any_key());
}

static void continue_after(struct actor *actor, uint64_t delay)
{
    if (!actor->end->closed && !is_waiting(actor) &&
        (actor->pipelines_left > 0 || actor->keys_to_read || actor->keys_to_write ||
         actor->stores_all || actor->flushes))
        alarm_set(&actor->turn, delay);
}

static void send_pipeline(void *context)
{
    struct actor *actor = context;
    struct bytes out = {0};
    size_t first = history.operation_count;
    compose(actor, &out);
    for (size_t i = first; i < history.operation_count; i++) {
        history.operations[i]->process = actor->process;
        history.operations[i]->life = history_life_of(actor->process);
    }
    actor->awaited =
        (struct awaited){history.operations + first, .count = history.operation_count - first};
    actor->last_answer = now();
    end_write(actor->end, out.start, out.length);
    continue_after(actor, 1);
}

static void note_answers(struct actor *actor, struct operation *const *first)
{
    unsigned count = (unsigned)(actor->awaited.operations - first);
    for (unsigned i = 0; i < count; i++) {
        first[i]->answered = now();
        first[i]->allowed_from = actor->last_answer;
        first[i]->requests += count;
    }
    if (count > 0)
        actor->last_answer = now();
}

static void have_all_read(unsigned keys)
{
    if (history.operation_count >= READS_WANTED)
        return;
    for (struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++) {
        actor->keys_to_read |= keys;
        continue_after(actor, random_between(1, MILLISECOND));
    }
}

static void on_news(void *owner)
{
    struct actor *actor = owner;
    struct end *end = actor->end;
    for (size_t used = 1; used > 0;) {
        struct operation *const *first = actor->awaited.operations;
        used = awaited_take_reply(end->input.start, end->arrived, &actor->awaited);
        end_consume(end, used);
        note_answers(actor, first);
    }
    if (end->at_end)
        verdict_fail(NULL, "the proxy has closed client %u", actor->connection);
    if (actor->keys_written && !is_waiting(actor)) {
        have_all_read(actor->keys_written);
        actor->keys_written = 0;
    }
    continue_after(actor, random_scale(1, 2 * MILLISECOND));
}

/* One that has no client, if there is any. */
static unsigned pick_process(void)
{
    unsigned unused = actors.processes;
    for (const struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++)
        if (actor->end && !actor->end->closed)
            unused &= ~(1U << actor->process);
    return pick_server(unused ? unused : actors.processes);
}

void actors_connect(void)
{
    if (!actors.processes)
        return;
    for (struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++) {
        if (actor->end && !actor->end->closed)
            continue;
        unsigned process = pick_process();
        *actor = (struct actor){.end = sockets_dial(process),
                                .process = process,
                                .connection = actors.connections++,
                                .awaited.operations = history.operations,
                                .turn = {.ring = send_pipeline, .context = actor}};
        actor->end->owner = actor;
        actor->end->on_news = on_news;
    }
}

static void disconnect(struct actor *actor, uint64_t over_by)
{
    for (size_t i = 0; i < actor->awaited.count; i++)
        actor->awaited.operations[i]->answered = over_by;
    actor->awaited = (struct awaited){.operations = history.operations};
    alarm_clear(&actor->turn);
    end_close(actor->end, 0);
}

void actors_disconnect(uint64_t over_by)
{
    for (struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++)
        disconnect(actor, over_by);
}

void actors_leave(unsigned process, uint64_t over_by)
{
    for (struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++)
        if (actor->process == process)
            disconnect(actor, over_by);
}

void actors_spread(unsigned processes)
{
    actors.processes = processes;
    for (struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++)
        if (actor->end && !is_waiting(actor) && !actor->turn.at && !one_in(3))
            disconnect(actor, NEVER);
    actors_connect();
}

static void look_back(void *context)
{
    (void)context;
    actors_compare_notes(false);
}

static void rouse_briefly(void *context)
{
    (void)context;
    actors_rouse(5 * MILLISECOND);
    after(random_between(5, 30) * MILLISECOND, look_back, NULL);
}

void actors_keep_busy(uint64_t duration)
{
    enum { BURSTS = 3 };
    for (size_t i = 0; i < BURSTS; i++)
        after(random_between(0, duration), rouse_briefly, NULL);
}

void actors_quieten(void)
{
    actors.is_quiet = true;
}

void actors_favour(unsigned keys)
{
    actors.favoured = keys;
}

void actors_rouse(uint64_t spread)
{
    if (!actors.focus || one_in(2))
        actors.focus = any_key();
    if (actors.favoured && !(actors.favoured & actors.focus->bit) && !one_in(4))
        actors.focus = &history.keys[pick_server(actors.favoured)];
    for (struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++) {
        if (one_in(4))
            continue;
        actor->pipelines_left = (unsigned)ONE_OF(1, 1, 1, 2, 3);
        continue_after(actor, random_between(1, spread));
    }
}

void actors_compare_notes(bool on_every_key)
{
    if (actors.focus || on_every_key)
        have_all_read(on_every_key ? ~0U : actors.focus->bit);
}

static void have_one_write(unsigned processes, unsigned keys, request_writer *write)
{
    unsigned idle = 0;
    for (unsigned i = 0; i < setup.actor_count; i++)
        if (actors.all[i].end && !is_waiting(&actors.all[i]) &&
            processes >> actors.all[i].process & 1 &&
            (write != request_write || !proxies_is_frozen(actors.all[i].process)))
            idle |= 1U << i;
    if (!idle || history.operation_count >= OPERATIONS_WANTED)
        return;
    struct actor *actor = &actors.all[pick_server(idle)];
    actor->keys_to_write |= keys;
    actor->write = write;
    continue_after(actor, 1);
}

void actors_write_then_read(unsigned processes)
{
    have_one_write(processes, one_in(2) ? ~0U : random_below(1U << setup.key_count), request_write);
}

void actors_replace_all(unsigned processes)
{
    have_one_write(processes, ~0U, request_replacement);
}

void actors_write_all(unsigned processes, request_writer *write)
{
    have_one_write(processes, ~0U, write);
}

static void have_flush(struct actor *actor)
{
    actor->flushes |= history.operation_count < OPERATIONS_WANTED;
    continue_after(actor, 1);
    have_all_read(~0U);
}

void actors_flush(void)
{
    have_flush(&actors.all[random_below(setup.actor_count)]);
}

void actors_flush_through(unsigned process)
{
    unsigned clients = 0;
    for (unsigned i = 0; i < setup.actor_count; i++)
        clients |= (unsigned)(actors.all[i].process == process) << i;
    if (clients)
        have_flush(&actors.all[pick_server(clients)]);
}

void actors_read_all(void)
{
    struct actor *actor = &actors.all[random_below(setup.actor_count)];
    actor->keys_to_read = ~0U;
    continue_after(actor, 1);
}

void actors_store_all(void)
{
    struct actor *actor = &actors.all[random_below(setup.actor_count)];
    actor->stores_all |= history.operation_count < READS_WANTED;
    continue_after(actor, 1);
}

bool actors_are_idle(void)
{
    for (const struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++)
        if (is_waiting(actor) || actor->turn.at)
            return false;
    return true;
}

void actors_check_answered(void)
{
    for (const struct actor *actor = actors.all; actor < actors.all + setup.actor_count; actor++) {
        if (actor->awaited.count > 0) {
            const struct operation *operation = actor->awaited.operations[0];
            verdict_fail(operation->key ? operation->key->name : NULL,
                         "#%u `%.60s' is never answered", operation->id, operation->line);
        } else if (actor->awaited.end_is_due) {
            verdict_fail(NULL, "client %u is never sent END", actor->connection);
        }
    }
}
