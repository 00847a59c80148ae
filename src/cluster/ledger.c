#include "cluster/ledger.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cluster/bell.h"
#include "cluster/observer.h"

static uint32_t last_id;

/* One count for all ledgers, so that a connection notices when its server gets another ledger. */
static _Atomic uint64_t last_serial;

struct ledger *ledger_new(void)
{
    struct ledger *ledger = xcalloc(1, sizeof *ledger);
    ledger->id = ++last_id;
    ledger->references = 1;
    ledger->blanket.id = WATERMARK_ID_BLANKET;
    ledger->last_watermark_id = ledger->stand_in.id = WATERMARK_ID_STAND_IN;
    missed_init(&ledger->missed);
    ledger->missed.is_observed = true;
    copies_init(&ledger->copies);
    pthread_mutex_init(&ledger->mutex, NULL);
    LIST_INSERT_HEAD(&ledger->watermarks, &ledger->blanket, entry);
    LIST_INSERT_HEAD(&ledger->watermarks, &ledger->stand_in, entry);
    return ledger;
}

void ledger_release(struct ledger *ledger)
{
    if (--ledger->references > 0)
        return;
    missed_destroy(&ledger->missed);
    copies_destroy(&ledger->copies);
    pthread_mutex_destroy(&ledger->mutex);
    free(ledger);
}

struct watermark *ledger_add_watermark(struct ledger *ledger)
{
    struct watermark *watermark = xmalloc(sizeof *watermark);
    *watermark = (struct watermark){.token = WATERMARK_PENDING,
                                    .token_for_replies = WATERMARK_PENDING,
                                    .serial = UINT64_MAX,
                                    .references = 1};
    watermark->id = ++ledger->last_watermark_id;
    pthread_mutex_lock(&ledger->mutex);
    LIST_INSERT_HEAD(&ledger->watermarks, watermark, entry);
    pthread_mutex_unlock(&ledger->mutex);
    return watermark;
}

void ledger_release_watermark(struct ledger *ledger, struct watermark *watermark)
{
    if (--watermark->references > 0)
        return;
    pthread_mutex_lock(&ledger->mutex);
    LIST_REMOVE(watermark, entry);
    pthread_mutex_unlock(&ledger->mutex);
    free(watermark);
}

/* Under the mutex. */
static void store_token_for_requests(struct ledger *ledger, struct watermark *watermark,
                                     uint64_t token)
{
    if (observer && token != watermark->token)
        observer->watermark(ledger, watermark, token);
    ledger->retirements += token == 0 && watermark->token != 0;
    watermark->token = token;
}

static void store_token(struct ledger *ledger, struct watermark *watermark, uint64_t token)
{
    watermark->token_for_replies = token;
    store_token_for_requests(ledger, watermark, token);
}

/* Under the mutex. The serial moves first, so whoever sees the watermark pending also asks. */
static void set_token(struct ledger *ledger, struct watermark *watermark, uint64_t token)
{
    if (token != 0)
        ledger->serial = watermark->serial = ++last_serial;
    watermark->settled_at = clock_refresh();
    store_token(ledger, watermark, token);
}

void ledger_set_watermark(struct ledger *ledger, struct watermark *watermark, uint64_t token)
{
    pthread_mutex_lock(&ledger->mutex);
    set_token(ledger, watermark, token);
    pthread_mutex_unlock(&ledger->mutex);
}

void ledger_arm(struct ledger *ledger, struct watermark *watermark)
{
    ledger_set_watermark(ledger, watermark, WATERMARK_PENDING);
}

void ledger_lose_track(struct ledger *ledger)
{
    bool is_news = ledger->blanket.token != WATERMARK_PENDING;
    ledger_arm(ledger, &ledger->blanket);
    ledger->losses++;
    if (is_news)
        bell_ring();
}

bool ledger_was_in_use(const struct ledger *ledger, struct missed_record record)
{
    return !ledger->withheld_by_all || (int32_t)(record.stamp - ledger->helped_stamp) <= 0;
}

bool ledger_has_watermarks(struct ledger *ledger)
{
    const struct watermark *watermark;
    pthread_mutex_lock(&ledger->mutex);
    LIST_FOREACH (watermark, &ledger->watermarks, entry)
        if (watermark->token != 0)
            break;
    pthread_mutex_unlock(&ledger->mutex);
    return watermark != NULL;
}

/* Whether it is pending, and of the kind that stands for records that found no room. */
static bool covers_unrecorded(const struct ledger *ledger, const struct watermark *watermark)
{
    return (watermark == &ledger->blanket || watermark == &ledger->stand_in) &&
           watermark->token == WATERMARK_PENDING;
}

static void settle(struct ledger *ledger, struct watermark *watermark, uint64_t token,
                   uint64_t asked_at)
{
    if (watermark->token == WATERMARK_PENDING) {
        watermark->settled_at = clock_refresh();
        store_token(ledger, watermark, token);
    } else if (token <= watermark->token) {
        /*
         * Connections that ask side by side get different tokens, and each stores items after its
         * own, so the lowest counts. One that asks later and gets less has met a restarted server.
         */
        store_token(ledger, watermark, asked_at > watermark->settled_at ? 0 : token);
    }
}

bool ledger_settle(struct ledger *ledger, uint64_t token, uint64_t serial, uint64_t asked_at)
{
    bool settled = true;
    struct watermark *watermark;
    pthread_mutex_lock(&ledger->mutex);
    LIST_FOREACH (watermark, &ledger->watermarks, entry) {
        if (watermark->serial > serial)
            continue;
        /* An unrecorded write may yet run late, and get a token above this one. */
        if (covers_unrecorded(ledger, watermark) && ledger->abandoned > 0)
            settled = false;
        else
            settle(ledger, watermark, token, asked_at);
    }
    pthread_mutex_unlock(&ledger->mutex);
    return settled;
}

void ledger_retire_watermarks(struct ledger *ledger, uint64_t clean_since)
{
    struct watermark *watermark;
    pthread_mutex_lock(&ledger->mutex);
    LIST_FOREACH (watermark, &ledger->watermarks, entry)
        if (watermark != &ledger->stand_in && watermark->token != WATERMARK_PENDING &&
            watermark->settled_at < clean_since)
            store_token_for_requests(ledger, watermark, 0);
    pthread_mutex_unlock(&ledger->mutex);
}

struct ledger_moment ledger_now(const struct ledger *ledger)
{
    struct ledger_moment now = {.retirements = ledger->retirements,
                                .removals = ledger->missed.removals};
    now.had_records = ledger->missed.count > 0;
    return now;
}

bool ledger_still_hides(const struct ledger *ledger, struct ledger_moment then)
{
    return ledger->retirements == then.retirements &&
           (!then.had_records || ledger->missed.removals == then.removals);
}

/*
 * 1. A write is on its way to a server when its key moves away, and lands above the watermark.
 * 2. The key is overwritten at its new owner, which then goes down.
 * 3. The first server stands in, and would serve what it took in step 1.
 */
void ledger_note_outdated_write(struct ledger *ledger)
{
    if (ledger->stand_in.serial != 0)
        ledger_arm(ledger, &ledger->stand_in);
}

void ledger_end_abandoned(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->mutex);
    /* A token that is on its way now may be from before that connection's last write. */
    struct watermark *watermark;
    LIST_FOREACH (watermark, &ledger->watermarks, entry)
        if (covers_unrecorded(ledger, watermark))
            set_token(ledger, watermark, WATERMARK_PENDING);
    ledger->abandoned--;
    pthread_mutex_unlock(&ledger->mutex);
}

/* Under the mutex, after any change to the debt. */
static void store_debt(struct ledger *ledger, bool owes_flush)
{
    if (observer)
        observer->debt(ledger, owes_flush);
    ledger->owes_flush = owes_flush;
}

static void owe_flush(struct ledger *ledger)
{
    struct flush_debt *debt = &ledger->debt;
    debt->serial++;
    debt->due_lost = debt->due > clock_now();
    store_debt(ledger, true);
    bell_ring();
}

static void owe_flush_if_due(struct ledger *ledger)
{
    if (ledger->debt.due_lost && ledger->debt.due <= clock_now())
        owe_flush(ledger);
}

void ledger_note_flush(struct ledger *ledger, uint64_t due, bool missed)
{
    pthread_mutex_lock(&ledger->mutex);
    owe_flush_if_due(ledger);
    ledger->debt.due = due;
    ledger->debt.due_lost = missed || (due && ledger->owes_flush);
    store_debt(ledger, ledger->owes_flush);
    owe_flush_if_due(ledger);
    pthread_mutex_unlock(&ledger->mutex);
}

void ledger_pass_on_delayed_flush(struct ledger *from, struct ledger *to)
{
    pthread_mutex_lock(&from->mutex);
    uint64_t due = from->debt.due;
    pthread_mutex_unlock(&from->mutex);
    if (due > clock_refresh())
        ledger_note_flush(to, due, true);
}

void ledger_owe_flush(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->mutex);
    owe_flush(ledger);
    pthread_mutex_unlock(&ledger->mutex);
}

uint64_t ledger_flush_owed(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->mutex);
    owe_flush_if_due(ledger);
    uint64_t serial = ledger->owes_flush ? ledger->debt.serial : 0;
    pthread_mutex_unlock(&ledger->mutex);
    return serial;
}

void ledger_flush_paid(struct ledger *ledger, uint64_t serial)
{
    pthread_mutex_lock(&ledger->mutex);
    if (ledger->debt.serial == serial) {
        /* The flush came too late for what other members have copied from it. */
        ledger->losses += ledger->is_source;
        store_debt(ledger, false);
        bell_ring();
    }
    pthread_mutex_unlock(&ledger->mutex);
}

void ledger_restore_debt(struct ledger *ledger, uint64_t due, bool due_lost, bool owes_flush)
{
    ledger->debt = (struct flush_debt){.serial = 1, .due = due, .due_lost = due_lost};
    ledger->owes_flush = owes_flush;
    owe_flush_if_due(ledger);
}

void ledger_inherit_abandoned(struct ledger *ledger)
{
    ledger->abandoned++;
    if (atomic_exchange(&ledger->inherited, true))
        ledger->abandoned--;
}

void ledger_report(struct ledger *ledger)
{
    const struct watermark *watermark;
    pthread_mutex_lock(&ledger->mutex);
    LIST_FOREACH (watermark, &ledger->watermarks, entry)
        observer->watermark(ledger, watermark, watermark->token);
    observer->debt(ledger, ledger->owes_flush);
    pthread_mutex_unlock(&ledger->mutex);
}
