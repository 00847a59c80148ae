/*
 * Passes a share of a pool's requests on to its mirror, each once the source has answered it.
 *
 * The mirror keeps an item under a name of its own, so nothing there is ever
 * served, however late it arrives. Only its size and lifetime matter. That is why this needs no
 * lock, lease or record, and holds no view.
 */
#pragma once

#include "route/request.h"

/* For a request whose pool has a mirror, before its reply is altered or its client answered. */
void mirror_follow(const struct request *request);
