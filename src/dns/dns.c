#include "dns/dns.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "backend/aliases.h"
#include "base/alloc.h"
#include "base/timer.h"
#include "dns/churn.h"
#include "dns/name.h"

#define FIRST_ANSWER_WAIT SECOND
#define RETRY_INTERVAL SECOND

/* An address must come back twice within this time, or within this many refreshes if longer. */
#define CHURN_WINDOW (1800 * SECOND)
enum { CHURN_WINDOW_REFRESHES = 10 };

/* A name that is kept fresh, and the server or pool that uses it. */
struct watch {
    struct name name;
    struct server *server;   /* the one at this address, or NULL */
    const struct pool *pool; /* one that discovers its servers here, or NULL */
    bool lists_servers;      /* it is a `discover` name */
    bool in_use;
    bool awaited;       /* by dns_prepare() */
    uint64_t interval;  /* the shortest `dns_refresh` among its pools; 0 is `off` */
    uint64_t asked_at;  /* 0 asks at once */
    struct churn churn; /* of a `discover` name */
    LIST_ENTRY(watch) entry;
};

static struct {
    struct event_base *base;
    struct event *tick;
    struct event *wait_over;
    char *resolv_conf;
    LIST_HEAD(, watch) watches;
    void (*discovered)(void);
    bool has_inherited;  /* names, so the next dns_prepare() waits for none */
    void (*ready)(void); /* NULL unless dns_prepare() is waiting */
} dns;

static struct watch *watch_find(const struct address *address, bool lists_servers)
{
    struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry)
        if (watch->lists_servers == lists_servers &&
            strcmp(watch->name.address.text, address->text) == 0)
            break;
    return watch;
}

static void watch_free(struct watch *watch)
{
    LIST_REMOVE(watch, entry);
    name_destroy(&watch->name);
    churn_destroy(&watch->churn);
    free(watch);
}

/*
 * Keeps the server's address for as long as the name has it, since another address would hold other
 * items.
 */
static void point_server(const struct watch *watch)
{
    struct endpoint current;
    size_t count = watch->name.count;
    if (!count)
        return;
    if (server_get_endpoint(watch->server, &current, NULL)) {
        for (size_t i = 0; i < count; i++)
            if (endpoint_compare(&watch->name.endpoints[i], &current) == 0)
                return;
        struct address moved;
        address_from_endpoint(&moved, &watch->name.endpoints[0]);
        log_info("%s is now at %s", watch->name.address.text, moved.text);
    }
    server_set_endpoint(watch->server, &watch->name.endpoints[0]);
    aliases_review();
}

static void warn_of_churn(struct watch *watch)
{
    uint64_t window = MAX(CHURN_WINDOW, CHURN_WINDOW_REFRESHES * watch->interval);
    const struct endpoint *flapping = churn_note(&watch->churn, watch->name.endpoints,
                                                 watch->name.count, clock_refresh(), window);
    if (flapping) {
        struct address address;
        address_from_endpoint(&address, flapping);
        log_warning("discover: the answers for %s keep changing, and each change moves keys: %s "
                    "has left and come back twice. If DNS gives only a few of the addresses at a "
                    "time, as Consul and Route 53 can, make it give all, or use server lines. If "
                    "that server is flapping, repair it or its health check",
                    watch->name.address.host, address.text);
    }
}

static void end_wait_if_answered(void)
{
    const struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry)
        if (watch->awaited)
            return;
    if (dns.ready)
        timer_set(dns.wait_over, 0);
}

static void on_refreshed(struct name *name, bool changed)
{
    struct watch *watch = CONTAINER_OF(name, struct watch, name);
    if (watch->awaited) {
        watch->awaited = false;
        end_wait_if_answered();
    }
    if (changed && watch->server)
        point_server(watch);
    if (changed && watch->lists_servers)
        warn_of_churn(watch);
    if (changed && watch->lists_servers && watch->in_use)
        dns.discovered();
}

static struct watch *watch_add(const struct address *address, bool lists_servers, uint64_t interval)
{
    struct watch *watch = watch_find(address, lists_servers);
    if (!watch) {
        watch = xcalloc(1, sizeof *watch);
        name_init(&watch->name, dns.base, address, on_refreshed);
        watch->lists_servers = lists_servers;
        LIST_INSERT_HEAD(&dns.watches, watch, entry);
    }
    if (!watch->in_use || (interval && (!watch->interval || interval < watch->interval)))
        watch->interval = interval;
    return watch;
}

static void watch_config(const struct config *config, void (*mark)(struct watch *watch))
{
    for (size_t i = 0; config && i < config->pool_count; i++) {
        const struct pool_config *pool = &config->pools[i];
        if (pool->discover)
            mark(watch_add(pool->discover, true, pool->dns_refresh));
        struct endpoint literal;
        for (size_t j = 0; j < pool->server_count; j++)
            if (!address_to_endpoint(&pool->servers[j].address, &literal))
                mark(watch_add(&pool->servers[j].address, false, pool->dns_refresh));
    }
}

static bool has_server_down(const struct watch *watch)
{
    for (size_t i = 0; watch->pool && i < watch->pool->node_count; i++)
        if (watch->pool->nodes[i].server->down)
            return true;
    return watch->server && watch->server->down;
}

/* A server that is down may have come back at another address, so its name is asked sooner. */
static uint64_t watch_due(const struct watch *watch)
{
    if (!watch->asked_at)
        return 0;
    bool resolved = watch->name.count > 0;
    if (!watch->interval)
        return resolved ? UINT64_MAX : watch->asked_at + RETRY_INTERVAL;
    if (watch->interval > RETRY_INTERVAL && (!resolved || has_server_down(watch)))
        return watch->asked_at + RETRY_INTERVAL;
    return watch->asked_at + watch->interval;
}

/* Each round has a new resolver, so edits to resolv.conf and the hosts file take effect. */
static void on_tick(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    uint64_t now = clock_refresh(), next = now + RETRY_INTERVAL;
    struct resolver *resolver = NULL;
    struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry) {
        if (!watch->asked_at || (watch_due(watch) <= now && !name_is_refreshing(&watch->name))) {
            if (!resolver)
                resolver = resolver_open(dns.base, dns.resolv_conf);
            name_refresh(&watch->name, resolver);
            watch->asked_at = now;
        }
        uint64_t due = watch_due(watch);
        if (due > now && due < next)
            next = due;
    }
    if (resolver)
        resolver_release(resolver);
    if (!LIST_EMPTY(&dns.watches))
        timer_set_at(dns.tick, next);
}

static void on_wait_over(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry)
        watch->awaited = false;
    void (*ready)(void) = dns.ready;
    dns.ready = NULL;
    ready();
}

static bool resolve_server(const struct address *address, struct endpoint *endpoint)
{
    const struct watch *watch = watch_find(address, false);
    if (!watch || watch->name.count == 0)
        return false;
    *endpoint = watch->name.endpoints[0];
    return true;
}

void dns_start(struct event_base *base, void (*discovered)(void))
{
    servers_set_resolver(resolve_server);
    dns.base = base;
    dns.discovered = discovered;
    dns.tick = allocated(evtimer_new(base, on_tick, NULL));
    dns.wait_over = allocated(evtimer_new(base, on_wait_over, NULL));
}

static void forget_watches(bool in_use_too)
{
    for (struct watch *watch = LIST_FIRST(&dns.watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, entry);
        if (in_use_too || !watch->in_use)
            watch_free(watch);
    }
}

void dns_stop(void)
{
    forget_watches(true);
    event_free(dns.tick);
    event_free(dns.wait_over);
    free(dns.resolv_conf);
}

static void mark_awaited(struct watch *watch)
{
    watch->awaited = watch->name.count == 0;
    if (watch->awaited || !name_is_refreshing(&watch->name))
        watch->asked_at = 0;
}

void dns_prepare(const struct config *config, void (*ready)(void))
{
    free(dns.resolv_conf);
    dns.resolv_conf = config->resolv_conf ? xstrdup(config->resolv_conf) : NULL;
    watch_config(config, mark_awaited);
    timer_set(dns.tick, 0);
    dns.ready = ready;
    timer_set(dns.wait_over, dns.has_inherited ? 0 : FIRST_ANSWER_WAIT);
    dns.has_inherited = false;
    end_wait_if_answered();
}

struct discovery dns_discover(const struct address *address, uint64_t since)
{
    struct watch *watch = watch_find(address, true);
    if (!watch)
        watch = watch_add(address, true, RETRY_INTERVAL);
    if (watch->name.current_as_of < since && !name_is_refreshing(&watch->name) &&
        clock_now() >= watch->asked_at + RETRY_INTERVAL)
        watch->asked_at = 0;
    if (!watch->asked_at)
        timer_set(dns.tick, 0);
    const struct name *name = &watch->name;
    struct discovery found = {.count = name->current_as_of >= since ? name->count : 0};
    found.addresses = xcalloc(found.count, sizeof *found.addresses);
    for (size_t i = 0; i < found.count; i++)
        address_from_endpoint(&found.addresses[i], &name->endpoints[i]);
    return found;
}

struct layout *dns_build_layout(struct config *config)
{
    struct discovery *found = xcalloc(config->pool_count, sizeof *found);
    for (size_t i = 0; i < config->pool_count; i++)
        if (config->pools[i].discover)
            found[i] = dns_discover(config->pools[i].discover, 0);
    struct layout *layout = layout_build(config, found);
    for (size_t i = 0; i < config->pool_count; i++)
        free(found[i].addresses);
    free(found);
    return layout;
}

static void mark_in_use(struct watch *watch)
{
    watch->in_use = true;
}

void dns_follow(const struct snapshot *snapshot)
{
    struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry) {
        watch->in_use = false;
        watch->server = NULL;
        watch->pool = NULL;
    }
    const struct layout *layout = snapshot->wanted;
    watch_config(layout->config, mark_in_use);
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (pool->config->discover)
            watch_find(pool->config->discover, true)->pool = pool;
    /* A previous owner is not in the file. After a restart, nothing has watched it yet. */
    for (size_t i = 0; i < snapshot->server_count; i++) {
        const struct address *address = &snapshot->servers[i]->address;
        watch = watch_find(address, false);
        if (!watch && !address_to_endpoint(address, &(struct endpoint){0})) {
            watch = watch_add(address, false, layout->config->pools[0].dns_refresh);
            timer_set(dns.tick, 0);
        }
        if (watch) {
            watch->in_use = true;
            watch->server = snapshot->servers[i];
            point_server(watch);
        }
    }
    if (!dns.ready && !aliases_are_preparing())
        forget_watches(false);
}

void dns_pack(struct encoder *out)
{
    const struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry) {
        encode_text(out, watch->name.address.text);
        encode_number(out, watch->lists_servers);
        encode_number(out, watch->interval);
        encode_number(out, watch->name.count);
        for (size_t i = 0; i < watch->name.count; i++) {
            struct address address;
            address_from_endpoint(&address, &watch->name.endpoints[i]);
            encode_text(out, address.text);
        }
    }
}

void dns_unpack(struct decoder *in)
{
    dns.has_inherited = true;
    for (struct address address; in->rest.length > 0 && decode_address(in, &address);) {
        bool lists_servers = decode_number(in);
        struct watch *watch = watch_add(&address, lists_servers, decode_number(in));
        size_t count = decode_count(in);
        struct endpoint *endpoints = xcalloc(count + 1, sizeof *endpoints);
        for (size_t i = 0; i < count; i++)
            decoder_expect(in, decode_address(in, &address) &&
                                   address_to_endpoint(&address, &endpoints[i]));
        if (watch->name.count == 0)
            name_inherit(&watch->name, endpoints, count);
        free(endpoints);
    }
}
