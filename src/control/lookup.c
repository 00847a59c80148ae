#include "control/lookup.h"

#include <event2/dns.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

struct resolver {
    unsigned references;
    struct event_base *base;
    struct evdns_base *dns;
    const char *fault; /* why only the hosts file can answer, or NULL */
};

struct lookup {
    struct resolver *resolver;
    struct address address;
    int family;
    struct evdns_getaddrinfo_request *search;
    struct evdns_request *diagnosis;
    struct event *finish;
    lookup_callback *done; /* NULL once cancelled */
    void *context;
    struct answer answer;
};

static void log_evdns(int is_warning, const char *message)
{
    (void)is_warning, (void)message; /* a failed lookup is logged with its name instead */
}

struct resolver *resolver_open(struct event_base *base, const char *resolv_conf)
{
    evdns_set_log_fn(log_evdns);
    struct evdns_base *dns = allocated(evdns_base_new(base, 0));
    evdns_base_set_option(dns, "timeout", "1");
    /* evdns would probe a silent nameserver with a name of its own choosing. */
    evdns_base_set_option(dns, "initial-probe-timeout", "3600");
    int flags = DNS_OPTIONS_ALL | (resolv_conf ? DNS_OPTION_NAMESERVERS_NO_DEFAULT : 0);
    int error =
        evdns_base_resolv_conf_parse(dns, flags, resolv_conf ? resolv_conf : "/etc/resolv.conf");

    struct resolver *resolver = xmalloc(sizeof *resolver);
    *resolver = (struct resolver){.references = 1, .base = base, .dns = dns};
    if (evdns_base_count_nameservers(dns) == 0)
        resolver->fault =
            error ? "resolv_conf cannot be read" : "resolv_conf has no usable nameserver";
    return resolver;
}

void resolver_release(struct resolver *resolver)
{
    if (--resolver->references)
        return;
    evdns_base_free(resolver->dns, 0);
    free(resolver);
}

static void on_finish(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct lookup *lookup = context;
    if (lookup->done)
        lookup->done(&lookup->answer, lookup->context);
    resolver_release(lookup->resolver);
    event_free(lookup->finish);
    free(lookup);
}

/* Goes through the loop, because the hosts file answers before lookup_start() has returned. */
static void finish(struct lookup *lookup, enum answer_kind kind, const char *cause)
{
    lookup->answer.kind = kind;
    lookup->answer.cause = cause;
    event_active(lookup->finish, EV_TIMEOUT, 0);
}

static void finish_with_error(struct lookup *lookup, int error)
{
    switch (error) {
    case DNS_ERR_NODATA:
        finish(lookup, ANSWER_EMPTY, "the name has no address");
        break;
    case DNS_ERR_NOTEXIST:
        finish(lookup, ANSWER_NO_NAME, "no such name");
        break;
    case DNS_ERR_TRUNCATED:
        finish(lookup, ANSWER_TRUNCATED,
               "the answer is truncated: the name has more addresses than fit in 512 bytes");
        break;
    default:
        finish(lookup, ANSWER_FAILED, evdns_err_to_string(error ? error : DNS_ERR_SERVERFAILED));
    }
}

static void on_diagnosis(int error, char type, int count, int ttl, void *addresses, void *context)
{
    (void)type, (void)count, (void)ttl, (void)addresses;
    struct lookup *lookup = context;
    lookup->diagnosis = NULL;
    finish_with_error(lookup, error);
}

/*
 * A search goes on to the next domain after an empty or truncated answer, and reports only how the
 * last one failed. Asking for the name as written tells the two apart.
 */
static void diagnose(struct lookup *lookup)
{
    lookup->diagnosis =
        (lookup->family == AF_INET ? evdns_base_resolve_ipv4 : evdns_base_resolve_ipv6)(
            lookup->resolver->dns, lookup->address.host, DNS_QUERY_NO_SEARCH, on_diagnosis, lookup);
    if (!lookup->diagnosis)
        finish_with_error(lookup, DNS_ERR_FORMAT);
}

int endpoint_compare(const void *a, const void *b)
{
    return evutil_sockaddr_cmp(a, b, 1);
}

static void finish_with_addresses(struct lookup *lookup, const struct evutil_addrinfo *found)
{
    struct answer *answer = &lookup->answer;
    size_t count = 0;
    for (; found && count < ANSWER_MAX; found = found->ai_next, count++) {
        memcpy(&answer->endpoints[count].storage, found->ai_addr, found->ai_addrlen);
        answer->endpoints[count].length = found->ai_addrlen;
    }
    if (count == 0 || count == ANSWER_MAX) {
        finish_with_error(lookup, count ? DNS_ERR_TRUNCATED : DNS_ERR_NODATA);
        return;
    }
    qsort(answer->endpoints, count, sizeof *answer->endpoints, endpoint_compare);
    answer->count = 1;
    for (size_t i = 1; i < count; i++)
        if (endpoint_compare(&answer->endpoints[i], &answer->endpoints[answer->count - 1]) != 0)
            answer->endpoints[answer->count++] = answer->endpoints[i];
    finish(lookup, ANSWER_FOUND, NULL);
}

static void on_search(int error, struct evutil_addrinfo *found, void *context)
{
    struct lookup *lookup = context;
    lookup->search = NULL;
    if (!error)
        finish_with_addresses(lookup, found);
    else if (error == EVUTIL_EAI_CANCEL || !lookup->done)
        finish(lookup, ANSWER_FAILED, lookup->resolver->fault);
    else
        diagnose(lookup);
    if (found)
        evutil_freeaddrinfo(found);
}

struct lookup *lookup_start(struct resolver *resolver, const struct address *address, int family,
                            lookup_callback *done, void *context)
{
    struct lookup *lookup = xcalloc(1, sizeof *lookup);
    resolver->references++;
    lookup->resolver = resolver;
    lookup->address = *address;
    lookup->family = family;
    lookup->finish = allocated(evtimer_new(resolver->base, on_finish, lookup));
    lookup->done = done;
    lookup->context = context;

    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", address->port);
    struct evutil_addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    lookup->search =
        evdns_getaddrinfo(resolver->dns, address->host, port, &hints, on_search, lookup);
    if (lookup->search && resolver->fault) /* it would wait for a nameserver for ever */
        evdns_getaddrinfo_cancel(lookup->search);
    return lookup;
}

void lookup_cancel(struct lookup *lookup)
{
    lookup->done = NULL;
    if (lookup->search)
        evdns_getaddrinfo_cancel(lookup->search);
    if (lookup->diagnosis)
        evdns_cancel_request(lookup->resolver->dns, lookup->diagnosis);
}
