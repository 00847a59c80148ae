#include "cluster/ledger.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "cluster/lease.h"
#include "cluster/observer.h"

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
static void report_loss(const struct ledger *ledger, bool is_untold)
{
    if (observer && is_untold != ledger_has_untold_loss(ledger))
        observer->loss(ledger, is_untold);
}

void ledger_lose_track(struct ledger *ledger)
{
    pthread_mutex_lock(&ledger->missed.mutex);
    report_loss(ledger, true);
    ledger->losses++;
    pthread_mutex_unlock(&ledger->missed.mutex);
    leases_wake();
}

void ledger_miss_flush(struct ledger *ledger)
{
    ledger->missed_flush = true;
    ledger_lose_track(ledger);
}

void ledger_note_told(struct ledger *ledger, unsigned losses)
{
    pthread_mutex_lock(&ledger->missed.mutex);
    report_loss(ledger, losses != ledger->losses);
    ledger->losses_told = losses;
    if (!ledger_has_untold_loss(ledger))
        ledger->missed_flush = false;
    pthread_mutex_unlock(&ledger->missed.mutex);
}

void ledger_inherit_abandoned(struct ledger *ledger)
{
    ledger->abandoned++;
    if (atomic_exchange(&ledger->inherited, true))
        ledger->abandoned--;
}
