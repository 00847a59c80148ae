#include "net/peer.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/address.h"

#define PROCESS_PREFIX "pid:"
enum { MAPPED_PREFIX_LENGTH = 12 };

struct peer peer_from_ip(int family, const void *host, uint16_t port)
{
    struct peer peer = {.host.s6_addr = {[10] = 0xff, 0xff}, .port = port, .kind = PEER_IP};
    size_t start = family == AF_INET6 ? 0 : MAPPED_PREFIX_LENGTH;
    memcpy(peer.host.s6_addr + start, host, sizeof peer.host - start);
    return peer;
}

static struct peer from_endpoint(const struct endpoint *endpoint)
{
    const struct sockaddr_in *v4 = (const void *)&endpoint->storage;
    const struct sockaddr_in6 *v6 = (const void *)&endpoint->storage;
    if (endpoint->storage.ss_family == AF_INET6)
        return peer_from_ip(AF_INET6, &v6->sin6_addr, ntohs(v6->sin6_port));
    return peer_from_ip(AF_INET, &v4->sin_addr, ntohs(v4->sin_port));
}

struct peer peer_of(int socket)
{
    struct endpoint remote = {.length = sizeof remote.storage};
    if (getpeername(socket, (struct sockaddr *)&remote.storage, &remote.length) != 0)
        return (struct peer){.kind = PEER_UNKNOWN};
    if (remote.storage.ss_family != AF_UNIX)
        return from_endpoint(&remote);
    struct ucred owner = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){sizeof owner});
    return (struct peer){.process = (uint32_t)owner.pid, .user = owner.uid, .kind = PEER_PROCESS};
}

struct peer peer_local(int socket)
{
    struct endpoint local = {.length = sizeof local.storage};
    if (getsockname(socket, (struct sockaddr *)&local.storage, &local.length) != 0 ||
        local.storage.ss_family == AF_UNIX)
        return (struct peer){.kind = PEER_UNKNOWN};
    return from_endpoint(&local);
}

struct peer_text peer_host(const struct peer *peer)
{
    struct peer_text host;
    if (IN6_IS_ADDR_V4MAPPED(&peer->host))
        inet_ntop(AF_INET, peer->host.s6_addr + MAPPED_PREFIX_LENGTH, host.text, sizeof host.text);
    else
        inet_ntop(AF_INET6, &peer->host, host.text, sizeof host.text);
    return host;
}

struct peer_text peer_address(const struct peer *peer)
{
    struct peer_text address = {"unknown"};
    if (peer->kind == PEER_PROCESS)
        snprintf(address.text, sizeof address.text, PROCESS_PREFIX "%u", peer->process);
    else if (peer->kind == PEER_IP && peer->port == 0)
        address = peer_host(peer);
    else if (peer->kind == PEER_IP)
        snprintf(address.text, sizeof address.text,
                 IN6_IS_ADDR_V4MAPPED(&peer->host) ? "%.*s:%u" : "[%.*s]:%u", INET6_ADDRSTRLEN,
                 peer_host(peer).text, peer->port);
    return address;
}

struct peer_text peer_name(const struct peer *peer)
{
    if (peer->kind == PEER_IP)
        return peer_address(peer);
    struct peer_text name = {"(gone already)"};
    if (peer->kind == PEER_PROCESS)
        snprintf(name.text, sizeof name.text, "process %u of user %u", peer->process, peer->user);
    return name;
}

static bool parse_process(struct peer *pattern, const char *digits)
{
    char *end;
    unsigned long process = strtoul(digits, &end, 10);
    *pattern = (struct peer){.process = (uint32_t)process, .kind = PEER_PROCESS};
    return end != digits && !*end && process <= INT32_MAX;
}

bool peer_parse(struct peer *pattern, const char *text)
{
    if (strncmp(text, PROCESS_PREFIX, strlen(PROCESS_PREFIX)) == 0)
        return parse_process(pattern, text + strlen(PROCESS_PREFIX));
    *pattern = (struct peer){.kind = PEER_IP};
    if (inet_pton(AF_INET6, text, &pattern->host) == 1)
        return true;

    struct address address;
    struct endpoint endpoint;
    if (address_parse(&address, text) || !address.port || !address_to_endpoint(&address, &endpoint))
        return false;
    *pattern = from_endpoint(&endpoint);
    if (!strchr(text, ':') || text[strlen(text) - 1] == ']')
        pattern->port = 0;
    return true;
}

bool peer_matches(const struct peer *peer, const struct peer *pattern)
{
    if (peer->kind != pattern->kind)
        return false;
    if (peer->kind == PEER_PROCESS)
        return peer->process == pattern->process;
    return memcmp(&peer->host, &pattern->host, sizeof peer->host) == 0 &&
           (pattern->port == 0 || pattern->port == peer->port);
}
