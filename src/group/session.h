/*
 * This proxy's standing in etcd: its lease, its own keys, and a copy of the group's. All keys here
 * are relative to /mcring/GROUP/, and all values are JSON.
 *
 *   placement                 the agreement
 *   placement/leader          who leads, and whom a change waits for   under the leader's lease
 *   placement/owed/ADDRESS    some member has missed writes there
 *   placement/helper/ADDRESS  who deletes for those that are cut off   under the helper's lease
 *   members/NAME              a member, and the step that it routes by under its lease
 *   seats/NAME                a member that has not said goodbye
 *   debts/ADDRESS/NAME        one member's missed writes there
 *   lost/ADDRESS/NAME         missed writes whose keys nobody knows
 *   copiers/ADDRESS/NAME      a member has copied from it meanwhile
 *   batches/ADDRESS/NAME      keys on their way to the helper          under the debtor's lease
 *
 * Every member watches the keys that start with `placement`. Only the leader watches the rest, or
 * each acknowledgement would be sent to every member.
 */
#pragma once

#include <jansson.h>

#include "base/clock.h"
#include "group/etcd.h"

enum { LEASE_SECONDS = 10 };
#define LEASE (LEASE_SECONDS * SECOND)

/* `on_news` runs whenever anything here may have changed. */
void session_open(struct event_base *base, const struct config *config, void (*on_news)(void));
void session_reconfigure(const struct config *config);
void session_close(void);

/* Call often. Gets a lease, joins, reads and watches, whichever is due. */
void session_tend(void);

/* Takes over the value for members/NAME, which is written if it is news. */
void session_describe(json_t *self);

/* Writes this member's keys again, and reads the group's anew. It is not current until then. */
void session_rejoin(void);

/*
 * A condition for every write, whose key the caller frees. A write that has failed can still land,
 * even after a newer one. So a failure is followed by session_rejoin(), which rewrites the member's
 * seat, and so breaks the condition of all that was sent before.
 */
struct etcd_compare session_fence(void);

/* Whether to watch all the keys. */
void session_watch_all(bool wanted);

/* Whether a write of the seat is under way. It would fence off a transaction, or undo its delete.
 */
bool session_is_taking_seat(void);

/* Ends the lease, and with it the session. */
void session_revoke(etcd_callback *done);

const char *session_name(void);
int64_t session_lease(void);
struct etcd *session_etcd(void);

/* The full key, for the caller to free. */
char *session_key(const char *relative);

/* Whether it is a member, and its copy follows etcd; and whether that copy has all the keys. */
bool session_is_current(void);
bool session_sees_all(void);

/* When its lease was last known to be renewed, or 0. */
uint64_t session_renewed_at(void);

/* Why it is not current, or NULL. */
const char *session_trouble(void);

/* A key in the copy. */
struct shared_key {
    json_t *value;    /* NULL if absent; null if it is not JSON */
    int64_t revision; /* 0 if absent */
};

struct shared_key session_get(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The rest of each key that starts with `prefix`, and its value. Borrowed until etcd's next reply.
 */
json_t *session_list(const char *prefix);

/* The revision that the copy has reached. */
int64_t session_revision(void);

/* A new reference to the value, or to null if it is not JSON. */
json_t *session_parse(const struct etcd_kv *kv);

/* For an upgrade: the name, the lease and the copy. It then joins again, as after a failed write.
 */
json_t *session_pack(void);
bool session_unpack(json_t *packed);
