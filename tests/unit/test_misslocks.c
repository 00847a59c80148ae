/* The races and limits of `miss_lock` that sockets cannot bring about at will. */
#include "base/clock.h"
#include "client/misslocks.h"
#include "unit.h"

#define DURATION (60 * SECOND)

static struct miss_waiter clients[MISS_WAITERS_MAX + 2];
static unsigned woken;

static bool waits_if_asked_at(size_t client, uint64_t key, uint64_t asked_at)
{
    struct miss miss = {key, asked_at, DURATION, clock_now() + DURATION};
    return misslocks_note_miss(&clients[client], miss);
}

static bool waits(size_t client, uint64_t key)
{
    return waits_if_asked_at(client, key, clock_now());
}

static void count_woken(struct miss_waiter *waiter)
{
    (void)waiter;
    woken++;
}

static unsigned woken_after(uint64_t pause)
{
    clock_cached += pause;
    woken = 0;
    misslocks_wake(false, count_woken);
    return woken;
}

START_TEST(a_miss_from_before_the_store_is_read_again)
{
    uint64_t before = clock_refresh();
    ck_assert(!waits(0, 1));
    misslocks_release(1);
    clock_cached++;
    ck_assert(waits_if_asked_at(1, 1, before));
    ck_assert_uint_eq(woken_after(0), 1);
    ck_assert(!waits(1, 1));
    ck_assert(waits(0, 1));
}

START_TEST(one_waiter_polls_for_all)
{
    clock_refresh();
    for (size_t i = 0; i < 30; i++)
        ck_assert(waits(i, 1) == (i > 0));
    ck_assert_uint_eq(woken_after(MILLISECOND), 0);
    ck_assert_uint_eq(woken_after(SECOND), 1);
    ck_assert_uint_eq(woken_after(MILLISECOND), 0);
    ck_assert_uint_eq(woken_after(DURATION), 28);
}

START_TEST(the_client_that_would_close_a_circle_does_not_wait)
{
    size_t count = (size_t)_i;
    clock_refresh();
    for (size_t i = 0; i < count; i++)
        ck_assert(!waits(i, 1 + i));
    for (size_t i = 0; i < count; i++)
        ck_assert(waits(i, 1 + (i + 1) % count) == (i + 1 < count));
}

START_TEST(waiters_are_bounded)
{
    clock_refresh();
    for (size_t i = 0; i <= MISS_WAITERS_MAX; i++)
        ck_assert(waits(i, 1) == (i > 0));
    ck_assert(!waits(MISS_WAITERS_MAX + 1, 1));
    misslocks_cancel(&clients[1]);
    ck_assert(waits(MISS_WAITERS_MAX + 1, 1));
}

START_TEST(a_flood_of_misses_spares_a_lock_with_waiters)
{
    clock_refresh();
    ck_assert(!waits(0, 1));
    for (uint64_t key = 2; key < 300000; key++) {
        waits(1, key);
        if (key % 10000 == 0) {
            ck_assert(waits(2, 1));
            ck_assert_uint_eq(woken_after(100 * MILLISECOND), 1);
        }
    }
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, a_miss_from_before_the_store_is_read_again);
    tcase_add_test(tests, one_waiter_polls_for_all);
    tcase_add_loop_test(tests, the_client_that_would_close_a_circle_does_not_wait, 1, 6);
    tcase_add_test(tests, waiters_are_bounded);
    tcase_add_test(tests, a_flood_of_misses_spares_a_lock_with_waiters);
}
