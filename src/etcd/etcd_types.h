/* A write to etcd, and the parts of a reply. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct etcd_kv {
    const char *key;
    const char *value; /* never NULL, and NUL-terminated too */
    size_t length;
    int64_t mod_revision;
    bool deleted; /* in a watch event */
};

struct etcd_reply {
    const char *error; /* NULL on success; else a sentence without secrets */
    int64_t revision;
    bool succeeded;     /* write: its condition held */
    bool lease_missing; /* with `error`: the lease to keep alive, revoke or put under has ended */
    int64_t lease;      /* grant */
    const struct etcd_kv *kvs; /* range, or the events of one watch message, in order */
    size_t count;
};

struct etcd_write {
    const char *key;
    const char *value; /* NULL deletes */
    int64_t lease;
    int64_t mod_revision; /* that the key must have; 0: absent */
    bool or_lower;
};
