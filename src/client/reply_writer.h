/* Turns one client's finished requests into the bytes that it gets, in its own protocol. */
#pragma once

#include "client/intake.h"

/* It starts as zeros. */
struct reply_writer {
    const char *retrieval_end; /* the error that the current retrieval will end with, or NULL */
};

/* Moves the replies that are next in line to the output. True if a burst ended among them. */
bool reply_writer_collect(struct reply_writer *writer, struct intake *intake);
