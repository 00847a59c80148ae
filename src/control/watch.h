/*
 * `watch_file`. Polling stat() finds that the path leads to other bytes, however many symlinks were
 * swapped on the way. inotify tells whether somebody has written there and not yet closed the file.
 */
#pragma once

#include <event2/event.h>

#include "config/config.h"

/* Gets the whole of a changed file. If it returns false, it is offered the file again soon. */
typedef bool watch_callback(const char *text, size_t length);

/* Borrows `path`. Nothing is watched until watch_follow(). */
void watch_start(struct event_base *base, const char *path, watch_callback *changed);
void watch_stop(void);

/* Call it with each configuration that comes into force. */
void watch_follow(const struct config *config);
