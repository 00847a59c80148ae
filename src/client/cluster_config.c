#include "client/cluster_config.h"

#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"

static bool is_query(struct span line)
{
    if (line.length > 0 && line.start[line.length - 1] == '\r')
        line.length--;
    return span_is(span_next_word(&line), "config") && span_is(span_next_word(&line), "get") &&
           span_is(span_next_word(&line), "cluster") && span_next_word(&line).length == 0;
}

char *cluster_config_reply(struct span line, int socket, struct peer destination)
{
    if (!is_query(line))
        return NULL;
    struct peer node = destination.kind == PEER_IP ? destination : peer_local(socket);
    if (node.kind != PEER_IP)
        return NULL;
    struct peer_text ip = peer_host(&node);

    /* Clients take only a higher version, and must be able to go over to another proxy. */
    char *list = xasprintf("%lld\n%s|%s|%u\n", (long long)time(NULL), ip.text, ip.text, node.port);
    char *reply = xasprintf("CONFIG cluster 0 %zu\r\n%s\r\nEND\r\n", strlen(list), list);
    free(list);
    return reply;
}
