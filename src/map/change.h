/* How the leader begins a change to the placement that its file wants. */
#pragma once

#include "map/sightings.h"

/* After each clean round: notes how the map compares with the file. */
void change_note_map(struct follower *follower);

bool change_is_wanted(const struct follower *follower);

/* For the leader, while a change is wanted. Cleans the servers that gain keys, and then begins. */
void change_tend(struct follower *follower, const struct sightings *sightings);
