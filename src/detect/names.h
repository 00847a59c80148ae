/* The names by which clients and people usually know servers. */
#pragma once

#include "detect/guess.h"

/*
 * Each gives the guess's nodes one set of names, or returns false once `index` is past the last.
 * The first spells their addresses, and leaves alone a name that the user has given. The second
 * counts, as in server1 or cache-a.
 */
bool names_spell(struct guess *guess, const struct sample *sample, size_t index);
bool names_number(struct guess *guess, size_t index);
