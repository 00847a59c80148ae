/* What a sweep does with one key that it finds on a server. */
#pragma once

#include "backend/view.h"

struct relocation {
    const struct pool *pool; /* that is being swept */
    struct server *server;
    /*
     * An item that is both at its home and here may be halfway through another proxy's move, which
     * deleting it would undo. So the first pass leaves those, and later ones do not.
     */
    bool first_pass;
};

enum relocation_need {
    RELOCATION_NONE,      /* the key is where it belongs, or is none of this pool's business */
    RELOCATION_REPLICATE, /* it belongs here, and a job fills its new replicas */
    RELOCATION_REMOVE,    /* a job moves it, or deletes it if it is an orphan */
};

enum relocation_need relocation_need(const struct relocation *relocation, const char *key,
                                     size_t length);

/* Starts the job for a key that needs one. on_end() runs later, without a context. */
void relocate(const struct relocation *relocation, const char *key, size_t length,
              void (*on_end)(void *context, bool complete));
