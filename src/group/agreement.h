/*
 * What a group has agreed on: the value of its key `placement`. Members route by it alone.
 *
 * A change is a series of steps, and each waits until every member routes by the one before. So two
 * members are never more than one step apart, and any two neighbouring stages are safe side by
 * side:
 *
 *   stage       owners   the other placements
 *   stable      old      none
 *   learning    old      the new one is read after a miss, and cleared by writes
 *   switching   new      the old one likewise
 *   moving      new      the same, while `handover` runs and the leader sweeps
 *   deleting    new      only cleared by writes
 *   stable      new      none
 */
#pragma once

#include <stdbool.h>

#include "map/placement.h"

enum { AGREEMENT_FORMAT = 1, AGREEMENT_OTHERS_MAX = 8, AGREEMENT_MARKS_MAX = 16 };

enum group_stage { GROUP_STABLE, GROUP_LEARNING, GROUP_SWITCHING, GROUP_MOVING, GROUP_DELETING };

/* It owns its JSON. All zeros stand for no agreement. */
struct agreement {
    json_int_t founded; /* names the group's history: the Unix time of its start, in microseconds */
    json_int_t serial;  /* rises with every write */
    json_int_t step;    /* rises whenever members have to route differently */
    json_int_t change;
    json_int_t since; /* the Unix time at which the stage began */
    enum group_stage stage;

    json_t *placements; /* by id; the fields below name them */
    json_t *current;    /* an id */
    json_t *others;     /* ids, newest first. While learning, the first is the next placement. */
    bool untried;       /* while learning: the next placement was not among the others before */
    json_t *wanted;     /* the id of a proposal that waits its turn, or null */

    json_t *marks;    /* watermarks, newest first: see marks.h */
    json_t *losses;   /* by address, the serial at which keys that it had missed were last lost */
    json_t *proposed; /* [file id, serial] for each proposal of a file, oldest first */
    json_t
        *departed; /* the addresses that have left, oldest first; with "" once some are forgotten */
};

extern const char *const group_stage_names[];

/* A new group's. */
struct agreement agreement_found(json_t *placement);

/* Returns NULL and fills `agreement`, or returns why not, for the caller to free. */
char *agreement_read(struct agreement *agreement, json_t *json);

/* A new reference. */
json_t *agreement_write(const struct agreement *agreement);

/* A copy to edit, with the next serial. */
struct agreement agreement_draft(const struct agreement *agreement);

/* Ends the editing: drops the placements that nothing names any more. */
void agreement_tidy(struct agreement *agreement);

void agreement_free(struct agreement *agreement);

/* NULL for null, or for an id that it lacks. */
json_t *agreement_placement(const struct agreement *agreement, const json_t *id);

/* The placement that the group ends up with, if nothing more is proposed. */
json_t *agreement_goal(const struct agreement *agreement);

/* Makes `placement` the proposal that waits, in place of any other. */
void agreement_want(struct agreement *agreement, json_t *placement);

/* The same for a file's placement, which the group then remembers to have had. */
void agreement_propose(struct agreement *agreement, json_t *placement);

/* The first serial above `serial` at which the file was proposed; or 0. */
json_int_t agreement_proposed_after(const struct agreement *agreement, struct placement_id file,
                                    json_int_t serial);

/* Seconds since the group was founded. */
json_int_t agreement_age(const struct agreement *agreement);

/*
 * Whether `a` is to replace `b`. Only a loss of etcd's data makes two histories, so the older one
 * is the group's, and the other some newcomer's file.
 */
bool agreement_outranks(const struct agreement *a, const struct agreement *b);

/* A new object, whose keys are the addresses in the current placement and the others. */
json_t *agreement_addresses(const struct agreement *agreement);

/* Replaces `*field`, and takes over `value`. */
void agreement_set(json_t **field, json_t *value);
