/* What a walk does with one key that it finds on a server. */
#pragma once

#include "backend/keydump.h"
#include "job/job.h"

enum relocation_need {
    RELOCATION_NONE,      /* the key is where it belongs, or is none of this pool's business */
    RELOCATION_REPLICATE, /* it belongs here, and a job fills its new replicas */
    RELOCATION_REMOVE,    /* a job moves it */
};

/* For a sweep of a previous owner. With `fills_replicas`, it counts new replicas as empty. */
enum relocation_need relocation_need(const struct pool *pool, const struct server *server,
                                     bool fills_replicas, const struct dumped_key *key);

/* For a refill from that server. */
enum relocation_need relocation_need_for_refill(const struct pool *pool,
                                                const struct server *server,
                                                const struct dumped_key *key);

/* Starts the job for a key that needs one. done() runs later, without a context. */
void relocate(const struct pool *pool, const struct dumped_key *key, job_callback *done);
