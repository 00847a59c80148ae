/*
 * The client of etcd, on the main thread's loop. It never blocks, and the caller does all retrying.
 *
 * Requests are sent one at a time, in order. One times out after 2 s, and a range after 5 s. When
 * an endpoint fails, all requests get the error, the watch ends, and the next request goes to the
 * next endpoint. So a watch on a frozen node stays silent only until some request is made. A
 * request that got an error may still take effect.
 *
 * Arguments are copied, and a prefix ends in an ASCII byte. Any function but etcd_close() may be
 * called from inside a callback.
 */
#pragma once

#include <event2/event.h>

#include "config/config.h"
#include "etcd/etcd_types.h"

/* Runs exactly once, later, from the loop. The reply lasts for the call. */
typedef void etcd_callback(const struct etcd_reply *reply);

/* Borrows `config`, which has an endpoint. Never fails, and contacts nobody yet. */
void etcd_open(struct event_base *base, const struct config *config);

/* For a reload: reads the TLS and password files again. The endpoints stay. */
void etcd_reconfigure(const struct config *config);

/* Drops what is in flight, without callbacks. */
void etcd_close(void);

/* The URL in use, for messages. */
const char *etcd_endpoint(void);

/* Every key that starts with `prefix`, in byte order. Linearizable. */
void etcd_range(const char *prefix, etcd_callback *callback);

/* Does nothing unless its condition holds. */
void etcd_write(const struct etcd_write *write, etcd_callback *callback);

/* A lease ends, and takes its keys with it, when it is revoked or not kept alive for `seconds`. */
void etcd_grant(unsigned seconds, etcd_callback *callback);
void etcd_keep_alive(int64_t lease, etcd_callback *callback);
void etcd_revoke(int64_t lease, etcd_callback *callback);

/*
 * Follows changes under `prefix` from `from_revision` on, in place of any earlier watch. The
 * callback runs for each message with events, and a last time with `error` set when the watch has
 * ended for any reason. A reply's `revision` is that of its last event.
 */
void etcd_watch(const char *prefix, int64_t from_revision, etcd_callback *callback);

/* Ends the watch, if there is one, with no further callback. */
void etcd_unwatch(void);
