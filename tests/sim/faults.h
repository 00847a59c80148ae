/* What goes wrong with servers and their names. Each fault ends by itself. */
#pragma once

#include <stdint.h>

#include "machine.h"

/* To a server that is likely to matter, if any may be struck. Returns how long it lasts. */
uint64_t fault_strike(void);

/* Likewise, but cuts that proxy off from the server. */
uint64_t fault_partition(unsigned process);

/* The same for this server, unless the promise needs it. */
uint64_t fault_strike_at(unsigned server);
void fault_partition_from(unsigned processes, unsigned server, uint64_t duration);

/* `strike` is one of the faults in machine.h. */
typedef void machine_fault(struct machine *machine, uint64_t duration);
void fault_strike_with(machine_fault *strike, unsigned server, uint64_t duration);

/* A partition in which connections are refused, so that nothing lands late. */
void fault_shut_out(unsigned processes, unsigned server, uint64_t duration);

/* One connection carries nothing for that long. */
void fault_note_stall(unsigned process, unsigned server, uint64_t duration);

/* Neither of these may cost a client's item. `servers` has a bit for each. */
void fault_evict_own_items(unsigned servers);
void fault_renew_tokens(unsigned server);

/* Points SERVER_NAME at the spare machine, or back. Each proxy's resolver may lag. */
void fault_move_name(void);

/* Where SERVER_NAME leads that proxy now. */
unsigned fault_named_machine(unsigned process);

/* SERVER_NAME has moved, or the file has changed between it and the address. */
void fault_note_renaming(void);

/* Call when a proxy starts. */
void fault_note_start(void);

/* Leaves each key on one of its replicas only, so that the next read shows what that one holds. */
void fault_thin_replicas(void);

/* When the last fault so far is over. */
uint64_t faults_end(void);
