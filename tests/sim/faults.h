/* What goes wrong with servers and their names. Each fault ends by itself. */
#pragma once

#include <stdint.h>

/* To a server that is likely to matter, if any may be struck. Returns how long it lasts. */
uint64_t fault_strike(void);

/* Likewise, but cuts that proxy off from the server. */
uint64_t fault_partition(unsigned process);

/* Points SERVER_NAME at the spare machine, or back. */
void fault_move_name(void);

/* SERVER_NAME has moved, or the file has changed between it and the address. */
void fault_note_renaming(void);

/* Leaves each key on one of its replicas only, so that the next read shows what that one holds. */
void fault_thin_replicas(void);

/* When the last fault so far is over. */
uint64_t faults_end(void);
