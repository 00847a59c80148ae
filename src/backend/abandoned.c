#include "backend/abandoned.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/loop.h"
#include "net/socket.h"

#define CHECK_INTERVAL (100 * MILLISECOND)

struct abandoned {
    struct server *server;
    struct ledger *ledger; /* that counts it */
    int socket;
    uint64_t since;
    uint64_t joining_since; /* when some proxy was first known to reach the server again, or 0 */
    struct event *readable;
    struct event *timer;
    LIST_ENTRY(abandoned) entry;
};

static _Thread_local LIST_HEAD(, abandoned) connections;

static void reset(struct abandoned *connection)
{
    if (!connection->readable)
        return;
    loop_event_free(&connection->readable);
    socket_reset(connection->socket);
}

static void end(struct abandoned *connection)
{
    reset(connection);
    event_free(connection->timer);
    connection->ledger->abandoned.count--;
    LIST_REMOVE(connection, entry);
    free(connection);
}

static void on_readable(int socket, short what, void *context)
{
    (void)what;
    struct abandoned *connection = context;
    ssize_t result = socket_read(socket, loop_scratch(), LOOP_SCRATCH_SIZE);
    if (result == SOCKET_CLOSED || (result == SOCKET_FAILED && errno == ECONNRESET))
        end(connection);
    else if (result == SOCKET_FAILED) /* the network gave up, which says nothing of the server */
        event_del(connection->readable);
}

static bool has_had_grace(const struct server *server, uint64_t since)
{
    uint64_t answering_since = server->answering_since;
    return answering_since && clock_refresh() > MAX(answering_since, since) + ABANDONED_GRACE;
}

/* A loss keeps the server out for all proxies, so one that is cut off must not wait to reach it. */
static bool has_had_grace_elsewhere(struct abandoned *connection)
{
    const struct ledger *ledger = connection->ledger;
    if (!connection->joining_since && ledger_has_untold_loss(ledger) &&
        ledger->map.presence == PRESENCE_JOINING)
        connection->joining_since = clock_refresh();
    return connection->joining_since &&
           clock_refresh() > connection->joining_since + ABANDONED_GRACE;
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct abandoned *connection = context;
    /* Its name has moved. The machine may come back under another, which knows nothing of this. */
    if (connection->server->ledger != connection->ledger)
        reset(connection);
    /* A server that answers others has run what reached it, and the reset stops the rest. */
    if (has_had_grace(connection->server, connection->since) ||
        has_had_grace_elsewhere(connection) || connection->server->map.reached_by_others)
        end(connection);
    else
        loop_timer_start(connection->timer, CHECK_INTERVAL);
}

void abandoned_watch(struct server *server, int socket)
{
    struct abandoned *connection = xmalloc(sizeof *connection);
    *connection = (struct abandoned){
        .server = server,
        .ledger = server->ledger,
        .socket = socket,
        .since = clock_now(),
        .readable = loop_event(socket, EV_READ | EV_PERSIST, on_readable, connection),
        .timer = loop_timer(on_timer, connection),
    };
    LIST_INSERT_HEAD(&connections, connection, entry);
    connection->ledger->abandoned.count++;
    socket_finish_writing(socket);
    event_add(connection->readable, NULL);
    loop_timer_start(connection->timer, CHECK_INTERVAL);
}

void abandoned_forget(const struct server *server)
{
    for (struct abandoned *connection = LIST_FIRST(&connections), *next; connection;
         connection = next) {
        next = LIST_NEXT(connection, entry);
        if (connection->server == server)
            end(connection);
    }
}

void abandoned_tick_inherited(struct server *server)
{
    struct ledger *ledger = server->ledger;
    if (ledger->abandoned.has_inherited && has_had_grace(server, 0)) {
        ledger->abandoned.has_inherited = false;
        ledger->abandoned.count--;
    }
}
