#include "backend/probe.h"

#include <stdlib.h>
#include <sys/param.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

enum { GOOD_PROBES_UNTIL_UP = 2 };
#define PROBE_INTERVAL SECOND
#define WATCHED_INTERVAL (100 * MILLISECOND)
#define SLOW_PROBE (250 * MILLISECOND)
#define FIRST_BACKOFF (50 * MILLISECOND)

struct errand {
    struct call call;
    struct command command;
    struct server *server;
    struct ledger *ledger; /* whose debt a flush pays */
    uint64_t flush_serial;
};

static struct errand *errand_send(struct server *server, enum verb verb, uint64_t timeout,
                                  void (*done)(struct call *))
{
    struct errand *errand = xcalloc(1, sizeof *errand);
    errand->server = server;
    errand->ledger = server->ledger;
    errand->command = command_make(verb, "", 0, "");
    errand->call =
        (struct call){.command = &errand->command, .done = done, .timeout = (uint32_t)timeout};
    link_send(server, &errand->call);
    return errand;
}

static void errand_free(struct errand *errand)
{
    block_release(&errand->call.reply);
    free(errand);
}

static void on_probed(struct call *call)
{
    struct errand *errand = CONTAINER_OF(call, struct errand, call);
    struct server *server = errand->server;
    struct upkeep *upkeep = &server->upkeep;
    upkeep->probing = false;
    if (call->outcome == OUTCOME_ANSWERED) {
        if (server->answering_since == 0) {
            server->answering_since = clock_now();
            upkeep->good_probes = 0;
        }
        if (++upkeep->good_probes >= GOOD_PROBES_UNTIL_UP)
            server_mark_up(server);
        upkeep->backoff = 0;
        upkeep->probe_at = clock_now() + (server->down ? 0 : PROBE_INTERVAL);
    } else {
        upkeep->backoff = MIN(MAX(2 * upkeep->backoff, FIRST_BACKOFF), PROBE_INTERVAL);
        upkeep->probe_at = clock_now() + upkeep->backoff;
    }
    errand_free(errand);
}

static void on_flushed(struct call *call)
{
    struct errand *errand = CONTAINER_OF(call, struct errand, call);
    const char *address = errand->server->address.text;
    errand->server->upkeep.flushing = false;
    if (call_succeeded(call)) {
        log_info("flushed server %s, which had missed writes", address);
        ledger_flush_paid(errand->ledger, errand->flush_serial);
    } else if (call->outcome == OUTCOME_ANSWERED) {
        log_limited("server %s refuses flush_all, and stays out of use until it takes one",
                    address);
        errand->server->upkeep.flush_at = clock_now() + PROBE_INTERVAL;
    }
    errand_free(errand);
}

static void flush_if_owed(struct server *server, uint64_t timeout)
{
    struct upkeep *upkeep = &server->upkeep;
    uint64_t serial = ledger_flush_owed(server->ledger);
    if (serial == 0 || upkeep->flushing || clock_now() < upkeep->flush_at ||
        server->answering_since == 0 || server->ledger->abandoned > 0)
        return;
    upkeep->flushing = true;
    errand_send(server, VERB_FLUSH_ALL, timeout, on_flushed)->flush_serial = serial;
}

void probe_check_release(struct server *server)
{
    struct upkeep *upkeep = &server->upkeep;
    enum dialect dialect = link_dialect(server);
    if (dialect == DIALECT_UNKNOWN) {
        link_learn_dialect(server);
        if (upkeep->backoff == 0)
            upkeep->probe_at = 0;
    } else if (dialect == DIALECT_META) {
        upkeep->too_old_logged = false;
    } else if (!upkeep->too_old_logged) {
        upkeep->too_old_logged = true;
        log_warning(
            "server %s needs memcached 1.6.13 or later for items to be copied to or from it, "
            "and for a sweep: until then, keys that would have been copied miss",
            server->address.text);
    }
}

void probe_tend(struct server *server, uint64_t timeout)
{
    struct upkeep *upkeep = &server->upkeep;
    /* A failure, a name that has moved and a watermark to settle need not wait for the clock. */
    uint64_t ledger_serial = server->ledger->serial;
    bool news = (upkeep->backoff == 0 && server->answering_since == 0) ||
                upkeep->endpoint_version != server->endpoint_version ||
                (upkeep->backoff == 0 && upkeep->ledger_serial != ledger_serial);
    bool is_due = clock_now() >= upkeep->probe_at ||
                  (server->watched && clock_now() >= upkeep->probed_at + WATCHED_INTERVAL);
    if (upkeep->probing && clock_now() >= upkeep->probed_at + SLOW_PROBE)
        server->troubled_at = clock_now();
    if (!upkeep->probing && (news || is_due)) {
        upkeep->probed_at = clock_now();
        upkeep->probing = true;
        upkeep->ledger_serial = ledger_serial;
        upkeep->endpoint_version = server->endpoint_version;
        errand_send(server, VERB_VERSION, timeout, on_probed);
    }
    flush_if_owed(server, timeout);
}
