#include "hazards.h"

#include <err.h>
#include <string.h>

#include "base/alloc.h"

enum { EXIT_USAGE = 2 };

/* In the order of their bits. */
static const char *const known[] = {
    "group",       "changes",   "outages",   "partitions", "freezes",  "stops",
    "kills",       "names",     "flushes",   "failover",   "replicas", "full-records",
    "old-servers", "hot-cache", "evictions", "races",
};

static unsigned hazard_named(const char *name, size_t length)
{
    for (size_t i = 1; i < ARRAY_LENGTH(known); i++)
        if (strlen(known[i]) == length && memcmp(known[i], name, length) == 0)
            return 1U << i;
    errx(EXIT_USAGE, "'%.*s' is not a hazard: see docs/development.md", (int)length, name);
}

unsigned hazards_parse(const char *names)
{
    unsigned hazards = 0;
    for (size_t length;; names += length + 1) {
        length = strcspn(names, ",");
        hazards |= hazard_named(names, length);
        if (!names[length])
            return hazards;
    }
}

void hazards_print_options(FILE *stream, unsigned hazards)
{
    if (hazards & HAZARD_GROUP)
        fputs(" --groups", stream);
    const char *before = " --without ";
    for (unsigned absent = HAZARDS_ALONE & ~hazards; absent; absent &= absent - 1, before = ",")
        fprintf(stream, "%s%s", before, known[__builtin_ctz(absent)]);
}
