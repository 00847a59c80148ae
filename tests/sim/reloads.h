/* What an operator, or DNS, does to the pools. */
#pragma once

#include <stdbool.h>

/* Changes something in the file, or takes an earlier change back, and reloads. */
void reload_with_change(void);

/* Two different changes to one file, for two proxies to get at the same moment. */
void reload_with_rivals(void);

/* Reloads the very first file. False if it has never been changed. */
bool reload_first(void);

/* Reloads the file that was in force before the last reload. */
void reload_previous(void);
