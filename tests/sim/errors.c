#include "errors.h"

#include <sys/param.h>

#include "history.h"
#include "setup.h"
#include "timeline.h"

#define SPREADING_TIME (2 * SECOND)
#define TELLING_TIME SECOND

/* A proxy reaches a server that has returned with its next probe. */
#define PROBE_TIME (SECOND + setup.timeout)

static bool is_single(unsigned servers)
{
    return (servers & (servers - 1)) == 0;
}

/* Of those that it had, the ones with any trouble in that time. A freeze counts for all. */
static unsigned find_unwell(uint64_t from, uint64_t until)
{
    unsigned servers = 0;
    FOR_EACH_FAULT (fault)
        if (fault->kind != FAULT_DELAY && fault->from <= until && fault->ends + PROBE_TIME >= from)
            servers |= fault->servers;
    return servers;
}

static bool can_tell(const struct operation *write, uint64_t until)
{
    unsigned unwell = find_unwell(write->sent, until);
    return is_single(unwell) && !is_single(write->servers | unwell);
}

/* Others clean up after a writer that is cut off alone, if they run. */
static bool is_got_round(const struct fault *fault, const struct operation *write, uint64_t until)
{
    if (fault->kind != FAULT_PARTITION || fault->processes != 1U << write->process ||
        write->result == RESULT_UNKNOWN || !can_tell(write, until))
        return false;
    for (const struct life *life = history.lives; life < history.lives + history.life_count; life++)
        if (life->process != write->process && life->from < write->sent && life->until > until)
            return true;
    return false;
}

static uint64_t settle(const struct operation *write, uint64_t from)
{
    unsigned servers = write->key ? servers_that_matter(write->key) : ~0U;
    uint64_t until = from + SPREADING_TIME;
    for (uint64_t before = 0; before != until;) {
        before = until;
        FOR_EACH_FAULT (fault)
            if (fault->kind != FAULT_DELAY && fault->from <= until &&
                (fault->servers & servers || !can_tell(write, until)) &&
                !is_got_round(fault, write, until))
                until = MAX(until, fault->ends + PROBE_TIME + SPREADING_TIME);
        /* A proxy that has gone may have left a claim. */
        for (const struct life *life = history.lives; life < history.lives + history.life_count;
             life++)
            if (life->until <= until)
                until = MAX(until, life->until + history_claim_time() + SLACK);
    }
    return until;
}

/* A write that has failed with no fault to blame is still the checker's to find. */
static void add_overflows(void)
{
    for (size_t i = 0; setup.record_bytes && i < history.operation_count; i++) {
        const struct operation *write = history.operations[i];
        if (is_in_doubt(write) && write->answered < NEVER &&
            (history_has_delay(~0U, write->sent, write->answered) ||
             history_has_fault(~0U, write->sent, write->answered)))
            history_add_overflow(write->answered);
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
        write->is_told = died > write->settled ||
                         (died > write->answered + TELLING_TIME && can_tell(write, write->settled));
    }
}
