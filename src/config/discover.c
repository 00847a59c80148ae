#include "config/discover.h"

#include <stdio.h>
#include <strings.h>

static const char *const prefixes[] = {
    [DISCOVER_ADDRESSES] = "", [DISCOVER_SRV] = "srv:", [DISCOVER_CLUSTER] = "cluster:"};

struct discover discover_make(enum discover_kind kind, const struct address *address)
{
    struct discover discover = {.kind = kind, .address = *address};
    snprintf(discover.text, sizeof discover.text, "%s%s", prefixes[kind],
             kind == DISCOVER_SRV ? address->host : address->text);
    return discover;
}

/* cluster:11211 is a host called cluster. */
static bool has_prefix(const char *text, enum discover_kind kind)
{
    size_t length = strlen(prefixes[kind]);
    return strncasecmp(text, prefixes[kind], length) == 0 &&
           text[length + strspn(text + length, "0123456789")] != '\0';
}

const char *discover_parse(struct discover *discover, const char *text)
{
    enum discover_kind kind = has_prefix(text, DISCOVER_SRV)       ? DISCOVER_SRV
                              : has_prefix(text, DISCOVER_CLUSTER) ? DISCOVER_CLUSTER
                                                                   : DISCOVER_ADDRESSES;
    text += strlen(prefixes[kind]);
    struct address address;
    const char *problem = address_parse(&address, text);
    if (problem)
        return problem;
    if (!address.port)
        return "discover takes a DNS name: list a socket as a server";
    if (kind == DISCOVER_SRV &&
        (strchr(text, ':') || address_to_endpoint(&address, &(struct endpoint){0})))
        return "srv: takes a DNS name alone, since its records give the ports";
    *discover = discover_make(kind, &address);
    return NULL;
}
