/*
 * The proxy's malloc(). Some of its hashes are seeded by addresses, so those must be the same each
 * time that a seed runs. No byte is handed out twice, which shows every use after free.
 */
#pragma once

/* Once, before globals_save(). */
void heap_prepare(void);

/* From here to heap_close(), which drops all that is left, malloc() takes from this heap. */
void heap_open(void);
void heap_close(void);

/* Writes off what the current process holds, when it dies and others live on. */
void heap_disown(void);

/* Fails the run if the current process has not freed all its memory. */
void heap_check_empty(void);
