/* How long a busy worker rests between passes. Times are in microseconds. */
#include "base/alloc.h"
#include "unit.h"
#include "worker/pacing.h"

static const struct {
    uint64_t round_trip;
    uint64_t latency; /* of nine requests in ten */
    uint64_t tenth;
    uint64_t rest;
} loads[] = {
    /* Nothing queues, near or far. */
    {40, 60, 60, 0},
    {500, 800, 800, 0},
    /* Queues that grow. */
    {40, 280, 280, 50},
    {40, 1680, 1680, 200},
    {500, 2600, 2600, 200},
    {40, 100000, 100000, 500},
    /* One server in ten hangs. */
    {40, 60, 1000000, 0},
};

static void record(struct histogram *histogram, uint64_t latency, unsigned times)
{
    while (times-- > 0)
        histogram_record(histogram, latency);
}

START_TEST(rests_for_a_share_of_the_time_in_queues)
{
    struct histogram before = {0};
    struct histogram now = {0};
    record(&before, 50000, 1000);
    histogram_merge(&now, &before);
    ck_assert_uint_eq(pacing_rest_for(&before, &now, loads[_i].round_trip), 0);

    record(&now, loads[_i].latency, 90);
    record(&now, loads[_i].tenth, 10);
    ck_assert_uint_eq(pacing_rest_for(&before, &now, loads[_i].round_trip), loads[_i].rest);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, rests_for_a_share_of_the_time_in_queues, 0, ARRAY_LENGTH(loads));
}
