/* Commands on the proxy's own items, such as the map. They work on every memcached release. */
#pragma once

#include "backend/view.h"
#include "protocol/text.h"

#define OWN_LOCK_PREFIX "mcring:lock:"
#define OWN_MAP_PREFIX "mcring:map:"
#define OWN_MIRROR_PREFIX "mcring:mirror:"
#define OWN_STAND_IN_PREFIX OWN_MAP_PREFIX "/stand-in/" /* no group has a slash */
#define OWN_ALIAS_PREFIX OWN_MAP_PREFIX "/alias/"

/* Own items are never shown to a client, or moved by a sweep. */
static inline bool is_own_item(const char *key, size_t length)
{
    struct span text = {key, length};
    return span_starts_with(text, "mcring:") &&
           (span_starts_with(text, OWN_LOCK_PREFIX) || span_starts_with(text, OWN_MAP_PREFIX) ||
            span_starts_with(text, OWN_MIRROR_PREFIX));
}

enum own_result {
    OWN_FAILED,  /* no answer */
    OWN_REFUSED, /* an error */
    OWN_NO,      /* a miss, or the condition did not hold */
    OWN_YES,
};

/* Valid during the callback. The fields after `result` are set only for a read that hit. */
struct own_reply {
    enum own_result result;
    uint32_t flags;
    uint64_t token;   /* 0 under -C */
    int32_t lifetime; /* seconds left; or 0 if it has no end, or the server does not say */
    bool has_value;
    struct span value; /* also the text of a `stats` reply */
};

/*
 * Runs exactly once, and never before the function that sent the command returns. It may be NULL.
 */
typedef void own_callback(void *context, const struct own_reply *reply);

/*
 * Reads the item's flags, token and lifetime. A server without meta commands adds the value anyway.
 */
void own_read(struct server *server, const char *key, bool with_value, own_callback *done,
              void *context);

struct own_item {
    uint32_t flags;
    int32_t lifetime;
    uint64_t token; /* for VERB_CAS, which is a plain `set` with 0 */
    struct span value;
};

void own_store(struct server *server, enum verb verb, const char *key, struct own_item item,
               own_callback *done, void *context);

/* VERB_DELETE with a key, or VERB_FLUSH_ALL or VERB_STATS with "". */
void own_send(struct server *server, enum verb verb, const char *key, own_callback *done,
              void *context);

/* Deletes an item, a client's too, if it has this CAS token. An old server ignores the token. */
void own_delete_version(struct server *server, struct span key, uint64_t token, own_callback *done,
                        void *context);

/* The value in a `stats` reply, or an empty span. */
struct span own_statistic(struct span stats, const char *name);
