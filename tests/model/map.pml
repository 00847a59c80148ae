/*
 * How proxies agree on a map: leases, puts, claims and steps. What a map says is left open.
 *
 * Checked: once a step can serve, every lease is on a map that descends from the step's parent.
 * The other models build on just that, and say that the parent "has stood".
 *
 * A proxy here has no memory: it may come up with any map that was ever made. That covers proxies
 * that freeze or restart, and maps that lay hidden on a server which the others could not reach.
 * It also lets one process stand for all the proxies that reach the same servers.
 */

/* Assumed (the first end): any two proxies share a server that both reach. */
#if defined(TRIANGLE) /* Each of three proxies is cut off from another of three servers. */
#define PROXIES 3
#define SERVERS 3
#elif defined(PAIR) /* Two proxies share two servers. */
#define PROXIES 2
#define SERVERS 2
#else /* All share one server. Any others could only hide maps, or hold them up. */
#define PROXIES 1
#define SERVERS 1
#endif
#define LEFT(p) (p % SERVERS)
#define RIGHT(p) ((p + 1) % SERVERS)

#define BIT(n) (1 << (n))
#define MAX(a, b) (a > b -> a : b)

/* Maps are numbered from 1 as they are made. An epoch is a step's claim, then the amendments. */
typedef Map {
    byte step, amendments, id;
    byte ancestors; /* a bit for each, and one for itself */
    byte relies_on  /* the ancestors that it takes every proxy to go by */
}
Map maps[MAPS + 1];
byte made;

#ifdef WITHOUT_ANCESTORS /* A rival amendment gets past a claim too. */
#define AMENDS(m, old) (old != EMPTY && maps[m].step == maps[old].step)
#else
#define AMENDS(m, old) (maps[m].step == maps[old].step && maps[m].ancestors & BIT(old))
#endif

#ifdef WITHOUT_CLAIMS /* Steps and amendments count alike, and any map may replace a lower one. */
#define EPOCH(m) (maps[m].step + maps[m].amendments)
#define ADMITS(s, m) true
#else
#define EPOCH(m) (maps[m].step * MAPS + maps[m].amendments)
#define ADMITS(s, m) (maps[m].step >= item[s].claim || AMENDS(m, item[s].map))
#endif
#define RANK(m) (EPOCH(m) * 16 + maps[m].id)

/* What a round knows a map by. */
#ifdef WITHOUT_ID
#define NAME(m) BIT(maps[m].step * 3 + maps[m].amendments)
#else
#define NAME(m) BIT(m)
#endif

#define EMPTY 0 /* or absent, since anybody may add an empty item */
typedef Item {
    byte map, claim;
    byte claimer;             /* the proxy whose claim was the last write, as a bit */
    byte refill, refill_claim /* a cas that is on its way to the empty item */
}
Item item[SERVERS];
byte evictions;

/*
 * Time. A lease counts from before the proxy asked, so it can't outlast a wait of one lease that
 * begins after the answer. Nothing else ends a lease here, so an absent map continues it.
 */
byte shown[SERVERS];       /* the maps that a server has shown since an item last stood there */
byte stood_claim[SERVERS]; /* that item's claim, which every proxy with a lease has seen */

#ifdef WITHOUT_ABSENT_RULE
#define VOUCHES(s, m) (shown[s] & NAME(m) || item[s].map == EMPTY)
#else
#define VOUCHES(s, m) (shown[s] & NAME(m))
#endif

#ifdef WITHOUT_CLEAN_RENEWAL
#define MAY_HAVE_LEASE(p, m) (VOUCHES(LEFT(p), m) || VOUCHES(RIGHT(p), m))
#else
#define MAY_HAVE_LEASE(p, m) (VOUCHES(LEFT(p), m) && VOUCHES(RIGHT(p), m))
#endif
#define MAY_SERVE(m) (MAY_HAVE_LEASE(0, m) || MAY_HAVE_LEASE(1, m) || MAY_HAVE_LEASE(2, m))

byte relied_on, newest_step; /* of all the maps that could ever serve */
hidden byte n;

inline check() {
    for (n : 1 .. made) {
        relied_on = relied_on | (MAY_SERVE(n) -> maps[n].relies_on : 0);
        newest_step = (MAY_SERVE(n) -> MAX(maps[n].step, newest_step) : newest_step)
    }
    for (n : 1 .. made) {
        assert(!MAY_SERVE(n) || (maps[n].ancestors & relied_on) == relied_on)
    }
    skip
}

inline store(new_map) {
    d_step {
        item[s].map = new_map;
        shown[s] = shown[s] | (item[s].map != EMPTY -> NAME(item[s].map) : 0);
#ifndef WITHOUT_ONE_TOKEN
        item[s].claimer = 0;
#endif
#ifndef WITHOUT_EMPTY_ITEM /* A plain `add` would work after a later eviction too. */
        item[s].refill = EMPTY;
        item[s].refill_claim = 0;
#endif
        check()
    }
}

/* Makes a child of map m. Its id is above all earlier ones or, if there can be a tie, below. */
inline make(new_step, new_amendments, reliance) {
    made++;
    maps[made].step = new_step;
    maps[made].amendments = new_amendments;
    maps[made].ancestors = maps[m].ancestors | BIT(made);
    maps[made].relies_on = reliance;
    maps[made].id = 8 + made;
    for (m : 1 .. made - 1) {
        if
        :: EPOCH(m) == EPOCH(made) -> maps[made].id = 8 - made
        :: true
        fi
    }
    m = made
}

/* A cas that succeeds is as good as reading and writing at once. */
#ifdef WITHOUT_CAS
#define REPLACES(rank) true
#else
#define REPLACES(rank) (item[s].map != EMPTY && rank > RANK(item[s].map) && ADMITS(s, m))
#endif

/*
 * Assumed (the second end): a proxy with a lease refills an evicted map's item within a lease,
 * unless another server that all proxies share still has the map.
 */
#ifdef WITHOUT_WAIT_ON_EMPTY
#define MAY_STAY_EMPTY true
#else
#define MAY_STAY_EMPTY (evictions == 0)
#endif

/* What a proxy can do at server s with map m. */
inline put() {
    if
    :: REPLACES(RANK(m)) -> store(m)
    /* Any map may be amended, even without a clean round. */
    :: made < MAPS && (REPLACES((EPOCH(m) + 1) * 16 + 15) || m == item[s].map) ->
        make(maps[m].step, maps[m].amendments + 1, maps[m].relies_on);
        if
        :: REPLACES(RANK(m)) -> store(m)
        :: else
        fi
    :: item[s].map == EMPTY && MAY_STAY_EMPTY && ADMITS(s, m) -> store(m)
    :: item[s].map == EMPTY && MAY_HAVE_LEASE(_pid, m) ->
        item[s].refill = m;
        item[s].refill_claim = MAX(stood_claim[LEFT(_pid)], stood_claim[RIGHT(_pid)])
#ifdef PAIR
    :: item[s].map == EMPTY && item[1 - s].map != EMPTY && RANK(m) >= RANK(item[1 - s].map) ->
        item[s].refill = m;
        item[s].refill_claim = item[1 - s].claim
#endif
    :: else
    fi
}

/* The proxy finds its claim on a server unchanged after a lease. */
inline stand(at) {
    if
#if defined(WITHOUT_STANDING)
    :: true
#elif defined(WITHOUT_ONE_TOKEN)
    :: evictions > 0 /* Leases went on while the item was away. */
#endif
    :: item[at].map != EMPTY -> shown[at] = NAME(item[at].map)
    :: else
    fi;
#ifndef WITHOUT_WAIT_ON_CLAIM /* Only the map has stood, and the claim comes after. */
    stood_claim[at] = MAX(item[at].claim, stood_claim[at]);
#endif
    item[at].claimer = 0
}

#define LEFT_ITEM item[LEFT(_pid)]
#define RIGHT_ITEM item[RIGHT(_pid)]
#define CLAIM LEFT_ITEM.claim
#define HAS_CLAIM (LEFT_ITEM.claimer & RIGHT_ITEM.claimer & BIT(_pid) && CLAIM == RIGHT_ITEM.claim)
#define HAS_MAPS (LEFT_ITEM.map != EMPTY && RIGHT_ITEM.map != EMPTY)

#ifdef WITHOUT_CLEAN_STEP
#define IS_CLEAN(m) (RANK(m) == MAX(RANK(LEFT_ITEM.map), RANK(RIGHT_ITEM.map)))
#else
#define IS_CLEAN(m) (LEFT_ITEM.map == m && RIGHT_ITEM.map == m)
#endif

/* The new map is only the proxy's own at first. It may be put on a server at any later time. */
inline take_step() {
    stand(LEFT(_pid));
    stand(RIGHT(_pid));
    if
    :: m != EMPTY && IS_CLEAN(m) && CLAIM > maps[m].step ->
#ifdef WITHOUT_CLAIMS
        make(EPOCH(m) + 1, 0, maps[m].ancestors)
#else
        make(CLAIM, 0, maps[m].ancestors)
    /*
     * A step that changes nothing, to get past a claim whose own step never came.
     * Assumed (the second end): if the newest step was evicted, it is back within a lease.
     */
    :: m != EMPTY && CLAIM > maps[m].step && (maps[m].step >= newest_step || evictions == 0) &&
       maps[m].step >= MAX(maps[LEFT_ITEM.map].step, maps[RIGHT_ITEM.map].step) ->
        make(CLAIM, 0, maps[m].relies_on)
#endif
    :: m == EMPTY && IS_CLEAN(m) -> /* A pool's first map, which can't serve beside another. */
        make(CLAIM, 0, BIT(made))
    :: else
    fi
}

/* Each `atomic` is one action: a put, a claim, or a step once the claim has stood. */
active [PROXIES] proctype proxy() {
    byte s, m;
#ifndef NEW_POOL
    made > 0;
#endif
    do
    :: atomic {
            if
            :: s = LEFT(_pid)
            :: SERVERS > 1 -> s = RIGHT(_pid)
            fi;
            if
            :: made > 0 -> select (m : 1 .. made); put()
            :: item[s].claim < CLAIMS && (item[s].map != EMPTY || MAY_STAY_EMPTY) ->
                select (m : item[s].claim + 1 .. CLAIMS);
                item[s].claim = m;
                store(item[s].map);
                item[s].claimer = BIT(_pid)
            :: made < MAPS && HAS_CLAIM && (HAS_MAPS || MAY_STAY_EMPTY) ->
                select (m : EMPTY .. made);
                take_step()
#ifdef WITHOUT_FIRST_CLAIM
            :: made < MAPS && item[s].map == EMPTY -> make(0, 0, BIT(made))
#endif
            :: else
            fi;
            s = 0;
            m = 0
        }
    od
}

/* A flush, or a server's restart, is an eviction too. */
active proctype servers() {
    byte s, m;
#ifndef NEW_POOL
    atomic {
        make(0, 0, 0);
        for (s : 0 .. SERVERS - 1) {
            store(m)
        }
    }
#endif
    do
    :: atomic {
            select (s : 0 .. SERVERS - 1);
            if
            :: item[s].map != EMPTY && evictions < EVICTIONS ->
                evictions++;
                item[s].claim = 0;
                store(EMPTY)
            :: item[s].map == EMPTY && item[s].refill != EMPTY ->
                item[s].claim = MAX(item[s].refill_claim, item[s].claim);
                store(item[s].refill)
            :: else
            fi;
            s = 0;
            m = 0
        }
    od
}
