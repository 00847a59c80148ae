#include "proxy/local.h"

#include "proxy/statistics.h"
#include "route/fleet_stats.h"

static const char *stats_reply(struct command *command, struct span arguments)
{
    struct span topic = span_next_word(&arguments);
    if (topic.length == 0 || span_is(topic, "settings")) {
        command->number = topic.length ? TOPIC_SETTINGS : TOPIC_GENERAL;
        return NULL;
    }
    if (span_is(topic, "slabs"))
        return "STAT active_slabs 0\r\nSTAT total_malloced 0\r\nEND\r\n";
    if (span_is(topic, "items") || span_is(topic, "conns") || span_is(topic, "cachedump"))
        return "END\r\n";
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
        return "VERSION " MEMCACHED_VERSION " mcring-" PACKAGE_VERSION "\r\n";
    case VERB_VERBOSITY:
        return "OK\r\n";
    case VERB_STATS:
        return stats_reply(&parsed->command, parsed->arguments);
    case VERB_FLUSH_ALL:
        return config->flush_all ? NULL : "CLIENT_ERROR flush_all not allowed\r\n";
    default:
        return NULL;
    }
}
