/* Which keys are shown as hot or heavy. A tick is a quarter of a second. */
#include <stdio.h>

#include "base/alloc.h"
#include "stats/hotkeys.h"
#include "unit.h"

enum { KEYS = 500, TICKS = 200, WARM_UP = 12, TICKS_PER_SECOND = 4 };

/* `requests` come in every tick whose number divides by `period`. */
static const struct {
    unsigned requests;
    unsigned period;
} loads[] = {{KEYS / TICKS_PER_SECOND, 1}, {KEYS, TICKS_PER_SECOND}, {2500, 1}, {20000, 1}};

static void read_key(const char *key)
{
    struct command command = {.key = key, .key_length = (uint8_t)strlen(key)};
    hotkeys_observe(0, key, command.key_length);
    hotkeys_note_value(&command, &(struct peer){0}, 100, 1);
}

/* Every `hot_period`th request is followed by one for the key "hot"; none is for 0. */
static void run_tick(size_t load, unsigned tick, unsigned hot_period)
{
    static unsigned count;
    for (unsigned i = 0; tick % loads[load].period == 0 && i < loads[load].requests; i++) {
        char key[16];
        snprintf(key, sizeof key, "key%u", count++ % KEYS);
        read_key(key);
        if (hot_period && count % hot_period == 0)
            read_key("hot");
    }
    hotkeys_tick();
}

START_TEST(no_key_stands_out_of_even_traffic)
{
    hotkeys_start();
    for (unsigned tick = 0; tick < TICKS; tick++) {
        run_tick((size_t)_i, tick, 0);
        ck_assert_uint_eq(hotkeys_top(KEYS_BY_REQUESTS).count, 0);
        ck_assert(tick < WARM_UP || hotkeys_top(KEYS_BY_BYTES).count == 0);
    }
    hotkeys_stop();
}

START_TEST(a_key_with_a_tenth_stands_out_alone)
{
    hotkeys_start();
    for (unsigned tick = 0; tick < TICKS; tick++) {
        run_tick((size_t)_i, tick, 9);
        for (enum key_order order = 0; tick >= WARM_UP && order < KEY_ORDERS; order++) {
            struct key_ranking top = hotkeys_top(order);
            ck_assert_uint_eq(top.count, 1);
            ck_assert_mem_eq(top.keys[0].key, "hot", 3);
        }
    }
    hotkeys_stop();
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, no_key_stands_out_of_even_traffic, 0, ARRAY_LENGTH(loads));
    tcase_add_loop_test(tests, a_key_with_a_tenth_stands_out_alone, 0, ARRAY_LENGTH(loads));
}
