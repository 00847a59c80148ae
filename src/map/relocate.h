/* What a sweep does with one key that it finds on a server. */
#pragma once

#include "backend/keydump.h"
#include "job/job.h"

struct relocation {
    const struct pool *pool; /* that is being swept */
    struct server *server;
    bool fills_replicas; /* until one pass has reached them all */
};

enum relocation_need {
    RELOCATION_NONE,      /* the key is where it belongs, or is none of this pool's business */
    RELOCATION_REPLICATE, /* it belongs here, and a job fills its new replicas */
    RELOCATION_REMOVE,    /* a job moves it */
};

enum relocation_need relocation_need(const struct relocation *relocation,
                                     const struct dumped_key *key);

/* Starts the job for a key that needs one. done() runs later, without a context. */
void relocate(const struct relocation *relocation, const struct dumped_key *key,
              job_callback *done);
