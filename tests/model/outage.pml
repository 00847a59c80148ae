/*
 * A server goes out and comes back in without end, with its items, while proxies read and write a
 * key. Each proxy may fail to reach it at any time. The key's other holder is a second replica or,
 * with -DSTAND_IN, a stand-in.
 *
 * Checked: the promise.
 */

#define IN 1
#define LEAVING 2
#define OUT 3
#define JOINING 4
#define REPAYING 5 /* like joining, but posted as a step, so no proxy skips the server any more */

typedef Map {
    byte state = IN;
    byte debtors;
    bool is_confirmed
}
Map stood, offered;

/* Debtors don't affect each other, so one name is enough. The writer may or may not bear it. */
#define DEBTOR 1
#define ANYBODY 2 /* the name `*` */

#ifdef WITHOUT_CONFIRMATION
#define IS_CONFIRMED (offered.state == OUT && offered.debtors & DEBTOR)
#else
#define IS_CONFIRMED offered.is_confirmed
#endif

#define REQUESTS 1
#define VIEW (offered.state * 2 + IS_CONFIRMED)
#include "requests.pml"
#define STATE (MINE / 2)
#define IS_RETURNING (STATE == JOINING || STATE == REPAYING)
#define MAY_SKIP (MINE % 2 && !has_restarted)

bit server, other; /* the items */
bool has_old_id;    /* The write names its stand-in's item after an earlier outage. */
bool has_record;
bool has_restarted; /* The debtor has a new name then. */
byte paid;          /* the names that may be taken off */

/* Under a view that is not listed, the write waits. */
inline write_other() {
    if
#ifdef STAND_IN
    :: STATE == IN
    :: MAY_SKIP -> other = (has_old_id -> other : written)
#ifdef WITHOUT_WAIT_IN_JOINING
    :: IS_RETURNING
#endif
#ifdef WITHOUT_WAIT_IN_LEAVING
    :: STATE == LEAVING
#endif
#else
    :: MINE -> other = written
#endif
    fi
}

inline write_server() {
    if
    :: STATE == IN -> server = written
    :: STATE > IN -> server = NOTHING
#ifdef WITHOUT_JOINING
    :: IS_RETURNING
#endif
#ifdef WITHOUT_RECORD_FIRST
    :: MAY_SKIP -> records_late = true
#else
    :: MAY_SKIP -> has_record = true
#endif
    fi
}

/* The two commands of a write land in any order, or fail. */
active proctype writer() {
    bool wrote_other, wrote_server, records_late;
    do
    :: atomic { !MINE -> begin_write() }
    :: atomic { write_other(); wrote_other = true }
    :: atomic { write_server(); wrote_server = true }
    :: atomic { MINE == VIEW -> voided = 0 } /* A later lease will do, if the view is the same. */
    :: atomic { wrote_other && wrote_server -> succeed() }
    :: atomic {
           has_record = has_record || records_late;
           wrote_other = false;
           wrote_server = false;
           records_late = false;
           has_old_id = false;
           end()
       }
    :: atomic { /* It restarts without its state. */
           !MINE ->
           has_record = false;
#ifndef WITHOUT_NEW_NAME
           has_restarted = true
#endif
       }
    od
}

active proctype reader() {
    do
    :: atomic { offered.state == IN -> read(server) }
#ifdef WITHOUT_LEAVING
    :: atomic { offered.state == LEAVING -> read(server) }
#endif
#ifdef STAND_IN
    :: atomic { offered.state == OUT -> read(other) }
#else
    :: read(other)
#endif
    od
}

#ifdef WITHOUT_REPAYING
#define PAYING JOINING
#else
#define PAYING REPAYING
#endif

inline assign(to, from) {
    to.state = from.state;
    to.debtors = from.debtors;
    to.is_confirmed = from.is_confirmed
}

inline enter(new_state) {
    offered.state = new_state;
    offered.is_confirmed = new_state == OUT && offered.debtors & DEBTOR
}

active proctype leaders() {
    do
    :: atomic { assign(offered, stood) }

    /* Amendments. */
    :: atomic { offered.state != OUT -> enter(LEAVING) }
    :: atomic { offered.state == LEAVING || offered.state == OUT -> enter(JOINING) }
    :: atomic {
           offered.state == LEAVING || offered.state == OUT ->
           offered.debtors = offered.debtors | DEBTOR
       }
    :: atomic { offered.debtors -> offered.debtors = ANYBODY; offered.is_confirmed = false }
    :: atomic { offered.state == PAYING -> offered.debtors = offered.debtors & ~(paid & DEBTOR) }
    :: atomic { offered.state == PAYING -> offered.debtors = offered.debtors & ~(paid & ANYBODY) }

    /* The debtor deletes its recorded keys. For `*`, the leader cleans the server. */
    :: atomic {
           offered.state == PAYING && !has_restarted ->
           server = (has_record -> NOTHING : server);
           has_record = false;
           paid = paid | DEBTOR
       }
    :: atomic {
           offered.state == PAYING && offered.debtors & ANYBODY ->
#ifndef WITHOUT_CLEANING
           server = NOTHING;
#endif
           paid = paid | ANYBODY
       }

    /* Steps. */
    :: atomic { stood.state == LEAVING || stood.state == OUT -> assign(offered, stood); enter(OUT) }
    :: atomic { stood.state == JOINING -> assign(offered, stood); enter(PAYING) }
    :: atomic { stood.state == PAYING && stood.debtors == 0 -> assign(offered, stood); enter(IN) }

    :: d_step { /* The map on offer has stood. */
           assign(stood, offered);
           paid = (stood.state == PAYING -> paid : 0);
#if defined(STAND_IN) && !defined(WITHOUT_OUTAGE_ID)
           if
           :: stood.state == LEAVING -> /* The outage has a new id. */
               other = NOTHING;
               has_old_id = view[WRITER] != 0
           :: else
           fi;
#endif
           end_other_leases()
       }
    od
}
