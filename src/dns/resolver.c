#include "dns/resolver.h"

#define CARES_NO_DEPRECATED /* what replaces these calls is missing from Debian 12 */
#include <ares.h>
#include <arpa/nameser.h>
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "base/timer.h"

/* Hundreds of queries at once would overflow a socket's buffer, here or at the nameserver. */
#define QUERY_SPACING (MILLISECOND / 4)

enum { FLAGS_OFFSET = 2, FLAG_TRUNCATED = 0x02 }; /* in the header of a DNS message */
enum { NAMESERVERS_MAX = 8, TIMEOUT_SECONDS_MAX = 30, ATTEMPTS_MAX = 5 };

struct resolver {
    ares_channel channel; /* its ares_getaddrinfo() reads only the hosts file; may be NULL */
    const char *fault;    /* why no nameserver may be asked, or NULL */
    unsigned references;
    unsigned lookups_started;
    struct event_base *base;
    struct event *timer;
    LIST_HEAD(, resolver_socket) sockets;
};

struct lookup {
    struct resolver *resolver;
    const struct address *address;
    int family;
    struct event *start;
    bool in_hosts_file;
    lookup_callback *done; /* NULL once cancelled */
    void *context;
    struct answer answer;
};

struct settings {
    struct ares_options options;
    struct ares_addr_port_node nameservers[NAMESERVERS_MAX];
    size_t nameserver_count;
};

struct resolver_socket {
    struct event *event;
    LIST_ENTRY(resolver_socket) entry;
};

static void add_nameserver(struct settings *settings, const char *text)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address;
    int length = sizeof address;
    if (settings->nameserver_count == NAMESERVERS_MAX || strchr(text, '%') ||
        evutil_parse_sockaddr_port(text, &address.any, &length) != 0)
        return;
    struct ares_addr_port_node *node = &settings->nameservers[settings->nameserver_count];
    node->family = address.any.sa_family;
    /* IPv6 has its port at the same offset */
    node->udp_port = node->tcp_port = ntohs(address.v4.sin_port);
    if (node->family == AF_INET)
        node->addr.addr4 = address.v4.sin_addr;
    else
        memcpy(&node->addr.addr6, &address.v6.sin6_addr, sizeof node->addr.addr6);
    if (settings->nameserver_count++)
        node[-1].next = node;
}

static void set_option(struct ares_options *options, char *text)
{
    const char *name = strsep(&text, ":");
    double value = text ? strtod(text, NULL) : 0;
    if (strcmp(name, "timeout") == 0 && value >= 0.001)
        options->timeout = (int)(MIN(value, TIMEOUT_SECONDS_MAX) * 1000);
    else if (strcmp(name, "attempts") == 0 && value >= 1)
        options->tries = (int)MIN(value, ATTEMPTS_MAX);
}

/* Reads what c-ares 1.18 ignores: ports, `timeout` and `attempts`. Returns a fault, or NULL. */
static const char *read_settings(struct settings *settings, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return "resolv_conf cannot be read";
    for (char line[1024], *rest; fgets(line, sizeof line, file);) {
        line[strcspn(line, "#;\r\n")] = '\0';
        const char *keyword = strtok_r(line, " \t", &rest);
        for (char *word; keyword && (word = strtok_r(NULL, " \t", &rest));)
            if (strcmp(keyword, "nameserver") == 0)
                add_nameserver(settings, word);
            else if (strcmp(keyword, "options") == 0)
                set_option(&settings->options, word);
    }
    fclose(file);
    return settings->nameserver_count ? NULL : "resolv_conf has no usable nameserver";
}

/* Follows each query that is sent, so that it can time out. */
static void resolver_schedule(struct resolver *resolver)
{
    struct timeval wait;
    if (resolver->references && ares_timeout(resolver->channel, NULL, &wait))
        evtimer_add(resolver->timer, &wait);
}

/* The channel is destroyed only here, since c-ares forbids that from its own callbacks. */
static void on_event(evutil_socket_t fd, short events, void *context)
{
    struct resolver *resolver = context;
    if (resolver->references) {
        ares_process_fd(resolver->channel, events & EV_READ ? fd : ARES_SOCKET_BAD,
                        events & EV_WRITE ? fd : ARES_SOCKET_BAD);
        resolver_schedule(resolver);
        return;
    }
    ares_destroy(resolver->channel);
    event_free(resolver->timer);
    free(resolver);
}

static void on_socket_state(void *context, ares_socket_t fd, int reads, int writes)
{
    struct resolver *resolver = context;
    struct resolver_socket *watched;
    LIST_FOREACH (watched, &resolver->sockets, entry)
        if (event_get_fd(watched->event) == fd)
            break;
    if (watched) {
        LIST_REMOVE(watched, entry);
        event_free(watched->event);
        free(watched);
    }
    if (reads || writes) {
        short events = (short)(EV_PERSIST | (reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
        watched = xmalloc(sizeof *watched);
        watched->event = allocated(event_new(resolver->base, fd, events, on_event, resolver));
        event_add(watched->event, NULL);
        LIST_INSERT_HEAD(&resolver->sockets, watched, entry);
    }
}

struct resolver *resolver_open(struct event_base *base, const char *resolv_conf)
{
    ares_library_init(ARES_LIB_INIT_ALL); /* only the first call does anything */
    struct resolver *resolver = xcalloc(1, sizeof *resolver);
    resolver->references = 1;
    resolver->base = base;
    resolver->timer = allocated(evtimer_new(base, on_event, resolver));

    struct ares_options options = {
        .resolvconf_path = (char *)(resolv_conf ? resolv_conf : "/etc/resolv.conf"),
        .lookups = "f",
        .timeout = 1000,
        .tries = 2,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = resolver,
    };
    struct settings settings = {.options = options};
    resolver->fault = read_settings(&settings, options.resolvconf_path);
    int status = ares_init_options(&resolver->channel, &settings.options,
                                   ARES_OPT_RESOLVCONF | ARES_OPT_LOOKUPS | ARES_OPT_TIMEOUTMS |
                                       ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS && !resolver->fault)
        status = ares_set_servers_ports(resolver->channel, settings.nameservers);
    if (status != ARES_SUCCESS)
        resolver->fault = ares_strerror(status);
    return resolver;
}

void resolver_release(struct resolver *resolver)
{
    if (--resolver->references == 0)
        event_active(resolver->timer, EV_TIMEOUT, 0);
}

int endpoint_compare(const void *a, const void *b)
{
    return evutil_sockaddr_cmp(a, b, 1);
}

static void add_address(struct lookup *lookup, const void *ip)
{
    struct answer *answer = &lookup->answer;
    answer->endpoints =
        xreallocarray(answer->endpoints, answer->count + 1, sizeof(struct endpoint));
    struct endpoint *endpoint = &answer->endpoints[answer->count++];
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(lookup->address->port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = v4.sin_port};
    bool is_v4 = lookup->family == AF_INET;
    if (is_v4)
        memcpy(&v4.sin_addr, ip, sizeof v4.sin_addr);
    else
        memcpy(&v6.sin6_addr, ip, sizeof v6.sin6_addr);
    *endpoint = (struct endpoint){.length = is_v4 ? sizeof v4 : sizeof v6};
    memcpy(&endpoint->storage, is_v4 ? (void *)&v4 : &v6, endpoint->length);
}

static void sort_without_repeats(struct answer *answer)
{
    qsort(answer->endpoints, answer->count, sizeof *answer->endpoints, endpoint_compare);
    size_t kept = 1;
    for (size_t i = 1; i < answer->count; i++)
        if (endpoint_compare(&answer->endpoints[i], &answer->endpoints[kept - 1]) != 0)
            answer->endpoints[kept++] = answer->endpoints[i];
    answer->count = kept;
}

static void finish(struct lookup *lookup, enum answer_kind kind, const char *cause)
{
    struct answer *answer = &lookup->answer;
    answer->kind = answer->count || answer->target_count ? ANSWER_FOUND : kind;
    answer->cause = cause;
    if (answer->count)
        sort_without_repeats(answer);
    if (lookup->done) {
        lookup->done(answer, lookup->context);
        resolver_release(lookup->resolver);
    }
    event_free(lookup->start);
    free(answer->endpoints);
    free(answer->targets);
    free(lookup);
}

static void finish_with_status(struct lookup *lookup, int status)
{
    if (status == ARES_SUCCESS || status == ARES_ENODATA)
        finish(lookup, ANSWER_EMPTY,
               lookup->family == LOOKUP_SRV ? "the name has no SRV target"
                                            : "the name has no address");
    else if (status == ARES_ENOTFOUND)
        finish(lookup, ANSWER_EMPTY, "no such name");
    else if (status == ARES_ETIMEOUT)
        finish(lookup, ANSWER_FAILED, "request timed out");
    else if (status == ARES_ECONNREFUSED) /* c-ares says so for SERVFAIL and REFUSED too */
        finish(lookup, ANSWER_FAILED, "the nameservers are unreachable, failing or refusing");
    else
        finish(lookup, ANSWER_FAILED, ares_strerror(status));
}

static bool add_target(struct answer *answer, const struct ares_srv_reply *record)
{
    char *text = xasprintf("%s:%u", record->host, record->port);
    for (char *letter = text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    answer->targets =
        xreallocarray(answer->targets, answer->target_count + 1, sizeof *answer->targets);
    struct address *target = &answer->targets[answer->target_count++];
    bool is_valid = !address_parse(target, text) && target->port;
    free(text);
    return is_valid;
}

/* An empty target says that there is no such service. */
static void take_targets(struct lookup *lookup, const unsigned char *reply, int length)
{
    struct ares_srv_reply *records = NULL;
    int status = ares_parse_srv_reply(reply, length, &records);
    bool is_valid = true;
    for (const struct ares_srv_reply *record = records; record; record = record->next)
        is_valid &= !*record->host || add_target(&lookup->answer, record);
    ares_free_data(records);
    if (is_valid) {
        finish_with_status(lookup, status);
    } else {
        lookup->answer.target_count = 0;
        finish(lookup, ANSWER_FAILED, "an SRV record has a bad target or port");
    }
}

static void on_reply(void *context, int status, int timeouts, unsigned char *reply, int length)
{
    (void)timeouts;
    struct lookup *lookup = context;
    if (status == ARES_SUCCESS && reply[FLAGS_OFFSET] & FLAG_TRUNCATED) {
        finish(lookup, ANSWER_FAILED, "the name has more addresses than a DNS message holds");
        return;
    }
    if (status == ARES_SUCCESS && lookup->family == LOOKUP_SRV) {
        take_targets(lookup, reply, length);
        return;
    }
    struct hostent *host = NULL;
    if (status == ARES_SUCCESS && lookup->done)
        status = lookup->family == AF_INET
                     ? ares_parse_a_reply(reply, length, &host, NULL, NULL)
                     : ares_parse_aaaa_reply(reply, length, &host, NULL, NULL);
    for (size_t i = 0; host && host->h_addr_list[i]; i++)
        add_address(lookup, host->h_addr_list[i]);
    ares_free_hostent(host);
    finish_with_status(lookup, status);
}

/*
 * Runs before ares_getaddrinfo() returns. A name that the hosts file has, in either family, is not
 * looked up in DNS.
 */
static void on_hosts_file(void *context, int status, int timeouts, struct ares_addrinfo *found)
{
    (void)timeouts;
    struct lookup *lookup = context;
    if (status != ARES_SUCCESS)
        return;
    lookup->in_hosts_file = true;
    for (const struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next)
        if (node->ai_family == AF_INET && lookup->family == AF_INET)
            add_address(lookup, &((struct sockaddr_in *)node->ai_addr)->sin_addr);
        else if (node->ai_family == lookup->family)
            add_address(lookup, &((struct sockaddr_in6 *)node->ai_addr)->sin6_addr);
    ares_freeaddrinfo(found);
}

static void on_start(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct lookup *lookup = context;
    struct resolver *resolver = lookup->resolver;
    const char *host = lookup->address->host;
    struct ares_addrinfo_hints hints = {.ai_family = AF_UNSPEC, .ai_flags = ARES_AI_NOSORT};
    if (resolver->channel && lookup->family != LOOKUP_SRV)
        ares_getaddrinfo(resolver->channel, host, NULL, &hints, on_hosts_file, lookup);
    if (lookup->in_hosts_file) {
        finish_with_status(lookup, ARES_SUCCESS);
    } else if (resolver->fault) {
        finish(lookup, ANSWER_FAILED, resolver->fault);
    } else {
        int type = lookup->family == LOOKUP_SRV ? ns_t_srv
                   : lookup->family == AF_INET  ? ns_t_a
                                                : ns_t_aaaa;
        ares_search(resolver->channel, host, ns_c_in, type, on_reply, lookup);
        resolver_schedule(resolver);
    }
}

struct lookup *lookup_start(struct resolver *resolver, const struct address *address, int family,
                            lookup_callback *done, void *context)
{
    struct lookup *lookup = xmalloc(sizeof *lookup);
    *lookup = (struct lookup){
        .resolver = resolver,
        .address = address,
        .family = family,
        .start = allocated(evtimer_new(resolver->base, on_start, lookup)),
        .done = done,
        .context = context,
    };
    resolver->references++;
    timer_set(lookup->start, resolver->lookups_started++ * QUERY_SPACING);
    return lookup;
}

/*
 * c-ares cannot cancel a single query. A lookup that has begun is freed later, when its reply comes
 * or its channel is destroyed.
 */
void lookup_cancel(struct lookup *lookup)
{
    lookup->done = NULL;
    resolver_release(lookup->resolver);
    if (evtimer_pending(lookup->start, NULL))
        finish_with_status(lookup, ARES_ECANCELLED);
}
