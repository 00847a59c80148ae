/*
 * This proxy's session with etcd: its lease, its own key, and a copy of the group's keys. Names of
 * keys are relative to /mcring/GROUP/, and values are JSON.
 *
 * Every member watches the keys that start with `placement`. Only the leader watches the rest, or
 * each member's key would be sent to every member.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>

#include "config/config.h"

#define AGREEMENT_KEY "placement"
#define LEADER_KEY "placement/leader" /* under the leader's lease */
#define MEMBERS_FOLDER "members/"     /* each under its member's lease */

enum { SESSION_LEASE_SECONDS = 10 };

/* `on_news` runs whenever anything here may have changed. */
void session_open(struct event_base *base, const struct config *config, void (*on_news)(void));
void session_close(void);

/* Call often. Reads and watches, gets or renews the lease, or writes its key: whichever is due. */
void session_tick(void);

/* Takes over the value for this member's key, which is written if it has changed. */
void session_describe(json_t *self);

/* Whether to watch all the keys. */
void session_watch_all(bool wanted);

/*
 * Writes the key, unless etcd's differs from the copy. Takes over `value`, and NULL deletes.
 * `lease` is 0 for a key that stays. It does nothing while another write is under way, and reports
 * no failure: the caller looks at the copy again later.
 */
void session_swap(const char *key, json_t *value, int64_t lease);

/* Asks etcd to end the lease. The state has none once it has answered. */
void session_revoke(void);

struct session_state {
    const char *name;    /* of this member */
    int64_t lease;       /* or 0 */
    bool has_tried;      /* it has had a copy, or has asked every endpoint for one */
    bool has_copy;       /* which follows etcd */
    bool is_current;     /* and it has a lease */
    bool sees_all;       /* and the copy has all the keys */
    const char *trouble; /* why it is not current, or NULL */
};

struct session_state session_state(void);

/* A key in the copy. It lasts until etcd next replies. */
struct session_key {
    const char *name;
    json_t *value;    /* NULL if absent; null if it is not JSON */
    int64_t revision; /* 0 if absent */
};

struct session_key session_get(const char *name);

/* Steps through the keys whose names start with `folder`. `key` starts zeroed. */
bool session_next(const char *folder, struct session_key *key);

/*
 * A borrowed array of all members' values, as etcd has given them since that instant; it is empty
 * if etcd has failed. Until then it asks etcd, and returns NULL.
 */
json_t *session_read_members(uint64_t since);

/* For an upgrade: the name and the lease. */
json_t *session_pack(void);
bool session_unpack(json_t *packed);
