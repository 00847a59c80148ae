/*
 * The janitor's walk through the previous owners of a pool. Each server is walked again and again
 * until a pass finds nothing that belongs elsewhere.
 */
#pragma once

/* Call often. Starts and advances the sweeps that the current view asks for. */
void sweeps_tend(void);

/* Call whenever the current view changes. Calls off the sweeps that it no longer asks for. */
void sweeps_review(void);
