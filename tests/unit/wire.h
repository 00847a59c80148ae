/* Protocol text as C strings, for the tests of src/protocol. */
#pragma once

#include "base/alloc.h"
#include "protocol/parse.h"
#include "unit.h"

/* Runs a test once for each row of `table`, with the row's index in _i. */
#define ADD_TABLE_TEST(tests, test, table) tcase_add_loop_test(tests, test, 0, ARRAY_LENGTH(table))

static inline struct span span_of(const char *text)
{
    return (struct span){text, strlen(text)};
}

/* Good until the next call. */
static inline struct command *command_of(const char *line)
{
    static struct parsed parsed;
    parse_line(&parsed, span_of(line));
    ck_assert_msg(!parsed.error, "%s: %s", line, parsed.error);
    return &parsed.command;
}
