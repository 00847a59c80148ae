/* How the leader begins a change to the placement that its file wants. */
#pragma once

#include "map/sightings.h"

/* Call after each clean round. Sets `status.file_differs` by comparing the map with the file. */
void change_note_map(struct follower *follower);

/* Whether the file, or a new answer to `discover`, asks for another placement or lease. */
bool change_is_wanted(const struct follower *follower);

/* For the leader. Once all files agree, cleans the servers that gain keys, and posts `learning`. */
void change_tend(struct follower *follower, const struct sightings *sightings);
