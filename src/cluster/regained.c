#include "cluster/regained.h"

#include <stdlib.h>

#include "base/alloc.h"

/* Of the rings that one server's older marks keep in memory: about 100 MB. */
enum { POINTS_MAX = 1 << 23, ERAS_ALWAYS_KEPT = 2 };

static void append(struct regained *regained, struct watermark *watermark, struct era *era)
{
    if (!regained->marks)
        regained->marks = xcalloc(REGAINED_ALL_MARKS_MAX, sizeof *regained->marks);
    regained->marks[regained->count++] =
        (struct regained_mark){.watermark = watermark, .era = era_retain(era)};
}

/* A newer mark for the same keys hides all that this one does. A flap thus needs only two. */
static bool is_superseded(const struct regained *regained, const struct regained_mark *mark)
{
    for (size_t i = 0; i < regained->count; i++) {
        const struct era *era = regained->marks[i].era;
        if (!era || (mark->era && era->fingerprint == mark->era->fingerprint))
            return true;
    }
    return false;
}

static void carry_over(struct regained *regained, const struct regained *before)
{
    size_t points = 0;
    for (const struct regained_mark *mark = before->marks; mark < before->marks + before->count;
         mark++) {
        if (mark->shared || mark->watermark->token == 0 || is_superseded(regained, mark))
            continue;
        points += mark->era ? mark->era->point_count : 0;
        /* The last that fits gives up its era and covers every key, and so all the older marks. */
        bool is_last = regained->count == REGAINED_MARKS_MAX - 1 ||
                       (regained->count >= ERAS_ALWAYS_KEPT && points > POINTS_MAX);
        mark->watermark->references++;
        append(regained, mark->watermark, is_last ? NULL : mark->era);
    }
}

void regained_init(struct regained *regained, struct ledger *ledger, const struct regained *before,
                   struct era *ended)
{
    regained->ledger = ledger;
    regained->has_new_mark = ended != NULL;
    ledger->references++;
    if (ended)
        append(regained, ledger_add_watermark(ledger), before ? ended : NULL);
    if (before && before->count > 0)
        carry_over(regained, before);
}

void regained_init_afresh(struct regained *regained, struct ledger *ledger)
{
    regained_init(regained, ledger, NULL, NULL);
    regained->has_new_mark = true;
    append(regained, ledger_add_watermark(ledger), NULL);
}

void regained_add_shared(struct regained *regained, struct watermark *watermark, struct era *era)
{
    if (regained->count == REGAINED_ALL_MARKS_MAX)
        return; /* an alias has brought the same marks already */
    watermark->references++;
    append(regained, watermark, era);
    regained->marks[regained->count - 1].shared = true;
}

void regained_destroy(struct regained *regained)
{
    for (size_t i = 0; i < regained->count; i++) {
        ledger_release_watermark(regained->ledger, regained->marks[i].watermark);
        era_release(regained->marks[i].era);
    }
    free(regained->marks);
    ledger_release(regained->ledger);
}

void regained_begin(const struct regained *regained)
{
    struct ledger *ledger = regained->ledger;
    /* What it took as a stand-in is up to date or on its record, so it may keep that as the owner.
     */
    uint64_t known = regained->stood_in ? ledger->stand_in.token : 0;
    if (regained->has_new_mark)
        ledger_set_watermark(ledger, regained->marks[0].watermark,
                             known ? known : WATERMARK_PENDING);
    /* Without failover it stays as it is, for the reads that are still on their way. */
    if (regained->rerouted && regained->may_stand_in)
        ledger_arm(ledger, &ledger->stand_in);
}

/*
 * A pool that only its ports reached comes to take the rest once it is alone. Keys that no pool
 * took before are then the items of those ports still.
 */
static uint32_t space_in(const struct era *era, const struct layout *layout, uint32_t space,
                         const char *key, size_t length)
{
    if (space || layout_pool_for_key(era->layout, key, length))
        return space;
    const struct pool *pool = layout_pool_for_key(layout, key, length);
    const struct pool *former = pool ? layout_pool_in_space(era->layout, pool->space) : NULL;
    return former && former->config->port_only ? former->space : 0;
}

const struct watermark *regained_watermark(const struct regained *regained,
                                           const struct layout *layout, uint32_t space,
                                           const char *key, size_t length)
{
    const struct watermark *highest = NULL;
    for (size_t i = 0; i < regained->count; i++) {
        const struct regained_mark *mark = &regained->marks[i];
        if (watermark_higher(highest, mark->watermark) != highest &&
            (!mark->era || !era_kept(mark->era, regained->ledger->id,
                                     space_in(mark->era, layout, space, key, length), key, length)))
            highest = mark->watermark;
    }
    return highest;
}
