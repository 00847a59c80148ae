/* What the process asks of the operating system. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Lifts the soft limit on open files to the hard one. */
void process_raise_descriptor_limit(void);

/* Before any thread starts. Has the allocator give back what a burst has left unused. */
void process_tune_allocator(void);

/* A number that changes each time the machine starts, or 0 if it does not say. */
uint64_t process_boot(void);

/* Logs the cause and returns false on failure. */
bool process_write_pid_file(const char *path);

/* Leaves the file alone once a successor has written its own id there. */
void process_remove_pid_file(const char *path);
