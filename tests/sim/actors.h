/* The clients. Each sends a pipeline, waits for all its replies, and may then send another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "requests.h"

/* Those that have no connection make one. */
void actors_connect(void);

/* `processes` has a bit for each proxy that takes clients now. Some idle ones change proxy. */
void actors_spread(unsigned processes);

/* What has no answer yet will never get one, and has had any effect by `over_by`. */
void actors_disconnect(uint64_t over_by);

/* The same, for the clients of one proxy. */
void actors_leave(unsigned process, uint64_t over_by);

/* Rouses them again and again for that long. */
void actors_keep_busy(uint64_t duration);

/* From now on they seldom send anything unbidden, so that a stale item lasts until it is read. */
void actors_quieten(void);

/* From now on they mostly gather on one of these keys, if there are any. It has a bit for each. */
void actors_favour(unsigned keys);

/* Has them send a few pipelines, starting within `spread`, and mostly on one key. */
void actors_rouse(uint64_t spread);

/* Has each of them read the key that they last gathered on, or else every key. */
void actors_compare_notes(bool on_every_key);

/*
 * Has a client of one of those proxies write some keys, and all read those once that is answered.
 */
void actors_write_then_read(unsigned processes);

/* The same, but it sets or deletes every key, and some of its proxy may be frozen. */
void actors_replace_all(unsigned processes);

/* The same, with this request for every key. */
void actors_write_all(unsigned processes, request_writer *write);

/* Has one of them flush, while all read. */
void actors_flush(void);

/* The same for a client of that proxy. */
void actors_flush_through(unsigned process);

/* Has one of them read every key. */
void actors_read_all(void);

/* Has one of them store every key, so that a copy which misses that is stale. */
void actors_store_all(void);

bool actors_are_idle(void);

/* Fails the run with a request that has no answer, if there is one. */
void actors_check_answered(void);
