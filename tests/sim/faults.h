/* What goes wrong with servers, their names and the proxy's process. Each fault ends by itself. */
#pragma once

#include <stdint.h>

/* To a server that is likely to matter. Returns how long it lasts. */
uint64_t fault_strike(void);

/* Cuts that member of a group off from such a server. Returns how long that lasts. */
uint64_t fault_partition(unsigned process);

/* Points SERVER_NAME at the spare machine, or back. */
void fault_move_name(void);

/* The pools now have these servers, and may have had them `since` then. */
void fault_note_servers(unsigned servers, uint64_t since);

/* SERVER_NAME has moved, or the file has changed between it and the address. */
void fault_note_renaming(void);

/* Kills the proxy and starts it again, unless only a state_dir that it lacks makes that safe. */
void fault_crash_proxy(void);

/* The time that the proxy may take to notice that a server is well again. */
uint64_t fault_aftermath(void);

/* When the last fault so far is over. */
uint64_t faults_end(void);
