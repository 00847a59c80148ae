/* TEMPORARY: delete me. */
#include "group/group.h"
#include "group/transit.h"
bool group_is_on(void)
{
    return false;
}
json_t *group_status(void)
{
    return NULL;
}
void group_fetch_members(group_callback *done, void *context)
{
    (void)done, (void)context;
}
void group_await_outcome(group_callback *done, void *context)
{
    (void)done, (void)context;
}
void group_answer_all(void)
{
}
void group_stop(void)
{
}
bool transit_is_possible(void)
{
    return true;
}
void transit_begin(void)
{
}
void transit_pack(struct encoder *out)
{
    (void)out;
}
void transit_unpack_standing(struct decoder *in)
{
    (void)in;
}
void transit_unpack_debts(struct decoder *in)
{
    (void)in;
}
