#include "net/peer.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/address.h"

#define PROCESS_PREFIX "pid:"
enum { MAPPED_PREFIX_LENGTH = 12 };

static struct peer from_endpoint(const struct endpoint *endpoint)
{
    const struct sockaddr_in *v4 = (const void *)&endpoint->storage;
    const struct sockaddr_in6 *v6 = (const void *)&endpoint->storage;
    if (endpoint->storage.ss_family == AF_INET6)
        return (struct peer){.host = v6->sin6_addr, .port = ntohs(v6->sin6_port), .kind = PEER_IP};
    struct peer peer = {
        .host.s6_addr = {[10] = 0xff, 0xff}, .port = ntohs(v4->sin_port), .kind = PEER_IP};
    memcpy(peer.host.s6_addr + MAPPED_PREFIX_LENGTH, &v4->sin_addr, sizeof v4->sin_addr);
    return peer;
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

struct peer_text peer_address(const struct peer *peer)
{
    struct peer_text address = {"unknown"};
    char host[INET6_ADDRSTRLEN];
    if (peer->kind == PEER_PROCESS) {
        snprintf(address.text, sizeof address.text, PROCESS_PREFIX "%u", peer->process);
    } else if (peer->kind == PEER_IP && IN6_IS_ADDR_V4MAPPED(&peer->host)) {
        inet_ntop(AF_INET, peer->host.s6_addr + MAPPED_PREFIX_LENGTH, host, sizeof host);
        snprintf(address.text, sizeof address.text, "%s:%u", host, peer->port);
    } else if (peer->kind == PEER_IP) {
        inet_ntop(AF_INET6, &peer->host, host, sizeof host);
        snprintf(address.text, sizeof address.text, "[%s]:%u", host, peer->port);
    }
    if (peer->kind == PEER_IP && peer->port == 0)
        *strrchr(address.text, ':') = '\0';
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
