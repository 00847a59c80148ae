/*
 * The keys that one server has got back, and whose old copies it must not serve. Part of a
 * snapshot.
 *
 * A server that loses a key keeps its copy, which later writes do not reach. So each change that
 * gives it keys leaves a watermark over all the keys that it did not keep just before. That takes
 * no memory for each key, and no flush.
 */
#pragma once

#include "cluster/era.h"
#include "cluster/ledger.h"

/* Of its own; and with a group's. */
enum { REGAINED_MARKS_MAX = 16, REGAINED_ALL_MARKS_MAX = 2 * REGAINED_MARKS_MAX };

struct regained_mark {
    struct watermark *watermark;
    struct era *era; /* the watermark spares the keys kept then; NULL spares none */
    bool shared;     /* a group's, which gives it anew to each snapshot */
};

struct regained {
    struct ledger *ledger;       /* that the watermarks belong to */
    struct regained_mark *marks; /* newest first */
    size_t count;

    /* What this snapshot changed, for regained_begin(). */
    bool has_new_mark;
    bool stood_in; /* it took other servers' keys under failover until now */
    bool rerouted; /* a pool that it is in, or was in, now routes differently */
    bool may_stand_in;
};

/*
 * Main thread. Carries over the marks of `before`, which may be NULL. `ended` is the era that is
 * over if the server gains keys now, and NULL if not.
 */
void regained_init(struct regained *regained, struct ledger *ledger, const struct regained *before,
                   struct era *ended);

/* Main thread. regained_init() with one new mark, which spares no key. */
void regained_init_afresh(struct regained *regained, struct ledger *ledger);

/* Main thread. Adds one of a group's marks, of which there are at most REGAINED_MARKS_MAX. */
void regained_add_shared(struct regained *regained, struct watermark *watermark, struct era *era);

void regained_destroy(struct regained *regained);

/*
 * Arms what this snapshot has added. Call it once, when no thread routes by an earlier one:
 * 1. A watermark is taken while one thread still sends a key to the server, which stores it.
 * 2. That thread overwrites the key elsewhere.
 * 3. The server gets the key, and its copy lies above the watermark.
 */
void regained_begin(const struct regained *regained);

/* The watermark that the server's copy of one of its keys must lie above, or NULL. */
const struct watermark *regained_watermark(const struct regained *regained,
                                           const struct layout *layout, uint32_t space,
                                           const char *key, size_t length);

/* Of two watermarks, either of which may be NULL, the one that hides more; NULL if neither does. */
static inline const struct watermark *watermark_higher(const struct watermark *a,
                                                       const struct watermark *b)
{
    uint64_t a_token = a ? a->token : 0;
    uint64_t b_token = b ? b->token : 0;
    if (b_token > a_token)
        return b;
    return a_token > 0 ? a : NULL;
}
