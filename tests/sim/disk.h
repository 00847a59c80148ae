/* The proxy's state_dir: real files in a temporary folder, but with no wait for the disk. */
#pragma once

#define STATE_DIR "state"

/* Makes the folder that STATE_DIR lies in, and enters it. */
void disk_mount(void);

/* Removes it again, if there is one. */
void disk_unmount(void);

/* As the kernel does for a process that has died, which frees its locks. */
void disk_close_all(void);
