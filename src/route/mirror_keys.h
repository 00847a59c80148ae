/*
 * The mirrored keys that have work under way, shared by all workers. Nobody knows in which order
 * the source ran two writes that overlapped, so neither may be repeated at the mirror. And only one
 * errand at a time *carries* a key there: a write that ends meanwhile has it go again.
 */
#pragma once

#include "cluster/pool.h"
#include "protocol/command.h"

/* Names the command's key at one mirror, for the functions below. */
uint64_t mirror_key_of(const struct pool *mirror, const struct command *command);

/* Before a client's write goes to the source. `has_rivals` if others may be under way unseen. */
void mirror_key_begin_write(uint64_t key, bool has_rivals);

struct ended_write {
    bool carries;          /* the caller has to, since nobody else does */
    bool alone;            /* no other write of the key overlapped it */
    uint64_t flushes_seen; /* flushes_ended() at its start, if it was alone */
};

/* Once that has ended, and before its client is answered. */
struct ended_write mirror_key_end_write(uint64_t key, bool changed_item);

/* Makes the caller the carrier, unless the key has work under way. */
bool mirror_key_claim(uint64_t key);

/* For the carrier. False if a write has ended since it last asked: it is the carrier still. */
bool mirror_key_release(uint64_t key);

/* Lets go in any case. The caller then has to record the key as missed. */
void mirror_key_give_up(uint64_t key);
