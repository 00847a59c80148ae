/*
 * Shares `memory_limit` among the clients of all workers, by three rules:
 *
 * 1. A client may work ahead by a quarter of the memory that is free. The more that clients hold,
 *    the less each may add, and some is always left. Switches call this a dynamic threshold.
 * 2. The value that a client needs next may use the rest. If it does not fit, the client waits in
 *    line for its turn, and meanwhile nobody works ahead.
 * 3. While memory is short, clients that have stopped are closed, the heaviest first.
 */
#pragma once

#include <stddef.h>

#include "base/loop.h"

/* What a client may hold however short memory is. It is never closed for so little. */
enum { PRESSURE_FLOOR = 32 << 10 };

enum turn { TURN_NONE, TURN_AWAITED, TURN_GRANTED };

/* One client's use of memory. It starts as zeros. */
struct account {
    size_t held;
    size_t parked;   /* see pressure_note_parked() */
    size_t expected; /* of replies that have yet to arrive */
    size_t claim;    /* what its turn is for */
    uint64_t ticket; /* its place in the line of all workers */
    uint64_t idle;   /* how long it has been idle */
    enum turn turn;
    bool heavy;   /* it is over the floor, or has a claim; only then do its figures count */
    bool awaited; /* the next move is the client's: to read, or to send the rest of a request */
    LIST_ENTRY(account) heavy_entry;
    TAILQ_ENTRY(account) line_entry;
};

/* What pressure asks of an account's owner. */
struct account_hooks {
    void (*wake)(struct account *account);                 /* its turn has come */
    void (*evict)(struct account *account, size_t weight); /* close the client */
    /* Whether the client could have read or sent something since the last call, and has not. */
    bool (*is_idle)(struct account *account);
};

/* All of these are for workers. */

void pressure_start(const struct account_hooks *hooks);

/* Call when an account's figures may have changed, and with zeros before it is freed. */
void pressure_note(struct account *account, size_t held, size_t expected, bool awaited);

/*
 * So much of what it holds is input that waits for a rule's limit, so nobody should wait for that.
 * With a great deal, it counts as stopped.
 */
void pressure_note_parked(struct account *account, size_t parked);

/* How much a client may hold and expect, and still ask for more. At least the floor. */
size_t pressure_share(void);

/*
 * Whether a client may keep `size` bytes that have just arrived, and so hold `held` in all. They
 * are `needed` if it can use nothing else first.
 */
bool pressure_may_keep(size_t size, size_t held, bool needed);

/*
 * Sets `size` bytes aside for what the client needs next. If that has to wait, returns false and
 * wakes the account once asking again will succeed.
 */
bool pressure_take_turn(struct account *account, size_t size);

/* Gives up the claim or the place in line, if it has either. */
void pressure_end_turn(struct account *account);

/* Finds the clients that have stopped. Call it a few times a second. */
void pressure_rescan(void);

/* Grants turns, and closes a client by rule 3. Call it after every pass of the loop. */
void pressure_relieve(void);
