#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../unit/unit.h"
#include "campaign.h"
#include "hazards.h"
#include "scenario.h"

#ifdef __SANITIZE_ADDRESS__
enum { SEEDS = 150, GROUP_SEEDS = 40 };
#else
enum { SEEDS = CHECKED_SEEDS, GROUP_SEEDS = CHECKED_GROUP_SEEDS };
#endif

START_TEST(the_proxy_keeps_its_promises)
{
    ck_assert_uint_eq(campaign_run(1, SEEDS, HAZARDS_ALONE, NULL, 1), 0);
}
END_TEST

START_TEST(a_group_keeps_its_promises)
{
    ck_assert_uint_eq(campaign_run(1, GROUP_SEEDS, HAZARDS_ALL, NULL, 1), 0);
}
END_TEST

/* Of the last of these seeds, when they run in a process of their own. */
static char *trace_of(uint64_t first, uint64_t last, unsigned hazards)
{
    FILE *file = tmpfile();
    ck_assert_ptr_nonnull(file);
    pid_t process = fork();
    if (process == 0) {
        scenario_prepare();
        for (uint64_t seed = first; seed <= last; seed++)
            scenario_run(seed, hazards,
                         (struct trace_request){.stream = seed == last ? file : NULL});
        _exit(fflush(file));
    }
    int status = -1;
    waitpid(process, &status, 0);
    ck_assert_int_eq(status, 0);

    char *trace = NULL;
    rewind(file);
    ck_assert_int_gt(getdelim(&trace, &(size_t){0}, '\0', file), 0);
    fclose(file);
    return trace;
}

START_TEST(a_seed_replays_whatever_ran_before_it)
{
    uint64_t seed = 10 + (uint64_t)_i;
    unsigned hazards = _i < 10 ? HAZARDS_ALONE : HAZARDS_ALL;
    char *alone = trace_of(seed, seed, hazards);
    char *after_others = trace_of(seed - 2, seed, hazards);
    ck_assert_msg(strcmp(alone, after_others) == 0, "the two traces differ");
    free(alone);
    free(after_others);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_proxy_keeps_its_promises);
    tcase_add_test(tests, a_group_keeps_its_promises);
    tcase_add_loop_test(tests, a_seed_replays_whatever_ran_before_it, 0, 13);
}
