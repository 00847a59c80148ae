#include "dns/resolver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { NAMESERVERS_MAX = 8, TIMEOUT_SECONDS_MAX = 30, ATTEMPTS_MAX = 5 };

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

void resolver_schedule(struct resolver *resolver)
{
    struct timeval wait;
    if (resolver->references && ares_timeout(resolver->channel, NULL, &wait))
        evtimer_add(resolver->timer, &wait);
}
