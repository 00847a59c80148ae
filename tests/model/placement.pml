/*
 * A key moves between two servers, there and back without end, while proxies read, write and copy
 * it. So it keeps coming to a server that may have an old copy.
 *
 * Checked: the promise, and that cleaning never deletes an item that is in use.
 */

#define STABLE 1
#define LEARNING 2
#define SWITCHING 3
#define MOVING 4
#define DELETING 5

/* A map is a stage and an owner. No amendment changes those. */
#define MAP(stage, owner) ((stage) * 2 + (owner))
#define STAGE(map) (map / 2)
#define OWNER(map) (map % 2)
#define OTHER(map) (1 - map % 2)
#define READS_BOTH(map) (STAGE(map) != STABLE && STAGE(map) != DELETING)

byte stood = MAP(STABLE, 0), offered = MAP(STABLE, 0);

#define REQUESTS 2 /* a write and a copy */
#define VIEW offered
#define EARLIER_VIEW MAP(STABLE, OTHER(stood))
#include "requests.pml"

bit item[2];
bool has_token[2]; /* whether the cleaner has the item's CAS token */
byte lock;         /* the copy lock's holder, as a bit */

#ifdef WITHOUT_COPY_LOCK
#define LOCK_IS_FREE true
#else
#define LOCK_IS_FREE (lock == 0)
#endif

inline store(server, new_value) {
    item[server] = new_value;
    has_token[server] = false
}

#ifdef WITHOUT_LOCK_AT_REPLY
#define KEPT_LOCK true
#else
#define KEPT_LOCK (lock & ME)
#endif

/* The two commands of a write land in any order, or fail. */
active proctype writer() {
    bool stored, deleted;
    do
    :: atomic {
           !MINE && (STAGE(offered) == STABLE || LOCK_IS_FREE) ->
           begin_write();
           lock = (STAGE(MINE) == STABLE -> lock : lock | ME)
       }
    :: atomic { MINE && !stored -> store(OWNER(MINE), written); stored = true }
    :: atomic { STAGE(MINE) > STABLE && !deleted -> store(OTHER(MINE), NOTHING); deleted = true }
    :: atomic { stored && (STAGE(MINE) == STABLE || deleted && KEPT_LOCK) -> succeed() }
    :: atomic { MINE -> stored = false; deleted = false; lock = lock & ~ME; end() }
    od
}

#if defined(WITHOUT_LEASE_AT_COPY)
#define MAY_COPY (lock & ME)
#elif defined(WITHOUT_LOCK_AT_COPY)
#define MAY_COPY HAS_LEASE
#else
#define MAY_COPY (lock & ME && HAS_LEASE)
#endif

/*
 * After a miss, or in the sweep. A copy is sent only while the lease and the lock have a time-out
 * left. Assumed (the third end): it lands by then, and (the second) some server keeps the lock.
 */
active proctype copier() {
    do
    :: atomic {
           READS_BOTH(offered) && LOCK_IS_FREE && item[OTHER(offered)] == OLD ->
           MINE = VIEW;
           lock = lock | ME
       }
       atomic {
           if
           :: MAY_COPY && item[OWNER(MINE)] == NOTHING -> store(OWNER(MINE), OLD)
           :: true
           fi;
           lock = lock & ~ME;
           end()
       }
    od
}

active proctype reader() {
    do
    :: read(item[OWNER(offered)])
    :: atomic { READS_BOTH(offered) -> read(item[OTHER(offered)]) }
    od
}

byte cleaning; /* the map under which the cleaner began, until another has stood */
bool is_cleaned;

/* Assumed (the third end): a write to a former owner does not land several stages late. */
#define WRITE_IS_LATE (view[WRITER] && OWNER(view[WRITER]) == OTHER(offered))
#define MAY_CLEAN (STAGE(offered) == STABLE && !is_cleaned && !WRITE_IS_LATE)

/* It lists the server, deletes the key by its token, and reports. After EX it looks again. */
active proctype cleaner() {
    bit target;
    do
    :: atomic {
           MAY_CLEAN ->
           cleaning = offered;
           target = OTHER(offered);
           has_token[target] = item[target] == OLD
       }
       atomic {
           if
#ifdef WITHOUT_CLEANING_BY_TOKEN
           :: item[target] == OLD ->
#else
           :: has_token[target] ->
#endif
               assert(target != OWNER(stood));
               store(target, NOTHING)
           :: else
           fi;
#ifndef WITHOUT_LOOKING_AGAIN
           cleaning = (item[target] == NOTHING -> cleaning : 0);
#endif
           target = 0
       }
       atomic { is_cleaned = is_cleaned || cleaning; cleaning = 0 }
    od
}

#ifdef WITHOUT_CLEANING
#define MAY_BEGIN true
#else
#define MAY_BEGIN is_cleaned
#endif

#ifdef WITHOUT_LEARNING
#define FIRST_STEP MAP(SWITCHING, OTHER(stood))
#else
#define FIRST_STEP MAP(LEARNING, OWNER(stood))
#endif

#ifdef WITHOUT_DELETING
#define AFTER_MOVING STABLE
#else
#define AFTER_MOVING DELETING
#endif

active proctype leaders() {
    do
    :: offered = stood
    :: atomic { MAY_CLEAN -> store(OTHER(offered), NOTHING); is_cleaned = true } /* a rival's */
    :: atomic { STAGE(stood) == STABLE && MAY_BEGIN -> offered = FIRST_STEP }
    :: atomic { STAGE(stood) == LEARNING -> offered = MAP(SWITCHING, OTHER(stood)) }
    :: atomic { STAGE(stood) == SWITCHING -> offered = MAP(MOVING, OWNER(stood)) }
    :: atomic { STAGE(stood) == MOVING -> offered = MAP(AFTER_MOVING, OWNER(stood)) }
    :: atomic { STAGE(stood) == DELETING -> offered = MAP(STABLE, OWNER(stood)) }
    /* A rollback needs no cleaning while writes still go to the old owner. */
    :: atomic { STAGE(stood) == MOVING -> offered = MAP(LEARNING, OWNER(stood)) }
    :: d_step { /* The map on offer has stood. */
           offered != stood ->
           stood = offered;
           is_cleaned = is_cleaned && STAGE(stood) == STABLE;
#ifndef WITHOUT_LEASE_AT_CLEANING
           cleaning = (cleaning == stood -> cleaning : 0);
#endif
           end_other_leases()
       }
    od
}

active proctype servers() {
    do
    :: lock = 0 /* It expires. */
    :: atomic { has_token[0] = false; has_token[1] = false } /* The slab mover renews tokens. */
    od
}
