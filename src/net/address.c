#include "net/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <xxhash.h>

#include "base/alloc.h"

#define DIGITS "0123456789"
#define NAME_BYTES DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz.-_"

enum { DNS_NAME_MAX = 253, SOCKET_PATH_SIZE = sizeof((struct sockaddr_un){0}.sun_path) };

static bool consists_of(const char *text, const char *bytes)
{
    return text[strspn(text, bytes)] == '\0';
}

static void write_text(struct address *address)
{
    if (!address->port)
        snprintf(address->text, sizeof address->text, "%s", address->host);
    else if (strchr(address->host, ':'))
        snprintf(address->text, sizeof address->text, "[%s]:%u", address->host, address->port);
    else
        snprintf(address->text, sizeof address->text, "%s:%u", address->host, address->port);
}

static bool literal_to_endpoint(const struct address *address, struct endpoint *endpoint)
{
    struct sockaddr_in *v4 = (struct sockaddr_in *)&endpoint->storage;
    if (inet_pton(AF_INET, address->host, &v4->sin_addr) == 1) {
        v4->sin_family = AF_INET;
        v4->sin_port = htons(address->port);
        endpoint->length = sizeof *v4;
        return true;
    }

    /* Unlike inet_pton(), this reads the scope in fe80::1%eth0. */
    struct addrinfo hints = {.ai_family = AF_INET6, .ai_flags = AI_NUMERICHOST};
    struct addrinfo *found = NULL;
    if (!strchr(address->host, ':') || getaddrinfo(address->host, NULL, &hints, &found) != 0)
        return false;
    memcpy(&endpoint->storage, found->ai_addr, found->ai_addrlen);
    ((struct sockaddr_in6 *)&endpoint->storage)->sin6_port = htons(address->port);
    endpoint->length = found->ai_addrlen;
    freeaddrinfo(found);
    return true;
}

static const char *parse_port(struct address *address, const char *rest)
{
    address->port = DEFAULT_PORT;
    if (!*rest)
        return NULL;
    if (*rest++ != ':')
        return "only :PORT may follow the closing bracket";
    unsigned long port = consists_of(rest, DIGITS) ? strtoul(rest, NULL, 10) : 0;
    if (port < 1 || port > UINT16_MAX)
        return "the port must be a number from 1 to 65535";
    address->port = (uint16_t)port;
    return NULL;
}

static const char *parse_path(struct address *address, const char *text)
{
    if (strlen(text) >= SOCKET_PATH_SIZE)
        return "the path is too long for a unix socket";
    snprintf(address->host, sizeof address->host, "%s", text);
    return NULL;
}

static const char *parse_bracketed(struct address *address, const char *text)
{
    const char *close = strchr(text, ']');
    if (!close)
        return "the closing bracket is missing";
    snprintf(address->host, sizeof address->host, "%.*s", (int)(close - text - 1), text + 1);
    if (!strchr(address->host, ':') || !literal_to_endpoint(address, &(struct endpoint){0}))
        return "the brackets must hold an IPv6 address";
    return parse_port(address, close + 1);
}

static const char *parse_plain(struct address *address, const char *text)
{
    size_t length = strcspn(text, ":");
    if (strpbrk(text, ", \t"))
        return "give one address at a time, without spaces or commas";
    if (strchr(text, '/'))
        return "write HOST:PORT with no scheme, or a unix socket's absolute path";
    if (strchr(text, ':') != strrchr(text, ':'))
        return "too many colons: write HOST:PORT, or [::1]:11211 for IPv6";
    if (length == 0 || text[0] == '*')
        return "the host is missing: write 127.0.0.1 for this machine or 0.0.0.0 for any interface";
    if (consists_of(text, DIGITS))
        return "a port needs a host before it, as in 127.0.0.1:11211";
    if (length > DNS_NAME_MAX)
        return "the host name is longer than 253 bytes";

    memcpy(address->host, text, length);
    if (!consists_of(address->host, NAME_BYTES))
        return "a host name holds only letters, digits, dots, hyphens and underscores";
    if (consists_of(address->host, DIGITS ".") &&
        !literal_to_endpoint(address, &(struct endpoint){0}))
        return "an IPv4 address is four numbers from 0 to 255, without leading zeroes";
    if (strchr(".-", text[0]) || strstr(address->host, ".."))
        return "each part of a host name must start with a letter or a digit";
    return parse_port(address, text + length);
}

const char *address_parse(struct address *address, const char *text)
{
    *address = (struct address){0};
    const char *problem = text[0] == '/'   ? parse_path(address, text)
                          : text[0] == '[' ? parse_bracketed(address, text)
                                           : parse_plain(address, text);
    if (!problem)
        write_text(address);
    return problem;
}

bool address_to_endpoint(const struct address *address, struct endpoint *endpoint)
{
    *endpoint = (struct endpoint){0};
    if (address->port)
        return literal_to_endpoint(address, endpoint);

    struct sockaddr_un *local = (struct sockaddr_un *)&endpoint->storage;
    size_t length = strnlen(address->host, SOCKET_PATH_SIZE - 1);
    local->sun_family = AF_UNIX;
    memcpy(local->sun_path, address->host, length);
    endpoint->length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length + 1);
    return true;
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    const struct sockaddr_in *v4 = (const void *)&endpoint->storage;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)&endpoint->storage)->sin6_addr;
    if (endpoint->storage.ss_family == AF_INET)
        return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return endpoint->storage.ss_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(v6) ||
            (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET));
}

void address_from_endpoint(struct address *address, const struct endpoint *endpoint)
{
    *address = (struct address){0};
    const void *storage = &endpoint->storage;
    if (endpoint->storage.ss_family == AF_UNIX) {
        /* An unbound peer's address ends before its path. */
        int length = (int)endpoint->length - (int)offsetof(struct sockaddr_un, sun_path);
        snprintf(address->host, sizeof address->host, "%.*s", length > 0 ? length : 0,
                 ((const struct sockaddr_un *)storage)->sun_path);
    } else {
        getnameinfo(storage, endpoint->length, address->host, sizeof address->host, NULL, 0,
                    NI_NUMERICHOST);
        address->port = ntohs(endpoint->storage.ss_family == AF_INET
                                  ? ((const struct sockaddr_in *)storage)->sin_port
                                  : ((const struct sockaddr_in6 *)storage)->sin6_port);
    }
    write_text(address);
}

uint32_t address_id(const char *text)
{
    return (uint32_t)XXH3_64bits(text, strlen(text)) | 1;
}

uint32_t endpoint_id(const struct endpoint *endpoint)
{
    struct address address;
    address_from_endpoint(&address, endpoint);
    return address_id(address.text);
}

static void add_endpoint(struct endpoint **endpoints, size_t *count, const struct endpoint *added)
{
    for (size_t i = 0; i < *count; i++)
        if (endpoint_equals(&(*endpoints)[i], added))
            return;
    *endpoints = xreallocarray(*endpoints, *count + 1, sizeof *added);
    (*endpoints)[(*count)++] = *added;
}

const char *address_resolve(const struct address *address, struct endpoint **endpoints,
                            size_t *count)
{
    *endpoints = NULL;
    *count = 0;
    struct endpoint endpoint;
    if (address_to_endpoint(address, &endpoint)) {
        add_endpoint(endpoints, count, &endpoint);
        return NULL;
    }
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo *found;
    int error =
        getaddrinfo(address->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return gai_strerror(error);
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next) {
        endpoint = (struct endpoint){.length = entry->ai_addrlen};
        memcpy(&endpoint.storage, entry->ai_addr, entry->ai_addrlen);
        add_endpoint(endpoints, count, &endpoint);
    }
    freeaddrinfo(found);
    return NULL;
}
