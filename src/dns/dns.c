#include "dns/dns.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "backend/aliases.h"
#include "base/alloc.h"
#include "base/timer.h"
#include "dns/churn.h"
#include "dns/name.h"
#include "dns/server_list.h"

#define FIRST_ANSWER_WAIT SECOND
#define RETRY_INTERVAL SECOND

/* An address must come back twice within this time, or within this many refreshes if longer. */
#define CHURN_WINDOW (1800 * SECOND)
enum { CHURN_WINDOW_REFRESHES = 10 };

/* What an entry of dns_pack() is, unless it has a discover_kind. */
enum { PACKED_SERVER = 0, PACKED_LISTED_SERVER = 4 };

/* A name or a list that is kept fresh, and the server or pool that uses it. */
struct watch {
    struct name name;         /* idle if there is a list */
    struct server_list *list; /* for srv: and cluster:, or NULL */
    struct server *server;    /* the one at this address, or NULL */
    const struct pool *pool;  /* one that discovers its servers here, or NULL */
    bool lists_servers;       /* it is a `discover` name */
    bool is_assigned;         /* a cluster gives its address, so DNS is not asked */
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
    const struct snapshot *snapshot; /* that is followed, or NULL */
    void (*discovered)(void);
    bool has_inherited;  /* names, so the next dns_prepare() waits for none */
    void (*ready)(void); /* NULL unless dns_prepare() is waiting */
} dns;

static const char *watch_text(const struct watch *watch)
{
    return watch->list ? watch->list->source.text : watch->name.address.text;
}

static size_t watch_count(const struct watch *watch)
{
    return watch->list ? watch->list->count : watch->name.count;
}

static bool watch_is_refreshing(const struct watch *watch)
{
    return watch->list ? server_list_is_refreshing(watch->list) : name_is_refreshing(&watch->name);
}

static struct watch *watch_find(const char *text, bool lists_servers)
{
    struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry)
        if (watch->lists_servers == lists_servers && strcmp(watch_text(watch), text) == 0)
            break;
    return watch;
}

static void watch_free(struct watch *watch)
{
    LIST_REMOVE(watch, entry);
    name_destroy(&watch->name);
    if (watch->list)
        server_list_free(watch->list);
    churn_destroy(&watch->churn);
    free(watch);
}

/* The index of that address among the name's, or else `fallback`. */
static size_t find_endpoint(const struct name *name, const struct endpoint *wanted, size_t fallback)
{
    for (size_t i = 0; wanted->length > 0 && i < name->count; i++)
        if (endpoint_compare(&name->endpoints[i], wanted) == 0)
            return i;
    return fallback;
}

/*
 * Keeps the server's address for as long as the name has it, since another address would hold other
 * items.
 */
static void point_server(const struct watch *watch)
{
    struct server *server = watch->server;
    if (watch->name.count == 0)
        return;
    size_t last = find_endpoint(&watch->name, &server->name.answer, 0);
    const struct endpoint *answer =
        &watch->name.endpoints[find_endpoint(&watch->name, &server->endpoint, last)];
    if (endpoint_equals(answer, &server->name.answer))
        return;
    if (server->name.answer_id) {
        struct address moved;
        address_from_endpoint(&moved, answer);
        log_info("%s is now at %s", watch->name.address.text, moved.text);
    }
    server_set_answer(server, answer);
    aliases_review();
}

static void warn_of_churn(struct watch *watch)
{
    uint64_t window = MAX(CHURN_WINDOW, CHURN_WINDOW_REFRESHES * watch->interval);
    if (churn_note_swap(&watch->churn, watch->name.count, clock_refresh(), window))
        log_warning("discover: %s keeps giving a different single address, so the pool has one "
                    "server at a time. If it is the configuration endpoint of a managed "
                    "cluster, write discover = cluster:%s",
                    watch->name.address.host, watch->name.address.text);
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

static void note_answer(struct watch *watch)
{
    if (watch->awaited) {
        watch->awaited = false;
        end_wait_if_answered();
    }
}

static void on_refreshed(struct name *name, bool changed)
{
    struct watch *watch = CONTAINER_OF(name, struct watch, name);
    note_answer(watch);
    if (changed && watch->server)
        point_server(watch);
    if (changed && watch->lists_servers)
        warn_of_churn(watch);
    if (changed && watch->lists_servers && watch->in_use)
        dns.discovered();
}

static struct watch *watch_add(const struct address *address, const char *text, bool lists_servers,
                               uint64_t interval)
{
    struct watch *watch = watch_find(text, lists_servers);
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

static struct watch *watch_server(const struct address *address, uint64_t interval)
{
    return watch_add(address, address->text, false, interval);
}

static void mark_awaited(struct watch *watch)
{
    watch->awaited = watch_count(watch) == 0;
    if (watch->awaited || !watch_is_refreshing(watch))
        watch->asked_at = 0;
}

static void mark_in_use(struct watch *watch)
{
    watch->in_use = true;
}

/* A listed server goes by its name, so it keeps its keys when its address changes. */
static void watch_listed(const struct server_list *list, uint64_t interval,
                         void (*mark)(struct watch *watch))
{
    for (size_t i = 0; list && i < list->count; i++) {
        const struct listed_server *listed = &list->servers[i];
        if (address_to_endpoint(&listed->address, &(struct endpoint){0}))
            continue;
        struct watch *watch = watch_server(&listed->address, interval);
        watch->is_assigned = listed->endpoint.length > 0;
        if (watch->is_assigned) {
            name_assign(&watch->name, &listed->endpoint, 1);
            note_answer(watch);
        }
        if (watch->server)
            point_server(watch);
        mark(watch);
    }
}

static void on_listed(void *context, bool changed)
{
    struct watch *watch = context;
    if (changed) {
        watch_listed(watch->list, watch->interval, watch->awaited ? mark_awaited : mark_in_use);
        timer_set(dns.tick, 0);
    }
    note_answer(watch);
    if (changed && watch->in_use)
        dns.discovered();
}

static struct watch *watch_source(const struct discover *source, uint64_t interval)
{
    struct watch *watch = watch_add(&source->address, source->text, true, interval);
    if (!watch->list && source->kind != DISCOVER_ADDRESSES)
        watch->list = server_list_new(dns.base, source, on_listed, watch);
    return watch;
}

static void watch_config(const struct config *config, void (*mark)(struct watch *watch))
{
    for (size_t i = 0; config && i < config->pool_count; i++) {
        const struct pool_config *pool = &config->pools[i];
        if (pool->discover) {
            struct watch *watch = watch_source(pool->discover, pool->dns_refresh);
            if (watch->list && !watch->in_use) /* a reload may yet be refused */
                server_list_set_access(watch->list, pool->access);
            mark(watch);
            watch_listed(watch->list, pool->dns_refresh, mark);
        }
        struct endpoint literal;
        for (size_t j = 0; j < pool->server_count; j++)
            if (!address_to_endpoint(&pool->servers[j].address, &literal))
                mark(watch_server(&pool->servers[j].address, pool->dns_refresh));
    }
}

static bool pool_has_server_down(const struct pool *pool)
{
    for (size_t i = 0; pool && i < pool->node_count; i++)
        if (pool->nodes[i].server->down)
            return true;
    return false;
}

/* The map may have a server from a newer list, which another proxy has seen first. */
static bool has_server_down(const struct watch *watch)
{
    if (!watch->pool)
        return watch->server && (watch->server->down || ledger_withholds(watch->server->ledger) ||
                                 watch->server->endpoint_id != watch->server->name.answer_id);
    return pool_has_server_down(watch->pool) ||
           pool_has_server_down(layout_pool_named(dns.snapshot->layout, watch->pool->config->name));
}

/*
 * A server that is down may have come back at another address, so its name is asked sooner. So
 * is that of one which another proxy has taken out, or has moved.
 */
static uint64_t watch_due(const struct watch *watch)
{
    if (watch->is_assigned)
        return UINT64_MAX;
    if (!watch->asked_at)
        return 0;
    bool resolved = watch_count(watch) > 0;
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
        if (watch_due(watch) <= now && (!watch->asked_at || !watch_is_refreshing(watch))) {
            if (!resolver)
                resolver = resolver_open(dns.base, dns.resolv_conf);
            if (watch->list)
                server_list_refresh(watch->list, resolver);
            else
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
    const struct watch *watch = watch_find(address->text, false);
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

struct discovery dns_discover(const struct discover *source, uint64_t since)
{
    struct watch *watch = watch_find(source->text, true);
    if (!watch)
        watch = watch_source(source, RETRY_INTERVAL);
    bool is_current =
        (watch->list ? watch->list->current_as_of : watch->name.current_as_of) >= since;
    if (!is_current && !watch_is_refreshing(watch) &&
        clock_now() >= watch->asked_at + RETRY_INTERVAL)
        watch->asked_at = 0;
    if (!watch->asked_at)
        timer_set(dns.tick, 0);
    struct discovery found = {.count = is_current ? watch_count(watch) : 0};
    found.addresses = xcalloc(found.count, sizeof *found.addresses);
    for (size_t i = 0; i < found.count; i++) {
        if (watch->list)
            found.addresses[i] = watch->list->servers[i].address;
        else
            address_from_endpoint(&found.addresses[i], &watch->name.endpoints[i]);
    }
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

void dns_follow(const struct snapshot *snapshot)
{
    dns.snapshot = snapshot;
    struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry) {
        watch->in_use = watch->is_assigned = false;
        watch->server = NULL;
        watch->pool = NULL;
    }
    const struct layout *layout = snapshot->wanted;
    watch_config(layout->config, mark_in_use);
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (pool->config->discover)
            watch_find(pool->config->discover->text, true)->pool = pool;
    /* A previous owner is not in the file. After a restart, nothing has watched it yet. */
    for (size_t i = 0; i < snapshot->server_count; i++) {
        const struct address *address = &snapshot->servers[i]->address;
        watch = watch_find(address->text, false);
        if (!watch && !address_to_endpoint(address, &(struct endpoint){0})) {
            watch = watch_server(address, layout->config->pools[0].dns_refresh);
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

/* `number` is the interval, or for a listed server the version of its list. */
static void pack_entry(struct encoder *out, const struct address *address, unsigned kind,
                       uint64_t number, const struct endpoint *endpoints, size_t count)
{
    encode_text(out, address->text);
    encode_number(out, kind);
    encode_number(out, number);
    encode_number(out, count);
    for (size_t i = 0; i < count; i++) {
        struct address literal;
        address_from_endpoint(&literal, &endpoints[i]);
        encode_text(out, literal.text);
    }
}

/* A list's entry is followed by one for each of its servers. */
void dns_pack(struct encoder *out)
{
    const struct watch *watch;
    LIST_FOREACH (watch, &dns.watches, entry) {
        const struct server_list *list = watch->list;
        unsigned kind = list                   ? list->source.kind
                        : watch->lists_servers ? DISCOVER_ADDRESSES
                                               : PACKED_SERVER;
        pack_entry(out, &watch->name.address, kind, watch->interval, watch->name.endpoints,
                   watch->name.count);
        for (size_t i = 0; list && i < list->count; i++)
            pack_entry(out, &list->servers[i].address, PACKED_LISTED_SERVER, list->version,
                       &list->servers[i].endpoint, list->servers[i].endpoint.length > 0);
    }
}

static struct watch *unpack_watch(const struct address *address, uint64_t kind, uint64_t interval)
{
    if (kind == PACKED_SERVER)
        return watch_server(address, interval);
    struct discover source = discover_make((enum discover_kind)kind, address);
    return watch_source(&source, interval);
}

void dns_unpack(struct decoder *in)
{
    dns.has_inherited = true;
    struct server_list *filling = NULL;
    for (struct address address; in->rest.length > 0 && decode_address(in, &address);) {
        uint64_t kind = decode_at_most(in, PACKED_LISTED_SERVER);
        uint64_t number = decode_number(in);
        size_t count = decode_count(in);
        struct endpoint *endpoints = xcalloc(count + 1, sizeof *endpoints);
        struct address literal;
        for (size_t i = 0; i < count; i++)
            decoder_expect(in, decode_address(in, &literal) &&
                                   address_to_endpoint(&literal, &endpoints[i]));
        if (kind != PACKED_LISTED_SERVER) {
            struct watch *watch = unpack_watch(&address, kind, number);
            filling = watch_count(watch) == 0 ? watch->list : NULL;
            if (watch->name.count == 0)
                name_assign(&watch->name, endpoints, count);
        } else if (filling) {
            server_list_inherit(filling, number, &(struct listed_server){address, endpoints[0]});
        }
        free(endpoints);
    }
}
