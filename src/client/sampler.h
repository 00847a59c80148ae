/*
 * Feeds the histograms of value sizes, and the heavy keys. It looks at every large value. Of the
 * rest it samples whole batches of replies, so that a request outside the sample pays nothing, and
 * it takes fewer batches the busier the worker is.
 */
#pragma once

#include "client/throttle.h"
#include "net/peer.h"

extern _Thread_local unsigned sampler_countdown;

/* Fits the gap between samples to the load. Call it every HOTKEYS_TICK. */
void sampler_tick(void);

void sampler_look(struct throttle *throttle, const struct peer *client);

/* Call just before the finished requests at the head of the sequence leave it. */
static inline void sampler_offer(struct throttle *throttle, const struct peer *client)
{
    if (--sampler_countdown == 0 || throttle->large_within > 0)
        sampler_look(throttle, client);
}
