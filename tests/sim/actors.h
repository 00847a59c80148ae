/* The clients. Each sends a pipeline, waits for all its replies, and may then send another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void actors_connect(void);

/* What has no answer yet will never get one, and has had any effect by `over_by`. */
void actors_disconnect(uint64_t over_by);

/* Has them send a few pipelines, starting within `spread`, and mostly on one key. */
void actors_rouse(uint64_t spread);

/* Has one of them read every key. */
void actors_read_all(void);

bool actors_are_idle(void);

/* Fails the run with a request that has no answer, if there is one. */
void actors_check_answered(void);
