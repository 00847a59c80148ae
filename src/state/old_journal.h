/* Reads the entries that only version 1 of the journal has, from release 0.2.0. Main thread. */
#pragma once

#include "config/config.h"
#include "state/format.h"

struct ledger;

/* `ledger_of` finds or makes the ledger that had an id in the file. */
void old_journal_begin(const struct seal *seal, struct ledger *(*ledger_of)(uint32_t id));

/* Takes every entry, records too. False for a kind that version 1 does not have. */
bool old_journal_read(const struct entry *entry);

/*
 * Once the servers exist. Turns the snapshot into maps, and the watermarks and missed flushes into
 * what ledgers have today. Does nothing and returns false if the snapshot makes no sense.
 */
bool old_journal_apply(const struct config *config, uint64_t boot);

void old_journal_end(void);
