#include "group/session.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"

#define RENEWAL_INTERVAL (2 * SECOND)
#define RETRY_DELAY (250 * MILLISECOND)

/* Long enough for the watch to bring a write's outcome, so that the same is not tried again. */
#define PAUSE (20 * MILLISECOND)

static struct session {
    struct etcd *etcd;
    void (*on_news)(void);
    char *group;
    char *prefix;
    char *name;
    char *trouble;
    uint64_t troubled_since; /* or 0 */
    bool trouble_logged;
    size_t untried; /* endpoints, at the start */

    int64_t lease; /* or 0 */
    uint64_t renewed_at;
    uint64_t asked_at; /* for the lease, or its renewal */
    bool renewing;
    bool revoked;

    json_t *self;
    json_t *written; /* what members/NAME holds under this lease, or NULL */
    json_t *writing;
    int64_t written_at; /* etcd's revision when it last answered such a write, or a grant */
    bool busy;          /* with anything but a renewal */
    uint64_t retry_at;

    json_t *copy;  /* for each key, [value, revision] */
    json_t *lists; /* by prefix, those that session_list() has made of it */
    bool watching;
    bool has_all; /* the copy, or the one that is on its way */
    bool wants_all;
} session;

/* The address tells proxies on one host apart, and the random part one run from the next. */
static char *make_name(const struct config *config)
{
    char host[HOST_MAX] = "";
    uint32_t random = (uint32_t)getpid();
    gethostname(host, sizeof host - 1);
    if (getentropy(&random, sizeof random) != 0)
        random ^= (uint32_t)clock_refresh();
    unsigned port = config->listen_count > 0 ? config->listen[0].address.port : 0;
    char *name = xasprintf("%s:%u#%08x", host, port, random);
    for (char *byte = name; *byte; byte++)
        if (*byte == '/' || *byte <= ' ' || *byte > '~')
            *byte = '_';
    return name;
}

void session_open(struct event_base *base, const struct config *config, void (*on_news)(void))
{
    session = (struct session){.etcd = etcd_open(base, config),
                               .on_news = on_news,
                               .group = xstrdup(config->group),
                               .prefix = xasprintf("/mcring/%s/", config->group),
                               .name = make_name(config),
                               .untried = config->etcd_count,
                               .copy = json_object(),
                               .lists = json_object()};
}

void session_reconfigure(const struct config *config)
{
    etcd_reconfigure(session.etcd, config);
}

void session_close(void)
{
    etcd_close(session.etcd);
    free(session.group);
    free(session.prefix);
    free(session.name);
    free(session.trouble);
    json_decref(session.self);
    json_decref(session.written);
    json_decref(session.writing);
    json_decref(session.copy);
    json_decref(session.lists);
    session = (struct session){0};
}

static void stop_watching(void)
{
    etcd_unwatch(session.etcd);
    session.watching = false;
}

static void rejoin(void)
{
    json_decref(session.written);
    json_decref(session.writing);
    session.written = session.writing = NULL;
    stop_watching();
}

/* Returns whether the reply is a failure. */
static bool note_failure(const struct etcd_reply *reply)
{
    clock_refresh();
    session.on_news();
    if (!reply->error)
        return false;
    free(session.trouble);
    session.trouble = xstrdup(reply->error);
    session.untried -= session.untried > 0;
    session.retry_at = session.untried ? 0 : clock_now() + RETRY_DELAY;
    if (reply->lease_missing && session.lease) {
        session.lease = 0;
        session.retry_at = 0;
        rejoin();
    }
    return true;
}

static void on_granted(const struct etcd_reply *reply, void *context)
{
    (void)context;
    session.busy = false;
    if (!note_failure(reply)) {
        session.lease = reply->lease;
        session.renewed_at = session.asked_at;
        /* A wiped etcd counts from 1 again, so an earlier revision would fence nothing. */
        session.written_at = reply->revision;
    }
}

static void on_renewed(const struct etcd_reply *reply, void *context)
{
    (void)context;
    session.renewing = false;
    if (!note_failure(reply))
        session.renewed_at = session.asked_at;
}

static void on_written(const struct etcd_reply *reply, void *context)
{
    (void)context;
    session.busy = false;
    if (!note_failure(reply))
        session.written_at = reply->revision;
    if (reply->error || !reply->succeeded)
        rejoin();
    json_decref(session.written);
    session.written = session.writing;
    session.writing = NULL;
}

/* A write that has failed can still land, but its condition stops it after a newer one. */
static void write_self(void)
{
    char *key = xasprintf("%smembers/%s", session.prefix, session.name);
    char *text = allocated(json_dumps(session.self, JSON_COMPACT));
    struct etcd_compare unchanged = {key, session.written_at, .prefix_unchanged = true};
    session.writing = json_incref(session.self);
    etcd_txn(session.etcd, &unchanged, 1, &(struct etcd_op){key, text, strlen(text), session.lease},
             1, on_written, NULL);
    free(key);
    free(text);
}

bool attempt_is_due(const struct attempt *attempt)
{
    return session_is_current() && !attempt->busy && clock_now() >= attempt->not_before;
}

static void on_swapped(const struct etcd_reply *reply, void *context)
{
    struct attempt *attempt = context;
    *attempt = (struct attempt){.not_before = clock_refresh() + PAUSE};
    if (note_failure(reply)) {
        log_limited("a write to etcd failed, and will be tried again: %s", reply->error);
        attempt->not_before += RETRY_DELAY;
        rejoin();
    }
}

void session_swap(const char *key, json_t *value, int64_t lease, struct attempt *attempt)
{
    char *full_key = session_key(key);
    char *text = value ? allocated(json_dumps(value, JSON_COMPACT)) : NULL;
    struct etcd_compare unchanged = {.key = full_key, .mod_revision = session_get(key).revision};
    struct etcd_op write = {full_key, text, text ? strlen(text) : 0, lease};
    attempt->busy = true;
    etcd_txn(session.etcd, &unchanged, 1, &write, 1, on_swapped, attempt);
    json_decref(value);
    free(text);
    free(full_key);
}

json_t *session_parse(const struct etcd_kv *kv)
{
    json_t *value = json_loadb(kv->value, kv->length, JSON_REJECT_DUPLICATES, NULL);
    return value ? value : json_null();
}

/* Or the leader would copy every member's key whenever one changes. `value` may be NULL. */
static void update_lists(const char *key, json_t *value)
{
    const char *prefix;
    json_t *list;
    json_object_foreach (session.lists, prefix, list) {
        size_t length = strlen(prefix);
        if (strncmp(key, prefix, length) != 0)
            continue;
        if (value)
            json_object_set(list, key + length, value);
        else
            json_object_del(list, key + length);
    }
}

static void take_keys(const struct etcd_reply *reply)
{
    for (const struct etcd_kv *kv = reply->kvs; kv < reply->kvs + reply->count; kv++) {
        if (strncmp(kv->key, session.prefix, strlen(session.prefix)) != 0)
            continue;
        const char *key = kv->key + strlen(session.prefix);
        if (kv->deleted)
            json_object_del(session.copy, key);
        else
            json_object_set_new(
                session.copy, key,
                json_pack("[o, I]", session_parse(kv), (json_int_t)kv->mod_revision));
        update_lists(key, json_array_get(json_object_get(session.copy, key), 0));
    }
}

static void on_watched(const struct etcd_reply *reply, void *context)
{
    (void)context;
    if (note_failure(reply))
        session.watching = false;
    else
        take_keys(reply);
}

static char *watched_prefix(void)
{
    return session_key(session.has_all ? "" : "placement");
}

static void on_read(const struct etcd_reply *reply, void *context)
{
    (void)context;
    session.busy = false;
    if (note_failure(reply) || session.revoked)
        return;
    json_object_clear(session.copy);
    json_object_clear(session.lists);
    take_keys(reply);
    char *prefix = watched_prefix();
    etcd_watch(session.etcd, prefix, reply->revision + 1, on_watched, NULL);
    free(prefix);
    session.watching = true;
    session.untried = 0;
}

static void take_next_step(void)
{
    session.busy = true;
    if (!session.watching || session.has_all != session.wants_all) {
        stop_watching();
        session.has_all = session.wants_all;
        char *prefix = watched_prefix();
        etcd_range(session.etcd, prefix, on_read, NULL);
        free(prefix);
    } else if (!session.lease && !session.renewing) {
        session.asked_at = clock_now();
        etcd_grant(session.etcd, LEASE_SECONDS, on_granted, NULL);
    } else if (session.lease && session.self && !json_equal(session.written, session.self)) {
        write_self();
    } else {
        session.busy = false;
    }
}

/* Moving to another endpoint takes a moment, and is not worth a line. */
static void report(void)
{
    if (session_is_current()) {
        if (session.trouble_logged)
            log_info("group %s: etcd answers again, at %s", session.group,
                     etcd_endpoint(session.etcd));
        session.troubled_since = 0;
        session.trouble_logged = false;
    } else if (session.troubled_since == 0) {
        session.troubled_since = clock_now();
    } else if (!session.trouble_logged && clock_now() > session.troubled_since + RENEWAL_INTERVAL) {
        session.trouble_logged = true;
        log_warning("group %s: out of touch with etcd, so a change needs every proxy's file: %s",
                    session.group, session_trouble());
    }
}

void session_tend(void)
{
    if (session.revoked)
        return;
    bool may_ask = clock_now() >= session.retry_at;
    if (may_ask && session.lease && !session.renewing &&
        clock_now() >= session.renewed_at + RENEWAL_INTERVAL) {
        session.renewing = true;
        session.asked_at = clock_now();
        etcd_keep_alive(session.etcd, session.lease, on_renewed, NULL);
    }
    if (may_ask && !session.busy)
        take_next_step();
    report();
}

void session_describe(json_t *self)
{
    json_decref(session.self);
    session.self = self;
}

void session_watch_all(bool wanted)
{
    session.wants_all = wanted;
}

void session_revoke(etcd_callback *done)
{
    session.revoked = true;
    stop_watching();
    etcd_revoke(session.etcd, session.lease, done, NULL);
}

const char *session_name(void)
{
    return session.name;
}

int64_t session_lease(void)
{
    return session.lease;
}

struct etcd *session_etcd(void)
{
    return session.etcd;
}

char *session_key(const char *relative)
{
    return xasprintf("%s%s", session.prefix, relative);
}

bool session_is_current(void)
{
    return session.watching && session.lease && clock_now() < session.renewed_at + LEASE;
}

bool session_has_copy(void)
{
    return session.watching;
}

bool session_sees_all(void)
{
    return session_is_current() && session.has_all;
}

bool session_has_tried(void)
{
    return session.untried == 0;
}

const char *session_trouble(void)
{
    if (session_is_current())
        return NULL;
    return session.trouble ? session.trouble : "it has not answered yet";
}

struct shared_key session_get(const char *key)
{
    json_t *pair = json_object_get(session.copy, key);
    return (struct shared_key){json_array_get(pair, 0),
                               json_integer_value(json_array_get(pair, 1))};
}

json_t *session_list(const char *prefix)
{
    json_t *list = json_object_get(session.lists, prefix);
    if (list)
        return list;
    json_object_set_new(session.lists, prefix, list = json_object());
    const char *key;
    json_t *pair;
    json_object_foreach (session.copy, key, pair)
        if (strncmp(key, prefix, strlen(prefix)) == 0)
            json_object_set(list, key + strlen(prefix), json_array_get(pair, 0));
    return list;
}

json_t *session_pack(void)
{
    return json_pack("{s:s, s:I, s:I, s:I}", "name", session.name, "lease",
                     (json_int_t)session.lease, "renewed_at", (json_int_t)session.renewed_at,
                     "written_at", (json_int_t)session.written_at);
}

bool session_unpack(json_t *packed)
{
    const char *name;
    json_int_t lease, renewed_at, written_at;
    if (json_unpack(packed, "{s:s, s:I, s:I, s:I}", "name", &name, "lease", &lease, "renewed_at",
                    &renewed_at, "written_at", &written_at) != 0)
        return false;
    free(session.name);
    session.name = xstrdup(name);
    session.lease = lease;
    session.renewed_at = (uint64_t)renewed_at;
    session.written_at = written_at;
    return true;
}
