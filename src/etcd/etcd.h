/*
 * A client of etcd on the main thread's loop. It never blocks, and the caller does all retrying.
 *
 * Requests are sent one at a time, in order. One times out after 2 s, and a range after 5 s. When
 * an endpoint fails, all requests get the error, the watch ends, and the next request goes to the
 * next endpoint. So a watch on a frozen node stays silent only until some request is made. A
 * request that got an error may still take effect.
 *
 * Arguments are copied. Any function but etcd_close() may be called from inside a callback.
 */
#pragma once

#include <event2/event.h>

#include "config/config.h"
#include "etcd/etcd_types.h"

struct etcd;

/* Runs exactly once, later, from the loop. May be NULL. The reply lasts for the call. */
typedef void etcd_callback(const struct etcd_reply *reply, void *context);

/* Borrows `config`, which has an endpoint. Never fails, and contacts nobody yet. */
struct etcd *etcd_open(struct event_base *base, const struct config *config);

/* For a reload: reads the TLS and password files again. The endpoints stay. */
void etcd_reconfigure(struct etcd *etcd, const struct config *config);

/* Drops what is in flight, without callbacks. Takes NULL. */
void etcd_close(struct etcd *etcd);

/* The URL in use, for messages. */
const char *etcd_endpoint(const struct etcd *etcd);

/* Every key that starts with `prefix`, in byte order. Linearizable. */
void etcd_range(struct etcd *etcd, const char *prefix, etcd_callback *callback, void *context);

/* Does all of `ops` if all of `compares` hold, and else nothing. etcd allows 128 of each. */
void etcd_txn(struct etcd *etcd, const struct etcd_compare *compares, size_t compare_count,
              const struct etcd_op *ops, size_t op_count, etcd_callback *callback, void *context);

/* A lease ends, and takes its keys with it, when it is revoked or not kept alive for `seconds`. */
void etcd_grant(struct etcd *etcd, unsigned seconds, etcd_callback *callback, void *context);
void etcd_keep_alive(struct etcd *etcd, int64_t lease, etcd_callback *callback, void *context);
void etcd_revoke(struct etcd *etcd, int64_t lease, etcd_callback *callback, void *context);

/*
 * Follows changes under `prefix` from `from_revision` on, in place of any earlier watch. The
 * callback runs for each message with events, and a last time with `error` set when the watch has
 * ended for any reason. A reply's `revision` is that of its last event.
 */
void etcd_watch(struct etcd *etcd, const char *prefix, int64_t from_revision,
                etcd_callback *callback, void *context);

/* Ends the watch, if there is one, with no further callback. */
void etcd_unwatch(struct etcd *etcd);
