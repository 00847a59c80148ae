/*
 * The file that entries are appended to. To compact it, the main thread writes a draft that states
 * everything afresh, and renames that over it. Entries go to both meanwhile, so nobody waits.
 *
 * A write error empties the file, which tells the next start to trust nothing. From then on entries
 * are dropped, until a draft succeeds.
 */
#pragma once

#include "state/folder.h"
#include "state/format.h"

/* Main thread. Borrows `folder`. There is no file to append to until the first draft is done. */
void journal_open(const struct folder *folder, uint64_t boot);

/* Main thread, when no other runs. Writes nothing. */
void journal_close(void);

/* Any thread. An entry is in the file once any thread's next commit has returned. */
void journal_add(const struct entry *entry);
void journal_commit(void);

/* Any thread. */
uint64_t journal_size(void);
bool journal_has_failed(void);

/* The rest is the main thread's. */

/* Commits, and waits for the disk. `stopped` says that nothing will follow. */
void journal_sync(bool stopped);

void journal_begin_draft(void);

/* For an entry that the file has already. */
void journal_add_to_draft(const struct entry *entry);

/* Writes what the draft has gathered. Returns its size, or 0 if it has failed. */
uint64_t journal_write_draft(void);

/* Puts the draft in the file's place. Logs the cause and returns false if it cannot. */
bool journal_end_draft(void);

/*
 * A last draft, in `file`, when no other thread runs. It needs no journal_open(), and leaves the
 * journal complete. The second sets errno if it fails.
 */
void journal_begin_export(int file);
bool journal_end_export(uint64_t boot);
