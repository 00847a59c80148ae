#include "client/local.h"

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
        [TOPIC_SLABS] = "slabs", [TOPIC_CACHEDUMP] = "cachedump", [TOPIC_CONNS] = "conns"};
    struct span topic = span_next_word(&arguments);
    for (size_t i = 0; i < ARRAY_LENGTH(topics); i++) {
        if (span_is(topic, topics[i])) {
            command->number = i;
            return i == TOPIC_CACHEDUMP ? cachedump_reply(command, arguments, config) : NULL;
        }
    }
    if (span_is(topic, "detail"))
        return span_is(span_next_word(&arguments), "dump") ? "END\r\n" : ERROR_UNKNOWN_COMMAND;
    if (span_is(topic, "sizes"))
        return "STAT sizes_status disabled\r\nEND\r\n";
    /* Nothing is reset: the same counters feed the metrics, which must only ever grow. */
    return span_is(topic, "reset") ? "RESET\r\n" : ERROR_UNKNOWN_COMMAND;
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
