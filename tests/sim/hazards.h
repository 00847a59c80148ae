/* What a run may be put through. Each seed picks some of those that it is allowed. */
#pragma once

#include <stdio.h>

enum hazard {
    HAZARD_GROUP = 1 << 0, /* more than one proxy */
    HAZARD_CHANGES = 1 << 1,
    HAZARD_OUTAGES = 1 << 2,    /* of a server, and its other ills */
    HAZARD_PARTITIONS = 1 << 3, /* between one proxy and one server */
    HAZARD_FREEZES = 1 << 4,    /* of a proxy, or of one of its threads */
    HAZARD_STOPS = 1 << 5,
    HAZARD_KILLS = 1 << 6,
    HAZARD_NAMES = 1 << 7, /* that move to another machine */
    HAZARD_FLUSHES = 1 << 8,
    HAZARD_FAILOVER = 1 << 9,
    HAZARD_REPLICAS = 1 << 10,
    HAZARD_FULL_RECORDS = 1 << 11,
    HAZARD_OLD_SERVERS = 1 << 12,
    HAZARD_HOT_CACHE = 1 << 13,
    HAZARD_EVICTIONS = 1 << 14, /* of the proxy's own items alone */
    HAZARD_RACES = 1 << 15,     /* see races.h */
    HAZARDS_ALL = (1 << 16) - 1,
    HAZARDS_ALONE = HAZARDS_ALL & ~HAZARD_GROUP,
};

/* From names with commas between them. Ends the program if one is unknown. */
unsigned hazards_parse(const char *names);

/* The options of `simulate` that choose them, each after a space. */
void hazards_print_options(FILE *stream, unsigned hazards);
