#include "group/copier.h"

#include "group/session.h"

/* The leader may have removed what was written under a lease that has ended. */
static bool is_written(const struct copier *copier, const struct spread *spread)
{
    return !copier->in_doubt && copier->exists == spread->has_copies_out &&
           (!copier->exists ||
            (copier->made_up == spread->made_up && copier->lease == session_lease()));
}

void copier_add(struct copier *copier, struct txn *txn, const char *address,
                const struct spread *spread)
{
    if (is_written(copier, spread))
        return;
    copier->in_doubt = true;
    copier->exists = spread->has_copies_out;
    copier->made_up = spread->made_up;
    copier->lease = session_lease();
    if (copier->exists)
        txn_put(txn, json_pack("{s:I}", "made_up", copier->made_up), 0, "copiers/%s/%s", address,
                session_name());
    else
        txn_delete(txn, "copiers/%s/%s", address, session_name());
}

void copier_tend(struct copier *copier, const char *address, const struct spread *spread)
{
    if (copier->attempt.succeeded)
        copier->attempt.succeeded = copier->in_doubt = false;
    if (is_written(copier, spread) || !session_is_current() || !attempt_is_due(&copier->attempt))
        return;
    struct txn *txn = txn_new();
    copier_add(copier, txn, address, spread);
    txn_send(txn, &copier->attempt);
}

bool copier_is_idle(const struct copier *copier)
{
    return !copier->exists && !copier->in_doubt;
}
