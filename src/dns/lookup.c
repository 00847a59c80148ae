#include "dns/lookup.h"

#include <arpa/nameser.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/timer.h"

/* Hundreds of queries at once would overflow a socket's buffer, here or at the nameserver. */
#define QUERY_SPACING (MILLISECOND / 4)

enum { FLAGS_OFFSET = 2, FLAG_TRUNCATED = 0x02 }; /* in the header of a DNS message */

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
    answer->kind = answer->count ? ANSWER_FOUND : kind;
    answer->cause = cause;
    if (answer->count)
        sort_without_repeats(answer);
    if (lookup->done) {
        lookup->done(answer, lookup->context);
        resolver_release(lookup->resolver);
    }
    event_free(lookup->start);
    free(answer->endpoints);
    free(lookup);
}

static void finish_with_status(struct lookup *lookup, int status)
{
    if (status == ARES_SUCCESS || status == ARES_ENODATA)
        finish(lookup, ANSWER_EMPTY, "the name has no address");
    else if (status == ARES_ENOTFOUND)
        finish(lookup, ANSWER_EMPTY, "no such name");
    else if (status == ARES_ETIMEOUT)
        finish(lookup, ANSWER_FAILED, "request timed out");
    else if (status == ARES_ECONNREFUSED) /* c-ares says so for SERVFAIL and REFUSED too */
        finish(lookup, ANSWER_FAILED, "the nameservers are unreachable, failing or refusing");
    else
        finish(lookup, ANSWER_FAILED, ares_strerror(status));
}

static void on_reply(void *context, int status, int timeouts, unsigned char *reply, int length)
{
    (void)timeouts;
    struct lookup *lookup = context;
    if (status == ARES_SUCCESS && reply[FLAGS_OFFSET] & FLAG_TRUNCATED) {
        finish(lookup, ANSWER_FAILED, "the name has more addresses than a DNS message holds");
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
    if (resolver->channel)
        ares_getaddrinfo(resolver->channel, host, NULL, &hints, on_hosts_file, lookup);
    if (lookup->in_hosts_file) {
        finish_with_status(lookup, ARES_SUCCESS);
    } else if (resolver->fault) {
        finish(lookup, ANSWER_FAILED, resolver->fault);
    } else {
        ares_search(resolver->channel, host, ns_c_in,
                    lookup->family == AF_INET ? ns_t_a : ns_t_aaaa, on_reply, lookup);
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
