#include "protocol/text.h"
#include "wire.h"

static const struct {
    const char *word;
    bool is_unsigned, is_signed;
    uint64_t as_unsigned;
    int32_t as_signed;
} numbers[] = {
    {"0", true, true, 0, 0},
    {"+007", true, true, 7, 7},
    {"\t7\rx", true, true, 7, 7},
    {"-0", true, true, 0, 0},
    {"-1", false, true, 0, -1},
    {"4294967297", true, true, 4294967297, 1},
    {"-9223372036854775808", false, true, 0, 0},
    {"9223372036854775808", true, false, UINT64_C(1) << 63, 0},
    {"18446744073709551615", true, false, UINT64_MAX, 0},
    {.word = "18446744073709551616"},
    {.word = ""},
    {.word = "-"},
    {.word = "0.2"},
    {.word = "1x"},
};

START_TEST(numbers_are_read_as_memcached_reads_them)
{
    uint64_t as_unsigned = 0;
    int32_t as_signed = 0;
    struct span word = span_of(numbers[_i].word);
    ck_assert_int_eq(text_to_u64(word, &as_unsigned), numbers[_i].is_unsigned);
    ck_assert_int_eq(text_to_i32(word, &as_signed), numbers[_i].is_signed);
    if (numbers[_i].is_unsigned)
        ck_assert_uint_eq(as_unsigned, numbers[_i].as_unsigned);
    if (numbers[_i].is_signed)
        ck_assert_int_eq(as_signed, numbers[_i].as_signed);
}
END_TEST

START_TEST(numbers_are_written_in_full)
{
    char text[80];
    char *out = text_put_unsigned(text, 0);
    out = text_put_unsigned(text_put(out, " "), UINT64_MAX);
    out = text_put_signed(text_put(out, " "), INT64_MIN);
    *text_put_signed(text_put(out, " "), 10) = '\0';
    ck_assert_str_eq(text, "0 18446744073709551615 -9223372036854775808 10");
}
END_TEST

static const char *const encodings[][2] = {
    {"Zm9v", "foo"},   {"Zm8=", "fo"}, {"Zg==", "f"}, {"Zm!9v", "foo"},
    {"Zg==Zm9v", "f"}, {"Zm9", ""},    {"Z===", ""},  {"!!!!", ""},
};

START_TEST(keys_are_decoded_as_memcached_decodes_them)
{
    char key[16];
    key[text_decode_key(span_of(encodings[_i][0]), key)] = '\0';
    ck_assert_str_eq(key, encodings[_i][1]);
}
END_TEST

START_TEST(any_key_survives_base64)
{
    char key[186];
    char encoded[KEY_MAX];
    char decoded[KEY_MAX];
    for (size_t length = 1; length <= sizeof key; length++) {
        key[length - 1] = (char)(length * 37);
        struct span word = {encoded, (size_t)(text_put_base64(encoded, key, length) - encoded)};
        ck_assert_uint_eq(text_decode_key(word, decoded), length);
        ck_assert_mem_eq(decoded, key, length);
    }
}
END_TEST

void unit_add_tests(TCase *tests)
{
    ADD_TABLE_TEST(tests, numbers_are_read_as_memcached_reads_them, numbers);
    tcase_add_test(tests, numbers_are_written_in_full);
    ADD_TABLE_TEST(tests, keys_are_decoded_as_memcached_decodes_them, encodings);
    tcase_add_test(tests, any_key_survives_base64);
}
