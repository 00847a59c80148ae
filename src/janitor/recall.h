/* Empties the stand-ins of a server that leaves while it is down, and whose records go with it. */
#pragma once

#include "backend/view.h"

/*
 * Call it once the view without the server is current. It only frees the stand-ins' memory early,
 * since their watermarks hide these copies already, so it stops when the records are half full.
 */
void recall_copies_of(struct server *leaver);
