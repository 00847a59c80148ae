/* The values of the keys `members/NAME` and `placement/leader`, as structs: see session.h. */
#pragma once

#include "group/session.h"

/* Of the group's keys. The old one is that of release 0.2.0: see old_group.h. */
enum { GROUP_FORMAT = 2, OLD_GROUP_FORMAT = 1 };

enum { GROUP_WAITS_MAX = 20 };

/* The proxies that a change waits for. What is read from a key lasts until etcd next replies. */
struct group_waits {
    struct {
        char name[ADDRESS_TEXT_MAX];
        const char *cause;
    } list[GROUP_WAITS_MAX];
    size_t count;
};

/* Does nothing if the list is full, or has that name. */
void group_waits_add(struct group_waits *waits, const char *name, const char *cause);
json_t *group_waits_write(const struct group_waits *waits);

/* What the leader says. */
struct leader_key {
    const char *name; /* NULL if nobody leads */
    json_int_t member_count;
    struct group_waits waits; /* the members that cannot follow the agreement */
};

struct leader_key leader_key_read(void);
json_t *leader_key_write(const struct leader_key *leader);

/* What a member says of itself. */
struct member_key {
    const char *name;
    bool is_old;
    json_int_t change;   /* that it wants */
    const char *problem; /* why it cannot follow that, or NULL */
    struct session_key cursor;
};

/* Steps through the members that the session's copy has. `member` starts zeroed. */
bool member_key_next(struct member_key *member);
