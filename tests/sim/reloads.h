/* What an operator, or DNS, does to the pools. */
#pragma once

/* Starts the proxy or the group, and notes where the keys are at first. */
void reloads_start(void);

/* Changes something in the file, or takes an earlier change back, and reloads. */
void reload_with_change(void);

/* Two different changes to one file, for members of a group to propose at the same moment. */
void reload_with_rivals(void);

/* Gives the first pool VNODES_UNUSED, which no file has had. */
void reload_with_novelty(void);

/* Reloads the file that was in force before the last reload. */
void reload_previous(void);
