#include <sys/param.h>

#include "base/bloom.h"
#include "base/freelist.h"
#include "base/outbuf.h"
#include "unit.h"

enum { TOTAL = 1 << 20 };

static void nothing_is_left(void)
{
    ck_assert_uint_eq(freelist_in_use(), 0);
    freelist_empty();
}

START_TEST(rounding_is_stable_and_wastes_at_most_half)
{
    for (size_t size = 64; size < 5 << 20; size += size / 37) {
        size_t rounded = freelist_round(size);
        ck_assert_uint_ge(rounded, size);
        ck_assert_uint_le(rounded, size + size / 2);
        ck_assert_uint_eq(freelist_round(rounded), rounded);
    }
}

START_TEST(a_slice_keeps_its_bytes_alive)
{
    struct block *whole = block_copy("header value", 12);
    struct block *slice = block_slice(whole, whole->start + 7);
    block_release(&whole);
    ck_assert_uint_eq(block_length(slice), 5);
    ck_assert_mem_eq(slice->start, "value", 5);
    block_release(&slice);
}

START_TEST(bytes_leave_an_outbuf_as_they_came)
{
    static char sent[TOTAL];
    for (size_t i = 0; i < TOTAL; i++)
        sent[i] = (char)(i % 251);

    struct outbuf out = {0};
    for (size_t at = 0, length = 1; at < TOTAL; length = length * 7 % 30011) {
        struct block *block = block_copy(sent + at, MIN(length, TOTAL - at));
        outbuf_append_block(&out, block);
        at += block_length(block);
        block_release(&block);
    }
    for (size_t at = 0, wanted = 1; at < TOTAL; wanted = wanted * 5 % 9973) {
        struct iovec piece;
        ck_assert_uint_eq(out.length, TOTAL - at);
        ck_assert_uint_eq(outbuf_peek(&out, &piece, 1), 1);
        size_t length = MIN(wanted, piece.iov_len);
        ck_assert_mem_eq(piece.iov_base, sent + at, length);
        outbuf_consume(&out, length);
        at += length;
    }
    ck_assert_ptr_null(out.head);
}

START_TEST(an_outbuf_holds_a_shared_block_until_its_last_byte)
{
    enum { SIZE = 100000 };
    struct outbuf out = {0};
    struct block *block = block_new(SIZE);
    block->end += SIZE;
    outbuf_append_block(&out, block);
    block_release(&block);
    outbuf_consume(&out, SIZE - 1);
    ck_assert_uint_eq(outbuf_footprint(&out), SIZE);
    outbuf_consume(&out, 1);
    ck_assert_uint_eq(outbuf_footprint(&out), 0);
}

START_TEST(a_bloom_filter_has_its_keys_and_few_others)
{
    enum { KEYS = 1000, OTHERS = 100000 };
    struct bloom *bloom = &(struct bloom){0};
    for (int key = 0; key < KEYS; key++)
        bloom_add(bloom, (const char *)&key, sizeof key);
    int found = 0;
    for (int key = 0; key < KEYS + OTHERS; key++) {
        bool has = bloom_may_have(bloom, (const char *)&key, sizeof key);
        if (key < KEYS)
            ck_assert(has);
        found += has;
    }
    ck_assert_int_lt(found - KEYS, OTHERS / 200);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, nothing_is_left);
    tcase_add_test(tests, rounding_is_stable_and_wastes_at_most_half);
    tcase_add_test(tests, a_slice_keeps_its_bytes_alive);
    tcase_add_test(tests, bytes_leave_an_outbuf_as_they_came);
    tcase_add_test(tests, an_outbuf_holds_a_shared_block_until_its_last_byte);
    tcase_add_test(tests, a_bloom_filter_has_its_keys_and_few_others);
}
