#include "leeway.h"

#include <assert.h>
#include <sys/param.h>

#include "daemon.h"
#include "faults.h"
#include "globals.h"
#include "history.h"
#include "setup.h"
#include "timeline.h"

#define LEASE (10 * SECOND)
#define CLEANING_TIME (2 * SECOND + setup.timeout)

/* For a member to tell etcd of a record, and for the others to hear of it and try that server. */
#define TELLING_TIME SECOND
#define NOTICING_TIME (500 * MILLISECOND + setup.timeout)

/* For a record to reach etcd; and the same, or to be cleared, where the server still answers. */
#define UNTOLD_TIME (100 * MILLISECOND)
#define UNCLEARED_TIME (500 * MILLISECOND + UNTOLD_TIME)

/* A lease that was about to be renewed, and one more for which the group keeps the seat. */
#define LEFT_BEHIND_AFTER (2 * LEASE - 2500 * MILLISECOND)

/* For a lost request to etcd to time out, and the member to catch up. */
#define RETURN_TIME (6 * SECOND)

/* For the copy locks of a dead member to expire. */
#define LOCK_LIFETIME (3 * SECOND)

enum kind { OUTAGE, AILMENT, PARTITION, CUT, ABSENCE, STOP, KILL };

struct period {
    uint64_t from;
    uint64_t until;
};

struct mishap {
    enum kind kind;
    unsigned process;
    unsigned servers; /* all, unless it is a server's */
    struct period time;
};

static WORLD struct {
    struct mishap all[UPHEAVALS_MAX];
    size_t count;
    struct {
        struct period cut; /* the last, with those that ran into it */
        bool was_alone;    /* in some of that */
        uint64_t started;
    } members[PROXIES_MAX];
} mishaps;

#define FOR_EACH_MISHAP(name) \
    for (const struct mishap *(name) = mishaps.all; (name) < mishaps.all + mishaps.count; (name)++)

static bool overlap(struct period a, struct period b)
{
    return a.from <= b.until && b.from <= a.until;
}

static struct period time_of(const struct operation *operation)
{
    return (struct period){operation->sent, operation->answered};
}

static bool is_of_server(const struct mishap *mishap)
{
    return mishap->kind <= PARTITION;
}

static void add(enum kind kind, unsigned process, unsigned servers, uint64_t from, uint64_t until)
{
    assert(mishaps.count < UPHEAVALS_MAX);
    mishaps.all[mishaps.count++] = (struct mishap){kind, process, servers, {from, until}};
}

static bool befell(enum kind kind, unsigned process, struct period period)
{
    FOR_EACH_MISHAP (mishap)
        if (mishap->kind == kind && mishap->process == process && overlap(mishap->time, period))
            return true;
    return false;
}

void leeway_note_outage(unsigned server, uint64_t duration)
{
    add(OUTAGE, 0, 1U << server, now(), now() + duration);
}

void leeway_note_ailment(unsigned server, uint64_t duration)
{
    add(AILMENT, 0, 1U << server, now(), now() + duration);
}

void leeway_note_partition(unsigned process, unsigned server, uint64_t duration)
{
    add(PARTITION, process, 1U << server, now(), now() + duration);
}

void leeway_note_cut(unsigned process, uint64_t duration, bool is_alone)
{
    struct period *cut = &mishaps.members[process].cut;
    bool *was_alone = &mishaps.members[process].was_alone;
    if (now() > cut->until) {
        cut->from = now();
        *was_alone = false;
    }
    *was_alone |= is_alone;
    cut->until = MAX(cut->until, now() + duration + MIN(2 * duration + SECOND, RETURN_TIME));
    add(CUT, process, ~0U, now(), cut->until);

    /* One that has only just started may not have joined. */
    if (now() < mishaps.members[process].started + TELLING_TIME ||
        befell(ABSENCE, process, (struct period){now(), now()}))
        add(ABSENCE, process, ~0U, now(), cut->until);
    else if (*was_alone && cut->until > cut->from + LEFT_BEHIND_AFTER)
        add(ABSENCE, process, ~0U, cut->from + LEFT_BEHIND_AFTER, cut->until);
}

void leeway_note_start(unsigned process)
{
    mishaps.members[process].started = now();
    if (now() < mishaps.members[process].cut.until)
        add(ABSENCE, process, ~0U, now(), mishaps.members[process].cut.until);
}

void leeway_note_end(unsigned process, bool is_killed)
{
    /* One that stops drains first, and then gives up its lease if it can. */
    bool keeps_lease = is_killed || now() < mishaps.members[process].cut.until;
    add(is_killed ? KILL : STOP, process, ~0U, now(),
        now() + (is_killed ? 0 : DRAIN_TIMEOUT) + (keeps_lease ? LEASE : 0));
}

/* The time in which members may miss writes because of it. */
static struct period reach_of(const struct mishap *mishap)
{
    return (struct period){mishap->time.from, mishap->time.until + fault_aftermath()};
}

/* Whether it keeps the others from cleaning up after `cause`. */
static bool hinders(const struct mishap *mishap, const struct mishap *cause, unsigned servers)
{
    bool is_same_member =
        mishap->kind == PARTITION && cause->kind == PARTITION && mishap->process == cause->process;
    return mishap != cause && mishap->servers & servers && !is_same_member;
}

/* Until the group has had CLEANING_TIME in one piece for what `cause` did to `servers` by then. */
static struct period with_cleaning(struct period period, const struct mishap *cause,
                                   unsigned servers)
{
    period.until += CLEANING_TIME;
    for (uint64_t before = 0; before != period.until;) {
        before = period.until;
        FOR_EACH_MISHAP (mishap)
            if (hinders(mishap, cause, servers) && overlap(mishap->time, period))
                period.until = MAX(period.until, mishap->time.until + CLEANING_TIME);
    }
    return period;
}

static bool knowledge_is_lost(struct period period)
{
    FOR_EACH_MISHAP (end) {
        uint64_t instant = end->time.from;
        struct period last = {instant - TELLING_TIME,
                              instant + (end->kind == STOP ? DRAIN_TIMEOUT : 0)};
        if (end->kind >= STOP && overlap(last, period) && befell(CUT, end->process, last))
            return true;
    }
    return false;
}

uint64_t leeway_end(void)
{
    uint64_t end = 0;
    FOR_EACH_MISHAP (mishap)
        if (is_of_server(mishap) || mishap->kind == ABSENCE)
            end = MAX(end, with_cleaning(mishap->time, mishap, ~0U).until);
    return end;
}

static void excuse(const struct key *key, struct period period)
{
    if (knowledge_is_lost(period))
        period.until = NEVER;
    for (size_t i = 0; i < history.operation_count; i++) {
        struct operation *operation = history.operations[i];
        operation->is_excused |= operation->key == key && overlap(time_of(operation), period);
    }
}

/* Whether a write met it early enough for every member to know of it before it was over. */
static bool is_common_knowledge(const struct mishap *outage, unsigned servers)
{
    FOR_EACH_MISHAP (other)
        if (hinders(other, outage, servers) && overlap(reach_of(other), reach_of(outage)))
            return false;
    for (size_t i = 0; i < history.operation_count; i++) {
        const struct operation *write = history.operations[i];
        if (write->action == ACTION_SET && write->homes & outage->servers &&
            write->sent > outage->time.from && write->answered + NOTICING_TIME < outage->time.until)
            return true;
    }
    return false;
}

static bool concerns(const struct operation *operation, const struct key *key)
{
    return operation->key == key || operation->action == ACTION_FLUSH;
}

/* Of the member that the mishap befell. */
static void excuse_writes(const struct key *key, const struct mishap *mishap)
{
    struct period reach = mishap->kind == PARTITION ? reach_of(mishap) : mishap->time;
    for (size_t i = 0; i < history.operation_count; i++) {
        const struct operation *write = history.operations[i];
        /* One that is left behind may repair a key from a replica that the others have dropped. */
        bool counts = write->action != ACTION_READ ||
                      (mishap->kind == ABSENCE && __builtin_popcount(write->homes) > 1);
        if (write->process != mishap->process || !counts || !concerns(write, key) ||
            !overlap(time_of(write), reach))
            continue;
        struct period period = {write->sent, mishap->time.until};
        if (mishap->kind == PARTITION)
            period.until = MIN(period.until, write->answered);
        excuse(key, with_cleaning(period, mishap, servers_that_matter(key)));
    }
}

static bool may_be_untold(const struct operation *write, unsigned servers, uint64_t killed_at)
{
    FOR_EACH_MISHAP (trouble) {
        uint64_t window = trouble->kind == AILMENT ? UNCLEARED_TIME : UNTOLD_TIME;
        bool is_own = trouble->kind < PARTITION || trouble->process == write->process;
        if (is_of_server(trouble) && is_own && trouble->servers & servers &&
            overlap(reach_of(trouble), time_of(write)) && write->answered + window >= killed_at)
            return true;
    }
    return false;
}

static void excuse_last_writes(const struct key *key, const struct mishap *kill)
{
    for (size_t i = 0; i < history.operation_count; i++) {
        const struct operation *write = history.operations[i];
        if (write->process == kill->process && write->action != ACTION_READ &&
            concerns(write, key) && write->sent <= kill->time.from &&
            may_be_untold(write, servers_that_matter(key), kill->time.from))
            excuse(key, (struct period){write->sent, NEVER});
    }
}

static void excuse_for(const struct key *key, const struct mishap *mishap)
{
    unsigned servers = servers_that_matter(key);
    if (!(mishap->servers & servers))
        return;
    if (mishap->kind == PARTITION || mishap->kind == ABSENCE)
        excuse_writes(key, mishap);
    else if (mishap->kind == KILL)
        excuse_last_writes(key, mishap);
    else if (mishap->kind == AILMENT ||
             (mishap->kind == OUTAGE && !is_common_knowledge(mishap, servers)))
        excuse(key, with_cleaning(mishap->time, mishap, servers));
}

/* The others go on using the server. They feel it only through the keys that this member uses. */
static void spare_bystanders(struct fault *fault, const struct mishap *partition)
{
    struct period period = {fault->from, fault->until};
    if (history.change_count > 0 || setup.record_bytes)
        return;
    FOR_EACH_MISHAP (other)
        if (other != partition && overlap(other->time, period))
            return;
    fault->spared_processes = ~(1U << partition->process);
    fault->spared_keys = ~0U;
    for (size_t i = 0; i < history.operation_count; i++) {
        const struct operation *operation = history.operations[i];
        if (operation->process == partition->process && overlap(time_of(operation), period))
            fault->spared_keys &= operation->key                      ? ~operation->key->bit
                                  : operation->action == ACTION_FLUSH ? 0
                                                                      : ~0U;
    }
}

static bool has_flush(struct period period)
{
    for (size_t i = 0; i < history.operation_count; i++)
        if (history.operations[i]->action == ACTION_FLUSH &&
            overlap(time_of(history.operations[i]), period))
            return true;
    return false;
}

/* Cleaning up loses items, and so does a death in the middle of a move. */
static void add_fault(const struct mishap *mishap)
{
    if (mishap->kind == CUT || mishap->kind == STOP)
        return;
    struct period period =
        mishap->kind == KILL ? (struct period){mishap->time.from, mishap->time.from + LOCK_LIFETIME}
                             : with_cleaning(reach_of(mishap), mishap, ~0U);
    /* Whoever vanishes with etcd's data may have missed writes at a server that failed lately. */
    struct period lately = {period.from, period.until + LEASE};
    FOR_EACH_MISHAP (cut)
        if (is_of_server(mishap) && cut->kind == CUT && setup_has(HAZARD_WIPES) &&
            overlap(cut->time, lately))
            period.until = MAX(period.until, cut->time.until + CLEANING_TIME);
    /* So may a member that is killed, in the eyes of each leader while its seat stands. */
    FOR_EACH_MISHAP (kill)
        if (is_of_server(mishap) && kill->kind == KILL && overlap(kill->time, reach_of(mishap)))
            period.until = MAX(period.until, lately.until + CLEANING_TIME);
    assert(history.fault_count < UPHEAVALS_MAX);
    struct fault *fault = &history.faults[history.fault_count++];
    *fault = (struct fault){.servers = mishap->servers, .from = period.from, .until = period.until};
    /* A server that leaves with a missed flush takes the others' items with it. */
    if (history.change_count > 0 && has_flush(period))
        fault->servers = ~0U;
    if (mishap->kind == PARTITION)
        spare_bystanders(fault, mishap);
}

/* A write may run out of time in line for the copy lock, and then find the records full. */
static void add_fault_of_overflow(const struct operation *write)
{
    if (!setup.record_bytes || write->action == ACTION_READ || write->result != RESULT_FAILED ||
        history_has_fault(~0U, write->sent, write->answered))
        return;
    assert(history.fault_count < UPHEAVALS_MAX);
    history.faults[history.fault_count++] = (struct fault){
        .servers = ~0U, .from = write->answered + 1, .until = write->answered + CLEANING_TIME};
}

/* It goes on record at its servers that are well too, which nobody withholds. */
static void excuse_overdue(const struct operation *write)
{
    if (write->key && write->action != ACTION_READ && write->result == RESULT_FAILED &&
        write->answered >= write->sent + setup.deadline)
        excuse(write->key, (struct period){write->answered, write->answered + UNCLEARED_TIME});
}

static bool crosses_move(const struct operation *read)
{
    bool moves = false;
    for (size_t i = 0; i < history.change_count; i++)
        moves |=
            history.changes[i].moved & read->key->bit && history.changes[i].at <= read->answered;
    return moves && history_count_rivals(read) > 0;
}

void leeway_grant(void)
{
    FOR_EACH_MISHAP (mishap) {
        add_fault(mishap);
        for (size_t i = 0; i < setup.key_count; i++)
            excuse_for(&history.keys[i], mishap);
    }
    for (size_t i = 0; i < history.operation_count; i++) {
        struct operation *operation = history.operations[i];
        add_fault_of_overflow(operation);
        excuse_overdue(operation);
        operation->is_excused |= befell(ABSENCE, operation->process, time_of(operation));
        operation->may_miss = operation->action == ACTION_READ &&
                              operation->result == RESULT_ABSENT && crosses_move(operation);
    }
}
