/* What an operator, or DNS, does to the pools. */
#pragma once

/* Notes where the keys are at first. */
void reloads_start(void);

/* Changes something in the file, or takes an earlier change back, and reloads. */
void reload_with_change(void);

/* Reloads the file that was in force before the last reload. */
void reload_previous(void);
