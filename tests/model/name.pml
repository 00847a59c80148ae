/*
 * A server's name moves between two machines without end, and each proxy's resolver may give either
 * at any time. The key's other replica takes every write. outage.pml has the rest of an outage.
 *
 * Checked: the promise.
 */

#define IN 1
#define LEAVING 2
#define OUT 3
#define JOINING 4
#define REPAYING 5

typedef Map {
    byte state = IN;
    bit machine;
    bool has_anybody /* the debtor `*` */
}
Map stood, offered;

#define REQUESTS 1
#define VIEW (offered.state * 2 + offered.machine)
#include "requests.pml"

bit item[2];
bool is_cleaned[2]; /* since a map in `repaying` was first on offer */

active proctype writer() {
    bool has_written;
    do
    :: atomic { !MINE -> begin_write() }
    :: atomic { /* Assumed (the third end): no command lands a lease after it was sent. */
           MINE && HAS_LEASE ->
           item[MINE % 2] = (MINE / 2 == IN -> written : NOTHING);
           has_written = true
       }
    :: atomic { MINE / 2 == OUT -> has_written = true }
    :: atomic { MINE == VIEW -> voided = 0 } /* A later lease will do, if the view is the same. */
    :: atomic { has_written -> succeed() }
    :: atomic { has_written = false; end() }
    od
}

active proctype reader() {
    do
    :: atomic { offered.state == IN -> read(item[offered.machine]) }
#ifdef WITHOUT_AGREED_ADDRESS
    :: atomic { offered.state == IN -> read(item[1 - offered.machine]) }
#endif
    od
}

inline assign(to, from) {
    to.state = from.state;
    to.machine = from.machine;
    to.has_anybody = from.has_anybody
}

#if defined(WITHOUT_OUT_BEFORE_MOVE)
#define MAY_MOVE (stood.state >= IN)
#elif defined(WITHOUT_UNPAID_BEFORE_MOVE)
#define MAY_MOVE stood.has_anybody
#else
#define MAY_MOVE (stood.has_anybody && stood.state != REPAYING)
#endif

#define IS_PAID (!stood.has_anybody || is_cleaned[stood.machine])

active proctype leaders() {
    do
    :: atomic { assign(offered, stood) }

    /* Amendments. */
    :: atomic { offered.state = LEAVING }
    :: atomic { offered.state = LEAVING; offered.has_anybody = true }
    :: atomic { offered.state == LEAVING || offered.state == OUT -> offered.state = JOINING }

    :: atomic {
           offered.state == REPAYING ->
#ifdef WITHOUT_AGREED_CLEANING
           item[1 - offered.machine] = NOTHING;
#else
           item[offered.machine] = NOTHING;
#endif
           is_cleaned[offered.machine] = true
       }

    /* Steps. */
    :: atomic {
           MAY_MOVE ->
           offered.state = REPAYING;
           offered.machine = 1 - stood.machine;
           offered.has_anybody = true
       }
    :: atomic {
           stood.state == LEAVING && stood.has_anybody ->
           assign(offered, stood);
           offered.state = OUT
       }
    :: atomic { stood.state == JOINING -> assign(offered, stood); offered.state = REPAYING }
    :: atomic {
           stood.state == REPAYING && IS_PAID ->
           assign(offered, stood);
           offered.state = IN;
           offered.has_anybody = false
       }

    :: d_step { /* The map on offer has stood. */
           assign(stood, offered);
           is_cleaned[0] = is_cleaned[0] && stood.state == REPAYING;
           is_cleaned[1] = is_cleaned[1] && stood.state == REPAYING;
           end_other_leases()
       }
    od
}
