#include "group/relay.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/session.h"
#include "protocol/command.h"
#include "protocol/text.h"

/* With the longest keys, a batch stays under etcd's limit of 1.5 MiB. */
enum { BATCH_KEYS = 2500, ENCODED_KEY_SIZE = KEY_MAX * 4 / 3 + 8 };
#define POLL_INTERVAL (50 * MILLISECOND)

/* After a true outage, every member sees the server return within this. */
#define HELPER_DELAY (300 * MILLISECOND)

/* A batch is {"keys": [[BASE64, SPACE, EXPIRES_BY, EVERYWHERE], ...], "flush": BOOLEAN}. */
struct missed_write {
    char key[KEY_MAX];
    size_t length;
    struct missed_record record;
};

static bool read_write(const json_t *batch, size_t index, struct missed_write *write)
{
    const char *text;
    json_int_t space;
    json_int_t expires_by;
    int everywhere;
    if (json_unpack(json_array_get(json_object_get(batch, "keys"), index), "[s, I, I, b]", &text,
                    &space, &expires_by, &everywhere) != 0)
        return false;
    write->record = (struct missed_record){
        .space = (uint32_t)space, .expires_by = (uint32_t)expires_by, .everywhere = everywhere};
    return sodium_base642bin((unsigned char *)write->key, sizeof write->key, text, strlen(text),
                             NULL, &write->length, NULL, sodium_base64_VARIANT_ORIGINAL) == 0 &&
           write->length > 0;
}

static void add_write(const char *key, size_t length, struct missed_record record, void *context)
{
    struct relay *relay = context;
    char text[ENCODED_KEY_SIZE];
    *text_put_base64(text, key, length) = '\0';
    json_array_append_new(json_object_get(relay->batch, "keys"),
                          json_pack("[s, I, I, b]", text, (json_int_t)record.space,
                                    (json_int_t)record.expires_by, record.everywhere));
    json_array_append_new(
        relay->stamps, json_pack("[I, I]", (json_int_t)record.stamp, (json_int_t)record.stand_in));
}

static void forget_batch(struct relay *relay)
{
    json_decref(relay->batch);
    json_decref(relay->stamps);
    relay->batch = relay->stamps = NULL;
}

/* The id keeps a helper's word on one batch from being taken for the next one's. */
static void send_batch(struct relay *relay, struct server *server)
{
    struct ledger *ledger = server->ledger;
    relay->flush_serial = ledger_flush_owed(ledger);
    relay->batch = json_pack("{s:I, s:[], s:b}", "id", (json_int_t)clock_now(), "keys", "flush",
                             relay->flush_serial != 0);
    relay->stamps = json_array();
    missed_visit(&ledger->missed, BATCH_KEYS, add_write, relay);
    struct txn *txn = txn_new();
    txn_put(txn, json_incref(relay->batch), session_lease(), "batches/%s/%s", server->address.text,
            session_name());
    txn_send(txn, &relay->attempt);
}

static void drop_relayed(struct relay *relay, const struct snapshot *snapshot,
                         struct server *server)
{
    struct ledger *ledger = server->ledger;
    struct missed_write write;
    for (size_t i = 0; read_write(relay->batch, i, &write); i++) {
        const json_t *notes = json_array_get(relay->stamps, i);
        struct server *stand_in =
            snapshot_server(snapshot, (uint32_t)json_integer_value(json_array_get(notes, 1)));
        uint32_t displaced;
        if (stand_in &&
            !missed_add(&stand_in->ledger->missed, write.key, write.length,
                        (struct missed_record){.space = write.record.space}, &displaced))
            ledger_lose_track(stand_in->ledger);
        missed_remove(&ledger->missed, write.key, write.length,
                      (uint32_t)json_integer_value(json_array_get(notes, 0)));
    }
    if (relay->flush_serial)
        ledger_flush_paid(ledger, relay->flush_serial);
    relay->keeps_up |= json_array_size(relay->stamps) < BATCH_KEYS;
}

static void on_polled(const struct etcd_reply *reply, void *context)
{
    struct relay *relay = context;
    relay->polling = false;
    relay->poll_at = clock_refresh() + POLL_INTERVAL;
    json_decref(relay->polled);
    relay->polled = reply->error ? NULL : json_object();
    for (size_t i = 0; i < reply->count; i++) {
        const struct etcd_kv *kv = &reply->kvs[i];
        json_object_set_new(relay->polled, strrchr(kv->key, '/') + 1,
                            json_pack("[o, I, I]", session_parse(kv), (json_int_t)kv->mod_revision,
                                      (json_int_t)kv->lease));
    }
}

/* Returns the batches of `member`, or of all if that is "", once they have come. */
static json_t *poll_batches(struct relay *relay, const struct server *server, const char *member)
{
    json_t *polled = relay->polled;
    relay->polled = NULL;
    if (!polled && clock_now() >= relay->poll_at) {
        char *relative = xasprintf("batches/%s/%s", server->address.text, member);
        char *prefix = session_key(relative);
        relay->polling = true;
        etcd_range(session_etcd(), prefix, on_polled, relay);
        free(prefix);
        free(relative);
    }
    return polled;
}

static void pass_on(struct relay *relay, const struct snapshot *snapshot, struct server *server)
{
    const struct ledger *ledger = server->ledger;
    if (!relay->batch) {
        /* A write on an abandoned connection could still land after the helper's delete. */
        if (ledger->abandoned > 0)
            return;
        if (ledger->missed.count > 0 || ledger->owes_flush)
            send_batch(relay, server);
        else
            relay->keeps_up = true;
        return;
    }
    json_t *polled = poll_batches(relay, server, session_name());
    const json_t *found = json_array_get(json_object_get(polled, session_name()), 0);
    const json_t *id = json_object_get(relay->batch, "id");
    if (json_equal(json_object_get(found, "done"), id))
        drop_relayed(relay, snapshot, server);
    if (polled && !json_equal(json_object_get(found, "id"), id))
        forget_batch(relay);
    json_decref(polled);
}

static void take_batch(const json_t *batch, struct ledger *ledger)
{
    struct missed_write write;
    uint32_t displaced;
    size_t count = 0;
    bool complete = true;
    for (; read_write(batch, count, &write); count++)
        complete &= missed_add(&ledger->missed, write.key, write.length, write.record, &displaced);
    if (!complete || count < json_array_size(json_object_get(batch, "keys")))
        ledger_lose_track(ledger);
    if (json_is_true(json_object_get(batch, "flush")))
        ledger_owe_flush(ledger);
}

static bool is_paid(const json_t *batch, struct ledger *ledger)
{
    struct missed_write write;
    for (size_t i = 0; read_write(batch, i, &write); i++)
        if (missed_find(&ledger->missed, write.key, write.length, &write.record))
            return false;
    return !ledger->owes_flush;
}

static void help(struct relay *relay, struct server *server)
{
    json_t *polled = poll_batches(relay, server, "");
    if (!polled)
        return;
    json_t *taken = json_object();
    struct txn *txn = txn_new();
    const char *member;
    json_t *found;
    json_object_foreach (polled, member, found) {
        json_t *batch = json_array_get(found, 0);
        json_t *revision = json_array_get(found, 1);
        json_t *id = json_object_get(batch, "id");
        if (!id)
            continue;
        json_object_set(taken, member, revision);
        if (!json_equal(json_object_get(relay->taken, member), revision)) {
            take_batch(batch, server->ledger);
        } else if (is_paid(batch, server->ledger) && txn_has_room(txn)) {
            const char *address = server->address.text;
            txn_expect(txn, json_integer_value(revision), "batches/%s/%s", address, member);
            txn_put(txn, json_pack("{s:O}", "done", id),
                    json_integer_value(json_array_get(found, 2)), "batches/%s/%s", address, member);
        }
    }
    txn_send(txn, &relay->attempt);
    json_decref(relay->taken);
    relay->taken = taken;
    json_decref(polled);
}

static void set_helper(struct relay *relay, const char *address, bool helps)
{
    struct txn *txn = txn_new();
    txn_expect(txn, session_get("placement/helper/%s", address).revision, "placement/helper/%s",
               address);
    if (helps)
        txn_put(txn, json_pack("{s:s}", "name", session_name()), session_lease(),
                "placement/helper/%s", address);
    else
        txn_delete(txn, "placement/helper/%s", address);
    txn_send(txn, &relay->attempt);
}

static bool can_help(struct relay *relay, const struct server *server)
{
    if (!server->watched || !server->answering_since || server->down)
        relay->wanted_since = 0;
    else if (relay->wanted_since == 0)
        relay->wanted_since = clock_now();
    return relay->wanted_since && clock_now() >= relay->wanted_since + HELPER_DELAY &&
           clock_now() >= server->troubled_at + HELPER_DELAY;
}

void relay_tend(struct relay *relay, const struct snapshot *snapshot, struct server *server)
{
    const char *address = server->address.text;
    const json_t *post = json_object_get(session_list("placement/helper/"), address);
    const char *helper = json_string_value(json_object_get(post, "name"));
    bool helps = helper && strcmp(helper, session_name()) == 0;
    bool is_helped = snapshot && server->watched && helper && !helps && !server->answering_since;
    if (is_helped && !server->reached_by_others)
        log_warning(
            "server %s answers other proxies, so %s deletes the keys that this one fails to "
            "write",
            address, helper);
    server->reached_by_others = is_helped;
    if (!helper || !snapshot)
        relay->keeps_up = false;

    bool able = can_help(relay, server);
    if (!session_is_current() || !relay_is_idle(relay) || !attempt_is_due(&relay->attempt))
        return;
    if (is_helped)
        pass_on(relay, snapshot, server);
    else if (helps && able)
        help(relay, server);
    else if (helps || (!helper && able))
        set_helper(relay, address, able);
    if (!is_helped)
        forget_batch(relay);
}

bool relay_is_idle(const struct relay *relay)
{
    return !relay->polling && !relay->attempt.busy;
}

void relay_destroy(struct relay *relay)
{
    forget_batch(relay);
    json_decref(relay->polled);
    json_decref(relay->taken);
}
