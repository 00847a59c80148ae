/* Bytes travel as base64 and 64-bit numbers as strings. A field that is zero is left out. */
#include "etcd/gateway.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>

#include "base/json.h"

enum { BASE64 = sodium_base64_VARIANT_ORIGINAL, STATUS_OK = 200, STATUS_NOT_FOUND = 404 };

/* gRPC's status codes. */
enum {
    CODE_INVALID_ARGUMENT = 3,
    CODE_NOT_FOUND = 5,
    CODE_PERMISSION_DENIED = 7,
    CODE_RESOURCE_EXHAUSTED = 8,
    CODE_FAILED_PRECONDITION = 9,
    CODE_OUT_OF_RANGE = 11,
    CODE_UNAUTHENTICATED = 16,
};

const char *gateway_path(enum gateway_method method)
{
    static const char *const paths[] = {
        [GATEWAY_LOGIN] = "/v3/auth/authenticate",
        [GATEWAY_RANGE] = "/v3/kv/range",
        [GATEWAY_TXN] = "/v3/kv/txn",
        [GATEWAY_GRANT] = "/v3/lease/grant",
        [GATEWAY_KEEP_ALIVE] = "/v3/lease/keepalive",
        [GATEWAY_REVOKE] = "/v3/lease/revoke",
        [GATEWAY_WATCH] = "/v3/watch",
    };
    return paths[method];
}

static json_t *bytes_json(const char *bytes)
{
    size_t length = strlen(bytes);
    size_t size = sodium_base64_encoded_len(length, BASE64);
    char *text = sodium_bin2base64(xmalloc(size), size, (const uint8_t *)bytes, length, BASE64);
    json_t *json = allocated(json_string_nocheck(text));
    free(text);
    return json;
}

static json_t *number_json(int64_t number)
{
    return allocated(json_sprintf("%" PRId64, number));
}

/* A range ends at the first key past the prefix. */
json_t *gateway_range(const char *prefix)
{
    char *end = xstrdup(prefix);
    end[strlen(end) - 1]++;
    json_t *json = json_pack("{soso}", "key", bytes_json(prefix), "range_end", bytes_json(end));
    free(end);
    return allocated(json);
}

json_t *gateway_txn(const struct etcd_write *write)
{
    json_t *condition = json_pack("{sossssso}", "key", bytes_json(write->key), "target", "MOD",
                                  "result", write->or_lower ? "LESS" : "EQUAL", "mod_revision",
                                  number_json(write->mod_revision + write->or_lower));
    json_t *request = allocated(json_pack("{so}", "key", bytes_json(write->key)));
    if (write->value) {
        put(request, "value", bytes_json(write->value));
        put(request, "lease", number_json(write->lease));
    }
    return json_pack("{s[o]s[{so}]}", "compare", condition, "success",
                     write->value ? "request_put" : "request_delete_range", request);
}

json_t *gateway_number(const char *name, int64_t number)
{
    return json_pack("{so}", name, number_json(number));
}

json_t *gateway_watch(const char *prefix, int64_t from_revision)
{
    json_t *json = gateway_range(prefix);
    put(json, "start_revision", number_json(from_revision));
    return json_pack("{so}", "create_request", json);
}

/* The readers return false for what is malformed. */

/* NULL for a field that is no string. */
static const char *text_or(const json_t *object, const char *name, const char *if_absent)
{
    return json_object_get(object, name) ? text_in(object, name) : if_absent;
}

static bool read_signed(const json_t *object, const char *name, int64_t *number)
{
    const char *text = text_or(object, name, "0");
    if (!text)
        return false;
    char *end = NULL;
    errno = 0;
    *number = strtoll(text, &end, 10);
    return !errno && end > text && !*end;
}

/* Leaves room to add one. */
static bool read_revision(const json_t *object, const char *name, int64_t *revision)
{
    return read_signed(object, name, revision) && *revision >= 0 && *revision < INT64_MAX;
}

static bool read_flag(const json_t *object, const char *name, bool *flag)
{
    const json_t *field = json_object_get(object, name);
    *flag = json_is_true(field);
    return !field || json_is_boolean(field);
}

static bool read_bytes(const json_t *object, const char *name, const char **bytes, size_t *length)
{
    const char *text = text_or(object, name, "");
    if (!text)
        return false;
    size_t size = strlen(text);
    uint8_t *decoded = xcalloc(size + 1, 1);
    *bytes = (char *)decoded;
    return sodium_base642bin(decoded, size, text, size, NULL, length, NULL, BASE64) == 0;
}

/* A key with a NUL in it would pass for a shorter one, so its NULs become `?`. */
static bool read_kv(const json_t *json, struct etcd_kv *kv)
{
    size_t key_length = 0;
    if (!read_bytes(json, "key", &kv->key, &key_length) || !key_length)
        return false;
    for (char *at = (char *)kv->key; at < kv->key + key_length; at++)
        if (!*at)
            *at = '?';
    return read_bytes(json, "value", &kv->value, &kv->length) &&
           read_revision(json, "mod_revision", &kv->mod_revision);
}

static bool read_event(const json_t *json, struct etcd_kv *kv)
{
    const char *type = text_or(json, "type", "PUT");
    kv->deleted = type && strcmp(type, "DELETE") == 0;
    return (kv->deleted || (type && strcmp(type, "PUT") == 0)) &&
           read_kv(json_object_get(json, "kv"), kv);
}

static bool read_list(const json_t *list, bool (*read)(const json_t *, struct etcd_kv *),
                      struct etcd_reply *reply)
{
    if (!json_array_size(list))
        return !list || json_is_array(list);
    struct etcd_kv *kvs = xcalloc(json_array_size(list), sizeof *kvs);
    reply->kvs = kvs;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read(json_array_get(list, i), &kvs[reply->count++]))
            return false;
    return true;
}

static void fail(struct gateway_message *message, enum gateway_outcome outcome, const char *cause)
{
    message->outcome = outcome;
    message->cause = xstrdup(cause);
}

static bool read_token(const json_t *json, struct gateway_message *message)
{
    const char *token = text_in(json, "token");
    if (!token || !*token)
        return false;
    for (const char *at = token; *at; at++)
        if (!isgraph((unsigned char)*at))
            return false;
    message->token = xstrdup(token);
    return true;
}

static bool read_keep_alive(const json_t *json, struct gateway_message *message)
{
    int64_t seconds = 0;
    if (!read_signed(json, "TTL", &seconds))
        return false;
    message->reply.lease_missing = seconds <= 0;
    if (message->reply.lease_missing)
        fail(message, GATEWAY_REFUSED, "the lease has ended");
    return true;
}

static bool read_watch(const json_t *json, struct gateway_message *message)
{
    struct etcd_reply *reply = &message->reply;
    bool canceled = false;
    int64_t compacted_at = 0;
    if (!read_flag(json, "created", &message->created) || !read_flag(json, "canceled", &canceled) ||
        !read_revision(json, "compact_revision", &compacted_at) ||
        !read_list(json_object_get(json, "events"), read_event, reply))
        return false;
    /* While a watch catches up, the header's revision runs ahead of the events sent. */
    if (reply->count)
        reply->revision = reply->kvs[reply->count - 1].mod_revision;

    const char *reason = text_in(json, "cancel_reason");
    if (compacted_at > 0)
        fail(message, GATEWAY_REFUSED, "the revision to watch from has been compacted");
    else if (canceled) /* an expired token shows only as a watch that is denied at its start */
        fail(message, message->created ? GATEWAY_NEEDS_LOGIN : GATEWAY_REFUSED,
             reason ? reason : "the watch was cancelled");
    return true;
}

static bool read_result(enum gateway_method method, const json_t *json,
                        struct gateway_message *message)
{
    struct etcd_reply *reply = &message->reply;
    if (method == GATEWAY_KEEP_ALIVE || method == GATEWAY_WATCH)
        json = json_object_get(json, "result");
    const json_t *header = json_object_get(json, "header");
    if (!json_is_object(header) || !read_revision(header, "revision", &reply->revision))
        return false;

    switch (method) {
    case GATEWAY_LOGIN:
        return read_token(json, message);
    case GATEWAY_RANGE:
        return read_list(json_object_get(json, "kvs"), read_kv, reply);
    case GATEWAY_TXN:
        return read_flag(json, "succeeded", &reply->succeeded);
    case GATEWAY_GRANT:
        return read_signed(json, "ID", &reply->lease) && reply->lease;
    case GATEWAY_KEEP_ALIVE:
        return read_keep_alive(json, message);
    case GATEWAY_WATCH:
        return read_watch(json, message);
    case GATEWAY_REVOKE:
        break;
    }
    return true;
}

static enum gateway_outcome outcome_of(json_int_t code, const char *text)
{
    if (code == CODE_UNAUTHENTICATED || strstr(text, "user name is empty") ||
        strstr(text, "revision of auth store is old"))
        return GATEWAY_NEEDS_LOGIN;
    if (strstr(text, "authentication is not enabled"))
        return GATEWAY_HAS_NO_LOGIN;
    switch (code) {
    case CODE_INVALID_ARGUMENT:
    case CODE_NOT_FOUND:
    case CODE_PERMISSION_DENIED:
    case CODE_RESOURCE_EXHAUSTED:
    case CODE_FAILED_PRECONDITION:
    case CODE_OUT_OF_RANGE:
        return GATEWAY_REFUSED;
    default:
        return GATEWAY_UNAVAILABLE;
    }
}

/* A stream wraps its error in an object, where older releases name the code differently. */
static bool read_error(const json_t *json, struct gateway_message *message)
{
    if (json_is_object(json_object_get(json, "error")))
        json = json_object_get(json, "error");
    const json_t *code = json_object_get(json, "grpc_code");
    if (!code)
        code = json_object_get(json, "code");
    const char *text = text_in(json, "message");
    if (!text || !json_is_integer(code))
        return false;
    message->reply.lease_missing = strstr(text, "requested lease not found");
    fail(message, outcome_of(json_integer_value(code), text), text);
    return true;
}

/* What stands before the gateway, in etcd or outside it, refuses in plain text. */
static char *describe_status(long status, const char *body, size_t length)
{
    static const char common_name[] = "CommonName of client sending a request against gateway";
    if (memmem(body, length, common_name, strlen(common_name)))
        return xstrdup("with authentication on, etcd's JSON gateway refuses a client certificate "
                       "that has a common name: give etcd_cert one without");
    /* etcd 3.4 has the gateway on by default only when its settings are flags. */
    return xasprintf("HTTP status %ld, which is not from etcd's v3 JSON gateway%s", status,
                     status == STATUS_NOT_FOUND ? ": if this is etcd, set `enable-grpc-gateway: "
                                                  "true` in its configuration file"
                                                : "");
}

struct gateway_message gateway_read(enum gateway_method method, long status, const char *body,
                                    size_t length)
{
    struct gateway_message message = {0};
    json_t *json = json_loadb(body, length, 0, NULL);
    bool understood =
        read_error(json, &message) || (status == STATUS_OK && read_result(method, json, &message));
    json_decref(json);
    if (understood)
        return message;

    gateway_message_free(&message);
    return (struct gateway_message){
        .outcome = GATEWAY_UNAVAILABLE,
        .cause = status == STATUS_OK ? xstrdup("the reply is malformed")
                                     : describe_status(status, body, length),
    };
}

void gateway_message_free(struct gateway_message *message)
{
    for (size_t i = 0; i < message->reply.count; i++) {
        free((char *)message->reply.kvs[i].key);
        free((char *)message->reply.kvs[i].value);
    }
    free((void *)message->reply.kvs);
    free(message->cause);
    free(message->token);
}
