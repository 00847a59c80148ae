#include "errors.h"

#include <sys/param.h>

#include "history.h"
#include "setup.h"
#include "timeline.h"

#define SPREADING_TIME (2 * SECOND)
#define TELLING_TIME SECOND

static bool is_single(unsigned servers)
{
    return (servers & (servers - 1)) == 0;
}

static bool falls_in(const struct fault *fault, uint64_t from, uint64_t until)
{
    /* An overflow or a thinning costs clients' items, and keeps no proxy from any server. */
    bool is_outage = fault->kind != FAULT_SERVER || fault->servers != ~0U;
    return is_outage && fault->from <= until && fault->reached >= from;
}

/* Whether the writer runs, and reaches some server other than the one that has missed the write. */
static bool can_tell(const struct operation *write, uint64_t until)
{
    unsigned unwell = 0;
    FOR_EACH_FAULT (fault)
        if (falls_in(fault, write->sent, until) && fault->kind <= FAULT_FREEZE &&
            fault->processes >> write->process & 1)
            unwell |= fault->servers;
    return write->servers & ~unwell && !is_single(write->servers | unwell);
}

static bool reaches(const struct life *life, unsigned servers, uint64_t from, uint64_t until)
{
    FOR_EACH_FAULT (fault)
        if (fault->kind <= FAULT_FREEZE && fault->processes >> life->process & 1 &&
            fault->servers & servers && falls_in(fault, from, until))
            return false;
    return life->from < from && life->until > until;
}

/* Whether the fault keeps every proxy from one of the servers. */
static bool stops_all(const struct fault *fault, unsigned servers, const struct operation *write,
                      uint64_t until)
{
    if (!(fault->servers & servers))
        return false;
    for (const struct life *life = history.lives; life < history.lives + history.life_count; life++)
        if (write->result != RESULT_UNKNOWN &&
            reaches(life, fault->servers & servers, write->sent, until))
            return false;
    return true;
}

/*
 * Where the writer can tell nobody, nothing is promised. It is held to doing so once all is well.
 */
static uint64_t settle(const struct operation *write, uint64_t from)
{
    unsigned servers = write->key ? servers_that_matter(write->key, write->sent) : ~0U;
    uint64_t until = from + SPREADING_TIME;
    for (uint64_t before = 0; before != until;) {
        before = until;
        bool tells = can_tell(write, until);
        FOR_EACH_FAULT (fault) {
            if (fault->kind > FAULT_FREEZE || !falls_in(fault, write->sent, until))
                continue;
            if (!tells)
                until = MAX(until, fault->ends + PROBE_TIME + SPREADING_TIME);
            else if (stops_all(fault, servers, write, until))
                until = MAX(until, fault->reached + SPREADING_TIME);
        }
    }
    return until;
}

/* Its list may be all that is left of a writer that has gone, and is lost just as a map is. */
static bool may_lose_list(const struct operation *write)
{
    unsigned unwell = 0;
    FOR_EACH_FAULT (fault)
        if (fault->kind != FAULT_FREEZE && fault->kind != FAULT_DELAY &&
            falls_in(fault, write->sent, write->settled))
            unwell |= fault->kind == FAULT_EVICTION ? ~0U : fault->servers;
    return !is_single(unwell);
}

/* When its proxy was done with it, even if its client had left. */
static uint64_t end_of(const struct operation *write)
{
    uint64_t end = MIN(write->answered, write->life->until);
    return end < NEVER ? end : write->sent + setup.deadline;
}

/* A write that has failed with no cause is still the checker's to find. */
static bool has_cause(const struct operation *write)
{
    return history_has_delay(~0U, write->sent, end_of(write)) ||
           history_has_fault(~0U, write->sent, end_of(write)) ||
           (write->result == RESULT_FAILED && write->allowed_from >= write->sent + SLACK);
}

static void add_overflows(void)
{
    for (size_t i = 0; i < history.operation_count; i++) {
        const struct operation *write = history.operations[i];
        /* A flush that has failed is made up for in the same way. */
        if ((setup.record_bytes || write->action == ACTION_FLUSH) && is_in_doubt(write) &&
            has_cause(write))
            history_add_overflow(write->sent, end_of(write));
    }
}

void errors_settle(void)
{
    add_overflows();
    for (size_t i = 0; i < history.operation_count; i++) {
        struct operation *write = history.operations[i];
        uint64_t died = write->life->until;
        write->settled = write->answered;
        write->is_told = true;
        if (is_delayed_flush(write) && write->answered < NEVER)
            write->settled = settle(write, write->answered + (uint64_t)write->lifetime);
        if (!is_in_doubt(write) || is_delayed_flush(write))
            continue;
        write->settled = settle(write, MIN(write->answered, died));
        write->is_told =
            died > write->settled || (died > write->answered + TELLING_TIME &&
                                      can_tell(write, write->settled) && !may_lose_list(write));
    }
}
