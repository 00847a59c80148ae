/*
 * Keeps a run from where the promise ends, or else notes that it has ended. Of its three ends:
 *
 * 1. Proxies share no server that they reach. Every file keeps one of the first file's servers that
 *    is well, and no fault strikes the last of those while anything else is amiss.
 * 2. The map is lost on those servers while no proxy runs that has it. Nothing later is judged.
 * 3. A write lands long after its time-out. No fault holds one up for over five seconds, and no
 *    race does for longer than a copy lock lasts.
 *
 * A copy may also land after its lock was lost on every server, or after a flush whose pause it has
 * outlasted. It may then be read until its proxy lets go of the lock. By then it must be undone.
 */
#pragma once

#include "aim.h"
#include "history.h"
#include "map/map.h"

/* Call when every proxy has the file of `setup`, and no other placement is in use. */
void promise_start_afresh(void);

/* Adds a server to the file of `setup`, if it needs one. Call before any proxy gets it. */
void promise_amend_file(void);

/* Whether a fault may strike that server. */
bool promise_spares(unsigned server);

/* The current process goes by this map. */
void promise_note_map(const struct map *map);

/* That machine has lost this item. */
void promise_note_lost(unsigned machine, const char *item);

/* A server has run this command, which had been held up since `held_from`. */
void promise_note_command(const struct moment *command, bool has_succeeded, uint64_t held_from);

/* Whether `witness` may have met a late copy, which has undone that write or flush for a moment. */
bool promise_excuses(const struct operation *write, const struct operation *witness);

/* Call whenever a map is lost, a fault begins, or a proxy ceases to run. */
void promise_review(void);
