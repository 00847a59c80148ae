#include "config/settings.h"

#include <assert.h>
#include <strings.h>

#include "base/alloc.h"
#include "config/config.h"

#define PROXY(kind, field) SECTION_PROXY, TYPE_##kind, offsetof(struct config, field)
#define POOL(kind, field) SECTION_POOL, TYPE_##kind, offsetof(struct pool_config, field)
#define RULE(kind, field) SECTION_RULE, TYPE_##kind, offsetof(struct rule, field)
#define RANGE(least, most) .min = (least), .max = (most)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})
#define OR_OFF .zero = "off"
#define OR_AUTO .zero = "auto"

const struct setting settings[] = {
    {"listen", PROXY(LISTEN, listen), .preset = "127.0.0.1:11211"},
    {"threads", PROXY(COUNT, threads), RANGE("1", "64"), OR_AUTO},
    {"admin", PROXY(ADMIN, admin), OR_OFF},
    {"max_clients", PROXY(COUNT, max_clients), RANGE("1", "100000000"), OR_AUTO},
    {"max_value_size", PROXY(SIZE, max_value_size), .preset = "64M", RANGE("1", "1G")},
    {"memory_limit", PROXY(SIZE, memory_limit), .preset = "512M", RANGE("1M", "1024G")},
    {"flush_all", PROXY(BOOLEAN, flush_all), .preset = "yes"},
    {"list_keys", PROXY(BOOLEAN, list_keys), .preset = "yes"},
    {"drain_timeout", PROXY(DURATION, drain_timeout), .preset = "10s", RANGE("1ms", "1d"), OR_OFF},
    {"busy_poll", PROXY(POLL, busy_poll), RANGE("1us", "10ms"), OR_OFF},
    {"resolv_conf", PROXY(PATH, resolv_conf), OR_OFF},
    {"zone", PROXY(WORD, zone), OR_OFF},
    {"log_level", PROXY(CHOICE, log_level), .preset = "info",
     CHOICES("error", "warning", "info", "debug")},
    {"watch_file", PROXY(BOOLEAN, watch_file), .preset = "no"},
    {"pid_file", PROXY(PATH, pid_file), OR_OFF},
    {"state_dir", PROXY(PATH, state_dir), OR_OFF},
    {"etcd", PROXY(ETCD, etcd), OR_OFF},
    {"group", PROXY(WORD, group), .preset = "default"},
    {"etcd_ca", PROXY(PATH, etcd_ca), OR_OFF},
    {"etcd_cert", PROXY(PATH, etcd_cert), OR_OFF},
    {"etcd_key", PROXY(PATH, etcd_key), OR_OFF},
    {"etcd_auth_file", PROXY(PATH, etcd_auth_file), OR_OFF},
    {"tls_cert", PROXY(PATH, tls_cert), OR_OFF},
    {"tls_key", PROXY(PATH, tls_key), OR_OFF},
    {"tls_client_ca", PROXY(PATH, tls_client_ca), OR_OFF},
    {"auth_file", PROXY(PATH, auth_file), OR_OFF},
    {"admin_token_file", PROXY(PATH, admin_token_file), OR_OFF},

    {"server", POOL(SERVER, servers), .preset = NULL},
    {"discover", POOL(DISCOVER, discover), OR_OFF},
    {"dns_refresh", POOL(DURATION, dns_refresh), .preset = "10s", RANGE("10ms", "1d"), OR_OFF},
    {"vnodes", POOL(COUNT, placement.vnodes), .preset = "4096", RANGE("1", "16777216")},
    {"distribution", POOL(CHOICE, placement.distribution), .preset = "ring",
     .choices = distribution_names},
    {"hash", POOL(HASH, placement.hasher.function), .preset = "xxh3"},
    {"hash_key", POOL(SECRET, placement.hasher.secret), .preset = NULL},
    {"hash_key_file", POOL(SECRET_FILE, placement.hasher.secret), .preset = NULL},
    {"hash_tag", POOL(HASH_TAG, placement.hasher.tag), OR_OFF},
    {"hash_skip_prefix", POOL(WORD, placement.hasher.skip_prefix), OR_OFF},
    {"prefix", POOL(PREFIX, prefixes), .preset = NULL},
    {"timeout", POOL(DURATION, timeout), .preset = "1s", RANGE("1ms", "1h")},
    {"deadline", POOL(DURATION, deadline), RANGE("1ms", "1d"), OR_AUTO},
    {"on_read_error", POOL(CHOICE, on_read_error), .preset = "miss", CHOICES("miss", "error")},
    /* These two become expiry times, which memcached counts in seconds, up to 30 days. */
    {"max_ttl", POOL(DURATION, max_ttl), RANGE("1s", "30d"), OR_OFF},
    {"failover", POOL(DURATION, failover), RANGE("1s", "30d"), OR_OFF},
    {"lease", POOL(DURATION, lease), .preset = "1s", RANGE("20ms", "1m")},
    {"handover", POOL(DURATION, handover), .preset = "10m", RANGE("1ms", "30d"), OR_OFF},
    {"sweep", POOL(BOOLEAN, sweep), .preset = "yes"},
    {"auto_flush", POOL(BOOLEAN, auto_flush), .preset = "no"},
    {"replicas", POOL(COUNT, replicas), .preset = "1", RANGE("1", "8")},
    {"hot_cache", POOL(DURATION, hot_cache), RANGE("1ms", "1h"), OR_OFF},
    {"miss_lock", POOL(DURATION, miss_lock), RANGE("1ms", "1m"), OR_OFF},
    {"mirror", POOL(MIRROR, mirror), OR_OFF},
    {"tls", POOL(BOOLEAN, tls), .preset = "no"},
    {"tls_ca", POOL(PATH, tls_ca), OR_OFF},
    {"tls_server_name", POOL(WORD, tls_server_name), OR_OFF},
    {"tls_cert", POOL(PATH, tls_cert), OR_OFF},
    {"tls_key", POOL(PATH, tls_key), OR_OFF},
    {"auth_file", POOL(PATH, auth_file), OR_OFF},

    {"client", RULE(CONDITION, conditions[CONDITION_CLIENT]), .preset = NULL},
    {"user", RULE(CONDITION, conditions[CONDITION_USER]), .preset = NULL},
    {"pool", RULE(CONDITION, conditions[CONDITION_POOL]), .preset = NULL},
    {"prefix", RULE(CONDITION, conditions[CONDITION_PREFIX]), .preset = NULL},
    {"access", RULE(CHOICE, access), .preset = "all", CHOICES("all", "read", "none")},
    {"requests_per_second", RULE(COUNT, requests_per_second), RANGE("1", "100000000"), OR_OFF},
    {"bytes_per_second", RULE(SIZE, bytes_per_second), RANGE("1", "1024G"), OR_OFF},
    {0},
};

static_assert(ARRAY_LENGTH(settings) <= SETTINGS_MAX, "a section has a line for each setting");
static_assert(THREADS_MAX == 64 && REPLICAS_MAX == 8, "the ranges above state these");

const struct setting *setting_find(enum section_kind section, const char *name)
{
    for (const struct setting *setting = settings; setting->name; setting++)
        if (setting->section == section && strcasecmp(setting->name, name) == 0)
            return setting;
    return NULL;
}
