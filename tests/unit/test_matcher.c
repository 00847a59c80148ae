#include "backend/batch.h"
#include "backend/matcher.h"
#include "base/alloc.h"
#include "base/freelist.h"
#include "unit.h"

enum { CALLS_MAX = 8 };

static struct command commands[CALLS_MAX];
static struct call calls[CALLS_MAX];
static size_t call_count;
static struct batch batch;
static struct matcher matcher;

/* A key's first byte is its position. */
static struct call *add(enum verb verb, const char *key, const char *flags)
{
    commands[call_count] = command_make(verb, key, strlen(key), flags);
    struct call *call = &calls[call_count];
    *call = (struct call){.command = &commands[call_count++], .position = (uint32_t)*key};
    batch_add(&batch, call);
    return call;
}

static const char *send_batch(void)
{
    static char text[256];
    struct outbuf out = {0};
    batch_take(&batch, &matcher.awaited);
    batch_write(matcher.awaited.head, &out);
    *(char *)mempcpy(text, out.head->start, out.length) = '\0';
    outbuf_clear(&out);
    return text;
}

static bool feed(const char *text, size_t length)
{
    return matcher_feed(&matcher, 0, (struct span){text, length});
}

static void assert_reply(const struct call *call, const char *text)
{
    ck_assert_ptr_nonnull(call->reply);
    ck_assert_uint_eq(block_length(call->reply), strlen(text));
    ck_assert_mem_eq(call->reply->start, text, strlen(text));
}

static void clean_up(void)
{
    matcher_reset(&matcher);
    for (; call_count > 0; call_count--)
        block_release(&calls[call_count - 1].reply);
    matcher = (struct matcher){0};
    ck_assert_uint_eq(freelist_in_use(), 0);
    freelist_empty();
}

START_TEST(gets_merge_behind_writes_of_other_keys)
{
    add(VERB_GET, "a", "");
    add(VERB_DELETE, "b", "");
    add(VERB_GETS, "d", "");
    add(VERB_GET, "b", "");
    ck_assert_str_eq(send_batch(), "delete b\r\nget a b\r\ngets d\r\n");
}

START_TEST(a_write_never_passes_a_get_of_its_key)
{
    add(VERB_GET, "a", "");
    add(VERB_GET, "b", "");
    add(VERB_DELETE, "a", "");
    add(VERB_GET, "a", "");
    ck_assert_str_eq(send_batch(), "get a b\r\ndelete a\r\nget a\r\n");
}

static const char stream[] =
    "VA 2 c7\r\nhi\r\nVALUE b 0 5\r\nEND\r\n\r\nVALUE d 3 0\r\n\r\nEND\r\n";

START_TEST(replies_match_wherever_the_stream_is_cut)
{
    struct call *meta = add(VERB_MG, "m", " v c");
    struct call *miss = add(VERB_GET, "a", "");
    struct call *tricky = add(VERB_GET, "b", "");
    struct call *empty = add(VERB_GET, "d", "");
    meta->cas_offset = 100;
    send_batch();

    size_t cut = (size_t)_i;
    ck_assert(feed(stream, cut));
    ck_assert(feed(stream + cut, strlen(stream) - cut));
    ck_assert_ptr_null(matcher.awaited.head);
    ck_assert(!matcher.owes_end);
    assert_reply(meta, "VA 2 c107\r\nhi\r\n");
    ck_assert_int_eq(miss->kind, REPLY_END);
    ck_assert_ptr_null(miss->reply);
    assert_reply(tricky, "VALUE b 0 5\r\nEND\r\n\r\n");
    assert_reply(empty, "VALUE d 3 0\r\n\r\n");
}

static const char *const misfits[] = {
    "VALUE other 0 1\r\nx\r\nEND\r\n",
    "VALUE a 0 1\r\nxyz\r\n",
    "VALUE a 0 -1\r\n",
    "STORED\r\n",
    "VA 1\r\nx\r\n",
    "SERVER_ERROR out of memory\r\n",
    "END\n",
};

START_TEST(a_reply_that_does_not_fit_answers_nothing)
{
    add(VERB_GET, "a", "");
    send_batch();
    ck_assert(!feed(misfits[_i], strlen(misfits[_i])));
    ck_assert_ptr_null(matcher.answered.head);
}

START_TEST(a_reply_that_nobody_awaits_is_refused)
{
    add(VERB_DELETE, "a", "");
    send_batch();
    ck_assert(feed("DELETED\r\n", 9));
    ck_assert(!feed("DELETED\r\n", 9));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, clean_up);
    tcase_add_test(tests, gets_merge_behind_writes_of_other_keys);
    tcase_add_test(tests, a_write_never_passes_a_get_of_its_key);
    tcase_add_loop_test(tests, replies_match_wherever_the_stream_is_cut, 0, sizeof stream);
    tcase_add_loop_test(tests, a_reply_that_does_not_fit_answers_nothing, 0, ARRAY_LENGTH(misfits));
    tcase_add_test(tests, a_reply_that_nobody_awaits_is_refused);
}
