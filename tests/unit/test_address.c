#include <string.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "net/address.h"
#include "unit.h"

static const struct {
    const char *written;
    const char *host;
    const char *text;
    int port;
    int family; /* AF_UNSPEC for a name */
} good[] = {
    {"10.0.0.1:11212", "10.0.0.1", "10.0.0.1:11212", 11212, AF_INET},
    {"10.0.0.1", "10.0.0.1", "10.0.0.1:11211", 11211, AF_INET},
    {"0.0.0.0:65535", "0.0.0.0", "0.0.0.0:65535", 65535, AF_INET},
    {"[::1]:1", "::1", "[::1]:1", 1, AF_INET6},
    {"[2001:db8::7]", "2001:db8::7", "[2001:db8::7]:11211", 11211, AF_INET6},
    {"[fe80::1%lo]:5", "fe80::1%lo", "[fe80::1%lo]:5", 5, AF_INET6},
    {"/run/mc:1.sock", "/run/mc:1.sock", "/run/mc:1.sock", 0, AF_UNIX},
    {"Cache_1.example.com.", "Cache_1.example.com.", "Cache_1.example.com.:11211", 11211, 0},
    {"3com:080", "3com", "3com:80", 80, 0},
};

START_TEST(reads_each_form)
{
    struct address address;
    ck_assert_pstr_eq(address_parse(&address, good[_i].written), NULL);
    ck_assert_str_eq(address.host, good[_i].host);
    ck_assert_int_eq(address.port, good[_i].port);
    ck_assert_str_eq(address.text, good[_i].text);

    struct endpoint endpoint;
    ck_assert_int_eq(address_to_endpoint(&address, &endpoint), good[_i].family != AF_UNSPEC);
    ck_assert_int_eq(endpoint.storage.ss_family, good[_i].family);
    if (good[_i].family != AF_UNSPEC) {
        struct address back;
        address_from_endpoint(&back, &endpoint);
        ck_assert_str_eq(back.text, good[_i].text);
    }
}

static const char *const bad[][2] = {
    {"", "host is missing"},
    {":11211", "host is missing"},
    {"*:11211", "0.0.0.0"},
    {"11211", "needs a host"},
    {"host:", "1 to 65535"},
    {"host:0", "1 to 65535"},
    {"host:65536", "1 to 65535"},
    {"host:-1", "1 to 65535"},
    {"host:18446744073709551617", "1 to 65535"},
    {"host:11211:1", "too many colons"},
    {"::1", "[::1]"},
    {"[::1", "closing bracket"},
    {"[::1]11211", ":PORT"},
    {"[]", "IPv6"},
    {"[10.0.0.1]:1", "IPv6"},
    {"10.0.0.256", "IPv4"},
    {"10.1", "IPv4"},
    {"010.0.0.1", "IPv4"},
    {"a:1,b:1", "one address"},
    {"tcp://host:1", "no scheme"},
    {"./mc.sock", "absolute path"},
    {"caché", "only letters"},
    {"a..b", "each part"},
};

START_TEST(names_what_is_wrong)
{
    const char *problem = address_parse(&(struct address){0}, bad[_i][0]);
    ck_assert_msg(problem && strstr(problem, bad[_i][1]), "%s: %s", bad[_i][0], problem);
}

START_TEST(stops_at_the_length_limits)
{
    struct address address;
    char text[1000] = {0};
    memset(text, 'a', 253);
    ck_assert_pstr_eq(address_parse(&address, text), NULL);
    text[253] = 'a';
    ck_assert_ptr_nonnull(address_parse(&address, text));

    text[0] = '/';
    text[sizeof((struct sockaddr_un){0}.sun_path)] = '\0';
    ck_assert_ptr_nonnull(address_parse(&address, text));
    text[strlen(text) - 1] = '\0';
    ck_assert_pstr_eq(address_parse(&address, text), NULL);
}

START_TEST(an_unbound_unix_peer_has_no_path)
{
    struct endpoint endpoint = {.length = sizeof(sa_family_t)};
    memset(&endpoint.storage, 'x', sizeof endpoint.storage);
    endpoint.storage.ss_family = AF_UNIX;
    struct address address;
    address_from_endpoint(&address, &endpoint);
    ck_assert_str_eq(address.text, "");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, reads_each_form, 0, ARRAY_LENGTH(good));
    tcase_add_loop_test(tests, names_what_is_wrong, 0, ARRAY_LENGTH(bad));
    tcase_add_test(tests, stops_at_the_length_limits);
    tcase_add_test(tests, an_unbound_unix_peer_has_no_path);
}
