/* What an operator, or DNS, does to the pools. */
#pragma once

#include <stdbool.h>

/* Changes something in the file, or takes an earlier change back, and reloads. */
void reload_with_change(void);

/* Gives the first pool other servers, so that most keys move. */
void reload_with_other_servers(void);

/* Two different changes to one file, for two proxies to get at the same moment. */
void reload_with_rivals(void);

/* Reloads the very first file. False if it has never been changed. */
bool reload_first(void);

/* Reloads the file that was in force before the last reload. False if there was none. */
bool reload_previous(void);

/* Moves keys between that pool's servers. */
void reload_with_other_distribution(unsigned pool);
