/*
 * Passes a share of a pool's requests on to its mirror, each once the source has answered it. The
 * client's reply does not wait: an errand does the rest.
 *
 * The mirror never decides a write. One that ignores the old item, and overlapped no other, is
 * repeated there. After any other, the mirror gets a copy of the source's item, or loses its own.
 */
#pragma once

#include "route/request.h"

/* Each is for a request whose pool has a mirror. Before it goes to the source: */
void mirror_note_start(const struct request *request);

/* Once its outcome is known, and before its reply is altered or its client answered. */
void mirror_follow(const struct request *request);

/* The same for one that went as a job. */
void mirror_follow_job(const struct request *request);
