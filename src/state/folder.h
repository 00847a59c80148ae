/* The folder that state_dir names, held by one process at a time. */
#pragma once

#include <stdbool.h>

struct folder {
    char *path;
    char *journal; /* these three are paths within it */
    char *draft;   /* the next journal, while it is written */
    char *damaged; /* the last journal that could not be read */
    int lock;
};

/* Creates it if its parent exists. Logs the cause and returns false if it cannot be had. */
bool folder_open(struct folder *folder, const char *path);
void folder_close(struct folder *folder);

/* Makes its file names survive a power cut. Sets errno if it fails. */
bool folder_sync(const struct folder *folder);
