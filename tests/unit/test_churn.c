/* Which histories of a name's answers count as churn. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "dns/churn.h"
#include "unit.h"

enum { WINDOW = 10 };

/*
 * A word is one answer and a letter one address. The answers are one unit of time apart, and a dot
 * lets one more pass. For each answer, the result has the address that is named, or a dash.
 */
static const struct {
    const char *answers;
    const char *result;
} histories[] = {
    /* A scale-out and back. */
    {"a ab abc abcd abc ab a", "-------"},
    /* A rolling replacement; a rolling restart, slow and fast. */
    {"abc bc bcd cd cde de def", "-------"},
    {"abc bc abc ac abc ab abc", "-------"},
    {"abc bc ac ab abc", "-----"},
    /* A flapping server, and a name that gives a few addresses at a time. */
    {"ab a ab a ab", "----b"},
    {"ab ca bc ba ac cb", "-----b"},
    /* The same, spread over more than the window. */
    {"ab a ab . . . . . . . . a ab", "-----"},
    {"ab a ab . . . . . . . a ab", "----b"},
    {"ab a . . . . . . . . . ab a ab", "-----"},
    /* It is reported once in each window. */
    {"ab a ab a ab a ab a ab a ab a ab a ab", "----b---------b"},
};

static struct endpoint endpoint_of(char letter)
{
    char text[sizeof "127.0.0.1:255"];
    snprintf(text, sizeof text, "127.0.0.1:%hhu", (unsigned char)letter);
    struct address address;
    struct endpoint endpoint;
    ck_assert(!address_parse(&address, text) && address_to_endpoint(&address, &endpoint));
    return endpoint;
}

START_TEST(names_an_address_that_keeps_coming_back)
{
    struct churn churn = {0};
    char result[32] = {0};
    uint64_t now = 1;
    for (const char *word = histories[_i].answers; *word; now++) {
        size_t count = strcspn(word, " ");
        if (*word != '.') {
            struct endpoint endpoints[4];
            for (size_t i = 0; i < count; i++)
                endpoints[i] = endpoint_of(word[i]);
            const struct endpoint *named = churn_note(&churn, endpoints, count, now, WINDOW);
            result[strlen(result)] = *(named ? &word[named - endpoints] : "-");
        }
        word += count + (word[count] == ' ');
    }
    ck_assert_str_eq(result, histories[_i].result);
    churn_destroy(&churn);
}

START_TEST(forgets_addresses_that_stay_away)
{
    struct churn churn = {0};
    for (uint64_t now = 1; now <= 100; now++) {
        struct endpoint endpoint = endpoint_of((char)now);
        ck_assert_ptr_null(churn_note(&churn, &endpoint, 1, now, WINDOW));
    }
    ck_assert_uint_eq(churn.count, 1 + WINDOW);
    churn_destroy(&churn);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, names_an_address_that_keeps_coming_back, 0, ARRAY_LENGTH(histories));
    tcase_add_test(tests, forgets_addresses_that_stay_away);
}
