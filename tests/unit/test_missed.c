#include <stdio.h>

#include "server/missed.h"
#include "unit.h"

/* The records' share of the default memory_limit. */
enum { DEFAULT_LIMIT = 128 << 20 };

static struct missed missed;
static struct missed_record record;
static const struct missed_record plain;

static void set_up(void)
{
    missed_init(&missed);
    missed_set_limit(DEFAULT_LIMIT);
}

static void tear_down(void)
{
    missed_destroy(&missed);
    ck_assert_uint_eq(missed_bytes(), 0);
}

START_TEST(a_key_recorded_again_survives_its_earlier_cleaning)
{
    ck_assert(missed_add(&missed, "k", 1, plain));
    ck_assert(missed_find(&missed, "k", 1, &record));
    ck_assert(missed_add(&missed, "k", 1, plain));

    missed_remove(&missed, "k", 1, record.stamp);
    ck_assert(missed_find(&missed, "k", 1, &record));
    missed_remove(&missed, "k", 1, record.stamp);
    ck_assert(!missed_find(&missed, "k", 1, &record));
}

START_TEST(the_default_bound_holds_a_million_long_keys_and_then_refuses)
{
    char key[80];
    unsigned count = 0;
    while (missed_add(&missed, key, (size_t)sprintf(key, "%064u", count), plain))
        count++;
    ck_assert_uint_ge(count, 1000000);
    ck_assert_uint_le(missed_bytes(), DEFAULT_LIMIT);
    ck_assert(!missed_find(&missed, key, 64, &record));
    ck_assert(missed_add(&missed, key, (size_t)sprintf(key, "%064u", 5U), plain));
}

static void tick_off(const char *key, size_t length, struct missed_record found, void *visits)
{
    ck_assert_uint_eq(found.space, (unsigned char)*key);
    ck_assert_uint_eq(length, 1);
    ((int *)visits)[(unsigned char)*key]++;
}

START_TEST(visits_go_on_where_they_stopped)
{
    int visits[100] = {0};
    for (char key = 0; key < 100; key++)
        missed_add(&missed, &key, 1, (struct missed_record){.space = (uint32_t)key});
    for (int round = 0; round < 10; round++)
        missed_visit(&missed, 10, tick_off, visits);
    for (int key = 0; key < 100; key++)
        ck_assert_int_ge(visits[key], 1);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_key_recorded_again_survives_its_earlier_cleaning);
    tcase_add_test(tests, the_default_bound_holds_a_million_long_keys_and_then_refuses);
    tcase_add_test(tests, visits_go_on_where_they_stopped);
}
