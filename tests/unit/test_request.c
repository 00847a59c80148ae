#include <stdio.h>

#include "protocol/cas.h"
#include "wire.h"

static const char *written(const struct command *command, uint64_t cas_offset)
{
    static char line[COMMAND_LINE_MAX + 1];
    *command_write(line, command, cas_offset) = '\0';
    return line;
}

static const char *const forwarded[][2] = {
    {"  set  k +1 -01 002 noreply\r", "set k 1 -1 2\r\n"},
    {"cas k 0 0 1 107", "cas k 0 0 1 7\r\n"},
    {"cas k 0 0 1 0", "cas k 0 0 1 0\r\n"},
    {"delete k 0 noreply", "delete k\r\n"},
    {"delete noreply", "delete noreply 0\r\n"},
    {"incr k 107 junk", "incr k 107\r\n"},
    {"touch k 5", "touch k 5\r\n"},
    {"flush_all noreply", "flush_all\r\n"},
    {"flush_all 5", "flush_all 5\r\n"},
    {"mg k vjunk q Pa Lb T+5 Oab", "mg k v T5 Oab\r\n"},
    {"ms Zm!9v 2 C107 b MA", "ms Zm9v 2 b MA C7\r\n"},
    {"ms k 1 T5 E0107 c", "ms k 1 T5 E7 c\r\n"},
    {"md k x I", "md k x I\r\n"},
    {"ma k q", "ma k\r\n"},
    {"ma k q N0", "ma k N0 q\r\nmn\r\n"},
    {"me Zm9v b junk", "me Zm9v b b\r\n"},
    {"delete noreply noreply", "delete noreply 0\r\n"},
    {"touch k -100", "touch k -1\r\n"},
    {"ms k 1 F4294967297", "ms k 1 F1\r\n"},
    {"mg k C107 v", "mg k v C7\r\n"},
    {"mg k D1 F1 I v J1 MS", "mg k v\r\n"},
};

START_TEST(commands_are_forwarded_in_canonical_form)
{
    ck_assert_str_eq(written(command_of(forwarded[_i][0]), 100), forwarded[_i][1]);
}
END_TEST

static const struct {
    const char *line, *error;
    bool quiet, swallow;
} refused[] = {
    {"", ERROR_UNKNOWN_COMMAND, false, false},
    {"GET k", ERROR_UNKNOWN_COMMAND, false, false},
    {"shutdown", ERROR_UNKNOWN_COMMAND, false, false},
    {"set k 0 0 1 x noreply", ERROR_UNKNOWN_COMMAND, false, false},
    {"set k 0 0 -1", ERROR_BAD_FORMAT, false, false},
    {"set k x 0 1 noreply", ERROR_BAD_FORMAT, true, false},
    {"gat x k", "CLIENT_ERROR invalid exptime argument\r\n", false, false},
    {"mg k q v v", "CLIENT_ERROR duplicate flag\r\n", false, false},
    {"md k z", "CLIENT_ERROR invalid or duplicate flag\r\n", false, false},
    {"ms k x", ERROR_BAD_FORMAT, false, false},
    {"ms k 1 q MX", "CLIENT_ERROR invalid mode for ms M token\r\n", false, true},
    {"ms !!!! 1 b", "CLIENT_ERROR error decoding key\r\n", false, true},
};

START_TEST(bad_commands_get_the_words_of_memcached)
{
    struct parsed parsed;
    parse_line(&parsed, span_of(refused[_i].line));
    ck_assert_pstr_eq(parsed.error, refused[_i].error);
    ck_assert_int_eq(parsed.command.quiet, refused[_i].quiet);
    ck_assert_int_eq(parsed.swallow, refused[_i].swallow);
}
END_TEST

START_TEST(a_long_key_is_found_anywhere_in_a_multiget)
{
    char line[3 * KEY_MAX];
    struct parsed parsed;
    for (int before = 1; before <= KEY_MAX; before++) {
        for (int length = KEY_MAX; length <= KEY_MAX + 1; length++) {
            snprintf(line, sizeof line, "get %0*d %0*d k", before, 0, length, 0);
            parse_line(&parsed, span_of(line));
            ck_assert_pstr_eq(parsed.error, length > KEY_MAX ? ERROR_BAD_FORMAT : NULL);
        }
    }
}
END_TEST

START_TEST(only_retrievals_may_be_long)
{
    ck_assert_uint_eq(parse_line_limit(span_of("  gats 0 k")), RETRIEVAL_LINE_LIMIT);
    ck_assert_uint_eq(parse_line_limit(span_of("getter k")), LINE_LIMIT);
    ck_assert_uint_eq(parse_line_limit(span_of("mg k")), LINE_LIMIT);
}
END_TEST

static const struct {
    const char *line;
    unsigned has, lacks;
} traits[] = {
    {"mg k v f", TRAIT_CACHEABLE | TRAIT_REPEATABLE, TRAIT_WRITES},
    {"mg k v c", TRAIT_VERSIONED, TRAIT_CACHEABLE},
    {"mg k v C1", TRAIT_VERSIONED | TRAIT_COMPARES | TRAIT_REPEATABLE,
     TRAIT_CACHEABLE | TRAIT_WRITES},
    {"mg k T5", TRAIT_WRITES, TRAIT_CACHEABLE | TRAIT_ONLY_CREATES},
    {"mg k N5", TRAIT_WRITES | TRAIT_ONLY_CREATES, TRAIT_REPEATABLE},
    {"ms k 1 MS", TRAIT_OVERWRITES | TRAIT_REPEATABLE, TRAIT_COMPARES},
    {"ms k 1 MA", TRAIT_WRITES, TRAIT_OVERWRITES | TRAIT_REPEATABLE},
    {"ms k 1 ME", TRAIT_ONLY_CREATES, TRAIT_OVERWRITES | TRAIT_REPEATABLE},
    {"ms k 1 C1", TRAIT_COMPARES, TRAIT_OVERWRITES | TRAIT_REPEATABLE},
    {"md k I", TRAIT_WRITES, TRAIT_DELETES},
    {"md k x", TRAIT_WRITES | TRAIT_NEWER, TRAIT_DELETES},
    {"ma k", TRAIT_WRITES, TRAIT_REPEATABLE},
};

START_TEST(meta_flags_decide_what_is_safe_to_do_with_a_command)
{
    unsigned found = command_of(traits[_i].line)->traits;
    ck_assert_uint_eq(found & (traits[_i].has | traits[_i].lacks), traits[_i].has);
}
END_TEST

/* The cap is 60 seconds, at Unix time 2000000000. */
static const char *const capped[][2] = {
    {"set k 0 0 1", "set k 0 60 1\r\n"},
    {"set k 0 59 1", "set k 0 59 1\r\n"},
    {"set k 0 -1 1", "set k 0 -1 1\r\n"},
    {"touch k 2000000030", "touch k 2000000030\r\n"},
    {"touch k 2000000061", "touch k 60\r\n"},
    {"ms k 1 F2", "ms k 1 F2 T60\r\n"},
    {"ms k 1 c f h k l s t u v I F1 J1 D1 Oa N1 R1", "ms k 1 c k s t v I F1 Oa N1 T60\r\n"},
    {"md k c f h k l s t u v x I F1 J1 D1 Oa N1 R1", "md k c k s t v x I F1 Oa N1 T60\r\n"},
    {"ms k 1 T5", "ms k 1 T5\r\n"},
    {"ma k N0 T99 D99", "ma k N60 T60 D99\r\n"},
    {"mg k v", "mg k v\r\n"},
};

START_TEST(lifetimes_can_be_capped)
{
    char flags[META_FLAGS_MAX];
    struct command *command = command_of(capped[_i][0]);
    command_cap_lifetime(command, 60, (struct server_time){.now = 2000000000}, flags);
    ck_assert_str_eq(written(command, 0), capped[_i][1]);
}
END_TEST

START_TEST(a_date_becomes_seconds_for_a_server_that_hides_its_clock)
{
    char flags[META_FLAGS_MAX];
    struct command *command = command_of("ma k N1999999000 T2000000030");
    struct server_time guess = {.now = 2000000000, .is_guess = true};
    command_cap_lifetime(command, 60, guess, flags);
    ck_assert_str_eq(written(command, 0), "ma k N-1 T30\r\n");
}
END_TEST

START_TEST(a_miss_echoes_the_key_and_the_opaque_token)
{
    char line[COMMAND_LINE_MAX];
    *command_write_miss(line, command_of("mg Zm9v v Oab b k c")) = '\0';
    ck_assert_str_eq(line, "EN Oab kZm9v b\r\n");
}
END_TEST

START_TEST(the_proxy_encodes_a_key_of_its_own_only_if_it_must)
{
    struct command plain = command_make(VERB_MD, "foo", 3, "");
    struct command spaced = command_make(VERB_MG, "a b", 3, " v");
    ck_assert_str_eq(written(&plain, 0), "md foo\r\n");
    ck_assert_str_eq(written(&spaced, 0), "mg YSBi b v\r\n");
}
END_TEST

START_TEST(no_cas_token_turns_into_the_absence_of_one)
{
    ck_assert_uint_eq(cas_for_server(cas_for_client(7, 100), 100), 7);
    ck_assert_uint_eq(cas_for_client(0, 100), 0);
    ck_assert_uint_ne(cas_for_server(100, 100), 0);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    ADD_TABLE_TEST(tests, commands_are_forwarded_in_canonical_form, forwarded);
    ADD_TABLE_TEST(tests, bad_commands_get_the_words_of_memcached, refused);
    tcase_add_test(tests, a_long_key_is_found_anywhere_in_a_multiget);
    tcase_add_test(tests, only_retrievals_may_be_long);
    ADD_TABLE_TEST(tests, meta_flags_decide_what_is_safe_to_do_with_a_command, traits);
    ADD_TABLE_TEST(tests, lifetimes_can_be_capped, capped);
    tcase_add_test(tests, a_date_becomes_seconds_for_a_server_that_hides_its_clock);
    tcase_add_test(tests, a_miss_echoes_the_key_and_the_opaque_token);
    tcase_add_test(tests, the_proxy_encodes_a_key_of_its_own_only_if_it_must);
    tcase_add_test(tests, no_cas_token_turns_into_the_absence_of_one);
}
