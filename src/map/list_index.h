/*
 * An item on each server that names the lists which it holds: see relay.h. It is a JSON object from
 * a server's address to the id of its list. It is no part of the map, so no claim holds it up.
 */
#pragma once

#include "map/tracker.h"

#define LIST_INDEX_SUFFIX "/missed"

/* Call in each round, before the map is read there. Reads the index if that is due. */
void list_index_poll(struct site *holder);

/* The id of the list for that address, or 0. */
uint32_t list_index_find(const struct site *holder, const char *server);

/* These edit a draft. They do nothing until the last edit has been read back. */
void list_index_add(struct site *holder, const char *server);
void list_index_remove(struct site *holder, const char *server);

/* Stores the draft, if there is one. It is dropped if another proxy's has come between. */
void list_index_store(struct site *holder);

/* For a server that has left the map. Its lists would be out of date if it returned. */
void list_index_delete(struct site *holder);
