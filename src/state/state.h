/*
 * What outlives the process, in the folder that state_dir names: the records of missed writes, how
 * the servers were reached, and the last maps. The calls come in this order:
 *
 *   state_open, state_restore, maps_want, maps_build, state_save_snapshot, workers_start,
 *   ... state_tick, state_save_snapshot and state_save_maps ..., workers_stop, state_close
 *
 * Main thread only. The others do nothing without state_open() or state_import().
 */
#pragma once

#include "placement/snapshot.h"

/*
 * Logs the cause and returns false if the proxy must not start. `boot` changes each time the
 * machine starts, or is 0 if that cannot be told.
 */
bool state_open(const char *path, uint64_t boot);

/* For maps_start(): the earlier process's id if its records are surely whole, or else 0. */
uint32_t state_proxy_id(void);

/* Before any other server is made. Secrets are looked for in `config`. Later calls do nothing. */
void state_restore(const struct config *config);

/* Call it before any thread gets `snapshot`, which is borrowed until the next call has returned. */
void state_save_snapshot(const struct snapshot *snapshot);

/* Call it whenever a map may have changed. */
void state_save_maps(void);

/* Call it about once a second. It has the journal synced, compacted or mended, but never waits. */
void state_tick(void);

/* Marks the journal as whole, and lets go of the folder. */
void state_close(void);

/* Lets go of the folder without that mark, as a crash does. */
void state_release(void);

/*
 * An upgrade passes the same in a file of its own, with or without state_dir. The export follows
 * the workers' end, sets errno if it fails, and must be the last call. The import precedes all
 * others.
 */
bool state_export(const struct snapshot *snapshot, int file);
void state_import(int file);

/* After state_restore(). Whether some of the import could not be read. */
bool state_import_has_failed(void);
