#include "backend/probe.h"

#include <stdlib.h>
#include <sys/param.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

enum { GOOD_PROBES_UNTIL_UP = 2 };
#define PROBE_INTERVAL SECOND
#define FIRST_BACKOFF (50 * MILLISECOND)

struct probe {
    struct call call;
    struct command command;
    struct server *server;
};

static void on_probed(struct call *call)
{
    struct probe *probe = CONTAINER_OF(call, struct probe, call);
    struct server *server = probe->server;
    struct probing *probing = &server->probing;
    probing->is_under_way = false;
    if (call->outcome == OUTCOME_ANSWERED) {
        if (server->answering_since == 0) {
            server->answering_since = clock_now();
            probing->successes = 0;
        }
        if (++probing->successes >= GOOD_PROBES_UNTIL_UP)
            server_mark_up(server);
        probing->backoff = 0;
        probing->due =
            clock_now() + (server->down && server_is_admitted(server) ? 0 : PROBE_INTERVAL);
    } else {
        probing->backoff = MIN(MAX(2 * probing->backoff, FIRST_BACKOFF), PROBE_INTERVAL);
        probing->due = clock_now() + probing->backoff;
    }
    block_release(&call->reply);
    free(probe);
}

void probe_check_release(struct server *server)
{
    struct probing *probing = &server->probing;
    enum dialect dialect = link_dialect(server);
    if (dialect == DIALECT_UNKNOWN) {
        link_learn_dialect(server);
        if (probing->backoff == 0)
            probing->due = 0;
    } else if (dialect == DIALECT_META) {
        probing->too_old_logged = false;
    } else if (!probing->too_old_logged) {
        probing->too_old_logged = true;
        log_warning(
            "server %s needs memcached 1.6.13 or later for items to be copied to or from it, "
            "and for a sweep: until then, keys that would have been copied miss",
            server->address.text);
    }
}

void probe_tick(struct server *server, uint64_t timeout)
{
    struct probing *probing = &server->probing;
    /* A failure, and a name that has moved, need not wait for the clock. */
    bool news = (probing->backoff == 0 && server->answering_since == 0) ||
                probing->endpoint_version != server->endpoint_version;
    if (probing->is_under_way || !(news || clock_now() >= probing->due))
        return;
    probing->is_under_way = true;
    probing->endpoint_version = server->endpoint_version;
    struct probe *probe = xmalloc(sizeof *probe);
    *probe = (struct probe){
        .call = {.command = &probe->command, .done = on_probed, .timeout = (uint32_t)timeout},
        .command = command_make(VERB_VERSION, "", 0, ""),
        .server = server};
    link_send(server, &probe->call);
}
