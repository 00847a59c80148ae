#include "server/ledger.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "server/lease.h"
#include "server/observer.h"

static uint32_t last_id;

struct ledger *ledger_new(void)
{
    struct ledger *ledger = xcalloc(1, sizeof *ledger);
    ledger->id = ++last_id;
    ledger->references = 1;
    missed_init(&ledger->missed);
    return ledger;
}

void ledger_release(struct ledger *ledger)
{
    if (--ledger->references > 0)
        return;
    missed_destroy(&ledger->missed);
    free(ledger);
}

/* Under the records' mutex, so that the observer hears of the changes in their order. */
static void note_loss(struct ledger *ledger, bool is_flush)
{
    pthread_mutex_lock(&ledger->missed.mutex);
    bool is_news = !ledger_has_untold_loss(ledger) || is_flush > ledger->losses.has_flush;
    ledger->losses.has_flush = ledger->losses.has_flush || is_flush;
    if (observer && is_news)
        observer->loss(ledger, true);
    ledger->losses.count++;
    pthread_mutex_unlock(&ledger->missed.mutex);
    leases_wake();
}

void ledger_lose_track(struct ledger *ledger)
{
    note_loss(ledger, false);
}

void ledger_miss_flush(struct ledger *ledger)
{
    note_loss(ledger, true);
}

void ledger_note_told(struct ledger *ledger, unsigned losses)
{
    pthread_mutex_lock(&ledger->missed.mutex);
    if (observer && losses == ledger->losses.count && ledger_has_untold_loss(ledger))
        observer->loss(ledger, false);
    ledger->losses.told = losses;
    if (!ledger_has_untold_loss(ledger))
        ledger->losses.has_flush = false;
    pthread_mutex_unlock(&ledger->missed.mutex);
}

void ledger_inherit_abandoned(struct ledger *ledger)
{
    ledger->abandoned.count++;
    if (atomic_exchange(&ledger->abandoned.has_inherited, true))
        ledger->abandoned.count--;
}
