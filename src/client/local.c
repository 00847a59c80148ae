#include "client/local.h"

#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "route/fleet_stats.h"
#include "route/listing.h"
#include "route/slab_stats.h"

static const char *cachedump_reply(struct command *command, struct span arguments,
                                   const struct config *config)
{
    if (!config->list_keys)
        return LISTING_ERROR "list_keys is off\r\n";
    struct span class_word = span_next_word(&arguments);
    struct span limit_word = span_next_word(&arguments);
    uint32_t slab_class, limit;
    if (limit_word.length == 0)
        return "CLIENT_ERROR bad command line\r\n";
    if (!text_to_u32(class_word, &slab_class) || !text_to_u32(limit_word, &limit))
        return ERROR_BAD_FORMAT;
    if (slab_class >= SLAB_CLASSES)
        return "CLIENT_ERROR Illegal slab id\r\n";
    listing_set_arguments(command, slab_class, limit);
    return NULL;
}

static const char *stats_reply(struct command *command, struct span arguments,
                               const struct config *config)
{
    static const char *const topics[] = {
        [TOPIC_GENERAL] = "",    [TOPIC_SETTINGS] = "settings",   [TOPIC_ITEMS] = "items",
        [TOPIC_SLABS] = "slabs", [TOPIC_CACHEDUMP] = "cachedump", [TOPIC_CONNS] = "conns",
        [TOPIC_RESET] = "reset"};
    struct span topic = span_next_word(&arguments);
    for (size_t i = 0; i < ARRAY_LENGTH(topics); i++) {
        if (topics[i] && span_is(topic, topics[i])) {
            command->number = i;
            return i == TOPIC_CACHEDUMP ? cachedump_reply(command, arguments, config) : NULL;
        }
    }
    if (span_is(topic, "detail"))
        return span_is(span_next_word(&arguments), "dump") ? "END\r\n" : ERROR_UNKNOWN_COMMAND;
    return span_is(topic, "sizes") ? "STAT sizes_status disabled\r\nEND\r\n"
                                   : ERROR_UNKNOWN_COMMAND;
}

const char *local_reply(struct parsed *parsed, const struct config *config)
{
    switch (parsed->command.verb) {
    case VERB_MN:
        return "MN\r\n";
    case VERB_VERSION:
        return LOCAL_VERSION_REPLY;
    case VERB_VERBOSITY:
        return "OK\r\n";
    case VERB_STATS:
        return stats_reply(&parsed->command, parsed->arguments, config);
    case VERB_FLUSH_ALL:
        return config->flush_all ? NULL : "CLIENT_ERROR flush_all not allowed\r\n";
    default:
        return NULL;
    }
}

/* A bit for each class, or 0 for a bad list. */
static uint64_t parse_classes(struct span list)
{
    if (span_is(list, "all") || span_is(list, "hash"))
        return UINT64_MAX;
    for (uint64_t classes = 0;;) {
        const char *comma = memchr(list.start, ',', list.length);
        struct span word = {list.start, comma ? (size_t)(comma - list.start) : list.length};
        uint32_t slab_class;
        if (!text_to_u32(word, &slab_class) || slab_class == 0 || slab_class >= SLAB_CLASSES)
            return 0;
        classes |= UINT64_C(1) << slab_class;
        if (!comma)
            return classes;
        list = span_after(list, word.length + 1);
    }
}

bool local_parse_dump(struct parsed *parsed, struct span line)
{
    if (!span_is(span_next_word(&line), "lru_crawler"))
        return false;
    struct span format = span_next_word(&line);
    struct span list = span_next_word(&line);
    if ((!span_is(format, "metadump") && !span_is(format, "mgdump")) || list.length == 0 ||
        span_next_word(&line).length > 0)
        return false;
    uint64_t classes = parse_classes(list);
    parsed->error = classes ? NULL : "BADCLASS invalid class id\r\n";
    if (parsed->error)
        return false;
    parsed->command = command_make(VERB_STATS, "", 0, "");
    parsed->command.number = span_is(format, "mgdump") ? TOPIC_MGDUMP : TOPIC_METADUMP;
    listing_set_classes(&parsed->command, classes);
    return true;
}

char *local_cluster_reply(struct span line, int socket, struct peer destination)
{
    if (!span_is(span_next_word(&line), "config") || !span_is(span_next_word(&line), "get") ||
        !span_is(span_next_word(&line), "cluster") || span_next_word(&line).length > 0)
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
