/*
 * A reply's size is not known until it arrives. One that finds no room is dropped, and its read is
 * set aside, to be asked again later. This module keeps that from showing in the client's order:
 *
 * - A read is pinned, and its reply always kept, once a write of its key has followed it. So is a
 *   read that would get another answer because it has run before.
 * - Later reads of the key are set aside with it, or they could show an older value than it does.
 * - While any read is set aside, the client's newer requests wait.
 */
#pragma once

#include "base/bloom.h"
#include "route/route.h"

/* What one client's reads need for that. It starts as zeros. */
struct rereads {
    unsigned owed;      /* reads that are set aside or outdated */
    unsigned pinned;    /* reads that are pinned and unfinished */
    struct bloom *keys; /* of the unfinished reads, while writes follow many of them; or NULL */
};

/* False for the commands that never pin a read. */
static inline bool reread_may_pin(const struct command *command)
{
    return command->traits & TRAIT_WRITES ||
           (command->traits & (TRAIT_META | TRAIT_CACHEABLE)) == TRAIT_META;
}

/* How many reads it would pin to send the newest request, that one included; and doing so. */
unsigned reread_count_pins(struct rereads *rereads, struct request *newest);
void reread_pin(struct rereads *rereads, struct request *newest);

/* Routes the newest request. False as for route_submit(). */
static inline bool reread_submit(struct rereads *rereads, struct request *request)
{
    if (rereads->keys && request->command.traits & TRAIT_READS)
        bloom_add(rereads->keys, request->command.key, request->command.key_length);
    /* It may finish, and even be set aside, before route_submit() returns. */
    request->stage = STAGE_SENT;
    if (route_submit(request))
        return true;
    request->stage = STAGE_UNSENT;
    return false;
}

/* The same for a read that was set aside. */
bool reread_ask_again(struct rereads *rereads, struct request *read);

/* Drops the reply of a finished read and reopens it, unless the client must get that very reply. */
void reread_set_aside(struct rereads *rereads, struct request *read);

/*
 * The same for a miss, which leaves no traces. False if a later request of the client forbids it.
 */
bool reread_set_miss_aside(struct rereads *rereads, struct request *read);

/* Call when a request that is pinned or owed finishes. True if it should be set aside. */
bool reread_note_finished(struct rereads *rereads, struct request *request);
