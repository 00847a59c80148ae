/* A validated configuration. Immutable; only the main thread retains and releases it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "auth/access.h"
#include "auth/users.h"
#include "base/log.h"
#include "config/discover.h"
#include "config/rules.h"
#include "net/listen.h"
#include "ring/ring.h"

enum { REPLICAS_MAX = 8, THREADS_MAX = 64, SHARE_UNIT = 1000 };

enum read_error_policy { READ_ERROR_MISS, READ_ERROR_ERROR };

struct server_config {
    struct address address;
    char *name;      /* NULL unless the file gives one: the default depends on the distribution */
    char *zone;      /* or NULL */
    uint64_t weight; /* in thousandths */
    int line;
};

/* A `listen` or `admin` line. */
struct listener_config {
    struct address address;
    char *pool; /* the one that it serves alone, or NULL */
    int mode;   /* of a unix socket's file, or LISTEN_MODE_UNSET */
    bool tls;
    bool proxy_protocol;
    int line;
};

/* Durations are in microseconds, and 0 is `off`. */
struct pool_config {
    char *name;
    struct server_config *servers;
    size_t server_count;
    struct discover *discover; /* or NULL */
    uint64_t dns_refresh;
    struct placement_rules placement;
    char **prefixes;
    size_t prefix_count;
    bool port_only; /* only its own ports reach it, or it is a mirror */
    uint64_t timeout;
    uint64_t deadline; /* never 0: `auto` has been worked out */
    uint64_t max_ttl;
    enum read_error_policy on_read_error;
    uint64_t failover;
    uint64_t lease;
    uint64_t handover;
    bool sweep;
    bool auto_flush;
    unsigned replicas;
    uint64_t hot_cache;
    uint64_t miss_lock;
    unsigned mirror_share; /* of SHARE_UNIT */

    /* A derived configuration borrows these from its origin. */
    char *mirror; /* a pool's name, or NULL */
    char *hash_key_file;
    bool tls;
    char *tls_ca;
    char *tls_server_name;
    char *tls_cert;
    char *tls_key;
    char *auth_file;
    struct access *access; /* NULL for plain text without a login */
};

#define BUSY_POLL_AUTO UINT64_MAX

struct config {
    unsigned references;
    struct config *origin; /* see config_derive(); or NULL */
    uint64_t digest;       /* of the file's text */
    char *text;            /* which a failed upgrade goes back to; NULL without a file */
    struct listener_config *listen;
    size_t listen_count;
    unsigned threads;              /* 0 is `auto` */
    struct listener_config *admin; /* or NULL */
    unsigned max_clients;          /* 0 follows the descriptor limit */
    uint64_t max_value_size;
    uint64_t memory_limit;
    bool flush_all;
    bool list_keys;
    bool watch_file;
    uint64_t drain_timeout;
    uint64_t busy_poll; /* or BUSY_POLL_AUTO */
    char *resolv_conf;  /* this and the other strings are NULL when unset */
    char *zone;
    enum log_level log_level;
    char *pid_file;
    char *state_dir;
    char **etcd; /* each is SCHEME://HOST[:PORT] */
    size_t etcd_count;
    char *group; /* never NULL */
    char *etcd_ca;
    char *etcd_cert;
    char *etcd_key;
    char *etcd_auth_file;
    char *tls_cert;
    char *tls_key;
    char *tls_client_ca;
    char *auth_file;
    char *admin_token_file;
    SSL_CTX *client_tls; /* this and the next three are made from those five, or NULL */
    SSL_CTX *admin_tls;
    struct users *users;
    char *admin_token;   /* empty, which nobody can match, if only auth_file is set */
    struct rules *rules; /* or NULL */
    struct pool_config *pools;
    size_t pool_count;
};

/*
 * A configuration that borrows the settings of `origin`, with zeroed pools for the caller to fill.
 */
struct config *config_derive(struct config *origin, size_t pool_count);

struct config *config_retain(struct config *config);
void config_release(struct config *config);

/* Each returns NULL when there is no such pool. The second finds the first with this mirror. */
const struct pool_config *config_pool_named(const struct config *config, const char *name);
const struct pool_config *config_source_of(const struct config *config, const char *mirror);

/* Whether a `listen` line names the pool. */
bool config_has_port(const struct config *config, const char *pool);

/* The key space of a pool's own ports, which its name decides. Never 0. */
uint32_t config_pool_space(const char *name);

/* The name that places a server: its own, or the distribution's default. The caller frees it. */
char *config_server_name(const struct pool_config *pool, const struct server_config *server);
char *config_default_name(enum distribution distribution, const struct address *address);
