/*
 * `watch_file`: notices when the configuration file has changed. Polling stat() finds that, however
 * many symlinks were swapped on the way. inotify tells whether a writer still has the file open.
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
