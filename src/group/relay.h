/*
 * Missed writes of a member that is cut off from a server which others reach:
 *
 *   helper   takes placement/helper/ADDRESS, once the server has answered it for a while
 *   debtor   puts a batch of its records in batches/ADDRESS/NAME
 *   helper   makes them its own records, and marks the batch as done once they are gone
 *   debtor   drops them, and puts the next batch
 */
#pragma once

#include <jansson.h>

#include "cluster/snapshot.h"
#include "group/txn.h"

/* One server's, in both parts. Starts zeroed. */
struct relay {
    struct attempt attempt;
    bool polling;
    uint64_t poll_at;
    json_t *polled; /* batches by member, each as [value, revision, lease], until they are read */

    /* As a debtor. */
    json_t *batch;         /* that is out, or NULL */
    json_t *stamps;        /* of its records */
    uint64_t flush_serial; /* of the flush in it, or 0 */
    bool keeps_up;         /* all that is left on record is new */

    /* As a helper. */
    uint64_t wanted_since; /* or 0 */
    json_t *taken;         /* by member, the revision of the batch that it has made its own */
};

/* Call often. `snapshot` is NULL once the server has left. */
void relay_tend(struct relay *relay, const struct snapshot *snapshot, struct server *server);

/* Whether nothing is on its way to or from etcd. */
bool relay_is_idle(const struct relay *relay);

void relay_destroy(struct relay *relay);
