/*
 * Requests for one key, and the promise: once a write has succeeded, no read that starts later
 * returns an older value. Each request may come through another proxy, and may freeze anywhere.
 *
 * The includer defines VIEW: all that matters to a proxy in the map that is on offer. By map.pml,
 * that is the last map that stood, or any descendant. It can go back and forth among those.
 */

#define BIT(n) (1 << (n))
#define ME BIT(_pid)
#define WRITER 0 /* its _pid */

/*
 * Writes come one at a time, and store the OLD value up to some moment. What they store after that
 * is as harmless as a miss. So one bit is enough, and evicting the item would change nothing.
 * Assumed (the third end): no command lands after its write has ended.
 */
#define NOTHING 0
#define OLD 1
bit written = OLD;
bool old_is_stale;

byte view[REQUESTS]; /* what each began under, or 0 while there is none */
byte voided;         /* the requests whose map has had its last lease */
byte spared;         /* those that have outlived one change, which only a switch allows */
hidden byte n;

#define MINE view[_pid]
#define HAS_LEASE (!(voided & ME))

/* The map on offer has stood, so the leases on all others have run out. */
inline end_other_leases() {
    for (n : 0 .. REQUESTS - 1) {
        if
        :: view[n] && view[n] != VIEW ->
#ifdef WITHOUT_LEASE_PER_MAP /* A request goes on under the lease of the next map. */
            voided = voided | spared & BIT(n);
            spared = spared | BIT(n)
#else
            voided = voided | BIT(n)
#endif
        :: else
        fi
    }
    skip
}

inline begin_write() {
    if
    :: MINE = VIEW
#ifdef WITHOUT_LEASE_AT_START
    :: MINE = EARLIER_VIEW; voided = voided | ME
#endif
    fi;
    if
    :: written = NOTHING
    :: true
    fi
}

inline succeed() {
#ifdef WITHOUT_LEASE_AT_REPLY
    old_is_stale = written != OLD
#else
    old_is_stale = old_is_stale || written != OLD && HAS_LEASE
#endif
}

inline end() {
    MINE = 0;
    voided = voided & ~ME;
    spared = spared & ~ME
}

/*
 * A read takes no time here. A slow one could find nothing worse: from the success on, only a copy
 * stores the old value, and a quick read under the copy's own map finds that.
 */
inline read(found) {
    assert(!(old_is_stale && found == OLD))
}
