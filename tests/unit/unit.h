/* What every unit test includes. unit.c has the main() that runs it. */
#pragma once

#include <check.h>

/* Each test program defines this, and calls tcase_add_test() for each of its tests. */
void unit_add_tests(TCase *tests);
