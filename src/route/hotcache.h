/*
 * Answers reads of hot keys from a worker's own memory. Every write bumps a version that all
 * workers share before it is acknowledged, and a reply is used only while the version from before
 * its fetch still stands.
 */
#pragma once

#include "route/request.h"

/* Whether the request is a read that the hot cache may answer. */
bool hotcache_wants(const struct request *request);

/* Answers from memory or joins a fetch that is under way. False if the caller has to fetch it. */
bool hotcache_serve(struct request *request);

/*
 * For every request that finishes while some pool has a policy, before its reply is altered.
 * Returns the calls of the requests that waited for its reply and cannot use it, for the caller to
 * fetch.
 */
struct call_queue hotcache_note_finished(struct request *request);

/* Frees this worker's entries that are past their time or from before a reload, or all of them. */
void hotcache_expire(void);
void hotcache_stop(void);

/* Main thread. Sets how much memory each worker's cache may take. */
void hotcache_set_limit(size_t bytes_per_worker);
