/* TEMPORARY: delete me. */
#include "state/state.h"
bool state_open(const char *path, uint64_t boot)
{
    (void)path, (void)boot;
    return true;
}
void state_save_snapshot(const struct snapshot *snapshot)
{
    (void)snapshot;
}
void state_tend(void)
{
}
void state_close(void)
{
}
void state_release(void)
{
}
bool state_export(const struct snapshot *snapshot, int file)
{
    (void)snapshot, (void)file;
    return true;
}
void state_import(int file)
{
    (void)file;
}
bool state_import_has_failed(void)
{
    return false;
}
uint64_t state_size(void)
{
    return 0;
}
bool state_has_failed(void)
{
    return false;
}
uint32_t state_proxy_id(void)
{
    return 0;
}
void state_restore(const struct config *config)
{
    (void)config;
}
void state_save_maps(void)
{
}
