#include "group/session.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "etcd/etcd.h"
#include "map/domain.h"

#define RENEWAL_INTERVAL (2 * SECOND)
#define RETRY_DELAY (250 * MILLISECOND)

/* Long enough for the watch to bring a write's outcome, so that the same is not tried again. */
#define PAUSE (20 * MILLISECOND)

static struct session {
    void (*on_news)(void);
    char *prefix;
    char *name;
    char *trouble;
    uint64_t troubled_since; /* or 0 */
    bool trouble_logged;
    size_t untried; /* endpoints, at the start */

    int64_t lease;       /* or 0 */
    uint64_t renewed_at; /* 0 after an upgrade, so that it is renewed first */
    uint64_t asked_at;   /* when the last step began */

    json_t *self;
    json_t *written;  /* to this member's key under this lease, or NULL */
    int64_t revision; /* etcd's, when it last answered such a write or a read */
    bool busy;        /* with a step of take_next_step() */
    uint64_t retry_at;
    uint64_t next_swap_at; /* UINT64_MAX during one */

    json_t *copy;  /* for each key, [value, revision] */
    char *watched; /* the prefix of the keys in it */
    bool watching;
    bool has_all; /* the copy, or the one that is on its way */
    bool wants_all;

    json_t *members;
    uint64_t members_at;
    bool reads_members;
} session;

/* Its name in the maps, fit to be part of a key. The random part tells one run from the next. */
static char *make_name(void)
{
    char *name = xasprintf("%s#%08x", identity.name, map_random_id());
    for (char *byte = name; *byte; byte++)
        if (*byte == '/' || *byte == ' ')
            *byte = '_';
    return name;
}

void session_open(struct event_base *base, const struct config *config, void (*on_news)(void))
{
    etcd_open(base, config);
    session = (struct session){.on_news = on_news,
                               .prefix = xasprintf("/mcring/%s/", config->group),
                               .name = make_name(),
                               .untried = config->etcd_count,
                               .copy = json_object()};
}

void session_close(void)
{
    etcd_close();
    free(session.prefix);
    free(session.name);
    free(session.watched);
    free(session.trouble);
    json_decref(session.self);
    json_decref(session.written);
    json_decref(session.copy);
    json_decref(session.members);
    session = (struct session){0};
}

static void rejoin(void)
{
    json_decref(session.written);
    session.written = NULL;
    etcd_unwatch();
    session.watching = false;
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

static void on_leased(const struct etcd_reply *reply)
{
    session.busy = false;
    if (!note_failure(reply)) {
        session.lease = reply->lease ? reply->lease : session.lease; /* only a grant names it */
        session.renewed_at = session.asked_at;
    }
}

static void on_written(const struct etcd_reply *reply)
{
    session.busy = false;
    if (!note_failure(reply))
        session.revision = reply->revision;
    if (reply->error || !reply->succeeded)
        rejoin();
}

/* Takes over `value`. */
static void write_key(const char *name, json_t *value, struct etcd_write write, etcd_callback *done)
{
    char *key = xasprintf("%s%s", session.prefix, name);
    char *text = value ? json_to_text(value) : NULL;
    write.key = key;
    write.value = text;
    etcd_write(&write, done);
    free(key);
    free(text);
}

/* A write that has failed can still land, but its condition stops it after a newer one. */
static void write_self(void)
{
    char *name = xasprintf(MEMBERS_FOLDER "%s", session.name);
    json_decref(session.written);
    session.written = json_incref(session.self);
    struct etcd_write write = {
        .lease = session.lease, .mod_revision = session.revision, .or_lower = true};
    write_key(name, json_incref(session.self), write, on_written);
    free(name);
}

static void on_swapped(const struct etcd_reply *reply)
{
    session.next_swap_at = clock_refresh() + (reply->error ? RETRY_DELAY : PAUSE);
    if (note_failure(reply)) {
        log_limited("a write to etcd failed, and will be tried again: %s", reply->error);
        rejoin();
    }
}

void session_swap(const char *key, json_t *value, int64_t lease)
{
    if (!session_state().is_current || clock_now() < session.next_swap_at) {
        json_decref(value);
        return;
    }
    session.next_swap_at = UINT64_MAX;
    struct etcd_write write = {.lease = lease, .mod_revision = session_get(key).revision};
    write_key(key, value, write, on_swapped);
}

static json_t *parse_value(const struct etcd_kv *kv)
{
    json_t *value = json_loadb(kv->value, kv->length, JSON_REJECT_DUPLICATES, NULL);
    return value ? value : json_null();
}

static void take_keys(const struct etcd_reply *reply)
{
    for (const struct etcd_kv *kv = reply->kvs; kv < reply->kvs + reply->count; kv++) {
        if (strncmp(kv->key, session.prefix, strlen(session.prefix)) != 0)
            continue;
        const char *name = kv->key + strlen(session.prefix);
        if (kv->deleted)
            json_object_del(session.copy, name);
        else
            put(session.copy, name,
                json_pack("[o, I]", parse_value(kv), (json_int_t)kv->mod_revision));
    }
}

static void on_watched(const struct etcd_reply *reply)
{
    if (note_failure(reply))
        session.watching = false;
    else
        take_keys(reply);
}

static void on_read(const struct etcd_reply *reply)
{
    session.busy = false;
    if (note_failure(reply))
        return;
    /* A wiped etcd counts from 1 again, so an earlier revision would stop no late write. */
    session.revision = reply->revision;
    json_object_clear(session.copy);
    take_keys(reply);
    etcd_watch(session.watched, reply->revision + 1, on_watched);
    session.watching = true;
    session.untried = 0;
}

static void take_next_step(void)
{
    session.busy = true;
    session.asked_at = clock_now();
    if (session.lease && clock_now() >= session.renewed_at + RENEWAL_INTERVAL) {
        etcd_keep_alive(session.lease, on_leased);
    } else if (!session.watching || session.has_all != session.wants_all) {
        etcd_unwatch();
        session.watching = false;
        session.has_all = session.wants_all;
        free(session.watched);
        session.watched = xasprintf("%s%s", session.prefix, session.has_all ? "" : AGREEMENT_KEY);
        etcd_range(session.watched, on_read);
    } else if (!session.lease) {
        etcd_grant(SESSION_LEASE_SECONDS, on_leased);
    } else if (session.self && !json_equal(session.written, session.self)) {
        write_self();
    } else {
        session.busy = false;
    }
}

void session_tick(void)
{
    if (!session.busy && clock_now() >= session.retry_at)
        take_next_step();
    /* Moving to another endpoint takes a moment, and is not worth a line. */
    if (session_state().is_current) {
        if (session.trouble_logged)
            log_info("group %s: etcd answers again, at %s", identity.group, etcd_endpoint());
        session.troubled_since = 0;
        session.trouble_logged = false;
    } else if (session.troubled_since == 0) {
        session.troubled_since = clock_now();
    } else if (!session.trouble_logged && clock_now() > session.troubled_since + RENEWAL_INTERVAL) {
        session.trouble_logged = true;
        log_warning("group %s: out of touch with etcd, so a change needs every proxy's file: %s",
                    identity.group, session_state().trouble);
    }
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

static void on_revoked(const struct etcd_reply *reply)
{
    (void)reply;
    session.lease = 0;
}

void session_revoke(void)
{
    if (session.lease)
        etcd_revoke(session.lease, on_revoked);
}

struct session_state session_state(void)
{
    bool is_current = session.watching && session.lease &&
                      clock_now() < session.renewed_at + SESSION_LEASE_SECONDS * SECOND;
    const char *trouble = session.trouble ? session.trouble : "it has not answered yet";
    return (struct session_state){.name = session.name,
                                  .lease = session.lease,
                                  .has_tried = session.untried == 0,
                                  .has_copy = session.watching,
                                  .is_current = is_current,
                                  .sees_all = is_current && session.has_all,
                                  .trouble = is_current ? NULL : trouble};
}

struct session_key session_get(const char *name)
{
    json_t *pair = json_object_get(session.copy, name);
    return (struct session_key){name, json_array_get(pair, 0),
                                json_integer_value(json_array_get(pair, 1))};
}

bool session_next(const char *folder, struct session_key *key)
{
    void *at = key->name ? json_object_iter_next(session.copy, json_object_key_to_iter(key->name))
                         : json_object_iter(session.copy);
    while (at && strncmp(json_object_iter_key(at), folder, strlen(folder)) != 0)
        at = json_object_iter_next(session.copy, at);
    if (at)
        *key = session_get(json_object_iter_key(at));
    return at != NULL;
}

static void on_members(const struct etcd_reply *reply)
{
    session.reads_members = false;
    session.members_at = clock_refresh();
    json_decref(session.members);
    session.members = json_array();
    for (size_t i = 0; i < reply->count; i++) {
        json_t *member = parse_value(&reply->kvs[i]);
        if (json_is_object(member))
            json_array_append(session.members, member);
        json_decref(member);
    }
}

json_t *session_read_members(uint64_t since)
{
    if (session.members_at >= since)
        return session.members;
    if (!session.reads_members) {
        char *prefix = xasprintf("%s" MEMBERS_FOLDER, session.prefix);
        session.reads_members = true;
        etcd_range(prefix, on_members);
        free(prefix);
    }
    return NULL;
}

json_t *session_pack(void)
{
    return json_pack("{s:s, s:I}", "name", session.name, "lease", (json_int_t)session.lease);
}

bool session_unpack(json_t *packed)
{
    free(session.name);
    session.name = xstrdup(words_in(packed, "name"));
    session.lease = integer_in(packed, "lease");
    return *session.name;
}
