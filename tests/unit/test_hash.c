/* Key hashes are a stored format. None of these numbers may ever change. */
#include <string.h>

#include "base/alloc.h"
#include "ring/hash.h"
#include "unit.h"

/* Lengths of 0 to 3 modulo 4, which end in bytes below and above 0x7f. */
static const char *const keys[] = {"user:123", "café", "用户", "user:é",
                                   "session:0123456789abcdef"};

static const struct {
    const char *name;
    uint32_t positions[ARRAY_LENGTH(keys)];
} vectors[] = {
    {"xxh3", {0xe7fe84ba, 0x4c83dbd5, 0xe8b25e7c, 0x5cf29d3a, 0x1b64c504}},
    {"siphash", {0x8dcf3bc2, 0x768e89c4, 0xe108ab04, 0xa7c9ca3e, 0x7246251e}},
    {"md5", {0x3000db90, 0xe47f1107, 0x902ad01f, 0xde77be50, 0xdcbffa1e}},
    {"one_at_a_time", {0x26bad22f, 0xd99c709e, 0x13a64384, 0x8297e7c1, 0x4e78b265}},
    {"crc16", {0x6ac1325d, 0xf6269667, 0x78eed4dc, 0x6ea5868c, 0x67f5f1da}},
    {"crc32", {0x00006fa6, 0x000018ad, 0x00001dea, 0x0000584f, 0x00004fdf}},
    {"crc32a", {0x6fa60568, 0x98ad42b5, 0x1deaa2dd, 0x584f3030, 0xcfdfec4c}},
    {"fnv1_32", {0x9b007312, 0xd682f171, 0xb3087ded, 0x00f68bfa, 0xbd4ea7e3}},
    {"fnv1a_32", {0xa07519d8, 0x7572c049, 0x9f204db9, 0x9c594af8, 0x02f5b8ab}},
    {"fnv1_64", {0x13e83fb2, 0x8a06fef1, 0xf12b3aad, 0xf282ac7a, 0x91c53303}},
    {"fnv1a_64", {0x2992b318, 0xcef6bb89, 0xf394f639, 0xdcbddc58, 0x8b34168b}},
    {"hsieh", {0x7d6d74be, 0xde3f8855, 0x404307a3, 0x09003316, 0x67af948a}},
    {"jenkins", {0xa21e4167, 0xcb6225ad, 0x7d0ee669, 0x256fced5, 0x29bd7831}},
    {"murmur", {0xcb6e2f2f, 0xda11981f, 0xe275ebae, 0xf7e4c9a0, 0xe9a88640}},
    {"murmur3", {0x76e95855, 0x235552a0, 0xbde9686e, 0x54187e15, 0xbbed35e8}},
};

static uint32_t position_of(const struct key_hasher *hasher, const char *key)
{
    return key_position(hasher, key, strlen(key));
}

START_TEST(hash_matches_its_vectors)
{
    struct key_hasher hasher = {.function = hash_function_find(vectors[_i].name)};
    for (size_t i = 0; i < HASH_SECRET_SIZE; i++)
        hasher.secret[i] = (uint8_t)i;
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        ck_assert_msg(position_of(&hasher, keys[i]) == vectors[_i].positions[i], "%s of %s",
                      vectors[_i].name, keys[i]);
}

START_TEST(every_hash_has_vectors)
{
    for (size_t i = 0; i < ARRAY_LENGTH(vectors); i++)
        ck_assert_str_eq(hash_function_name(hash_function_at(i)), vectors[i].name);
    ck_assert_ptr_null(hash_function_at(ARRAY_LENGTH(vectors)));
}

START_TEST(names_ignore_case)
{
    ck_assert_str_eq(hash_function_name(hash_function_find("FNV1a_64")), "fnv1a_64");
    ck_assert_ptr_null(hash_function_find("fnv"));
}

static const struct {
    const char *tag;
    char *skip_prefix;
    const char *key;
    const char *hashed;
} options[] = {
    {"{}", NULL, "cart{42}:items", "42"},
    {"{}", NULL, "{a}{b}", "a"},
    {"{}", NULL, "{{a}}", "{a"},
    {"{}", NULL, "}x{a}", "a"},
    {"{}", NULL, "{}{a}", "{}{a}"},
    {"{}", NULL, "open{", "open{"},
    {"{}", NULL, "plain", "plain"},
    {"::", NULL, "user:42:name", "42"},
    {"::", NULL, "user:42", "user:42"},
    {"\0", "app:", "app:app:k", "app:k"},
    {"\0", "app:", "app:", "app:"},
    {"\0", "app:", "ap", "ap"},
    {"\0", "app:", "my-app:k", "my-app:k"},
    {"{}", "{app}", "{app}cart{42}", "42"},
    {"{}", "{app}", "{app}cart", "cart"},
};

START_TEST(options_choose_what_is_hashed)
{
    struct key_hasher plain = {.function = hash_function_find("xxh3")};
    struct key_hasher hasher = plain;
    memcpy(hasher.tag, options[_i].tag, sizeof hasher.tag);
    hasher.skip_prefix = options[_i].skip_prefix;
    ck_assert_uint_eq(position_of(&hasher, options[_i].key),
                      position_of(&plain, options[_i].hashed));
}

START_TEST(a_tag_ends_with_the_key)
{
    struct key_hasher hasher = {.function = hash_function_find("xxh3"), .tag = {'{', '}'}};
    ck_assert_uint_eq(key_position(&hasher, "a{b}", 3), hash_bytes(&hasher, "a{b", 3));
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, hash_matches_its_vectors, 0, ARRAY_LENGTH(vectors));
    tcase_add_test(tests, every_hash_has_vectors);
    tcase_add_test(tests, names_ignore_case);
    tcase_add_loop_test(tests, options_choose_what_is_hashed, 0, ARRAY_LENGTH(options));
    tcase_add_test(tests, a_tag_ends_with_the_key);
}
