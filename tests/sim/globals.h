/*
 * Puts the program's static variables back as they were at the start. That gives each run a new
 * process without the cost of one, and lets the proxy die while the rest of the world lives on.
 */
#pragma once

/* Every static variable of the simulator that changes during a run must be marked with this. */
#define WORLD __attribute__((section("world")))

/* Once, before any of the proxy's code has run. */
void globals_save(void);

void globals_reset_all(void);

/* Spares what is marked WORLD. */
void globals_reset_proxy(void);
