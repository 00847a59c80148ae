#include "etcd_server.h"

#include <string.h>
#include <sys/param.h>

#include "arena.h"
#include "globals.h"
#include "scheduler.h"
#include "trace.h"
#include "verdict.h"

enum { ETCD_KEYS_MAX = 256, LEASES_MAX = 128, TXN_PARTS_MAX = 128 };

struct lease {
    uint64_t lifetime;
    struct alarm end; /* set while it lives */
};

static WORLD struct {
    void (*on_change)(void);
    struct etcd_kv keys[ETCD_KEYS_MAX]; /* in byte order */
    size_t key_count;
    struct bytes log; /* of struct etcd_kv */
    int64_t revision;
    int64_t compacted;
    struct lease leases[LEASES_MAX]; /* by id */
    int64_t last_lease;
} server;

void etcd_server_start(void (*on_change)(void))
{
    server.on_change = on_change;
    server.revision = 1;
}

static bool has_prefix(const struct etcd_kv *kv, const char *prefix)
{
    return strncmp(kv->key, prefix, strlen(prefix)) == 0;
}

static struct etcd_reply success(void)
{
    return (struct etcd_reply){.cluster_id = 1, .revision = server.revision};
}

static struct etcd_reply no_such_lease(void)
{
    return (struct etcd_reply){.error = "requested lease not found", .lease_missing = true};
}

static struct etcd_reply list_of(struct bytes found)
{
    struct etcd_reply reply = success();
    reply.kvs = (const void *)found.start;
    reply.count = found.length / sizeof *reply.kvs;
    return reply;
}

struct etcd_reply etcd_server_range(const char *prefix)
{
    struct bytes found = {0};
    for (const struct etcd_kv *kv = server.keys; kv < server.keys + server.key_count; kv++)
        if (has_prefix(kv, prefix))
            bytes_append(&found, kv, sizeof *kv);
    return list_of(found);
}

struct etcd_reply etcd_server_events(const char *prefix, int64_t revision)
{
    if (revision < server.compacted)
        return (struct etcd_reply){.error = "the revision has been compacted", .compacted = true};
    const struct etcd_reply log = list_of(server.log);
    size_t i = log.count;
    while (i > 0 && log.kvs[i - 1].mod_revision >= revision)
        i--;
    struct bytes found = {0};
    for (; i < log.count && (found.length == 0 || log.kvs[i].mod_revision == revision); i++) {
        revision = log.kvs[i].mod_revision;
        if (has_prefix(&log.kvs[i], prefix))
            bytes_append(&found, &log.kvs[i], sizeof *log.kvs);
    }
    struct etcd_reply reply = list_of(found);
    if (reply.count > 0)
        reply.revision = revision;
    return reply;
}

void etcd_server_compact(void)
{
    server.compacted = server.revision;
}

void etcd_server_wipe(void)
{
    for (int64_t id = 1; id <= server.last_lease; id++)
        alarm_clear(&server.leases[id].end);
    server.key_count = 0;
    server.log = (struct bytes){0};
    server.revision = 1;
    server.compacted = 0;
}

/* As a part of the next revision. */
static void apply(struct etcd_op op)
{
    struct etcd_kv *kv = server.keys;
    struct etcd_kv *end = server.keys + server.key_count;
    while (kv < end && strcmp(kv->key, op.key) < 0)
        kv++;
    bool exists = kv < end && strcmp(kv->key, op.key) == 0;
    if (!exists && !op.value)
        return;
    if (server.key_count == ETCD_KEYS_MAX) {
        verdict_fail(NULL, "keys pile up in etcd");
        return;
    }
    struct etcd_kv event = {.key = op.key,
                            .value = op.value ? op.value : "",
                            .length = op.length,
                            .create_revision = exists ? kv->create_revision : server.revision + 1,
                            .mod_revision = server.revision + 1,
                            .lease = op.lease,
                            .deleted = !op.value};
    trace_event("etcd: %s %s", op.key, op.value ? op.value : "is deleted");
    bytes_append(&server.log, &event, sizeof event);
    struct etcd_kv *rest = kv + exists;
    memmove(kv + !event.deleted, rest, (size_t)(end - rest) * sizeof *kv);
    server.key_count = server.key_count - exists + !event.deleted;
    if (!event.deleted)
        *kv = event;
}

static void commit(void)
{
    struct etcd_reply log = list_of(server.log);
    if (log.count > 0 && log.kvs[log.count - 1].mod_revision > server.revision) {
        server.revision++;
        server.on_change();
    }
}

static bool holds(const struct etcd_compare *compare)
{
    for (const struct etcd_kv *kv = server.keys; kv < server.keys + server.key_count; kv++) {
        if (!compare->prefix_unchanged && strcmp(kv->key, compare->key) == 0)
            return kv->mod_revision == compare->mod_revision;
        if (compare->prefix_unchanged && has_prefix(kv, compare->key) &&
            kv->mod_revision > compare->mod_revision)
            return false;
    }
    return compare->prefix_unchanged || compare->mod_revision == 0;
}

static bool etcd_would_refuse(size_t compare_count, const struct etcd_op *ops, size_t op_count)
{
    for (size_t i = 0; i < op_count; i++)
        for (size_t j = 0; j < i; j++)
            if ((ops[i].value || ops[j].value) && strcmp(ops[i].key, ops[j].key) == 0)
                return true;
    return MAX(compare_count, op_count) > TXN_PARTS_MAX;
}

struct etcd_reply etcd_server_txn(const struct etcd_compare *compares, size_t compare_count,
                                  const struct etcd_op *ops, size_t op_count)
{
    if (etcd_would_refuse(compare_count, ops, op_count))
        verdict_fail(NULL, "a transaction is too long, or writes a key twice");
    for (size_t i = 0; i < compare_count; i++)
        if (!holds(&compares[i]))
            return success();
    for (size_t i = 0; i < op_count; i++)
        if (ops[i].lease && !server.leases[ops[i].lease].end.at)
            return no_such_lease();
    for (size_t i = 0; i < op_count; i++)
        apply(ops[i]);
    commit();
    struct etcd_reply reply = success();
    reply.succeeded = true;
    return reply;
}

static void end_lease(void *context)
{
    struct lease *lease = context;
    alarm_clear(&lease->end);
    for (size_t i = server.key_count; i-- > 0;)
        if (server.keys[i].lease == lease - server.leases)
            apply((struct etcd_op){.key = server.keys[i].key});
    commit();
}

static void renew(struct lease *lease, uint64_t instant)
{
    uint64_t end = MAX(lease->end.at, instant + lease->lifetime);
    alarm_clear(&lease->end);
    alarm_set(&lease->end, end - now());
}

struct etcd_reply etcd_server_grant(unsigned seconds)
{
    if (server.last_lease + 1 == LEASES_MAX) {
        verdict_fail(NULL, "leases pile up in etcd");
        return no_such_lease();
    }
    struct lease *lease = &server.leases[++server.last_lease];
    *lease = (struct lease){seconds * SECOND, {.ring = end_lease, .context = lease}};
    renew(lease, now());
    struct etcd_reply reply = success();
    reply.lease = server.last_lease;
    return reply;
}

struct etcd_reply etcd_server_keep_alive(int64_t lease)
{
    if (!server.leases[lease].end.at)
        return no_such_lease();
    renew(&server.leases[lease], now());
    return success();
}

struct etcd_reply etcd_server_revoke(int64_t lease)
{
    if (!server.leases[lease].end.at)
        return no_such_lease();
    end_lease(&server.leases[lease]);
    return success();
}

void etcd_server_extend_leases(uint64_t instant)
{
    for (int64_t id = 1; id <= server.last_lease; id++)
        if (server.leases[id].end.at)
            renew(&server.leases[id], instant);
}
