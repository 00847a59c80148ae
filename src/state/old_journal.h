/* What only version 1 of the journal has, which release 0.2.0 wrote. Main thread. */
#pragma once

#include "config/config.h"
#include "state/format.h"

struct ledger;
struct old_journal;

/* `ledger_of` finds or makes the ledger that had an id in the file. */
struct old_journal *old_journal_new(const struct seal *seal,
                                    struct ledger *(*ledger_of)(void *context, uint32_t id),
                                    void *context);

/* False for an entry that makes no sense. */
bool old_journal_read(struct old_journal *old, const struct entry *entry);

/*
 * Once its servers have been made. Turns its snapshot into maps, and its watermarks and debts into
 * what the ledgers have today. Does nothing and returns false if the snapshot makes no sense.
 */
bool old_journal_apply(struct old_journal *old, const struct config *config, uint64_t boot);

/* Takes NULL too. */
void old_journal_free(struct old_journal *old);
