/*
 * Races that take too many coincidences for races.h to come upon. A script fixes the order of
 * events, and leaves the details to the seed. Clients write only when it says so, since any later
 * write would hide a stale value.
 */
#pragma once

#include <stdbool.h>

/* Call after setup_pick(), with the same hazards. May pick a script, and suit the setup to it. */
void scripts_pick(unsigned hazards);

/* Of the script that has been picked, or NULL. */
const char *scripts_name(void);

bool scripts_have(const char *name);

/* Call after races_prepare(), if `setup.script` is set. */
void scripts_play(void);
