/*
 * The sockets of `listen` and `admin`. A change has two steps, so that one which cannot be made
 * leaves all as it was. A socket whose address stays is never closed, and so keeps its backlog.
 */
#pragma once

#include "admin/admin.h"
#include "protocol/codec.h"

/*
 * Opens the sockets that `config` needs and the running one lacks. On failure, reports the cause to
 * `source` and returns false. Clients that connect to them wait for listeners_commit().
 */
bool listeners_prepare(struct config *config, struct source *source);

/* Whether every socket from systemd is among the prepared ones. Logs the first that is not. */
bool listeners_cover_activated(void);

/* Puts the prepared sockets to use, and closes the others. Their clients stay connected. */
void listeners_commit(void);

/* Closes the prepared sockets, if there are any. */
void listeners_abandon(void);

/* After workers_start(): starts accepting. The admin ports show `status`, and call `reload`. */
void listeners_serve(struct event_base *base, const struct daemon_status *status,
                     reload_function *reload);

/* Closes the admin ports. */
void listeners_stop_admin(void);

/* After workers_stop(), or if it never came to serving. Removes the socket files. */
void listeners_close(void);

/* The rest is for an upgrade. */

/* Gives each socket a descriptor that outlives exec(). Sets errno, and opens none, if it fails. */
bool listeners_pack(struct encoder *out);

/* Takes no more admin connections: new ones wait for the next program. The others may finish. */
void listeners_shut_admin(void);
bool listeners_admin_is_idle(void);

/* Before the first listeners_prepare(): makes the earlier program's sockets the running ones. */
bool listeners_unpack(struct decoder *in);

/* Closes the packed descriptors, once the earlier program can no longer need them back. */
void listeners_close_inherited(void);

/*
 * Any thread, while the main one waits. The descriptor now of the earlier program's socket, or -1.
 */
int listeners_renumber(int former_socket);
