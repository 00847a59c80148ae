/*
 * The program's static variables. Putting them back as they were at the start gives each run a new
 * process without the cost of one, and lets a proxy die while the rest of the world lives on. Each
 * process of a group has a set of its own: see program.h.
 */
#pragma once

/* Every static variable of the simulator that changes during a run must be marked with this. */
#define WORLD __attribute__((section("world")))

/* A proxy that runs alone is process 0. */
enum { PROXIES_MAX = 4 };

/* Once, before any of the proxy's code has run. */
void globals_save(void);

/* Those that are marked WORLD. */
void globals_reset_world(void);

/* Those of the current process. */
void globals_reset_proxy(void);

/* New memory, threads and descriptors, are this process's from here on. */
void process_enter(unsigned process);
unsigned process_current(void);
