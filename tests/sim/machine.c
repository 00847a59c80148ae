#include "machine.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "aim.h"
#include "base/alloc.h"
#include "commands.h"
#include "globals.h"
#include "history.h"
#include "leases.h"
#include "promise.h"
#include "random.h"
#include "trace.h"

enum { NETWORK = 10 << 24, PORT = 11211 };
#define MAP_KEY "mcring:map:default"

struct session {
    struct machine *machine;
    struct end *end;
    unsigned process;
    unsigned thread;
    struct alarm turn;
    uint64_t held_from;  /* or 0, once all that has waited has run */
    uint64_t held_until; /* see aim_check() */
    bool is_aimed_at;    /* its next command */
    LIST_ENTRY(session) entry;
};

struct machine {
    unsigned number;
    bool has_meta;
    struct store store;
    LIST_HEAD(, session) sessions;
    struct bytes reply;

    uint64_t frozen_until;
    uint64_t dead_until;
    uint64_t isolated_until[PROXIES_MAX];
    uint64_t shut_until[PROXIES_MAX];
    uint64_t slow_until;
    uint64_t slowness; /* for each command */
    uint64_t late_until;
    uint64_t lateness; /* of its answers */
};

static WORLD struct machine machines[MACHINE_COUNT];

void machines_start(unsigned without_meta)
{
    for (unsigned i = 0; i < MACHINE_COUNT; i++) {
        machines[i] = (struct machine){.number = i, .has_meta = !(without_meta >> i & 1)};
        store_init(&machines[i].store);
    }
}

struct machine *machine_numbered(unsigned number)
{
    return &machines[number];
}

struct machine *machine_at(const struct sockaddr_in *address)
{
    return &machines[ntohl(address->sin_addr.s_addr) - NETWORK];
}

struct sockaddr_in machine_address(unsigned number)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {htonl(NETWORK + number)}};
}

uint32_t machine_map_flags(struct machine *machine)
{
    const struct stored *item = store_find(&machine->store, MAP_KEY);
    return item ? item->flags : 0;
}

bool machine_has_claim(struct machine *machine)
{
    return machine_map_flags(machine) &&
           strstr(store_find(&machine->store, MAP_KEY)->value.start, "\"claimer\"");
}

int64_t machine_time_left(struct machine *machine, const char *key)
{
    const struct stored *item = store_find(&machine->store, key);
    return item ? store_time_left(&machine->store, item) : 0;
}

static uint64_t number_after(const char *text, const char *name)
{
    const char *field = strstr(text, name);
    return field ? strtoull(field + strlen(name), NULL, 10) : 0;
}

static struct shown_map map_on(struct machine *machine)
{
    const struct stored *item = store_find(&machine->store, MAP_KEY);
    if (!item || !item->flags || item->value.start[0] != '{')
        return (struct shown_map){0};
    const char *text = item->value.start;
    struct shown_map map = {.flags = item->flags,
                            .lineage = number_after(text, "\"lineage\":"),
                            .step = number_after(text, "\"step\":"),
                            .epoch = number_after(text, "\"epoch\":"),
                            .id = (uint32_t)number_after(text, "\"id\":")};
    char *next = strstr(text, "\"ancestors\":");
    next = next ? strchr(next, '[') : NULL;
    for (size_t i = 0; next && *next != ']'; i++)
        map.ancestors[i] = (uint32_t)strtoul(next + 1, &next, 10);
    return map;
}

static void hang_up(struct session *session, int error)
{
    alarm_clear(&session->turn);
    LIST_REMOVE(session, entry);
    end_close(session->end, error);
}

static bool begins_with(const struct end *end, const char *text)
{
    return end->arrived >= strlen(text) && memcmp(end->input.start, text, strlen(text)) == 0;
}

static bool run_command(struct session *session)
{
    struct machine *machine = session->machine;
    struct end *end = session->end;
    machine->reply.length = 0;
    bool looks = begins_with(end, "mg " MAP_KEY " ");
    bool stores = begins_with(end, "cas " MAP_KEY " ") || begins_with(end, "set " MAP_KEY " ");
    struct shown_map before = stores ? map_on(machine) : (struct shown_map){0};
    size_t length = commands_run(&machine->store, machine->has_meta, end->input.start, end->arrived,
                                 &machine->reply);
    if (length == 0)
        return false;
    trace_traffic("    s%u, from thread %u: %.*s=> %.*s", machine->number, session->thread,
                  (int)MIN(length, 90), end->input.start, (int)machine->reply.length,
                  machine->reply.length ? machine->reply.start : "");
    if (stores)
        leases_check_store(before, map_on(machine));
    if (looks)
        leases_note_look(session->process, machine_map_flags(machine));
    if (begins_with(end, "flush_all"))
        promise_review();
    promise_note_command(&(struct moment){session->process, session->thread, machine->number,
                                          end->input.start, length},
                         machine->reply.length >= 2 && memcmp(machine->reply.start, "HD", 2) == 0,
                         session->held_from ? session->held_from : now());
    end_consume(end, length);
    if (end->input.length == 0)
        session->held_from = 0;
    session->is_aimed_at = false;
    if (now() < machine->late_until)
        end_hold_output(end, MIN(now() + machine->lateness, machine->late_until));
    end_write(end, machine->reply.start, machine->reply.length);
    return true;
}

/* No reply can reach the proxy any more, so it has to count on this being over at once. */
static void run_out(struct session *session)
{
    while (run_command(session))
        ;
    hang_up(session, 0);
}

static void await_turn(struct session *session)
{
    const struct machine *machine = session->machine;
    if (session->turn.at)
        return;
    if (now() < machine->slow_until)
        alarm_set(&session->turn, MIN(machine->slowness, machine->slow_until - now()));
    else
        alarm_set(&session->turn, random_scale(1, 100));
}

static bool is_held(struct session *session)
{
    const struct end *end = session->end;
    if (end->arrived > 0 && !session->is_aimed_at && session->machine->number != SPARE_MACHINE) {
        session->is_aimed_at = true;
        session->held_until =
            now() +
            aim_check((struct moment){session->process, session->thread, session->machine->number,
                                      end->input.start, end->input.length});
    }
    if (now() >= session->held_until)
        return false;
    if (!session->held_from)
        session->held_from = now();
    alarm_set(&session->turn, session->held_until - now());
    return true;
}

static void take_turn(void *context)
{
    struct session *session = context;
    const struct machine *machine = session->machine;
    if (now() < machine->frozen_until)
        return;
    while (!is_held(session) && run_command(session)) {
        history_note_reached(session->process, machine->number);
        if (session->end->arrived > 0 && (now() < machine->slow_until || one_in(4))) {
            await_turn(session);
            return;
        }
    }
    if (session->end->at_end && now() >= session->held_until)
        end_finish_writing(session->end);
}

static void on_news(void *owner)
{
    struct session *session = owner;
    if (now() < session->machine->frozen_until)
        return;
    if (session->end->peer->closed)
        run_out(session);
    else
        await_turn(session);
}

void machine_accept(struct machine *machine, struct end *end, unsigned thread)
{
    unsigned process = process_current();
    end_hold(end, machine->isolated_until[process]);
    if (now() < MAX(machine->dead_until, machine->shut_until[process])) {
        end_close(end, ECONNREFUSED);
        return;
    }
    struct session *session = arena_take(sizeof *session);
    *session = (struct session){machine, end, process, thread,
                                .turn = {.ring = take_turn, .context = session}};
    end->owner = session;
    end->on_news = on_news;
    LIST_INSERT_HEAD(&machine->sessions, session, entry);
}

static bool is_sent_write(const struct session *session)
{
    static const char *const reads[] = {"get", "me ", "version", "mg mcring:"};
    const struct bytes *input = &session->end->input;
    for (size_t i = 0; input->length > 0 && i < ARRAY_LENGTH(reads); i++)
        if (strncmp(input->start, reads[i], strlen(reads[i])) == 0)
            return false;
    return input->length > 0;
}

unsigned machines_sent_writes(void)
{
    unsigned found = 0;
    const struct session *session;
    for (unsigned i = 0; i < MACHINE_COUNT; i++)
        LIST_FOREACH (session, &machines[i].sessions, entry)
            found |= (unsigned)is_sent_write(session) << i;
    return found;
}

/* A session that is removed keeps its link to the next, so these loops may remove as they go. */

static void thaw(void *context)
{
    struct machine *machine = context;
    struct session *session;
    LIST_FOREACH (session, &machine->sessions, entry) {
        /* Its threads do not all wake at once. */
        if (one_in(3))
            alarm_set(&session->turn, random_scale(100, 100 * MILLISECOND));
        on_news(session);
    }
}

void machine_freeze(struct machine *machine, uint64_t duration)
{
    machine->frozen_until = MAX(machine->frozen_until, now() + duration);
    after(duration, thaw, machine);
}

void machine_slow_down(struct machine *machine, uint64_t duration)
{
    machine->slow_until = now() + duration;
    machine->slowness = random_scale(2 * MILLISECOND, 300 * MILLISECOND);
}

void machine_delay_answers(struct machine *machine, uint64_t duration)
{
    machine->late_until = now() + duration;
    machine->lateness = random_between(100, 300) * MILLISECOND;
}

static void lose(const struct machine *machine, struct stored *item)
{
    promise_note_lost(machine->number, item->key.start);
    store_remove(item);
}

void machine_restart(struct machine *machine, uint64_t duration)
{
    struct stored *item;
    LIST_FOREACH (item, &machine->store.items, entry)
        lose(machine, item);
    struct session *session;
    LIST_FOREACH (session, &machine->sessions, entry)
        hang_up(session, one_in(2) ? ECONNRESET : 0);
    store_init(&machine->store);
    machine->dead_until = now() + duration;
    promise_review();
}

void machine_evict(struct machine *machine, uint64_t duration)
{
    (void)duration;
    struct stored *item;
    LIST_FOREACH (item, &machine->store.items, entry)
        if (one_in(2))
            lose(machine, item);
    promise_review();
}

void machine_plant(struct machine *machine, const char *key, uint32_t flags, struct bytes value)
{
    store_put(&machine->store,
              &(struct store_request){MODE_SET, key, value.start, value.length, .flags = flags});
}

void machine_evict_own_items(struct machine *machine)
{
    struct stored *item;
    LIST_FOREACH (item, &machine->store.items, entry)
        if (strstr(item->key.start, "mcring:") && !strstr(item->key.start, "/stand-in/"))
            lose(machine, item);
    promise_review();
}

void machine_evict_matching(struct machine *machine, const char *text)
{
    struct stored *item;
    LIST_FOREACH (item, &machine->store.items, entry)
        if (strstr(item->key.start, text))
            lose(machine, item);
}

void machine_renew_tokens(struct machine *machine)
{
    struct stored *item;
    LIST_FOREACH (item, &machine->store.items, entry)
        if (!one_in(4))
            item->cas = ++machine->store.last_cas;
}

void machine_evict_key(struct machine *machine, const char *key)
{
    struct stored *item = store_find(&machine->store, key);
    if (item)
        store_remove(item);
}

void machine_fill_up(struct machine *machine, uint64_t duration)
{
    machine->store.full_until = now() + duration;
}

void machine_isolate(struct machine *machine, uint64_t duration)
{
    for (unsigned process = 0; process < PROXIES_MAX; process++)
        machine_isolate_from(machine, process, duration);
}

void machine_isolate_from(struct machine *machine, unsigned process, uint64_t duration)
{
    machine->isolated_until[process] = MAX(machine->isolated_until[process], now() + duration);
    struct session *session;
    LIST_FOREACH (session, &machine->sessions, entry)
        if (session->process == process)
            end_hold(session->end, machine->isolated_until[process]);
}

void machine_shut_out(struct machine *machine, unsigned process, uint64_t duration)
{
    machine->shut_until[process] = MAX(machine->shut_until[process], now() + duration);
    struct session *session;
    LIST_FOREACH (session, &machine->sessions, entry)
        if (session->process == process)
            hang_up(session, ECONNRESET);
}

void machine_stall_connections(struct machine *machine, uint64_t duration)
{
    struct session *session;
    LIST_FOREACH (session, &machine->sessions, entry)
        if (one_in(2))
            end_hold(session->end, now() + duration);
}

void machine_cut_connections(struct machine *machine, uint64_t duration)
{
    (void)duration;
    struct session *session;
    LIST_FOREACH (session, &machine->sessions, entry)
        if (!one_in(3))
            hang_up(session, one_in(2) ? ECONNRESET : 0);
}
