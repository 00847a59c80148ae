/* The parts of a transaction, and of a reply from etcd. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct etcd_kv {
    const char *key;
    const char *value; /* never NULL, and NUL-terminated too */
    size_t length;
    int64_t create_revision;
    int64_t mod_revision;
    int64_t lease;
    bool deleted; /* in a watch event */
};

struct etcd_reply {
    const char *error; /* NULL on success; else a sentence without secrets */
    uint64_t cluster_id;
    int64_t revision;
    bool succeeded;     /* txn: the comparisons held */
    bool lease_missing; /* with `error`: the lease to keep alive, revoke or put under has ended */
    bool compacted;     /* with `error`: etcd has forgotten the revision that the watch needs */
    int64_t lease;      /* grant */
    const struct etcd_kv *kvs; /* range, or the events of one watch message, in order */
    size_t count;
};

struct etcd_compare {
    const char *key;
    int64_t mod_revision; /* 0: absent */
    /* Instead: no key with this prefix has a mod_revision above it. A delete goes unnoticed. */
    bool prefix_unchanged;
};

struct etcd_op {
    const char *key;
    const char *value; /* NULL deletes */
    size_t length;
    int64_t lease;
};
