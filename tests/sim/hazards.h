/* What a run of a group may be put through. Each seed picks some of those that it is allowed. */
#pragma once

#include <stdio.h>

enum hazard {
    HAZARD_GROUP = 1 << 0, /* more than one proxy; the rest need this */
    HAZARD_CHANGES = 1 << 1,
    HAZARD_OUTAGES = 1 << 2,    /* of a server, and its other ills */
    HAZARD_PARTITIONS = 1 << 3, /* between one member and one server */
    HAZARD_ETCD = 1 << 4,       /* is out of reach, for one member or all */
    HAZARD_ABSENCES = 1 << 5,   /* the same for one, until the group goes on without it */
    HAZARD_WIPES = 1 << 6,      /* of etcd */
    HAZARD_JOINS = 1 << 7,      /* and orderly stops */
    HAZARD_KILLS = 1 << 8,
    HAZARD_FLUSHES = 1 << 9,
    HAZARD_FAILOVER = 1 << 10,
    HAZARD_FULL_RECORDS = 1 << 11,
    HAZARD_OLD_SERVERS = 1 << 12,
    HAZARD_UNKNOWN_KEYS = 1 << 13, /* replicas miss writes whose keys the group never learns */
    HAZARDS_ALL = (1 << 14) - 1,
    HAZARDS_OF_ETCD = HAZARD_ETCD | HAZARD_ABSENCES | HAZARD_WIPES,
};

/* From names with commas between them. Ends the program if one is unknown. */
unsigned hazards_parse(const char *names);

/* The options of `simulate` that choose them, each after a space. */
void hazards_print_options(FILE *stream, unsigned hazards);
