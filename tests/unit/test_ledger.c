#include "server/ledger.h"
#include "unit.h"

static struct ledger *ledger;

static void set_up(void)
{
    ledger = ledger_new();
}

static void clean_up(void)
{
    ledger_release(ledger);
}

START_TEST(a_server_is_withheld_until_its_latest_loss_is_told)
{
    ck_assert(!ledger_withholds(ledger));
    ledger_miss_flush(ledger);
    unsigned first = ledger->losses.count;
    ledger_lose_track(ledger);
    ledger_note_told(ledger, first);
    ck_assert(ledger_withholds(ledger) && ledger->losses.has_flush);
    ledger_note_told(ledger, ledger->losses.count);
    ck_assert(!ledger_withholds(ledger) && !ledger->losses.has_flush);
}

START_TEST(a_server_that_is_not_in_is_withheld)
{
    ledger->map.presence = (enum presence)_i;
    ck_assert(ledger_withholds(ledger));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, clean_up);
    tcase_add_test(tests, a_server_is_withheld_until_its_latest_loss_is_told);
    tcase_add_loop_test(tests, a_server_that_is_not_in_is_withheld, PRESENCE_LEAVING,
                        PRESENCE_JOINING + 1);
}
