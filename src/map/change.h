/* How the leader begins a change to the placement that its file wants. */
#pragma once

#include "map/seen_maps.h"

/* Call after each clean round. Sets `status.file_differs` by comparing the map with the file. */
void change_note_map(struct tracker *tracker);

/* Call before the tracker is freed. */
void change_release_view(struct tracker *tracker);

/* Whether the file, or a new answer to `discover`, asks for another placement or lease. */
bool change_is_wanted(const struct tracker *tracker);

/* For the leader, after change_advance(). Whether a change is wanted that nothing holds up. */
bool change_is_near(const struct tracker *tracker);

/* For the leader. Whether a change is due for which the hand-over has to end first. */
bool change_needs_room(const struct tracker *tracker);

/* For the leader. Once all files agree, cleans the servers that gain keys, and posts `learning`. */
void change_advance(struct tracker *tracker, const struct seen_maps *seen_maps);
