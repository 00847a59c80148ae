/* Passes what a round has found out on to the admin port, and logs what is new in it. */
#pragma once

#include "map/tracker.h"

/* Unless the round `is_complete`, most of the earlier status stays. */
void status_publish(struct tracker *tracker, bool is_complete);
