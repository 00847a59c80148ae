/*
 * Races that take too many coincidences for races.h to come upon. A script fixes the order of
 * events, and leaves the details to the seed. Clients write only when it says so, since any later
 * write would hide a stale value.
 */
#pragma once

/* Call after setup_pick(), with the same hazards. May pick a script, and suit the setup to it. */
void scripts_pick(unsigned hazards);

/* Call after races_prepare(), if `setup.script` is set. */
void scripts_play(void);
