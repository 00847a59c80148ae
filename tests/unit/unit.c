#include "unit.h"

#include <errno.h>
#include <stdlib.h>

/* Only there to end a hang: a sanitized build on a busy machine is slow. */
enum { TIMEOUT_SECONDS = 300 };

int main(void)
{
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    unit_add_tests(tests);

    Suite *suite = suite_create(program_invocation_short_name);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
