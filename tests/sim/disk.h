/* The proxies' state_dirs: real files in a temporary folder, but with no wait for the disk. */
#pragma once

#define STATE_DIR "state%u"

/* Makes the folder that they lie in, and enters it. */
void disk_mount(void);

/* Removes it again, if there is one. */
void disk_unmount(void);

/* As the kernel does for a process that has died, which frees its locks. */
void disk_close_files(unsigned process);
