/*
 * This proxy's standing in etcd: its lease, its own keys, and a copy of the group's. All keys here
 * are relative to /mcring/GROUP/, and all values are JSON.
 *
 *   placement         the agreement
 *   placement/leader  who leads, and whom a change waits for   under the leader's lease
 *   members/NAME      a member, and the change that it wants   under its lease
 *
 * Every member watches the keys that start with `placement`. Only the leader watches the rest, or
 * each member's key would be sent to every member.
 */
#pragma once

#include <jansson.h>

#include "base/clock.h"
#include "etcd/etcd.h"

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

/* Keeps one purpose to one write at a time. Starts zeroed, and must outlive that write. */
struct attempt {
    bool busy;
    uint64_t not_before;
};

bool attempt_is_due(const struct attempt *attempt);

/*
 * Writes the key if it is still as in the copy. Takes over `value`, and NULL deletes. `lease` is 0
 * for a key that stays. The caller looks at the copy again later, so a failure needs only a pause.
 */
void session_swap(const char *key, json_t *value, int64_t lease, struct attempt *attempt);

/* Whether to watch all the keys. */
void session_watch_all(bool wanted);

/* Ends the lease, and with it the session. */
void session_revoke(etcd_callback *done);

const char *session_name(void);
int64_t session_lease(void);
struct etcd *session_etcd(void);

/* The full key, for the caller to free. */
char *session_key(const char *relative);

/* Whether its copy follows etcd; whether it is a member too; and whether that has all the keys. */
bool session_has_copy(void);
bool session_is_current(void);
bool session_sees_all(void);

/* Whether it has a copy, or has tried every endpoint for one. */
bool session_has_tried(void);

/* Why it is not current, or NULL. */
const char *session_trouble(void);

/* A key in the copy. */
struct shared_key {
    json_t *value;    /* NULL if absent; null if it is not JSON */
    int64_t revision; /* 0 if absent */
};

struct shared_key session_get(const char *key);

/* The rest of each key that starts with `prefix`, and its value. Borrowed until etcd next replies.
 */
json_t *session_list(const char *prefix);

/* A new reference to the value, or to null if it is not JSON. */
json_t *session_parse(const struct etcd_kv *kv);

/* For an upgrade: the name and the lease. */
json_t *session_pack(void);
bool session_unpack(json_t *packed);
