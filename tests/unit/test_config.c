/* Files that are accepted, and what they mean. test_check.py has those that are refused. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "config/load.h"
#include "config/values.h"
#include "unit.h"

static struct config *parse(const char *text)
{
    struct config_report report = {0};
    struct config *config = config_parse("etc/mcring.ini", text, strlen(text), &report);
    ck_assert_msg(config, "%s", report.error_count ? report.errors[0] : "no error given");
    config_report_free(&report);
    return config;
}

static struct config *parse_and_free(char *text)
{
    struct config *config = parse(text);
    free(text);
    return config;
}

START_TEST(has_the_defaults)
{
    struct config *config = parse("[pool main]\nserver = a\n");
    ck_assert_uint_eq(config->listen_count, 1);
    ck_assert_str_eq(config->listen[0].address.text, "127.0.0.1:11211");
    ck_assert(!config->threads && !config->admin && !config->max_clients && config->flush_all);
    ck_assert(!config->resolv_conf && !config->zone && !config->pid_file);
    ck_assert_uint_eq(config->max_value_size, 64 << 20);
    ck_assert_uint_eq(config->memory_limit, 512 << 20);
    ck_assert_uint_eq(config->drain_timeout, 10 * SECOND);
    ck_assert_int_eq(config->log_level, LEVEL_INFO);

    const struct pool_config *pool = config->pools;
    ck_assert_uint_eq(pool->servers[0].weight, WEIGHT_UNIT);
    ck_assert_uint_eq(pool->dns_refresh, 10 * SECOND);
    ck_assert_uint_eq(pool->placement.vnodes, 4096);
    ck_assert_int_eq(pool->placement.distribution, DISTRIBUTION_RING);
    ck_assert_str_eq(hash_function_name(pool->placement.hasher.function), "xxh3");
    ck_assert_uint_eq(pool->timeout, SECOND);
    ck_assert_int_eq(pool->on_read_error, READ_ERROR_MISS);
    ck_assert_uint_eq(pool->replicas, 1);
    ck_assert(!pool->failover && pool->sweep && !pool->auto_flush);
    ck_assert_uint_eq(pool->handover, 600 * SECOND);
    ck_assert_uint_eq(pool->lease, SECOND);
    ck_assert(!pool->max_ttl && !config->state_dir);
    ck_assert(!pool->hot_cache && !pool->discover && !pool->prefix_count);
    config_release(config);
}

START_TEST(stores_every_proxy_setting)
{
    struct config *config =
        parse("[proxy]\nlisten = [::1]:1\nlisten = /a.sock\nthreads = 3\nadmin = host:2\n"
              "max_clients = 5\nmax_value_size = 2k\nmemory_limit = 8G\nflush_all = off\n"
              "drain_timeout = off\nresolv_conf = /r.conf\nzone = no\nlog_level = DEBUG\n"
              "state_dir = state\n"
              "pid_file = run/my pid\n[pool main]\nserver = a\n");
    ck_assert_uint_eq(config->listen_count, 2);
    ck_assert_str_eq(config->listen[1].address.text, "/a.sock");
    ck_assert_uint_eq(config->threads, 3);
    ck_assert_str_eq(config->admin->address.text, "host:2");
    ck_assert_uint_eq(config->max_clients, 5);
    ck_assert_uint_eq(config->max_value_size, 2048);
    ck_assert_uint_eq(config->memory_limit, UINT64_C(8) << 30);
    ck_assert(!config->flush_all && !config->drain_timeout);
    ck_assert_str_eq(config->resolv_conf, "/r.conf");
    ck_assert_str_eq(config->zone, "no");
    ck_assert_int_eq(config->log_level, LEVEL_DEBUG);
    ck_assert_str_eq(config->pid_file, "etc/run/my pid");
    ck_assert_str_eq(config->state_dir, "etc/state");
    config_release(config);
}

START_TEST(stores_the_group)
{
    struct config *config = parse("[proxy]\netcd = HTTP://a:2379/\netcd = https://[::1]\n"
                                  "group = eu-1\n[pool main]\nserver = a\n");
    ck_assert_uint_eq(config->etcd_count, 2);
    ck_assert_str_eq(config->etcd[0], "http://a:2379");
    ck_assert_str_eq(config->etcd[1], "https://[::1]");
    ck_assert_str_eq(config->group, "eu-1");
    config_release(config);

    config = parse("[proxy]\netcd = off\netcd_ca = a\netcd_cert = b\netcd_key = /c\n"
                   "etcd_auth_file = d\n[pool main]\nserver = a\n");
    ck_assert_uint_eq(config->etcd_count, 0);
    ck_assert_str_eq(config->group, "default");
    ck_assert_str_eq(config->etcd_ca, "etc/a");
    ck_assert_str_eq(config->etcd_cert, "etc/b");
    ck_assert_str_eq(config->etcd_key, "/c");
    ck_assert_str_eq(config->etcd_auth_file, "etc/d");
    config_release(config);
}

START_TEST(stores_every_pool_setting)
{
    struct config *config =
        parse("[pool one]\nserver = a zone=z\ndiscover = all:7\ndns_refresh = 2m\nvnodes = 7\n"
              "hash = siphash\nhash_key = 000102030405060708090a0b0c0d0E0F\nhash_tag = \"#;\"\n"
              "hash_skip_prefix = 'off'\nprefix = a#b\nprefix = é:\ntimeout = 250ms\n"
              "on_read_error = error\nhandover = 1h\nsweep = on\nauto_flush = true\nreplicas = 3\n"
              "max_ttl = 30d\n"
              "hot_cache = 0.2s\n[pool two]\nserver = b\nfailover = 30s\ndistribution = modula\n");
    const struct pool_config *pool = config->pools;
    const struct key_hasher *hasher = &pool->placement.hasher;
    ck_assert_str_eq(pool->servers[0].zone, "z");
    ck_assert_str_eq(pool->discover->text, "all:7");
    ck_assert_uint_eq(pool->dns_refresh, 120 * SECOND);
    ck_assert_uint_eq(pool->placement.vnodes, 7);
    ck_assert_mem_eq(hasher->secret, "\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16\17", HASH_SECRET_SIZE);
    ck_assert_mem_eq(hasher->tag, "#;", 2);
    ck_assert_str_eq(hasher->skip_prefix, "off");
    ck_assert_uint_eq(pool->prefix_count, 2);
    ck_assert_str_eq(pool->prefixes[0], "a#b");
    ck_assert_str_eq(pool->prefixes[1], "é:");
    ck_assert_uint_eq(pool->timeout, 250 * MILLISECOND);
    ck_assert_int_eq(pool->on_read_error, READ_ERROR_ERROR);
    ck_assert_uint_eq(pool->handover, 3600 * SECOND);
    ck_assert(pool->sweep && pool->auto_flush);
    ck_assert_uint_eq(pool->replicas, 3);
    ck_assert_uint_eq(pool->hot_cache, 200 * MILLISECOND);
    ck_assert_uint_eq(pool->max_ttl, SECOND * 30 * 86400);
    ck_assert_uint_eq(pool[1].failover, 30 * SECOND);
    ck_assert_int_eq(pool[1].placement.distribution, DISTRIBUTION_MODULA);
    ck_assert_uint_eq(pool[1].timeout, SECOND);
    config_release(config);
}

static const struct {
    const char *settings;
    uint64_t deadline;
} deadlines[] = {
    {"", 3 * SECOND},
    {"timeout = 100ms", 3 * SECOND},
    {"timeout = 2s", 6 * SECOND},
    {"deadline = auto\ntimeout = 1h", 10800 * SECOND},
    {"deadline = 1ms", MILLISECOND},
    {"timeout = 2s\ndeadline = 1d", 86400 * SECOND},
};

START_TEST(works_out_the_deadline)
{
    struct config *config =
        parse_and_free(xasprintf("[pool p]\nserver = a\n%s\n", deadlines[_i].settings));
    ck_assert_uint_eq(config->pools->deadline, deadlines[_i].deadline);
    config_release(config);
}

static const char *const spellings[] = {
    "[pool Main]\nserver = a:1 name=A weight=1.5\ntimeout = 2s\n",
    "[pool Main]\r\nserver = a:1 name=A weight=1.5\r\n\r\ntimeout = 2s",
    "[pool Main]\rserver = a:1 name=A weight=1.5\rtimeout = 2s\r",
    "\xef\xbb\xbf[proxy]\n\xef\xbb\xbf[pool Main]\nserver = a:1 name=A weight=1.5\ntimeout = 2s\n",
    "  [ pool\tMain ]  \n  server=a:1\tname=A   weight=1.5 \n\t\ttimeout\t=\t2s\t\n",
    "[POOL Main]\nServer = a:1 NAME=A Weight=1.5\nTIMEOUT = 2S\n",
    "; x\n[pool Main] # [y]\n # caf\xe9\nserver = a:1 name=A weight=1.5 # z=1\ntimeout = 2s\t; t\n",
    "[pool Main]\nserver = a:1 weight = 1.5000 name =A\ntimeout: 2 seconds\n",
    "[pool \"Main\"]\nserver = \"a:1\" name='A' weight=\"1.5\"\ntimeout = “2000ms”\n",
    "[pool Main]\nserver = \"a:1 name=A weight=1.5\"\ntimeout\xc2\xa0=\xc2\xa0 2s\n",
};

START_TEST(reads_a_file_as_people_type_it)
{
    struct config *config = parse(spellings[_i]);
    const struct pool_config *pool = config->pools;
    ck_assert(config->pool_count == 1 && pool->server_count == 1);
    ck_assert_str_eq(pool->name, "Main");
    ck_assert_str_eq(pool->servers[0].address.text, "a:1");
    ck_assert_str_eq(pool->servers[0].name, "A");
    ck_assert_uint_eq(pool->servers[0].weight, 1500);
    ck_assert_uint_eq(pool->timeout, 2 * SECOND);
    config_release(config);
}

/* inih's own limits are 49 bytes for a heading and 200 for a line. */
START_TEST(keeps_long_lines_whole)
{
    for (int width = 1; width <= 250; width++) {
        struct config *config = parse_and_free(
            xasprintf("# %09999d\n[pool %0*d]\nserver = a name=%0*d weight=7\ntimeout =%*s3s\n", 0,
                      width, 1, width, 2, width, ""));
        const struct pool_config *pool = config->pools;
        ck_assert_uint_eq(strlen(pool->name), (size_t)width);
        ck_assert_uint_eq(strlen(pool->servers[0].name), (size_t)width);
        ck_assert_uint_eq(pool->servers[0].weight, 7000);
        ck_assert_int_eq(pool->servers[0].line, 3);
        ck_assert_uint_eq(pool->timeout, 3 * SECOND);
        config_release(config);
    }
}

static const char *const default_names[][3] = {
    {"ring", "Host", "Host:11211"},
    {"ring", "[0::1]:5", "[0::1]:5"},
    {"ring", "/a.sock", "/a.sock"},
    {"ketama", "host:11211", "host"},
    {"ketama", "/a.sock", "/a.sock:"},
    {"modula", "[::1]:5", "::1:5"},
    {"ketama_unweighted", "host:5", "host:5"},
    {"ketama", "host name=own", "own"},
};

START_TEST(names_a_server_by_its_distribution)
{
    const char *const *row = default_names[_i];
    struct config *config =
        parse_and_free(xasprintf("[pool p]\nserver = %s\ndistribution = %s\n", row[1], row[0]));
    char *name = config_server_name(config->pools, config->pools->servers);
    ck_assert_str_eq(name, row[2]);
    free(name);
    config_release(config);
}

#define REFUSED (UINT64_MAX - 1)

static const struct {
    const char *(*parse)(const char *text, uint64_t *number);
    const char *text;
    uint64_t number;
} numbers[] = {
    {value_count, "010", 10},
    {value_count, "18446744073709551617", UINT64_MAX},
    {value_count, "4.096", REFUSED},
    {value_count, "4,096", REFUSED},
    {value_count, "-1", REFUSED},
    {value_duration, "0", 0},
    {value_duration, "1.25d", 108000 * SECOND},
    {value_duration, "213503983d", UINT64_MAX},
    {value_duration, "5", REFUSED},
    {value_duration, "1m30s", REFUSED},
    {value_duration, "s", REFUSED},
    {value_size, "1000", 1000},
    {value_size, "1.5 MiB", 3 << 19},
    {value_size, "17179869184G", UINT64_MAX},
    {value_size, "1.024", REFUSED},
    {value_weight, ".001", 1},
    {value_weight, "1.005", 1005},
    {value_weight, "0.0005", REFUSED},
    {value_weight, "1,5", REFUSED},
    {value_weight, "1e3", REFUSED},
    {value_weight, ".", REFUSED},
};

START_TEST(reads_numbers_exactly)
{
    uint64_t number = 0;
    const char *problem = numbers[_i].parse(numbers[_i].text, &number);
    ck_assert_uint_eq(problem ? REFUSED : number, numbers[_i].number);
}

START_TEST(builds_one_pool_from_addresses)
{
    struct config_report report = {0};
    struct config *config = config_from_addresses((char *[]){"a", "b:2 weight=3"}, 2,
                                                  (char *[]){"/p.sock"}, 1, &report);
    ck_assert(config && config->listen_count == 1 && config->pools->server_count == 2);
    ck_assert_str_eq(config->listen[0].address.text, "/p.sock");
    ck_assert_uint_eq(config->pools->servers[1].weight, 3000);
    config_release(config);

    ck_assert_ptr_null(config_from_addresses((char *[]){"a", "a"}, 2, NULL, 0, &report));
    ck_assert_uint_eq(report.error_count, 1);
    ck_assert_str_eq(report.errors[0], "command line: a:11211 is already in this pool: list it "
                                       "once, with a weight");
    config_report_free(&report);
}

static const struct {
    const char *line;
    const char *address;
    const char *pool;
    int mode;
} listen_lines[] = {
    {"h:1 pool=p", "h:1", "p", LISTEN_MODE_UNSET},
    {"\"h:1\"\tPool = \"p\"", "h:1", "p", LISTEN_MODE_UNSET},
    {"/a  b.sock", "/a  b.sock", "", LISTEN_MODE_UNSET},
    {"/a b=c/d = e", "/a b=c/d = e", "", LISTEN_MODE_UNSET},
    {"/pool=p", "/pool=p", "", LISTEN_MODE_UNSET},
    {"\"/a b \"", "/a b ", "", LISTEN_MODE_UNSET},
    {"/a b mode=660 pool=p", "/a b", "p", 0660},
    {"\"/a b\" mode=0", "/a b", "", 0},
};

START_TEST(a_listen_line_is_an_address_and_options)
{
    char *text = xasprintf("[proxy]\nlisten = %s\n[pool p]\nserver = a\n", listen_lines[_i].line);
    struct config_report report = {0};
    struct config *config = config_parse("f.ini", text, strlen(text), &report);
    ck_assert_ptr_nonnull(config);
    ck_assert_str_eq(config->listen->address.text, listen_lines[_i].address);
    ck_assert_str_eq(config->listen->pool ? config->listen->pool : "", listen_lines[_i].pool);
    ck_assert_int_eq(config->listen->mode, listen_lines[_i].mode);
    ck_assert(!config->pools->port_only);
    config_release(config);
    config_report_free(&report);
    free(text);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_listen_line_is_an_address_and_options, 0,
                        ARRAY_LENGTH(listen_lines));
    tcase_add_test(tests, has_the_defaults);
    tcase_add_test(tests, stores_every_proxy_setting);
    tcase_add_test(tests, stores_the_group);
    tcase_add_test(tests, stores_every_pool_setting);
    tcase_add_loop_test(tests, works_out_the_deadline, 0, ARRAY_LENGTH(deadlines));
    tcase_add_loop_test(tests, reads_a_file_as_people_type_it, 0, ARRAY_LENGTH(spellings));
    tcase_add_test(tests, keeps_long_lines_whole);
    tcase_add_loop_test(tests, names_a_server_by_its_distribution, 0, ARRAY_LENGTH(default_names));
    tcase_add_loop_test(tests, reads_numbers_exactly, 0, ARRAY_LENGTH(numbers));
    tcase_add_test(tests, builds_one_pool_from_addresses);
}
