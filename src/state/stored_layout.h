/* A layout in the journal: all that decides where a key goes, but only a digest of any secret. */
#pragma once

#include "cluster/layout.h"
#include "state/revival.h"

/* Where a secret is looked for, besides secrets.h. The second may be NULL. */
struct keyring {
    const struct config *configs[2];
    bool lacked_one; /* set by decoding */
};

void stored_layout_encode(struct encoder *out, const struct layout *layout);

/*
 * NULL if the decoder fails. Members are bound to the servers that `revival` has made. A pool whose
 * secret is not on the keyring comes back without members: no server then counts as having kept
 * any of its keys, so each gets a watermark over them.
 */
struct layout *stored_layout_decode(struct decoder *in, const struct revival *revival,
                                    struct keyring *keyring);
