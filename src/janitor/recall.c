#include "janitor/recall.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "job/records.h"

/* Bounds how long the janitor is kept from its other work. */
enum { RECORDS_MAX = 1 << 16 };

/* A copy that a stand-in holds. */
struct loan {
    SLIST_ENTRY(loan) entry;
    struct missed_record record;
    uint8_t length;
    char key[];
};

SLIST_HEAD(loans, loan);

static void note_loan(const char *key, size_t length, struct missed_record record, void *context)
{
    if (record.stand_in == 0)
        return;
    struct loan *loan = xmalloc(sizeof *loan + length);
    loan->record = record;
    loan->length = (uint8_t)length;
    memcpy(loan->key, key, length);
    SLIST_INSERT_HEAD((struct loans *)context, loan, entry);
}

void recall_copies_of(struct server *leaver)
{
    /* In two steps, because recalling a copy may need the lock that the visit holds. */
    struct loans loans = SLIST_HEAD_INITIALIZER(loans);
    missed_visit(&leaver->ledger->missed, RECORDS_MAX, note_loan, &loans);
    for (struct loan *loan; (loan = SLIST_FIRST(&loans)); free(loan)) {
        SLIST_REMOVE_HEAD(&loans, entry);
        struct command command = command_make(VERB_MD, loan->key, loan->length, "");
        command.space = loan->record.space;
        if (!missed_half_full())
            records_recall(
                current_view,
                layout_pool_for(current_view->layout, command.space, loan->key, loan->length),
                loan->record.stand_in, &command);
    }
}
