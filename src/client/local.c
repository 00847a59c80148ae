#include "client/local.h"

#include "route/fleet_stats.h"
#include "route/listing.h"
#include "route/slab_stats.h"

static const char *ask_servers(struct command *command, enum stats_topic topic)
{
    command->number = topic;
    return NULL;
}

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
    return ask_servers(command, TOPIC_CACHEDUMP);
}

static const char *stats_reply(struct command *command, struct span arguments,
                               const struct config *config)
{
    struct span topic = span_next_word(&arguments);
    if (topic.length == 0)
        return ask_servers(command, TOPIC_GENERAL);
    if (span_is(topic, "settings"))
        return ask_servers(command, TOPIC_SETTINGS);
    if (span_is(topic, "items"))
        return ask_servers(command, TOPIC_ITEMS);
    if (span_is(topic, "slabs"))
        return ask_servers(command, TOPIC_SLABS);
    if (span_is(topic, "cachedump"))
        return cachedump_reply(command, arguments, config);
    if (span_is(topic, "conns"))
        return ask_servers(command, TOPIC_CONNS);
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
