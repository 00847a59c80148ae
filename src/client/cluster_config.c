#include "client/cluster_config.h"

#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "net/address.h"

#define MAPPED_PREFIX "::ffff:"

static bool is_query(struct span line)
{
    if (line.length > 0 && line.start[line.length - 1] == '\r')
        line.length--;
    return span_is(span_next_word(&line), "config") && span_is(span_next_word(&line), "get") &&
           span_is(span_next_word(&line), "cluster") && span_next_word(&line).length == 0;
}

char *cluster_config_reply(struct span line, int socket)
{
    struct endpoint local = {.length = sizeof local.storage};
    if (!is_query(line) ||
        getsockname(socket, (struct sockaddr *)&local.storage, &local.length) != 0 ||
        local.storage.ss_family == AF_UNIX)
        return NULL;
    struct address address;
    address_from_endpoint(&address, &local);
    const char *ip = address.host;
    if (strncmp(ip, MAPPED_PREFIX, strlen(MAPPED_PREFIX)) == 0 && strchr(ip, '.'))
        ip += strlen(MAPPED_PREFIX);

    /* Clients take only a higher version, and must be able to go over to another proxy. */
    char *list = xasprintf("%lld\n%s|%s|%u\n", (long long)time(NULL), ip, ip, address.port);
    char *reply = xasprintf("CONFIG cluster 0 %zu\r\n%s\r\nEND\r\n", strlen(list), list);
    free(list);
    return reply;
}
