#include "protocol/reply.h"
#include "wire.h"

static enum reply_status take(struct reply *reply, struct span input, const struct command *command)
{
    static char mended[REPLY_LINE_LIMIT];
    size_t length = input.length;
    enum reply_status status = reply_take(reply, &input, command, mended);
    ck_assert_uint_eq(input.length, status == REPLY_COMPLETE ? 0 : length);
    return status;
}

static struct reply reply_to(const struct command *command, const char *text)
{
    struct reply reply;
    ck_assert_int_eq(take(&reply, span_of(text), command), REPLY_COMPLETE);
    return reply;
}

/* `rewritten` has 100 added to the CAS token. */
static const struct {
    const char *command, *line;
    enum reply_kind kind;
    size_t data_length;
    const char *rewritten;
} good[] = {
    {"get k", "VALUE k 1 0\r\n", REPLY_VALUE, 2, NULL},
    {"gets k", "VALUE k 1 5 7\r\n", REPLY_VALUE, 7, "VALUE k 1 5 107\r\n"},
    {"get k", "END\r\n", REPLY_END, 0, NULL},
    {"incr k 1", "42\r\n", REPLY_NUMBER, 0, NULL},
    {"set k 0 0 1", "SERVER_ERROR out of memory\r\n", REPLY_SERVER_ERROR, 0, NULL},
    {"mg c1 v k c", "VA 3 kc1 c7\r\n", REPLY_VA, 5, "VA 3 kc1 c107\r\n"},
    {"ms k 1 c ME", "NS c0\r\n", REPLY_NS, 0, NULL},
    {"mg foo k", "HD kZm9v b\r\n", REPLY_HD, 0, NULL},
    {"mg Zm9v b k", "HD kfoo\r\n", REPLY_HD, 0, NULL},
    {"me cas=1", "ME cas=1 la=1 cas=7 cls=1\r\n", REPLY_ME, 0, "ME cas=1 la=1 cas=107 cls=1\r\n"},
    {"ma k q N0", "MN\r\n", REPLY_MN, 0, NULL},
    /* Keys that only base64 can carry: "a\r\nb" and "a c1". */
    {"mg YQ0KYg== b k c", "HD kYQ0KYg== b c7\r\n", REPLY_HD, 0, "HD kYQ0KYg== b c107\r\n"},
    {"mg YQ0KYg== b k c", "HD ka\r\nb c7\r\n", REPLY_HD, 0, "HD kYQ0KYg== b c107\r\n"},
    {"mg YSBjMQ== b v k c", "VA 1 ka c1 c7\r\n", REPLY_VA, 3, "VA 1 kYSBjMQ== b c107\r\n"},
    {"me YQ0KYg== b", "ME a\r\nb cas=7\r\n", REPLY_ME, 0, "ME YQ0KYg== cas=107\r\n"},
};

START_TEST(a_reply_is_read_once_its_line_is_whole)
{
    const struct command *command = command_of(good[_i].command);
    struct reply reply;
    for (size_t cut = 0; cut < strlen(good[_i].line); cut++)
        ck_assert_int_eq(take(&reply, (struct span){good[_i].line, cut}, command),
                         REPLY_INCOMPLETE);

    reply = reply_to(command, good[_i].line);
    ck_assert_int_eq(reply.kind, good[_i].kind);
    ck_assert_uint_eq(reply.data_length, good[_i].data_length);
    ck_assert(reply_answers(&reply, command));

    char line[REPLY_LINE_LIMIT];
    *reply_write_line(line, &reply, 100) = '\0';
    ck_assert_str_eq(line, good[_i].rewritten ? good[_i].rewritten : good[_i].line);
}
END_TEST

static const char *const malformed[] = {
    "\n",
    "\r\n",
    "END\n",
    "ENDS\r\n",
    "ERROR\r\n",
    "VALUE k 0\r\n",
    "VALUE k 0 -1\r\n",
    "VALUE k 0 1 7 8\r\n",
    "VALUE k 0 9999999999\r\n",
    "VALUE k 0 18446744073709551617\r\n",
    "VA\r\n",
    "VA 1x\r\n",
};

START_TEST(a_malformed_reply_is_refused)
{
    struct reply reply;
    ck_assert_int_eq(take(&reply, span_of(malformed[_i]), command_of("get k")), REPLY_MALFORMED);
}
END_TEST

START_TEST(a_raw_key_that_goes_astray_is_refused)
{
    struct reply reply;
    ck_assert_int_eq(take(&reply, span_of("ME a\r\nEN\r\n"), command_of("me YQ0KYg== b")),
                     REPLY_MALFORMED);
}
END_TEST

START_TEST(a_line_without_end_is_refused)
{
    char text[REPLY_LINE_LIMIT];
    memset(text, 'x', sizeof text);
    struct reply reply;
    ck_assert_int_eq(take(&reply, (struct span){text, sizeof text}, command_of("get k")),
                     REPLY_MALFORMED);
}
END_TEST

static const char *const mismatched[][2] = {
    {"get k", "STORED\r\n"},
    {"set k 0 0 1", "END\r\n"},
    {"set k 0 0 1", "CLIENT_ERROR bad data chunk\r\n"},
    {"delete k", "42\r\n"},
    {"delete k", "SERVER_ERROR out of memory writing get response\r\n"},
    {"mg k k", "HD kj\r\n"},
    {"mg k Oa", "HD Ob\r\n"},
    {"mg k", "HD Ob\r\n"},
    {"md k", "VA 1\r\n"},
    {"ma k q", "MN\r\n"},
};

START_TEST(a_reply_to_something_else_is_noticed)
{
    const struct command *command = command_of(mismatched[_i][0]);
    struct reply reply = reply_to(command, mismatched[_i][1]);
    ck_assert(!reply_answers(&reply, command));
}
END_TEST

static const struct {
    const char *command;
    enum reply_kind kind;
    bool silenced;
} quiet[] = {
    {"set k 0 0 1", REPLY_STORED, false}, {"set k 0 0 1 noreply", REPLY_SERVER_ERROR, true},
    {"mg k q", REPLY_EN, true},           {"mg k q", REPLY_HD, false},
    {"ms k 1 q", REPLY_HD, true},         {"ms k 1 q", REPLY_SERVER_ERROR, false},
    {"md k q", REPLY_NF, false},          {"ma k q v", REPLY_VA, true},
    {"ma k q v N0", REPLY_VA, false},
};

START_TEST(quiet_commands_hide_what_memcached_hides)
{
    ck_assert_int_eq(reply_is_silenced(quiet[_i].kind, command_of(quiet[_i].command)),
                     quiet[_i].silenced);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    ADD_TABLE_TEST(tests, a_reply_is_read_once_its_line_is_whole, good);
    ADD_TABLE_TEST(tests, a_malformed_reply_is_refused, malformed);
    tcase_add_test(tests, a_raw_key_that_goes_astray_is_refused);
    tcase_add_test(tests, a_line_without_end_is_refused);
    ADD_TABLE_TEST(tests, a_reply_to_something_else_is_noticed, mismatched);
    ADD_TABLE_TEST(tests, quiet_commands_hide_what_memcached_hides, quiet);
}
