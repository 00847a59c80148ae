#include <stdlib.h>

#include "base/clock.h"
#include "cluster/ledger.h"
#include "unit.h"

enum { SEEDS = 50, CONNECTIONS = 5 };

static struct ledger *ledger;
static struct watermark *mark;

static void set_up(void)
{
    ledger = ledger_new();
    mark = ledger_add_watermark(ledger);
}

static void clean_up(void)
{
    ledger_release_watermark(ledger, mark);
    ledger_release(ledger);
}

/* A moment that is later than everything so far, and earlier than everything to come. */
static uint64_t tick(void)
{
    uint64_t moment = clock_refresh() + 1;
    while (clock_refresh() <= moment)
        continue;
    return moment;
}

static bool ask(uint64_t token)
{
    return ledger_settle(ledger, token, ledger->serial, tick());
}

START_TEST(only_a_token_asked_for_after_the_arming_settles_a_watermark)
{
    ask(5);
    ck_assert(mark->token == WATERMARK_PENDING);
    uint64_t serial = ledger->serial;
    ledger_arm(ledger, mark);
    ledger_settle(ledger, 6, serial, tick());
    ck_assert(mark->token == WATERMARK_PENDING);
    ck_assert(ask(7));
    ck_assert(ask(8));
    ck_assert_uint_eq(mark->token, 7);
}

START_TEST(of_connections_that_ask_side_by_side_the_lowest_token_counts)
{
    srand48(_i);
    uint64_t tokens[CONNECTIONS] = {0};
    for (size_t i = 0; i < CONNECTIONS; i++) {
        size_t other = (size_t)lrand48() % (i + 1);
        tokens[i] = tokens[other];
        tokens[other] = 100 + i;
    }
    ledger_arm(ledger, mark);
    uint64_t asked_at = tick();
    for (size_t i = 0; i < CONNECTIONS; i++) {
        ck_assert(ledger_settle(ledger, tokens[i], ledger->serial, asked_at));
        /* The items that this connection stores next are served, and none from before. */
        ck_assert(mark->token >= 100 && mark->token <= tokens[i]);
    }
}

START_TEST(a_restart_voids_the_watermarks_that_are_not_below_its_token)
{
    ledger_arm(ledger, &ledger->blanket);
    ask(10);
    ledger_arm(ledger, mark);
    ask(20);
    ask(20);
    ck_assert_uint_eq(mark->token, 0);
    ck_assert_uint_eq(ledger->blanket.token, 10);
    ask(1);
    ck_assert(!ledger_has_watermarks(ledger));
}

START_TEST(a_blanket_stays_pending_while_an_unrecorded_write_may_yet_run)
{
    ledger->abandoned++;
    ledger_arm(ledger, &ledger->blanket);
    ledger_arm(ledger, mark);
    ck_assert(!ask(5));
    ck_assert_uint_eq(mark->token, 5);

    uint64_t serial = ledger->serial;
    ledger_end_abandoned(ledger);
    ledger_settle(ledger, 6, serial, tick());
    ck_assert(ledger->blanket.token == WATERMARK_PENDING);
    ck_assert(ask(8));
    ck_assert_uint_eq(ledger->blanket.token, 8);
}

START_TEST(a_sweep_retires_only_what_was_settled_before_it_began)
{
    ledger_arm(ledger, &ledger->blanket);
    ledger_arm(ledger, &ledger->stand_in);
    ask(5);
    ledger_arm(ledger, mark);
    uint64_t began = tick();
    ledger_retire_watermarks(ledger, began);
    ck_assert_uint_eq(ledger->blanket.token, 0);
    ck_assert(mark->token == WATERMARK_PENDING);

    ask(9);
    ledger_retire_watermarks(ledger, began);
    ck_assert_uint_eq(mark->token, 9);
    ledger_retire_watermarks(ledger, tick());
    ck_assert_uint_eq(mark->token, 0);
    ck_assert_uint_eq(ledger->stand_in.token, 5);
}

START_TEST(a_flush_pays_only_the_debt_that_it_was_sent_for)
{
    ledger_owe_flush(ledger);
    uint64_t first = ledger_flush_owed(ledger);
    ledger_owe_flush(ledger);
    ledger_flush_paid(ledger, first);
    ck_assert(ledger->owes_flush);
    ledger_flush_paid(ledger, ledger_flush_owed(ledger));
    ck_assert_uint_eq(ledger_flush_owed(ledger), 0);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, clean_up);
    tcase_add_test(tests, only_a_token_asked_for_after_the_arming_settles_a_watermark);
    tcase_add_loop_test(tests, of_connections_that_ask_side_by_side_the_lowest_token_counts, 0,
                        SEEDS);
    tcase_add_test(tests, a_restart_voids_the_watermarks_that_are_not_below_its_token);
    tcase_add_test(tests, a_blanket_stays_pending_while_an_unrecorded_write_may_yet_run);
    tcase_add_test(tests, a_sweep_retires_only_what_was_settled_before_it_began);
    tcase_add_test(tests, a_flush_pays_only_the_debt_that_it_was_sent_for);
}
