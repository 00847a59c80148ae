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
static struct call *make(enum verb verb, const char *key, const char *flags)
{
    commands[call_count] = command_make(verb, key, strlen(key), flags);
    struct call *call = &calls[call_count];
    *call = (struct call){.command = &commands[call_count++], .position = (uint32_t)*key};
    return call;
}

static struct call *add(enum verb verb, const char *key, const char *flags)
{
    struct call *call = make(verb, key, flags);
    batch_add(&batch, call);
    return call;
}

static const char *send_batch(void)
{
    static char text[256];
    struct outbuf out = {0};
    batch_take(&batch, &matcher.awaited);
    batch_write(matcher.awaited.head, (struct server_time){0}, &out);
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

START_TEST(equal_reads_are_sent_once_and_share_the_reply)
{
    struct call *reads[] = {add(VERB_GET, "a", ""), add(VERB_GET, "b", ""), add(VERB_GET, "a", ""),
                            add(VERB_GET, "b", ""), add(VERB_GET, "a", "")};
    ck_assert_str_eq(send_batch(), "get a b\r\n");
    const char *replies = "VALUE a 0 1\r\nx\r\nEND\r\n";
    ck_assert(feed(replies, strlen(replies)));
    ck_assert_ptr_null(matcher.awaited.head);
    assert_reply(reads[0], "VALUE a 0 1\r\nx\r\n");
    for (size_t i = 1; i < ARRAY_LENGTH(reads); i++) {
        ck_assert_int_eq(reads[i]->kind, i % 2 ? REPLY_END : REPLY_VALUE);
        ck_assert_ptr_eq(reads[i]->reply, i % 2 ? NULL : reads[0]->reply);
    }
}

START_TEST(a_read_shares_nothing_across_a_write_or_with_a_batch_that_is_sent)
{
    add(VERB_MG, "a", " v");
    add(VERB_DELETE, "a", "");
    add(VERB_MG, "a", " v");
    ck_assert_str_eq(send_batch(), "mg a v\r\ndelete a\r\nmg a v\r\n");
    matcher = (struct matcher){0};
    add(VERB_MG, "a", " v");
    ck_assert_str_eq(send_batch(), "mg a v\r\n");
}

START_TEST(a_write_of_another_key_does_not_part_equal_reads)
{
    add(VERB_GET, "b", "");
    add(VERB_GET, "a", "");
    add(VERB_DELETE, "b", "");
    add(VERB_GET, "a", "");
    add(VERB_GET, "c", "");
    add(VERB_DELETE, "a", "");
    add(VERB_GET, "a", "");
    ck_assert_str_eq(send_batch(), "get b a\r\ndelete b\r\ndelete a\r\nget c a\r\n");
}

START_TEST(reads_that_differ_are_each_sent)
{
    add(VERB_MG, "m", " v");
    add(VERB_MG, "m", " s");
    add(VERB_GET, "a", "");
    add(VERB_GET, "ab", "");
    add(VERB_GETS, "ab", "");
    ck_assert_str_eq(send_batch(), "mg m v\r\nmg m s\r\nget a ab\r\ngets ab\r\n");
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

/* Feeds the first `cut` bytes at once, and the rest at once or a byte at a time. */
static void feed_cut(const char *text, size_t cut, bool by_bytes)
{
    ck_assert(feed(text, cut));
    for (size_t length; text[cut]; cut += length) {
        length = by_bytes ? 1 : strlen(text + cut);
        ck_assert(feed(text + cut, length));
    }
    ck_assert_ptr_null(matcher.awaited.head);
    ck_assert(!matcher.owes_end);
}

#define SCRIPT_ANSWER "STORED\r\nVALUE s 0 0 7\r\n\r\nEND\r\nERROR\r\nVERSION 1.6.18\r\n"

static const char around_script[] =
    "VALUE a 0 1\r\nx\r\nEND\r\n" SCRIPT_ANSWER "VALUE b 0 1\r\ny\r\nEND\r\n";

static void check_answer(struct call *script)
{
    assert_reply(script, SCRIPT_ANSWER);
}

static void send_script(void)
{
    struct call *script = make(VERB_VERSION, "", "");
    script->done = check_answer;
    script->is_script = true;
    call_queue_push(&matcher.awaited, script);
}

START_TEST(a_script_gets_just_its_own_answer_wherever_the_stream_is_cut)
{
    struct call *before = add(VERB_GET, "a", "");
    send_batch();
    send_script();
    struct call *behind = add(VERB_GET, "b", "");
    behind->ends_line = true;
    batch_take(&batch, &matcher.awaited);

    feed_cut(around_script, (size_t)_i / 2, _i % 2);
    assert_reply(before, "VALUE a 0 1\r\nx\r\n");
    assert_reply(behind, "VALUE b 0 1\r\ny\r\n");
    ck_assert_str_eq(matcher.complaint, "");
}

START_TEST(a_script_takes_no_endless_answer)
{
    const char *piece = _i ? "ERROR\r\n" : "no end of line";
    send_script();
    for (size_t fed = 0; feed(piece, strlen(piece)); fed += strlen(piece))
        ck_assert_uint_lt(fed, 4096);
}

static const char refusal[] = "ERROR Too many open connections\r\n";

START_TEST(a_refusal_is_kept_in_the_words_of_the_server)
{
    add(VERB_GET, "a", "");
    send_batch();
    size_t cut = (size_t)_i;
    ck_assert(!(feed(refusal, cut) && feed(refusal + cut, strlen(refusal) - cut)));
    ck_assert_str_eq(matcher.complaint, "ERROR Too many open connections");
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
    tcase_add_test(tests, equal_reads_are_sent_once_and_share_the_reply);
    tcase_add_test(tests, a_read_shares_nothing_across_a_write_or_with_a_batch_that_is_sent);
    tcase_add_test(tests, a_write_of_another_key_does_not_part_equal_reads);
    tcase_add_test(tests, reads_that_differ_are_each_sent);
    tcase_add_loop_test(tests, replies_match_wherever_the_stream_is_cut, 0, sizeof stream);
    tcase_add_loop_test(tests, a_script_gets_just_its_own_answer_wherever_the_stream_is_cut, 0,
                        2 * sizeof around_script);
    tcase_add_loop_test(tests, a_script_takes_no_endless_answer, 0, 2);
    tcase_add_loop_test(tests, a_refusal_is_kept_in_the_words_of_the_server, 0, sizeof refusal);
    tcase_add_loop_test(tests, a_reply_that_does_not_fit_answers_nothing, 0, ARRAY_LENGTH(misfits));
    tcase_add_test(tests, a_reply_that_nobody_awaits_is_refused);
}
