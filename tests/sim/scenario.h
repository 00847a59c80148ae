/* One run, from the proxy's start to the verdict. */
#pragma once

#include "trace.h"
#include "verdict.h"

/* Once in a process, before its first run. */
void scenario_prepare(void);

/* The name of the script that the seed follows, or NULL. It does not run the seed. */
const char *scenario_script(uint64_t seed, unsigned hazards);

/*
 * The same seed gives the same run, in any process of the same build. `hazards` are those that it
 * may meet.
 */
struct verdict scenario_run(uint64_t seed, unsigned hazards, struct trace_request trace);
