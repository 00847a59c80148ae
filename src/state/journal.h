/*
 * The file that entries are appended to, by a thread of its own. To compact it, the main thread
 * adds entries for the whole state to a *draft*: a new file, which then replaces it.
 *
 * A write error marks the file as incomplete. From then on entries are dropped, until a draft
 * succeeds.
 */
#pragma once

#include "state/folder.h"
#include "state/format.h"

/* Any thread. Neither waits for the disk. For `key`, see unwritten_note(). */
void journal_add(const struct entry *entry);
void journal_add_awaited(const struct entry *entry, struct span key);

/* Any thread. The file's bytes, and whether a write error has left it incomplete. */
uint64_t journal_size(void);
bool journal_has_failed(void);

/* The rest is the main thread's. */

/* Borrows `folder`. The first entries must be a draft's. */
void journal_open(const struct folder *folder, uint64_t boot);

/* Between these two, nothing is written. */
void journal_begin_draft(void);
void journal_end_draft(void);

/* After journal_stop(). Writes what has been added, as the thread would. */
void journal_write(void);

/* Starts and ends the thread. The first logs the cause and returns false if it cannot. */
bool journal_start(void);
void journal_stop(void);

/* Has the thread sync the file, and see that it still exists. */
void journal_request_sync(void);

/* After journal_stop(). Marks the file as whole. */
void journal_seal(void);

/* After journal_stop(). Writes nothing. */
void journal_close(void);
